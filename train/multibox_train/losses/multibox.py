"""The SSD paper's training objective (section 2.2)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from multibox.boxes import corners, encode, iou
from multibox_train.losses.targets import Targets

MATCH_IOU = 0.5
NEGATIVES_PER_POSITIVE = 3


def multibox_loss(
    offsets: Tensor, logits: Tensor, targets: Targets, priors: Tensor, variances: tuple[float, float]
) -> dict[str, Tensor]:
    """Equation 1, from offsets [B,P,4] and logits [B,P,1+C]. Each term is divided by the matched priors."""
    matched = targets.for_priors(match_by_overlap(targets, priors))
    positive = matched.positive
    wanted = encode(matched.boxes, priors, variances, torch)
    localisation = F.smooth_l1_loss(offsets, wanted, reduction="none").sum(dim=-1)
    confidence = F.cross_entropy(logits.flatten(0, 1), matched.classes.flatten() + 1, reduction="none").view_as(
        positive
    )
    background = ~positive & ~targets.on_ignored(corners(priors, torch))
    counted = positive | mine_hard_negatives(confidence.detach(), positive, background)
    count = positive.sum().clamp(min=1)
    return {"box": (localisation * positive).sum() / count, "class": (confidence * counted).sum() / count}


def match_by_overlap(targets: Targets, priors: Tensor) -> Tensor:
    """ "Matching strategy": each object gets its best prior, and all with a Jaccard overlap of 0.5 or more.

    Gives [B,P]: an object's index, or -1.
    """
    overlaps = iou(targets.boxes[:, :, None], corners(priors, torch), torch)
    best_overlap, best_object = overlaps.masked_fill(~targets.present[..., None], -1).max(dim=1)
    objects = torch.arange(targets.classes.shape[1], device=priors.device).where(targets.present, -1)
    claims = torch.full_like(best_object, -1).scatter_reduce(1, overlaps.argmax(dim=2), objects, "amax")
    return claims.where(claims >= 0, best_object.where(best_overlap >= MATCH_IOU, -1))


def mine_hard_negatives(confidence_loss: Tensor, positive: Tensor, background: Tensor) -> Tensor:
    """ "Hard negative mining": in each image, the background priors with the highest loss, three a positive."""
    rank = confidence_loss.masked_fill(~background, -torch.inf).argsort(dim=1, descending=True).argsort(dim=1)
    return background & (rank < NEGATIVES_PER_POSITIVE * positive.sum(dim=1, keepdim=True))
