"""Accuracy of any backend, through the pipeline that deployment uses."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from multibox import Backend, DataError, Detections, Detector
from multibox.arrays import Pixels
from multibox.outputs import StrPath
from multibox_train.class_names import spelled_like
from multibox_train.data import PhotoReader, Sample, Split
from multibox_train.metrics.coco import Accuracy, CocoScorer, coco_accuracy
from multibox_train.metrics.summary import FullAccuracy, full_accuracy
from multibox_train.metrics.tables import Tables
from multibox_train.reports.evaluation import check_report_folder, write_report

log = logging.getLogger("multibox")

EVALUATION_SCORE = 0.001


def evaluate(backend: Backend, split: Split) -> Accuracy:
    """COCO AP at a score threshold of 0.001, whatever the model's default. The backend stays open."""
    return coco_accuracy(*detect_labelled(backend, map(PhotoReader(split).read, split)))


def evaluate_fully(
    backend: Backend, split: Split, out: StrPath | None = None, inputs: Iterable[Path] = ()
) -> FullAccuracy:
    """Every figure of `multibox eval`, and its report in the folder `out`, which replaces no photo nor any `inputs`."""
    check_labels(backend.spec.labels, split)
    if out is not None:
        check_report_folder(Path(out), split, inputs)
    truth, found = detect_labelled(backend, map(PhotoReader(split).read, split))
    scorer = CocoScorer(Tables.of(truth, found))
    if out is not None:
        write_report(Path(out), truth, found, scorer, backend.spec.score_threshold)
    return full_accuracy(scorer)


def detect_labelled(backend: Backend, photos: Iterable[tuple[Pixels, Sample]]) -> tuple[Split, list[Detections]]:
    """Each RGB photo's sample, and its detections, whose classes are spelt as the samples' are."""
    truth: Split = []

    def pictures() -> Iterator[Pixels]:
        for pixels, sample in photos:
            truth.append(sample)
            yield pixels

    found = Detector(backend, score=EVALUATION_SCORE, color="rgb").batch(pictures())
    names = spelled_like(backend.spec.labels, (label for sample in truth for label in sample.labels))
    return truth, [replace(one, class_names=names) for one in found]


def check_labels(model_labels: Iterable[str], split: Split) -> None:
    """Refuse data that shares no class with the model, and name the classes that can only score zero."""
    present = {label for sample in split for label in sample.classes}
    known = set(spelled_like(model_labels, present))
    if not present:
        raise DataError(
            "The validation data has no box to find: crowds and difficult ones do not count. Label an ordinary object."
        )
    if not known & present:
        raise DataError(
            f"The model's classes ({', '.join(sorted(known))}) and the validation data's "
            f"({', '.join(sorted(present))}) share no name. Use the same class names in both."
        )
    if unknown := sorted(present - known):
        log.warning("The model has no class %s, which will score 0.", ", ".join(map(repr, unknown)))
