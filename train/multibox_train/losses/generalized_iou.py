"""A box loss that weighs small and large objects alike."""

import torch
from torch import Tensor

from multibox.boxes import area, iou


def generalized_iou_loss(boxes: Tensor, wanted: Tensor) -> Tensor:
    """1 - IoU, plus the share of the enclosing box that neither covers (Rezatofighi et al., 2019).

    torchvision's indexes by a mask, which makes a GPU wait for the host in every step.
    """
    overlap = iou(boxes, wanted, torch)
    union = (area(boxes) + area(wanted)) / (1 + overlap)
    sides = torch.maximum(boxes[..., 2:], wanted[..., 2:]) - torch.minimum(boxes[..., :2], wanted[..., :2])
    return 2 - overlap - union / (sides[..., 0] * sides[..., 1])
