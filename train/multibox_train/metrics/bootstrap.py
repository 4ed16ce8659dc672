"""How much AP depends on which photos happen to be in a split."""

import numpy as np

from multibox.arrays import Floats, Indices
from multibox_train.metrics.coco import ANY_SIZE, IOU_THRESHOLDS, RECALL_POINTS, CocoScorer
from multibox_train.metrics.tables import Doubles

RESAMPLES = 400
MAX_CELLS = 2**20  # detections times resamples in one array
MIN_COLUMNS = 8  # with fewer resamples at once, NumPy's inner loops are too short


def resampling_weights(photos: int) -> Indices:
    """[1+RESAMPLES,photos]: how often each photo is drawn. The first row is the split as it is. Always the same."""
    drawn = np.random.default_rng(0).multinomial(photos, np.full(photos, 1 / photos), RESAMPLES)
    return np.vstack((np.ones(photos, np.int64), drawn))


def weighted_ap(scorer: CocoScorer, weights: Indices) -> Doubles:
    """[R]: COCO AP with each photo counted as often as a row of `weights` [R,photos] says."""
    truth, found = scorer.tables.truth, scorer.tables.found
    by_photo, wanted = weights.T.astype(np.float32), scorer.wanted(ANY_SIZE)
    boxes = np.zeros((len(scorer.tables.labels), len(weights)))
    np.add.at(boxes, truth.classes[wanted], by_photo[truth.photos[wanted]])
    total = np.zeros(len(weights))
    for min_overlap in IOU_THRESHOLDS:
        hits, false = scorer.hits_and_false(min_overlap, ANY_SIZE)
        counted = hits | false
        for ranked, count in zip(scorer.ranked, boxes, strict=True):
            rows = ranked[counted[ranked]]
            if len(places := np.flatnonzero(hits[rows])):
                photos = found.photos[rows[: places[-1] + 1]]  # what follows the last hit changes nothing
                width = max(MIN_COLUMNS, MAX_CELLS // len(photos))
                for start in range(0, len(weights), width):
                    part = slice(start, start + width)
                    total[part] += _mean_precision(by_photo[photos, part], places, count[part])
    averaged: Doubles = total / len(IOU_THRESHOLDS) / np.maximum(1, np.count_nonzero(boxes, axis=0))
    return averaged


def _mean_precision(weights: Floats, places: Indices, boxes: Doubles) -> Doubles:
    """[R] from one class's detections, best first: their weights [N,R], the places of the hits, and true boxes [R]."""
    hits, seen = weights[places].cumsum(axis=0), weights.cumsum(axis=0)[places]
    precision = np.maximum.accumulate((hits / np.maximum(seen, 1))[::-1], axis=0)[::-1]
    reached = np.linspace(0, 1, RECALL_POINTS).searchsorted(hits / np.maximum(boxes, 1), side="right")
    mean: Doubles = (np.diff(reached, axis=0, prepend=0) * precision).sum(axis=0) / RECALL_POINTS
    return mean
