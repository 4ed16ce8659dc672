"""Precision against recall, and the average precision under it."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from multibox.arrays import Indices, Mask
from multibox_train.metrics.tables import Doubles, Tables


@dataclass(frozen=True, eq=False)
class Curve:
    """One class. After each of its N hits, best first: the recall, and the best precision at that recall or more."""

    recall: Doubles
    precision: Doubles

    def sampled(self, points: int) -> Doubles:
        """[points]: the precision at evenly spaced recalls from 0 to 1; 0 at those that are never reached."""
        return np.append(self.precision, 0)[self.recall.searchsorted(np.linspace(0, 1, points))]

    def area(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)


def rank_by_class(tables: Tables) -> list[Indices]:
    """For each class, the rows of its detections, best first. Ties go to the earlier photo."""
    order = np.lexsort((-tables.found.scores, tables.found.classes))
    edges = tables.found.classes[order].searchsorted(np.arange(len(tables.labels) + 1))
    return [order[start:end] for start, end in pairwise(edges)]


def class_curves(tables: Tables, ranked: list[Indices], wanted: Mask, hits: Mask, false: Mask) -> dict[str, Curve]:
    """The curve of each class that has a `wanted` true box. A detection neither in `hits` nor `false` is left out."""
    curves = {}
    for label, rows, count in zip(tables.labels, ranked, tables.class_counts(wanted), strict=True):
        if count:
            false_so_far = false[rows].cumsum()[hits[rows]]
            hits_so_far = np.arange(1, len(false_so_far) + 1, dtype=np.float64)
            precision = hits_so_far / (hits_so_far + false_so_far)
            curves[label] = Curve(hits_so_far / count, np.maximum.accumulate(precision[::-1])[::-1])
    return curves
