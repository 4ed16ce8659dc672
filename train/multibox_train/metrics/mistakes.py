"""What a model gets wrong at one score threshold and IoU 0.5."""

from dataclasses import dataclass

import numpy as np

from multibox.arrays import Indices, Mask
from multibox_train.metrics.matching import match, matched_to, overlapping_pairs
from multibox_train.metrics.tables import Tables


@dataclass(frozen=True, eq=False)
class Mistakes:
    """`missed` marks rows of the true boxes, and `false` rows of the detections. A wrong class is one of each.

    `confusion` [C+1,C+1] counts by true class (row) and detected class (column), with the background last.
    """

    missed: Mask
    false: Mask
    confusion: Indices


def find_mistakes(tables: Tables, score: float) -> Mistakes:
    """Among the detections above `score`. Ignored boxes, and the detections that they excuse, count nowhere."""
    truth, found = tables.truth, tables.found
    kept, wanted = found.scores > score, ~truth.ignored
    pairs = overlapping_pairs(tables).by_preference(tables, last_resort=truth.ignored)
    pairs = pairs[kept[pairs.found]]
    same = pairs.same_class(tables)
    # Right classes choose first, so that the diagonal holds the very hits that precision and recall count.
    order = np.concatenate((np.flatnonzero(same), np.flatnonzero(~same & wanted[pairs.truth])))
    partners = match(tables, pairs[order], reusable=truth.crowd)

    background = len(tables.labels)
    counted = kept & ~matched_to(partners, truth.ignored)
    true_classes = np.append(truth.classes, background)[partners]  # an unmatched detection reads the last item
    hits = true_classes == found.classes
    rows = np.arange(len(truth))
    confusion = np.zeros((background + 1, background + 1), np.int64)
    np.add.at(confusion, (true_classes[counted], found.classes[counted]), 1)
    confusion[:background, background] = tables.class_counts(wanted & ~np.isin(rows, partners))
    return Mistakes(wanted & ~np.isin(rows, partners[hits]), counted & ~hits, confusion)
