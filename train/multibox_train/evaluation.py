"""Accuracy of any backend, through the pipeline that deployment uses."""

import logging
from collections.abc import Iterable, Iterator

from multibox import Backend, DataError, Detector
from multibox.arrays import Pixels
from multibox.images import read_rgb
from multibox_train.data import Split
from multibox_train.metrics import Accuracy, coco_accuracy

log = logging.getLogger("multibox")

EVALUATION_SCORE = 0.001


def evaluate(backend: Backend, split: Split) -> Accuracy:
    """COCO AP at a score threshold of 0.001, whatever the model's default. The backend stays open."""
    truth: Split = []

    def photos() -> Iterator[Pixels]:
        for sample in split:
            pixels = read_rgb(sample.image)
            truth.append(sample.within(pixels.shape[1], pixels.shape[0]))
            yield pixels

    found = Detector(backend, score=EVALUATION_SCORE, color="rgb").batch(photos())
    return coco_accuracy(truth, found)


def check_labels(model_labels: Iterable[str], split: Split) -> None:
    """Refuse data that shares no class with the model, and name the classes that can only score zero."""
    known, present = set(model_labels), {label for sample in split for label in sample.labels}
    if not known & present:
        raise DataError(
            f"The model's classes ({', '.join(sorted(known))}) and the validation data's "
            f"({', '.join(sorted(present))}) share no name. Use the same class names in both."
        )
    if unknown := sorted(present - known):
        log.warning("The model has no class %s, which will score 0.", ", ".join(map(repr, unknown)))
