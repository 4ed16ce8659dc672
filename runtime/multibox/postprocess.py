"""From the network's outputs to detections. The CUDA kernels are tested against this file."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from multibox.arrays import Floats, Indices, Mask
from multibox.boxes import decode
from multibox.detections import Detections
from multibox.nms import nms_by_class
from multibox.preprocess import Placement
from multibox.spec import ModelSpec

FAR_MARGIN = 2**20  # input pixels: beyond any real box, and near enough that areas stay finite
FIRST_CANDIDATES, CANDIDATE_GROWTH = 2048, 8
SAMPLED_PRIORS = 13  # one in so many: a prime, so as not to fall in step with a grid


class Thresholds(NamedTuple):
    """A detection's score is above `score`, and its IoU with each better one of its class is at most `iou`.

    `classes` [C] marks those that may be detected, where that is not all.
    """

    score: float
    iou: float
    classes: Mask | None = None


def postprocess(
    offsets: Floats, scores: Floats, priors: Floats, spec: ModelSpec, placement: Placement, thresholds: Thresholds
) -> Detections:
    """One image's offsets [P,4] and scores [P,C], with its priors [P,4], to boxes in the source's pixels."""
    margin = nms_margin(spec)
    # A candidate's fate depends only on better ones, so the best few settle the answer if enough of them survive.
    for candidates in _best_first(scores, thresholds, spec.top_k):
        chosen = _ranked(scores, candidates, spec.top_k)
        prior_ids, classes = np.divmod(chosen, scores.shape[1])
        boxes = placed_boxes(offsets.take(prior_ids, axis=0), priors.take(prior_ids, axis=0), spec, placement, margin)
        kept = nms_by_class(boxes, classes, thresholds.iou, spec.max_detections)
        if len(kept) == spec.max_detections:
            break
    xyxy = to_source(_clipped(boxes[kept], placement, 0) if margin else boxes[kept], placement)
    return Detections(xyxy, scores.take(chosen[kept]), classes[kept], spec.labels)


def nms_margin(spec: ModelSpec) -> int:
    """How far beyond the picture a box may reach when NMS sees it, in input pixels."""
    return 0 if spec.clip_before_nms else FAR_MARGIN


def placed_boxes(offsets: Floats, priors: Floats, spec: ModelSpec, placement: Placement, margin: int = 0) -> Floats:
    """[N,4] corners, decoded and clipped to the picture and its margin, in input pixels from the picture's top left.

    NaN becomes the lowest bound, and a box whose corners are the wrong way round becomes empty.
    """
    # Column-major, so that NumPy's inner loops run over the boxes and not over two coordinates.
    if spec.corner_count:
        boxes = np.array(offsets, order="F")
        np.fmax(boxes[:, :2], boxes[:, 2:], out=boxes[:, 2:])
    else:
        boxes = decode(np.asfortranarray(offsets), np.asfortranarray(priors), spec.variances)
    if placement.left or placement.top:
        boxes -= _per_corner(placement.left, placement.top)
    return _clipped(boxes, placement, margin)


def _clipped(boxes: Floats, placement: Placement, margin: int) -> Floats:
    highest = _per_corner(placement.width + margin, placement.height + margin)
    np.fmin(np.fmax(boxes, _per_corner(-margin, -margin)), highest, out=boxes)
    return boxes


def to_source(boxes: Floats, placement: Placement) -> Floats:
    # Dividing first puts a clipped edge exactly on the source's edge.
    shares = boxes / _per_corner(placement.width, placement.height)
    return shares * _per_corner(placement.source_width, placement.source_height)


@lru_cache(maxsize=64)
def _per_corner(x: int, y: int) -> Floats:
    return np.array((x, y, x, y), np.float32)


def _best_first(scores: Floats, thresholds: Thresholds, top_k: int) -> Iterator[Mask]:
    """[P,C] masks of ever more of the best scores that pass. The last has them all."""
    passing = scores > thresholds.score
    if thresholds.classes is not None:
        passing &= thresholds.classes
    most, wanted = min(int(np.count_nonzero(passing)), top_k * scores.shape[1]), FIRST_CANDIDATES
    while wanted * CANDIDATE_GROWTH < most:
        yield passing & (scores >= _rough_cut(scores, passing, wanted))
        wanted *= CANDIDATE_GROWTH
    yield passing


def _rough_cut(scores: Floats, passing: Mask, count: int) -> float:
    """A score that about `count` of the passing ones reach. A poor guess costs time, but changes no result."""
    sample = np.sort(scores[::SAMPLED_PRIORS][passing[::SAMPLED_PRIORS]])
    return float(sample[-(count // SAMPLED_PRIORS) :].min(initial=np.inf))


def _ranked(scores: Floats, candidates: Mask, top_k: int) -> Indices:
    """Flat indices into [P,C] scores: each class's best `top_k` candidates, best first.

    Ties go to the lower prior, then to the lower class.
    """
    chosen = candidates.ravel().nonzero()[0]
    if len(chosen) > top_k:
        chosen = chosen[_within_top_k(scores.take(chosen), chosen % scores.shape[1], top_k)]
    return chosen[(-scores.take(chosen)).argsort(kind="stable")]


def _within_top_k(scores: Floats, classes: Indices, top_k: int) -> Mask:
    counts, kept = np.bincount(classes), np.ones(len(scores), np.bool_)
    if len(crowded := np.flatnonzero(counts > top_k)):
        by_class = classes.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")  # narrow, for a radix sort
        for end, count in zip(counts.cumsum()[crowded], counts[crowded], strict=True):
            members = by_class[end - count : end]
            kept[members] = _best(scores[members], top_k)
    return kept


def _best(scores: Floats, count: int) -> Mask:
    last = np.partition(scores, -count)[-count]
    best: Mask = scores > last
    best[np.flatnonzero(scores == last)[: count - np.count_nonzero(best)]] = True
    return best
