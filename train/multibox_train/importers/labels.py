"""The names of an imported model's classes, which its file does not hold. Needs no torch, but for COCO's."""

import re
from collections import Counter
from pathlib import Path

from multibox.errors import DataError, OptionError
from multibox.extras import require
from multibox.outputs import StrPath
from multibox.spec import MAX_LABEL
from multibox_train.class_names import UNUSED
from multibox_train.data.text import read_lines

BACKGROUND_NAMES = ("background", "bg", "unlabeled", "???")
PLACEHOLDERS = ("n/a", "???")  # for the ids that COCO skips
VOC = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog"),
    *("horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
KNOWN_LISTS = {80: "coco", 90: "coco", 200: "coco", len(VOC): "voc"}
NUMBERED = re.compile(
    r"(?:\d{1,9},)?(?P<number>\d{1,9})(?P<mark>\s*[:,;]\s*|\.?\s+)(?P<name>.+)"
)  # perhaps after an id


def read_labels(source: StrPath | None, count: int, model: Path) -> tuple[str, ...]:
    """`count` names, the background's aside, from a file with one on each line, or from "coco" or "voc"."""
    known = KNOWN_LISTS.get(count, "")
    hint = f" If they are {known.upper()}'s, say --labels {known}." * bool(known)
    if source is None:
        raise OptionError(f"{model} does not name its {count} classes. Give --labels, a file with one a line.{hint}")
    names = _listed(Path(source), count)
    if names and names[0].strip("_").lower() in BACKGROUND_NAMES:
        del names[0]
    if len(names) != count:
        raise DataError(
            f"{source} names {len(names)} classes and {model} has {count} ({len(names) + 1} and {count + 1} with the "
            "background). Give the labels that it was trained with: one on each line, in order, after an optional "
            f"BACKGROUND.{hint}"
        )
    if (longest := max(map(len, names))) > MAX_LABEL:
        raise DataError(f"{source} has a name of {longest:,} characters, and the limit is {MAX_LABEL:,}. Shorten it.")
    labels = tuple(f"{UNUSED} {place}" if name.lower() in PLACEHOLDERS else name for place, name in enumerate(names, 1))
    if repeated := [name for name, times in Counter(labels).items() if times > 1]:
        raise DataError(f"{source} names {repeated[0]!r} more than once. Give each class a name of its own.")
    return labels


def _listed(source: Path, count: int) -> list[str]:
    word = "" if source.is_file() else str(source).lower()
    if word == "voc":
        return list(VOC)
    if word == "coco":
        names = require("torchvision.models.detection", "train").SSD300_VGG16_Weights.COCO_V1.meta["categories"][1:]
        dense = [name for name in names if name.lower() not in PLACEHOLDERS]
        # ssd.pytorch gives COCO 200 outputs, and trains the first 80.
        return {80: dense, 200: dense + [PLACEHOLDERS[0]] * 120}.get(count, list(names))
    lines = read_lines(source)
    rows = [found for found in map(NUMBERED.fullmatch, lines) if found]
    numbers = [int(row["number"]) for row in rows]
    # "1 euro" and "2 euros" are names, where "1: cat" and "0 cat" are not.
    counted = (
        range(1, len(lines) + 1)
        if all(row["mark"].strip() for row in rows) and numbers[:1] == [1]
        else range(len(lines))
    )
    return [row["name"] for row in rows] if len(lines) > 1 and numbers == list(counted) else lines
