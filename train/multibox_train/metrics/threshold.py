"""The score threshold that best trades missed objects against false detections."""

from dataclasses import dataclass

import numpy as np

from multibox.arrays import Floats, Indices
from multibox_train.metrics.tables import Doubles

THRESHOLDS = np.arange(1, 1000) / 1000
NEARLY_BEST = 0.99  # as a share of the highest F1
MIN_USEFUL_F1 = 0.1


@dataclass(frozen=True, eq=False)
class Sweep:
    """Precision, recall and F1 over all boxes together, at each of `THRESHOLDS`."""

    precision: Doubles
    recall: Doubles
    f1: Doubles

    @classmethod
    def of(cls, hit_scores: Floats, false_scores: Floats, objects: int) -> "Sweep":
        hits, false = _count_above(hit_scores), _count_above(false_scores)
        return cls(hits / (hits + false).clip(1), hits / max(objects, 1), 2 * hits / (hits + false + objects).clip(1))

    @property
    def best(self) -> int:
        """The index in the middle of the widest stretch whose F1 is nearly the highest.

        On a small split the very peak is one detection's luck, and often lies at the edge of a cliff.
        """
        good = self.f1 >= NEARLY_BEST * self.f1.max()
        starts, ends = np.flatnonzero(np.diff(good, prepend=False, append=False)).reshape(-1, 2).T
        widest = (ends - starts).argmax()
        return int(starts[widest] + ends[widest] - 1) // 2

    @property
    def best_score(self) -> float | None:
        """None where no threshold gives a useful detector."""
        return float(THRESHOLDS[self.best]) if self.f1[self.best] >= MIN_USEFUL_F1 else None


def _count_above(scores: Floats) -> Indices:
    """Strictly above, and compared in FP32, as the runtime does."""
    return len(scores) - np.sort(scores).searchsorted(THRESHOLDS.astype(np.float32), side="right")
