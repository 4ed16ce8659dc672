"""One YOLO label file: a line an object, with its class number and then fractions of the picture."""

import re
from pathlib import Path

from multibox.errors import DataError
from multibox_train.data.formats.yolo_config import ClassNames
from multibox_train.data.problems import UNKNOWN_CLASS
from multibox_train.data.records import Box, BoxError, Record, class_name, numbers, polygon_bounds
from multibox_train.data.text import read_start, read_text

LABEL_LINE = re.compile(rb"\s*(#[^\r\n]*[\r\n]\s*)*\d[\d.]*([ \t,;]+[-+.\d][-+.\deE]*){4}")


def looks_like_labels(path: Path) -> bool:
    return LABEL_LINE.match(read_start(path)) is not None


def read_labels(path: Path, names: ClassNames, keypoints: bool) -> Record:
    """With no `names`, classes are named by their numbers. With `keypoints`, a long line is no polygon."""
    try:
        lines = read_text(path).splitlines()
    except DataError as error:
        return Record.unreadable(path, error)
    record = Record(path, path.stem, fractions=True)
    for number, line in enumerate(lines, 1):
        if (words := _words(line)) and not words[0].startswith("#"):
            try:
                record.boxes.append(_box(words, names, keypoints))
            except BoxError as error:
                record.reject(error, f"line {number}")
    return record


def _words(line: str) -> list[str]:
    words = line.replace(";", " ").split()
    if "," in line and (len(words) < 5 or words[0].endswith(",")):  # separators, and not decimal commas
        return line.replace(",", " ").split()
    return words


def _box(words: list[str], names: ClassNames, keypoints: bool) -> Box:
    if len(words) < 5:
        raise BoxError(f"it has {len(words)} values, not a class, a centre and a size")
    number, *values = numbers(words, decimal_comma=True)
    if number != int(number) or number < 0 or (names and int(number) not in names):
        raise BoxError(f"no class has the number {words[0]}", UNKNOWN_CLASS)
    label = class_name(names[int(number)] if names else int(number))
    if len(values) > 5 and not keypoints:  # a fifth value is a score or a track's number
        return Box(label, polygon_bounds(values))
    x, y, width, height = values[:4]
    return Box(label, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
