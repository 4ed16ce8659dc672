"""What a detector found in one frame."""

from dataclasses import dataclass
from typing import Any

from multibox.arrays import Floats, Indices


@dataclass(frozen=True, eq=False, slots=True)
class Detections:
    """N objects, best first. The arrays belong to the caller.

    xyxy: [N,4] corners in the source's pixels. confidence: [N], 0 to 1. class_id: [N] indices into `class_names`.
    """

    xyxy: Floats
    confidence: Floats
    class_id: Indices
    class_names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.confidence)

    @property
    def labels(self) -> list[str]:
        """Each object's class name."""
        return [self.class_names[index] for index in self.class_id.tolist()]

    def to_records(self) -> list[dict[str, Any]]:
        """One JSON-ready `label`, `score`, `box` an object."""
        return [
            {"label": label, "score": round(score, 6), "box": [round(edge, 3) for edge in box]}
            for label, score, box in zip(self.labels, self.confidence.tolist(), self.xyxy.tolist(), strict=True)
        ]
