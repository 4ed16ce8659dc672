"""The types that every label reader gives."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from multibox.arrays import Floats, Mask
from multibox.boxes import area
from multibox.errors import DataError

CORNER_NAMES = ("xmin", "ymin", "xmax", "ymax")
LabelledBox = tuple[str, tuple[float, ...]]


@dataclass(frozen=True, eq=False)
class Sample:
    """One photo. `boxes` is [N,4] corners in the upright picture's pixels, and `labels` has their N class names.

    `stated_size` is the (width, height) that the label file gives, if it gives one. `crowd` [N] marks boxes around
    many objects, and `difficult` [N] objects that need not be found. `areas` [N] are COCO's, or else the boxes' own.
    `size` is the upright picture's real (width, height), which loading reads from the image's header.
    """

    image: Path
    boxes: Floats
    labels: tuple[str, ...]
    stated_size: tuple[int, int] | None = None
    crowd: Mask = field(default_factory=lambda: np.zeros(0, bool))
    difficult: Mask = field(default_factory=lambda: np.zeros(0, bool))
    areas: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    size: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        for name in ("crowd", "difficult"):
            if len(getattr(self, name)) != len(self.labels):
                object.__setattr__(self, name, np.zeros(len(self.labels), bool))
        if len(self.areas) != len(self.labels):
            object.__setattr__(self, "areas", area(self.boxes))

    @property
    def ignored(self) -> Mask:
        """[N]: boxes that are neither a hit nor a miss, in the loss and in the metrics."""
        return self.crowd | self.difficult

    @classmethod
    def of(cls, image: Path, objects: Sequence[LabelledBox], stated_size: tuple[int, int] | None = None) -> "Sample":
        boxes = np.array([box for _, box in objects], np.float32).reshape(-1, 4)
        return cls(image, boxes, tuple(label for label, _ in objects), stated_size)

    def within(self, width: int, height: int) -> "Sample":
        """With its boxes cut to the picture, unless they were made for a picture of another size."""
        stated = self.stated_size
        # Sides that are merely swapped come from a tool that ignored the EXIF orientation when it wrote them down.
        if self.labels and stated and not np.allclose(sorted(stated), sorted((width, height)), rtol=0.02):
            raise DataError(
                f"{self.image} is {width}x{height}, but its labels say {stated[0]}x{stated[1]}. If it was resized "
                "after labelling, scale its boxes too; then correct the stated size."
            )
        boxes = self.boxes.clip(0, np.array((width, height, width, height), np.float32))
        if (boxes[:, :2] >= boxes[:, 2:])[self.boxes[:, :2] < self.boxes[:, 2:]].any():
            raise DataError(
                f"A box of {self.image} lies outside its {width}x{height} pixels. "
                "Give boxes in the pixels of the upright picture."
            )
        return replace(self, boxes=boxes)


Split = list[Sample]


@dataclass(frozen=True)
class Dataset:
    train: Split
    val: Split

    @property
    def labels(self) -> tuple[str, ...]:
        """The classes that there are training boxes for, sorted."""
        return tuple(sorted({label for sample in self.train for label in sample.labels}))


def parse_object(label: str | None, corners: Sequence[str | None], where: str) -> LabelledBox:
    """A class name and four corner values as a label file spells them. `where` names the place for messages."""
    if not label or not label.strip():
        raise DataError(f"{where}: a box has no class name. Name its class, or remove it.")
    box = []
    for name, text in zip(CORNER_NAMES, corners, strict=True):
        if re.fullmatch(r"\s*[1-9]\d?,\d{3}\s*", text or ""):
            raise DataError(f"{where}: {name} is {text!r}, whose comma may mark thousands or decimals. Use a point.")
        try:
            value = float((text or "").replace(",", "."))
        except ValueError:
            value = math.nan
        if not abs(value) < 1e9:
            raise DataError(f"{where}: {name} is {text or ''!r}, which is not a number of pixels. Correct it.")
        box.append(value)
    return label.strip(), tuple(box)


def parse_size(width: str | None, height: str | None) -> tuple[int, int] | None:
    """None where a tool left the size out, or wrote zeros."""
    sides = [re.match(r"\s*([1-9]\d{0,8})([.,]0{1,2})?\s*$", text or "") for text in (width, height)]
    return (int(sides[0][1]), int(sides[1][1])) if sides[0] and sides[1] else None
