"""The types that loading gives, whatever the labels' format."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from multibox.arrays import Floats, Mask
from multibox.boxes import area
from multibox.errors import DataError

LabelledBox = tuple[str, tuple[float, ...]]


@dataclass(frozen=True, eq=False)
class Sample:
    """One photo. `boxes` is [N,4] corners in the upright picture's pixels, and `labels` has their N class names.

    `crowd` [N] marks boxes around many objects, and `difficult` [N] objects that need not be found. `areas` [N] are
    COCO's, or else the boxes' own.
    `size` is the upright picture's real (width, height), which loading reads from the image's header.
    """

    image: Path
    boxes: Floats
    labels: tuple[str, ...]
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

    @property
    def classes(self) -> set[str]:
        """The names of the boxes that are not ignored."""
        return {label for label, ignored in zip(self.labels, self.ignored.tolist(), strict=True) if not ignored}

    @classmethod
    def of(cls, image: Path, objects: Sequence[LabelledBox]) -> "Sample":
        boxes = np.array([box for _, box in objects], np.float32).reshape(-1, 4)
        return cls(image, boxes, tuple(label for label, _ in objects))

    def within(self, width: int, height: int) -> "Sample":
        """With its boxes cut to the picture. Loading has done that already; a sample made by hand may need it."""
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
    """`held_out`: the data has no validation split, and `val` was drawn from its photos."""

    train: Split
    val: Split
    held_out: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        """The classes that there are training boxes for, ignored ones aside, sorted."""
        return tuple(sorted({label for sample in self.train for label in sample.classes}))


def spread(split: Split, count: int) -> Split:
    """Up to `count` photos, evenly from all over `split`."""
    return split if count >= len(split) else [split[index * len(split) // count] for index in range(count)]
