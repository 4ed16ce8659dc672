"""A batch's true boxes, padded to one length."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from multibox.arrays import Floats, Indices


class Targets(NamedTuple):
    """boxes: [B,G,4] corners in input pixels. classes: [B,G], with -1 for padding. G is at least 1."""

    boxes: Tensor
    classes: Tensor

    @classmethod
    def padded(cls, boxes: Sequence[Floats], classes: Sequence[Indices], device: torch.device) -> "Targets":
        """Boxes with no area are left out, and padding is a unit square, so that no logarithm sees a zero."""
        shape = (len(boxes), max(1, *map(len, boxes)))
        all_boxes, all_classes = np.tile(np.array([0, 0, 1, 1], np.float32), (*shape, 1)), np.full(shape, -1)
        for index, (image_boxes, image_classes) in enumerate(zip(boxes, classes, strict=True)):
            usable = (image_boxes[:, 2:] > image_boxes[:, :2]).all(axis=1)
            all_boxes[index, : usable.sum()] = image_boxes[usable]
            all_classes[index, : usable.sum()] = image_classes[usable]
        return cls(torch.from_numpy(all_boxes).to(device), torch.from_numpy(all_classes).long().to(device))

    @property
    def present(self) -> Tensor:
        return self.classes >= 0

    def for_priors(self, matches: Tensor) -> "Targets":
        """Each prior's box [B,P,4] and class [B,P], from `matches` [B,P]: an object's index, or -1 for none."""
        objects = matches.clamp(min=0)
        boxes = self.boxes.gather(1, objects[..., None].expand(-1, -1, 4))
        return Targets(boxes, self.classes.gather(1, objects).masked_fill(matches < 0, -1))
