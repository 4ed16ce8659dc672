"""The names of an imported model's classes, which its file does not hold. Needs no torch, but for COCO's."""

import re
from collections import Counter
from pathlib import Path

from multibox.errors import DataError, OptionError
from multibox.extras import require
from multibox.outputs import StrPath
from multibox.spec import MAX_LABEL
from multibox_train.data.text import read_lines

BACKGROUND_NAMES = ("background", "bg", "???")
PLACEHOLDERS = ("n/a", "???")  # for the ids that COCO skips
VOC = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog"),
    *("horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
KNOWN_LISTS = {90: "coco", len(VOC): "voc"}
NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;]\s*|\.?\s+)(.+)")


def read_labels(source: StrPath | None, count: int, model: Path) -> tuple[str, ...]:
    """`count` names, the background's aside, from a file with one on each line, or from "coco" or "voc"."""
    if source is None:
        known = (
            f" If they are {KNOWN_LISTS[count].upper()}'s, say --labels {KNOWN_LISTS[count]}."
            if count in KNOWN_LISTS
            else ""
        )
        raise OptionError(
            f"{model} does not name its {count} classes. Give --labels, a file with a name on each line.{known}"
        )
    names = _listed(Path(source))
    if names and names[0].strip("_").lower() in BACKGROUND_NAMES:
        del names[0]
    if len(names) != count:
        raise DataError(
            f"{source} names {len(names)} classes and {model} has {count} ({len(names) + 1} and {count + 1} with the "
            "background). Give the labels that it was trained with: one on each line, in order, after an optional "
            "BACKGROUND."
        )
    if (longest := max(map(len, names))) > MAX_LABEL:
        raise DataError(f"{source} has a name of {longest:,} characters, and the limit is {MAX_LABEL:,}. Shorten it.")
    labels = tuple(f"unused {place}" if name.lower() in PLACEHOLDERS else name for place, name in enumerate(names, 1))
    if repeated := [name for name, times in Counter(labels).items() if times > 1]:
        raise DataError(f"{source} names {repeated[0]!r} more than once. Give each class a name of its own.")
    return labels


def _listed(source: Path) -> list[str]:
    word = "" if source.is_file() else str(source).lower()
    if word == "voc":
        return list(VOC)
    if word == "coco":
        return list(require("torchvision.models.detection", "train").SSD300_VGG16_Weights.COCO_V1.meta["categories"])
    lines = read_lines(source)
    rows = [(int(found[1]), found[2]) for found in map(NUMBERED.fullmatch, lines) if found]
    numbers = [number for number, _ in rows]
    if len(lines) > 1 and numbers in (list(range(len(lines))), list(range(1, len(lines) + 1))):
        return [name for _, name in rows]
    return lines
