"""The contact sheet of a checked data set."""

import os
import random
from itertools import zip_longest
from pathlib import Path

from multibox.cache import cache_path
from multibox.errors import OutputError
from multibox.images import write_image
from multibox.outputs import file_identity
from multibox_train.data.problems import by_kind
from multibox_train.data.report import Report
from multibox_train.reports.sheet import Tile, contact_sheet

TILES = 16


def write_data_sheet(report: Report, out: Path | None = None) -> Path:
    """Write it to `out`, or else into the cache, and give its path."""
    if out and os.path.exists(out):  # noqa: PTH110 (never raises)
        photos = {sample.image for sample in report.samples} | {one.image or one.file for one in report.problems}
        target = file_identity(out)
        if any(file_identity(photo) == target for photo in photos):
            raise OutputError(f"{out} is one of the data set's images. Write the contact sheet elsewhere.")
    folders = {sample.image.parent for sample in report.samples} if report.format == "YOLO" else ()
    if out and Path(os.path.realpath(out)).parent in folders:
        raise OutputError(f"{out} would count as a photo with no objects. Write the contact sheet to another folder.")
    out = out or cache_path("jpg", "check", report.samples[0].image)
    write_image(out, contact_sheet(choose_tiles(report)))
    return out


def choose_tiles(report: Report) -> list[Tile]:
    """Up to half show problems, each kind in turn. Then come classes not yet seen, and then any photo."""
    samples = {sample.image: sample for sample in report.samples}
    groups = ([one for one in found if one.image in samples] for found in by_kind(report.problems).values())
    captions: dict[Path, str] = {}
    for problem in (problem for turn in zip_longest(*groups) for problem in turn):
        if problem and problem.image and len(captions) < TILES // 2:
            captions.setdefault(problem.image, f"{problem.image.name}: {problem.kind.name.replace('_', ' ')}")
    shuffled = random.Random(0).sample(report.samples, len(report.samples))
    seen = {label for image in captions for label in samples[image].labels}
    for sample in shuffled:
        if len(captions) < TILES and not seen.issuperset(sample.labels):
            seen.update(sample.labels)
            captions[sample.image] = sample.image.name
    for sample in shuffled:
        if len(captions) < TILES:
            captions.setdefault(sample.image, sample.image.name)
    return [Tile(image, caption, samples[image]) for image, caption in captions.items()]
