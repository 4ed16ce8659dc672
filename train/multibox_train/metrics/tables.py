"""A split's true boxes and detections as flat arrays, which every metric reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from multibox.arrays import Floats, Indices, Mask
from multibox.detections import Detections
from multibox_train.data import Split

Doubles = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Boxes:
    """N boxes, photo by photo. `xyxy` is [N,4] in pixels; `photos` and `classes` are [N] indices."""

    xyxy: Doubles
    photos: Indices
    classes: Indices

    def __len__(self) -> int:
        return len(self.xyxy)


@dataclass(frozen=True, eq=False)
class TrueBoxes(Boxes):
    crowd: Mask
    ignored: Mask
    areas: Floats


@dataclass(frozen=True, eq=False)
class FoundBoxes(Boxes):
    scores: Floats


@dataclass(frozen=True, eq=False)
class Tables:
    """`labels` names the classes of the data and of the model together, sorted, so that they are matched by name."""

    labels: tuple[str, ...]
    photo_count: int
    truth: TrueBoxes
    found: FoundBoxes

    @classmethod
    def of(cls, truth: Split, found: Sequence[Detections]) -> "Tables":
        """`found` has one item for each of the one or more photos of `truth`."""
        vocabularies = {detections.class_names for detections in found}
        labels = tuple(sorted(set().union(*vocabularies, *(sample.labels for sample in truth))))
        ids = {label: index for index, label in enumerate(labels)}
        renumbered = {names: np.array([ids[name] for name in names], np.int64) for names in vocabularies}
        photos = np.arange(len(truth))
        true_boxes = TrueBoxes(
            xyxy=np.concatenate([sample.boxes for sample in truth], dtype=np.float64),
            photos=photos.repeat([len(sample.labels) for sample in truth]),
            classes=np.array([ids[label] for sample in truth for label in sample.labels], np.int64),
            crowd=np.concatenate([sample.crowd for sample in truth]),
            ignored=np.concatenate([sample.ignored for sample in truth]),
            areas=np.concatenate([sample.areas for sample in truth]),
        )
        found_boxes = FoundBoxes(
            xyxy=np.concatenate([one.xyxy for one in found], dtype=np.float64),
            photos=photos.repeat([len(one) for one in found]),
            classes=np.concatenate([renumbered[one.class_names][one.class_id] for one in found]),
            scores=np.concatenate([one.confidence for one in found], dtype=np.float32),
        )
        return cls(labels, len(truth), true_boxes, found_boxes)

    def class_counts(self, wanted: Mask) -> Indices:
        """[C]: how many of the `wanted` true boxes each class has."""
        return np.bincount(self.truth.classes[wanted], minlength=len(self.labels))
