"""Which detection found which true box. Benchmarks differ only in the pairs that they offer, and in their order."""

from dataclasses import dataclass

import numpy as np

from multibox.arrays import Indices, Mask
from multibox.boxes import area, iou
from multibox_train.metrics.tables import Doubles, Tables

MIN_OVERLAP = 0.5
UNMATCHED = -1


@dataclass(frozen=True, eq=False)
class Pairs:
    """N possible matches: the rows of a detection and of a true box in their tables, and how much the two overlap."""

    found: Indices
    truth: Indices
    overlap: Doubles

    def __getitem__(self, chosen: Mask | Indices) -> "Pairs":
        return Pairs(self.found[chosen], self.truth[chosen], self.overlap[chosen])

    def same_class(self, tables: Tables) -> Mask:
        return np.asarray(tables.found.classes[self.found] == tables.truth.classes[self.truth])

    def by_preference(self, tables: Tables, last_resort: Mask, later_wins_ties: bool = True) -> "Pairs":
        """The best detection first. Each prefers the box it overlaps most, but any to those marked `last_resort`."""
        scores = tables.found.scores[self.found]
        tie_order = -self.truth if later_wins_ties else self.truth  # COCO's rule, or VOC's
        return self[np.lexsort((tie_order, -self.overlap, last_resort[self.truth], self.found, -scores))]


def overlapping_pairs(tables: Tables, inclusive: bool = False) -> Pairs:
    """Each detection and true box of one photo, of any classes, that overlap by at least `MIN_OVERLAP`.

    The overlap is the IoU, or with a crowd, the share of the detection that lies inside it. With `inclusive`, a box
    also covers the pixels of its far corner.
    """
    padding = np.array((0, 0, inclusive, inclusive))
    edges = np.arange(tables.photo_count + 1)
    found_starts, true_starts = tables.found.photos.searchsorted(edges), tables.truth.photos.searchsorted(edges)
    parts = []
    for photo in range(tables.photo_count):
        rows, columns = slice(*found_starts[photo : photo + 2]), slice(*true_starts[photo : photo + 2])
        found, truth = tables.found.xyxy[rows, None] + padding, tables.truth.xyxy[columns] + padding
        overlap = iou(found, truth)
        if (crowd := tables.truth.crowd[columns]).any():
            inside = found.clip(np.tile(truth[crowd, :2], 2), np.tile(truth[crowd, 2:], 2))
            overlap[:, crowd] = area(inside) / area(found).clip(1e-12)
        row, column = (overlap >= MIN_OVERLAP).nonzero()
        parts.append((row + rows.start, column + columns.start, overlap[row, column]))
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def match(tables: Tables, pairs: Pairs, reusable: Mask) -> Indices:
    """[D]: each detection's true box, or `UNMATCHED`. Pairs are taken in their order, while both sides are free.

    A `reusable` true box stays free, so it takes any number of detections.
    """
    chosen: dict[int, int] = {}
    taken: set[int] = set()
    for found, truth, stays_free in zip(
        pairs.found.tolist(), pairs.truth.tolist(), reusable[pairs.truth].tolist(), strict=True
    ):
        if found not in chosen and (stays_free or truth not in taken):
            chosen[found] = truth
            taken.add(truth)
    partners = np.full(len(tables.found), UNMATCHED)
    partners[list(chosen)] = list(chosen.values())
    return partners


def matched_to(partners: Indices, boxes: Mask) -> Mask:
    """[D]: the detections whose partner is one of these true boxes."""
    matched: Mask = np.append(boxes, False)[partners]  # UNMATCHED reads the last item
    return matched
