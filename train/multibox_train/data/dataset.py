"""The types that every label reader gives."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from multibox.arrays import Floats
from multibox.errors import DataError

CORNER_NAMES = ("xmin", "ymin", "xmax", "ymax")
LabelledBox = tuple[str, tuple[float, ...]]


@dataclass(frozen=True, eq=False)
class Sample:
    """One photo. `boxes` is [N,4] corners in the upright picture's pixels, and `labels` has their N class names."""

    image: Path
    boxes: Floats
    labels: tuple[str, ...]

    @classmethod
    def of(cls, image: Path, objects: Sequence[LabelledBox]) -> "Sample":
        boxes = np.array([box for _, box in objects], np.float32).reshape(-1, 4)
        return cls(image, boxes, tuple(label for label, _ in objects))

    def within(self, width: int, height: int) -> "Sample":
        """With its boxes cut to the picture. One wholly outside it means that the labels are for another size."""
        boxes = self.boxes.clip(0, np.array((width, height, width, height), np.float32))
        if (boxes[:, :2] >= boxes[:, 2:])[self.boxes[:, :2] < self.boxes[:, 2:]].any():
            raise DataError(
                f"A box of {self.image} lies outside its {width}x{height} pixels. "
                "Give boxes in the pixels of the upright picture."
            )
        return Sample(self.image, boxes, self.labels)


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
