"""grid's objective, after Redmon et al., "You Only Look Once" (2016): one cell answers for each object."""

import torch
from torch import Tensor
from torch.nn import functional as F

from multibox.boxes import area, corners, decode
from multibox_train.losses.generalized_iou import generalized_iou_loss
from multibox_train.losses.targets import Targets

LAMBDA_COORD = 1.0
LAMBDA_NOOBJ = 0.1  # the paper's 0.5 is for 49 cells. With hundreds, it drowns the few that hold an object


def grid_loss(
    offsets: Tensor, logits: Tensor, targets: Targets, priors: Tensor, variances: tuple[float, float]
) -> dict[str, Tensor]:
    """From offsets [B,P,4] and logits [B,P,1+C], objectness first. Each term is divided by the cells that answer."""
    matched = targets.for_priors(match_by_centre(targets, priors))
    answers = matched.positive
    empty = ~answers & ~_ignored_cells(targets, priors)
    objectness = logits[..., 0].sigmoid()
    # Masking the inputs keeps even an overflow in another cell out of the gradients.
    offsets, class_logits = (outputs.where(answers[..., None], 0) for outputs in (offsets, logits[..., 1:]))
    box = generalized_iou_loss(decode(offsets, priors, variances, torch), matched.boxes)
    classification = F.cross_entropy(class_logits.transpose(1, 2), matched.classes.clamp(min=0), reduction="none")
    terms = {
        "box": LAMBDA_COORD * box * answers,
        "object": (1 - objectness).square() * answers,
        "no object": LAMBDA_NOOBJ * objectness.square() * empty,
        "class": classification * answers,
    }
    count = answers.sum().clamp(min=1)
    return {name: term.sum() / count for name, term in terms.items()}


def match_by_centre(targets: Targets, priors: Tensor) -> Tensor:
    """Each cell takes the object whose centre it holds, and of several the smallest: [B,P], an index or -1."""
    claims = _holds_centre(targets.boxes, priors) & targets.present[..., None]
    smallest = area(targets.boxes)[..., None].where(claims, torch.inf).argmin(dim=1)
    return smallest.where(claims.any(dim=1), -1)


def _ignored_cells(targets: Targets, priors: Tensor) -> Tensor:
    centres = _holds_centre(targets.ignored, priors) & (area(targets.ignored) > 0)[..., None]
    return centres.any(dim=1) | targets.in_crowd(corners(priors, torch))


def _holds_centre(boxes: Tensor, priors: Tensor) -> Tensor:
    """[B,N,P] from boxes [B,N,4]. A centre on a border belongs to the cell to its right, or below it."""
    cells = (priors[:, :2] / priors[:, 2:]).floor()  # (column, row)
    places = ((boxes[..., :2] + boxes[..., 2:]) / 2 / priors[0, 2:]).floor().clamp(cells[0], cells[-1])
    return (places[:, :, None] == cells).all(dim=-1)
