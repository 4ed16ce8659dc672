"""What a reader gives: a label file's own words about each photo, before any check."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from multibox.errors import DataError
from multibox_train.data.problems import AMBIGUOUS_NUMBER, UNREADABLE_BOX, UNREADABLE_LABELS, Kind, Problem, reason

Corners = tuple[float, float, float, float]
CORNER_NAMES = ("xmin", "ymin", "xmax", "ymax")
# A terminal's colour codes, the controls that are not spaces, and marks of no width.
INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\0-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\u200b\ufeff]")
MAX_NAME_LETTERS = 1000
MAYBE_THOUSANDS = re.compile(r"\s*[1-9]\d?,\d{3}\s*")


class Box(msgspec.Struct, gc=False):  # a million of these would keep the garbage collector busy
    label: str
    corners: Corners
    crowd: bool = False
    difficult: bool = False
    area: float | None = None


class BoxError(Exception):
    """One box cannot be read. Readers pass it to `Record.reject`, and go on."""

    def __init__(self, detail: str, kind: Kind = UNREADABLE_BOX) -> None:
        super().__init__(detail)
        self.kind = kind


class Record(msgspec.Struct):
    """One photo, which the label file `file` calls `name`. A reader that has `sought` it sets `image`.

    Corners are pixels, or with `fractions`, shares of the picture's sides. With `usable` off, only `problems` count.
    """

    file: Path
    name: str
    stated_size: tuple[int, int] | None = None
    fractions: bool = False
    image: Path | None = None
    boxes: list[Box] = []
    problems: list[Problem] = []
    usable: bool = True
    sought: bool = False

    def reject(self, error: BoxError, place: str) -> None:
        self.problems.append(Problem(error.kind, self.file, f"{place}: {error}"))

    @classmethod
    def failed(cls, kind: Kind, file: Path, detail: str) -> "Record":
        return cls(file, file.stem, problems=[Problem(kind, file, detail)], usable=False)

    @classmethod
    def unreadable(cls, file: Path, error: DataError) -> "Record":
        return cls.failed(UNREADABLE_LABELS, file, reason(error, file))


@dataclass(frozen=True)
class Labels:
    """A data set's labels in one format. A split is read when it is called. `problems` concern the layout."""

    format: str
    splits: dict[str, Callable[[], list[Record]]]
    problems: list[Problem] = field(default_factory=list)


def class_name(value: object) -> str:
    if len(written := "" if value is None else str(value)) > MAX_NAME_LETTERS:
        raise BoxError(f"its class name is over the limit of {MAX_NAME_LETTERS:,} letters")
    if not (name := _as_it_looks(written)):
        raise BoxError("a box has no class name")
    return name


@lru_cache(maxsize=4096)
def _as_it_looks(name: str) -> str:
    """Names that look the same must be one class, whatever spaces, accents or invisible marks they were typed with."""
    name = name.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # YAML leaves an escaped emoji in halves
    return " ".join(INVISIBLE.sub("", unicodedata.normalize("NFC", name)).split())


def numbers(values: Sequence[Any], names: Sequence[str] = (), decimal_comma: bool = False) -> list[float]:
    """Finite numbers, however a file spells them. `decimal_comma` says that a comma cannot mark thousands here."""
    try:
        parsed = list(map(float, values))
        if sum(map(abs, parsed)) < 1e9:
            return parsed
    except (TypeError, ValueError, OverflowError):
        pass
    return [_number(value, names[i] if names else "a value", decimal_comma) for i, value in enumerate(values)]


def _number(value: object, name: str, decimal_comma: bool) -> float:
    text = unicodedata.normalize("NFKC", "" if value is None else str(value))
    if not decimal_comma and MAYBE_THOUSANDS.fullmatch(text):
        raise BoxError(f"{name} is {text!r}", AMBIGUOUS_NUMBER)
    try:
        number = float(text.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        number = math.nan
    if not abs(number) < 1e9:
        raise BoxError(f"{name} is {text!r}, which is not a coordinate")
    return number


def parse_corners(values: Sequence[Any], decimal_comma: bool = False) -> Corners:
    left, top, right, bottom = numbers(values, CORNER_NAMES, decimal_comma)
    return left, top, right, bottom


def parse_size(width: object, height: object) -> tuple[int, int] | None:
    """None where a tool left the size out, or wrote zeros."""
    sides = [re.match(r"\s*([1-9]\d{0,8})([.,]0{1,2})?\s*$", str(side)) for side in (width, height)]
    return (int(sides[0][1]), int(sides[1][1])) if sides[0] and sides[1] else None


def is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "1,0", "1.00", "1,00", "true", "yes")


def parse_rotation(attribute: object) -> float:
    """The degrees that CVAT keeps in an attribute where a format has no rotated boxes. It may be a user's own text."""
    return float(str(attribute)) if attribute and re.fullmatch(r"-?\d{1,3}(\.\d+)?", str(attribute)) else 0


def polygon_bounds(coordinates: Sequence[float]) -> Corners:
    """The box around x1, y1, x2, y2, ..."""
    if len(coordinates) < 4 or len(coordinates) % 2:
        raise BoxError(f"a polygon has {len(coordinates)} coordinates")
    across, down = coordinates[::2], coordinates[1::2]
    return min(across), min(down), max(across), max(down)


def rotated_bounds(corners: Iterable[float], degrees: float, pivot: tuple[float, float] | None = None) -> Corners:
    """The box around a rectangle that is turned clockwise about `pivot`, or else its centre, all in pixels."""
    left, top, right, bottom = corners
    if not degrees:
        return left, top, right, bottom
    pivot = pivot or ((left + right) / 2, (top + bottom) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    arms = [(x - pivot[0], y - pivot[1]) for x in (left, right) for y in (top, bottom)]
    return polygon_bounds([at for x, y in arms for at in (pivot[0] + x * cos - y * sin, pivot[1] + x * sin + y * cos)])


def ellipse_bounds(x: float, y: float, radius_x: float, radius_y: float, degrees: float) -> Corners:
    """The box around an ellipse that is turned about its centre, all in pixels."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    across, down = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return x - across, y - down, x + across, y + down
