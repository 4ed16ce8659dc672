"""From one split's records to its samples, its problems, and whether it is fit to use."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from pathlib import Path

from multibox.errors import ImageError
from multibox.images import upright_size
from multibox.spec import MAX_CLASSES
from multibox_train.data import problems as faults
from multibox_train.data.box_checks import checked_sample
from multibox_train.data.dataset import Split
from multibox_train.data.image_index import ImageIndex, path_parts
from multibox_train.data.problems import Problem
from multibox_train.data.records import Record
from multibox_train.data.stated_sizes import Size, judge_sizes

NOMINAL_SIZE = (1000, 1000)  # for boxes in fractions of an image that is not opened


class Depth(Enum):
    """How much of each image is read. At `LABELS` sizes are as stated, and a missing image's boxes still count."""

    LABELS = "labels"
    HEADERS = "headers"
    PIXELS = "pixels"


@dataclass(frozen=True)
class CheckedSplit:
    """`refusal` goes after the split's name, and says why it must not be used."""

    samples: Split
    problems: list[Problem]
    refusal: str | None


def check_split(records: list[Record], images: ImageIndex, depth: Depth) -> CheckedSplit:
    if (classes := len({box.label for record in records for box in record.boxes})) > MAX_CLASSES:
        return CheckedSplit([], [], f"has {classes:,} classes, over the limit of {MAX_CLASSES:,}. Merge or drop some.")
    problems: list[Problem] = []
    located = _located(records, images, depth, problems)
    sizes = _sizes(located, depth, problems)
    size_faults = judge_sizes([(located[image], size) for image, size in sizes.items() if size])
    samples, in_fractions = [], True
    for image, size in sizes.items():
        record = located[image]
        scale: tuple[float, float] = size if size and record.fractions else (1, 1)
        if size and (stated := record.stated_size) and record.boxes and (fault := size_faults.get((stated, size))):
            detail = f"{image.name} is {size[0]}x{size[1]}, but its labels say {stated[0]}x{stated[1]}"
            problems.append(Problem(fault, record.file, detail, image))
            if fault is faults.WRONG_SIZE:
                continue
            if fault is faults.RESIZED_IMAGE:
                scale = size[0] / stated[0], size[1] / stated[1]
        sample = checked_sample(record, image, size, scale, problems)
        in_fractions = in_fractions and sample.boxes.max(initial=0) <= 1
        if sample.labels or not _had_objects(record):
            samples.append(sample)
        else:  # as background, it would teach the model to miss its objects
            problems.append(Problem(faults.NO_BOX_LEFT, record.file, f"{image.name} has no usable box", image))
    unread = sum(problem.kind.unit == "boxes" for record in records for problem in record.problems)
    totals = {"images": len(records), "boxes": unread + sum(len(record.boxes) for record in records)}
    empty = not any(sample.classes for sample in samples)
    refusal = faults.excess(problems, totals, nothing_left=empty)
    if not refusal and empty:
        refusal = "has no boxes, crowd and difficult ones aside. Label at least one object in each split."
    if not refusal and in_fractions:
        refusal = "has boxes that all lie within 0 to 1. Give them in pixels."
    return CheckedSplit(samples, problems, refusal)


def _had_objects(record: Record) -> bool:
    """Some tools mark a photo with no objects by a box of zeros."""
    unread = any(problem.kind.unit == "boxes" for problem in record.problems)
    return unread or any(any(box.corners) for box in record.boxes)


def _located(records: list[Record], images: ImageIndex, depth: Depth, problems: list[Problem]) -> dict[Path, Record]:
    """Each image's record, without those of which it is not clear what they label."""
    located: dict[Path, Record] = {}
    disputed = set()
    for record in records:
        image = _image_of(record, images, depth, problems) if record.usable else None
        problems += [replace(problem, image=image) for problem in record.problems]
        if image is None or (first := located.setdefault(image, record)) is record:
            continue
        if first.file == record.file and first.name != record.name and _is_spelling_of(first.name, record.name):
            first.boxes += record.boxes
        elif first.boxes != record.boxes:
            disputed.add(image)
            detail = f"{image.name} has other labels, as {first.name} in {first.file}"
            problems.append(Problem(faults.LABELLED_TWICE, record.file, detail, image))
    return {image: record for image, record in located.items() if image not in disputed}


def _is_spelling_of(first: str, second: str) -> bool:
    """As `A.JPG` is of `photos/a.jpg`, but `day/a.jpg` is not of `night/a.jpg`."""
    ends = (reversed(path_parts(name.casefold().removeprefix("./"))) for name in (first, second))
    return all(a == b for a, b in zip(*ends, strict=False))


def _image_of(record: Record, images: ImageIndex, depth: Depth, problems: list[Problem]) -> Path | None:
    if record.image:
        return record.image
    found = [] if record.sought else images.find(record.name, record.file)
    if len(found) == 1:
        return found[0]
    if found:
        detail = f"{record.name} could be {found[0]} or {found[1]}"
        problems.append(Problem(faults.AMBIGUOUS_IMAGE, record.file, detail))
    else:
        problems.append(Problem(faults.MISSING_IMAGE, record.file, f"{record.name} is not under {images.folder}"))
    return record.file / record.name.lstrip("/") if depth is Depth.LABELS else None  # a stand-in, to count it by


def _sizes(located: dict[Path, Record], depth: Depth, problems: list[Problem]) -> dict[Path, Size | None]:
    """The size of each image that can be read."""
    if depth is Depth.LABELS:
        return {
            image: record.stated_size or (NOMINAL_SIZE if record.fractions else None)
            for image, record in located.items()
        }
    if depth is Depth.HEADERS:  # mostly Python, which threads would only slow
        results = list(map(_size_or_problem, located))
    else:
        pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
        try:
            results = list(pool.map(partial(_size_or_problem, decode=True), located))
        finally:
            pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the rest
    problems += [result for result in results if isinstance(result, Problem)]
    return {image: result for image, result in zip(located, results, strict=True) if not isinstance(result, Problem)}


def _size_or_problem(image: Path, decode: bool = False) -> Size | Problem:
    try:
        return upright_size(image, decode)
    except ImageError as error:
        return Problem(faults.UNREADABLE_IMAGE, image, faults.reason(error, image), image)
