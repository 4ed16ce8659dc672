"""A box as four distributions: how far its left, top, right and bottom edges lie from a prior's centre.

From few photos, choosing among distances is learnt far better than regressing them (Li et al., "Generalized Focal
Loss", 2020). Distances are in the prior's own widths and heights.
"""

import torch
from torch import Tensor

BINS = 16  # fewer are no faster: this fills a CPU's vector
FIRST, SPACING = -1 / 8, 1 / 8  # from below zero, for an object so thin that it lies between two cells' centres
MIN_SIDE = 1 / 64


def bin_distances() -> Tensor:
    return FIRST + SPACING * torch.arange(BINS)


def box_matrix() -> Tensor:
    """[4*BINS,4]: from the edges' probabilities to the centre's shift in x and y, the width and the height."""
    by_edge = torch.tensor([[-0.5, 0, 1, 0], [0, -0.5, 0, 1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]])
    return torch.kron(by_edge, bin_distances()[:, None])


def edges_to_offsets(edges: Tensor, matrix: Tensor, variances: tuple[float, float]) -> Tensor:
    """From logits [B,P,4*BINS] to the expected box, in SSD's coding [B,P,4]. `matrix` is `box_matrix`'s."""
    box = torch.unflatten(edges, -1, (4, BINS)).softmax(dim=-1).flatten(-2) @ matrix
    return torch.cat((box[..., :2] / variances[0], box[..., 2:].clamp(min=MIN_SIDE).log() / variances[1]), dim=-1)


def distribution_loss(edges: Tensor, boxes: Tensor, priors: Tensor) -> Tensor:
    """Cross-entropy against the two bins around each true distance: [B,P] from [B,P,4*BINS], [B,P,4] and [P,4]."""
    distances = torch.cat((priors[:, :2] - boxes[..., :2], boxes[..., 2:] - priors[:, :2]), dim=-1)
    place = ((distances / priors[:, 2:].repeat(1, 2) - FIRST) / SPACING).clamp(0, BINS - 1)
    below = place.floor().clamp(max=BINS - 2)
    pair = (
        torch.unflatten(edges, -1, (4, BINS)).log_softmax(dim=-1).gather(-1, torch.stack((below, below + 1), -1).long())
    )
    return -torch.lerp(pair[..., 0], pair[..., 1], place - below).mean(dim=-1)
