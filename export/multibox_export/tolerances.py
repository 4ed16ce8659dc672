"""How far two forms of one model may differ, at each precision."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from multibox.arrays import Floats
from multibox.boxes import iou
from multibox.spec import Precision


@dataclass(frozen=True)
class Tolerance:
    """`box` limits `distance`, and `score` the gap between two `level`s. `iou` is the margin of an NMS decision.

    `strays` is the share of detections that may have neither a partner nor an excuse. `generated_strays` replaces it
    on generated images, which can lie outside a calibration's range.
    """

    name: str
    box: float
    score: float
    iou: float
    strays: float = 0
    generated_strays: float = 0

    def level(self, scores: Any) -> Any:
        return scores

    def distance(self, first: Floats, second: Floats) -> Floats:
        """In source pixels."""
        distance: Floats = np.abs(first - second).max(axis=-1)
        return distance


class Lossy(Tolerance):
    """Rounding moves boxes in proportion to their size, and scores in proportion to their odds."""

    def level(self, scores: Any) -> Any:
        """Log odds. A limit on plain scores that suits 0.5 would let any two low scores agree."""
        scores = np.clip(scores, 1e-6, 0.99)  # above that, odds swing widely on nothing
        return np.log(scores / (1 - scores))

    def distance(self, first: Floats, second: Floats) -> Floats:
        """1 - IoU, with a pixel's border so that two empty boxes can agree."""
        border = np.array((-1, -1, 1, 1), np.float32)
        return 1 - iou(first + border, second + border)


EXACT = Tolerance("FP32", box=0.1, score=1e-4, iou=1e-3)
INT8 = Lossy("INT8", box=0.3, score=0.5, iou=0.2, strays=0.2, generated_strays=0.35)
TOLERANCES: dict[Precision, Tolerance] = {  # tightest first
    "fp32": EXACT,
    "fp16": Lossy("FP16", box=0.05, score=0.1, iou=0.05, strays=0.02, generated_strays=0.02),
    "bf16": Lossy("bfloat16", box=0.15, score=0.2, iou=0.1, strays=0.05, generated_strays=0.05),
    "int8": INT8,
    "int8-tensorrt": INT8,
}


def lowest(*precisions: Precision) -> Precision:
    return max(precisions, key=list(TOLERANCES).index)
