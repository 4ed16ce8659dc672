"""A batch's true boxes, padded to one length."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from multibox.arrays import Floats, Indices
from multibox.boxes import area, iou

IGNORED = -2  # the class of a difficult object: finding it is neither asked for nor punished
CROWD = -3  # the class of a region of unlabelled objects
IGNORED_OVERLAP = 0.5
TIE = 0.999  # overlaps that are equal but for rounding


class Matched(NamedTuple):
    """Each prior's object. boxes: [B,P,4]. classes: [B,P], with -1 for none."""

    boxes: Tensor
    classes: Tensor

    @property
    def positive(self) -> Tensor:
        return self.classes >= 0


class Targets(NamedTuple):
    """boxes: [B,G,4] corners in input pixels. classes: [B,G], with -1 for padding. G is at least 1.

    ignored: [B,I,4], padded with boxes of no area. crowd: [B,I], which of those are crowds. I may be 0.
    """

    boxes: Tensor
    classes: Tensor
    ignored: Tensor
    crowd: Tensor

    @classmethod
    def padded(cls, boxes: Sequence[Floats], classes: Sequence[Indices], device: torch.device) -> "Targets":
        """From each image's boxes [N,4] and classes [N]: a label's index, IGNORED or CROWD.

        Boxes with no area are left out, and objects are padded with a unit square, so that no logarithm sees a zero.
        """
        objects: list[tuple[Floats, Indices]] = []
        ignored: list[tuple[Floats, Indices]] = []
        for image_boxes, image_classes in zip(boxes, classes, strict=True):
            usable = (image_boxes[:, 2:] > image_boxes[:, :2]).all(axis=1)
            for group, chosen in ((objects, usable & (image_classes >= 0)), (ignored, usable & (image_classes < 0))):
                group.append((image_boxes[chosen], image_classes[chosen]))
        ignored_boxes, kinds = _pad(ignored, (0, 0, 0, 0), least=0)
        arrays = *_pad(objects, (0, 0, 1, 1), least=1), ignored_boxes, kinds == CROWD
        return cls(*(torch.from_numpy(array).to(device, non_blocking=True) for array in arrays))

    @property
    def present(self) -> Tensor:
        return self.classes >= 0

    @property
    def twinned(self) -> Tensor:
        """[B,G]: the objects with an ignored box exactly on them. Their box is known, but not their class."""
        return (self.boxes[:, :, None] == self.ignored[:, None]).all(dim=3).any(dim=2)

    def for_priors(self, matches: Tensor) -> Matched:
        """From `matches` [B,P]: an object's index, or -1 for none."""
        objects = matches.clamp(min=0)
        boxes = self.boxes.gather(1, objects[..., None].expand(-1, -1, 4))
        return Matched(boxes, self.classes.gather(1, objects).masked_fill(matches < 0, -1))

    def on_ignored(self, boxes: Tensor) -> Tensor:
        """Which of `boxes`, [P,4] or [B,P,4], must not be taught as background: [B,P].

        Those that overlap an ignored box by half, or as well as any does, and those that lie half inside a crowd.
        """
        overlaps = iou(self.ignored[:, :, None], boxes.unsqueeze(-3), torch)
        needed = (TIE * overlaps.amax(dim=2, keepdim=True)).clamp(max=IGNORED_OVERLAP)
        return ((overlaps > 0) & (overlaps >= needed)).any(dim=1) | self.in_crowd(boxes)

    def in_crowd(self, boxes: Tensor) -> Tensor:
        """Which of `boxes`, [P,4] or [B,P,4], lie half inside a crowd: [B,P]."""
        boxes = boxes.unsqueeze(-3)
        overlaps = iou(self.ignored[:, :, None], boxes, torch)
        shared = overlaps / (1 + overlaps) * (area(self.ignored)[..., None] + area(boxes))
        return (self.crowd[..., None] & (overlaps > 0) & (shared >= IGNORED_OVERLAP * area(boxes))).any(dim=1)


def _pad(images: Sequence[tuple[Floats, Indices]], filler: tuple[int, ...], least: int) -> tuple[Any, Any]:
    """Each image's boxes and classes as [B,N,4] and [B,N], where N is at least `least`."""
    shape = len(images), max(least, *(len(classes) for _, classes in images))
    all_boxes, all_classes = np.tile(np.array(filler, np.float32), (*shape, 1)), np.full(shape, -1, np.int64)
    for index, (boxes, classes) in enumerate(images):
        all_boxes[index, : len(boxes)], all_classes[index, : len(boxes)] = boxes, classes
    return all_boxes, all_classes
