"""ssd-fast's objective: priors are matched by what they predict, and a score learns its box's IoU."""

import torch
from torch import Tensor
from torch.nn import functional as F

from multibox.boxes import corners, decode, iou
from multibox_train.edge_bins import box_matrix, distribution_loss, edges_to_offsets
from multibox_train.losses.generalized_iou import generalized_iou_loss
from multibox_train.losses.targets import Targets

PRIORS_PER_OBJECT = 6  # more gives no better AP, and leaves NMS more duplicates to remove
BOX_WEIGHT, EDGE_WEIGHT = 2.0, 0.5


def aligned_loss(
    edges: Tensor, logits: Tensor, targets: Targets, priors: Tensor, variances: tuple[float, float]
) -> dict[str, Tensor]:
    """From edges [B,P,4*BINS] and logits [B,P,C]. Every prior counts, so photos with no objects teach too."""
    matrix = box_matrix().to(edges.device, non_blocking=True)
    boxes = decode(edges_to_offsets(edges, matrix, variances), priors, variances, torch)
    matches = match_by_alignment(boxes.detach(), logits.detach().sigmoid(), targets, priors)
    matched = targets.for_priors(matches)
    quality = iou(boxes.detach(), matched.boxes, torch) * matched.positive
    wanted = torch.zeros_like(logits).scatter_(2, matched.classes.clamp(min=0)[..., None], quality[..., None])
    total = quality.sum().clamp(min=PRIORS_PER_OBJECT)
    box_loss = (generalized_iou_loss(boxes, matched.boxes) * quality).sum()
    edge_loss = (distribution_loss(edges, matched.boxes, priors) * quality).sum()
    counted = ~targets.twinned.gather(1, matches.clamp(min=0)).where(
        matched.positive, targets.on_ignored(boxes.detach())
    )
    class_loss = (quality_focal_loss(logits, wanted).sum(dim=-1) * counted).sum()
    return {"box": BOX_WEIGHT * box_loss / total, "edge": EDGE_WEIGHT * edge_loss / total, "class": class_loss / total}


def match_by_alignment(boxes: Tensor, scores: Tensor, targets: Targets, priors: Tensor) -> Tensor:
    """Each object takes the priors that lie on it and already predict it best; a contested prior goes to the best fit.

    From predicted boxes [B,P,4] and scores [B,P,C] to [B,P]: an object's index, or -1.
    """
    objects = targets.boxes[:, :, None]
    predicted_iou = iou(objects, boxes[:, None], torch)
    own_scores = scores.transpose(1, 2).take_along_dim(targets.classes.clamp(min=0)[..., None], dim=1)
    fit = iou(objects, corners(priors, torch), torch) * predicted_iou.square().square() * own_scores.sqrt()
    best = fit.topk(PRIORS_PER_OBJECT, dim=2)
    claims = torch.zeros_like(fit).scatter_(2, best.indices, best.values * targets.present[..., None])
    strongest, matches = claims.max(dim=1)
    return matches.where(strongest > 0, -1)


def quality_focal_loss(logits: Tensor, wanted: Tensor) -> Tensor:
    """Cross-entropy against a soft target, faded where the score is already near it (Li et al., 2020)."""
    return F.binary_cross_entropy_with_logits(logits, wanted, reduction="none") * (logits.sigmoid() - wanted).square()
