"""PASCAL VOC's precision and recall, at IoU 0.5."""

import numpy as np

from multibox_train.metrics.curves import Curve, class_curves, rank_by_class
from multibox_train.metrics.matching import UNMATCHED, match, matched_to, overlapping_pairs
from multibox_train.metrics.tables import Tables


def voc_curves(tables: Tables) -> dict[str, Curve]:
    """By the devkit's rules, which differ from COCO's in three ways.

    A box includes its last row and column of pixels. A detection may only take the box that it overlaps most, even if
    that one is taken or difficult. A difficult box excuses any number of detections.
    """
    truth = tables.truth
    pairs = overlapping_pairs(tables, inclusive=True)
    pairs = pairs[pairs.same_class(tables)].by_preference(tables, last_resort=truth.crowd, later_wins_ties=False)
    offered = truth.crowd[pairs.truth]  # VOC has no crowds; they excuse what is left, as in COCO
    offered[np.unique(pairs.found, return_index=True)[1]] = True
    partners = match(tables, pairs[offered], reusable=truth.ignored)
    wanted = ~truth.ignored
    return class_curves(tables, rank_by_class(tables), wanted, matched_to(partners, wanted), partners == UNMATCHED)
