"""COCO average precision."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from multibox.arrays import Mask
from multibox.boxes import area
from multibox.detections import Detections
from multibox_train.data import Split
from multibox_train.metrics.curves import Curve, class_curves, rank_by_class
from multibox_train.metrics.matching import MIN_OVERLAP, UNMATCHED, match, matched_to, overlapping_pairs
from multibox_train.metrics.tables import Doubles, Tables
from multibox_train.metrics.threshold import Sweep

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
IOU_50, IOU_75 = 0, 5
RECALL_POINTS = 101
MAX_DETECTIONS = 100  # of one class in one photo
AreaRange = tuple[float, float]  # in square pixels, with both ends included
ANY_SIZE, SMALL, MEDIUM, LARGE = (0, np.inf), (0, 32**2), (32**2, 96**2), (96**2, np.inf)


@dataclass(frozen=True)
class ClassAccuracy:
    """`boxes` counts those that had to be found: not crowds or difficult ones."""

    ap: float
    ap50: float
    boxes: int


@dataclass(frozen=True)
class Accuracy:
    """From 0 to 1. `ap` is the mean over IoU 0.5 to 0.95, and each AP a mean over the classes with a box to find.

    `best_score` is the score threshold with the best F1 at IoU 0.5, which is `best_f1`. It is None where the model
    finds nothing useful.
    """

    ap: float
    ap50: float
    ap75: float
    images: int
    per_class: Mapping[str, ClassAccuracy]
    best_score: float | None
    best_f1: float


def coco_accuracy(truth: Split, found: Sequence[Detections]) -> Accuracy:
    """Score each photo's detections against its boxes. Classes are matched by name."""
    return CocoScorer(Tables.of(truth, found)).accuracy()


class CocoScorer:
    """Scores as pycocotools does. A difficult box is ignored as one of the wrong size is: it excuses one detection."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.ranked = rank_by_class(tables)
        self._counted = _within_cap(tables)
        pairs = overlapping_pairs(tables)
        self._pairs = pairs[pairs.same_class(tables) & self._counted[pairs.found]]

    def accuracy(self) -> Accuracy:
        by_class, sweep = self._ap_by_class(ANY_SIZE), self.sweep()
        counts = dict(zip(self.tables.labels, self.tables.class_counts(self.wanted(ANY_SIZE)).tolist(), strict=True))
        return Accuracy(
            ap=mean_ap(aps.mean() for aps in by_class.values()),
            ap50=mean_ap(aps[IOU_50] for aps in by_class.values()),
            ap75=mean_ap(aps[IOU_75] for aps in by_class.values()),
            images=self.tables.photo_count,
            per_class={
                label: ClassAccuracy(float(aps.mean()), float(aps[IOU_50]), counts[label])
                for label, aps in by_class.items()
            },
            best_score=sweep.best_score,
            best_f1=float(sweep.f1[sweep.best]),
        )

    def ap_of_size(self, sizes: AreaRange) -> float | None:
        """None where no object has that size."""
        by_class = self._ap_by_class(sizes)
        return mean_ap(aps.mean() for aps in by_class.values()) if by_class else None

    def curves(self, min_overlap: float = MIN_OVERLAP, sizes: AreaRange = ANY_SIZE) -> dict[str, Curve]:
        return class_curves(self.tables, self.ranked, self.wanted(sizes), *self.hits_and_false(min_overlap, sizes))

    def sweep(self) -> Sweep:
        """At IoU 0.5."""
        hits, false = self.hits_and_false(MIN_OVERLAP, ANY_SIZE)
        scores = self.tables.found.scores
        return Sweep.of(scores[hits], scores[false], int(self.wanted(ANY_SIZE).sum()))

    def _ap_by_class(self, sizes: AreaRange) -> dict[str, Doubles]:
        """Each class's AP at each of `IOU_THRESHOLDS`."""
        by_iou = [self.curves(min_overlap, sizes) for min_overlap in IOU_THRESHOLDS]
        return {label: np.array([one[label].sampled(RECALL_POINTS).mean() for one in by_iou]) for label in by_iou[0]}

    def wanted(self, sizes: AreaRange) -> Mask:
        truth = self.tables.truth
        return ~truth.ignored & (sizes[0] <= truth.areas) & (truth.areas <= sizes[1])

    def hits_and_false(self, min_overlap: float, sizes: AreaRange) -> tuple[Mask, Mask]:
        wanted, areas = self.wanted(sizes), area(self.tables.found.xyxy)
        pairs = self._pairs[self._pairs.overlap >= min_overlap].by_preference(self.tables, last_resort=~wanted)
        partners = match(self.tables, pairs, reusable=self.tables.truth.crowd)
        false = (partners == UNMATCHED) & self._counted & (sizes[0] <= areas) & (areas <= sizes[1])
        return matched_to(partners, wanted), false


def mean_ap(by_class: Iterable[float]) -> float:
    """0 where no class has an AP, as JSON has no NaN."""
    return fmean(list(by_class) or [0])


def _within_cap(tables: Tables) -> Mask:
    """[D]: the best `MAX_DETECTIONS` of each class in each photo."""
    groups = tables.found.photos * len(tables.labels) + tables.found.classes
    order = np.lexsort((-tables.found.scores, groups))
    counted = np.empty(len(order), bool)
    counted[order] = np.arange(len(order)) - groups[order].searchsorted(groups[order]) < MAX_DETECTIONS
    return counted
