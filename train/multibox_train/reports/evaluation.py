"""The folder that `multibox eval --out` writes."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from multibox.detections import Detections
from multibox.errors import OutputError
from multibox.outputs import check_writable
from multibox_train.data import Split
from multibox_train.data.own_files import (
    CONFUSION_CHART,
    CONFUSION_TABLE,
    CURVES,
    REPORT_FILES,
    WORST_SHEET,
    WORST_TABLE,
)
from multibox_train.metrics.coco import CocoScorer
from multibox_train.metrics.mistakes import find_mistakes
from multibox_train.reports.charts import ChartNames, require_matplotlib
from multibox_train.reports.confusion import write_confusion_chart, write_confusion_table
from multibox_train.reports.precision_recall import write_precision_recall
from multibox_train.reports.worst_images import write_worst_images


def check_report_folder(folder: Path, split: Split, inputs: Iterable[Path]) -> None:
    """Refuse, before the long work, a report that could not be written or that would spoil its own inputs."""
    require_matplotlib()
    for name in REPORT_FILES:
        check_writable(folder / name)
    if not folder.exists():
        return
    if any(folder.samefile(parent) for parent in {sample.image.parent for sample in split} if parent.exists()):
        raise OutputError(f"{folder} holds the photos, and the report's pictures would join them. Name another folder.")
    replaced = [folder / name for name in REPORT_FILES if (folder / name).exists()]
    for source in (*inputs, *(sample.image for sample in split)):
        if source.exists() and any(map(source.samefile, replaced)):
            raise OutputError(f"A report in {folder} would replace the input {source}. Name another folder.")


def write_report(folder: Path, truth: Split, found: Sequence[Detections], scorer: CocoScorer, score: float) -> None:
    """`scorer` is that of `truth` and `found`. Mistakes are counted among the detections above `score`."""
    labels, mistakes = scorer.tables.labels, find_mistakes(scorer.tables, score)
    names = ChartNames.of(labels)
    write_precision_recall(folder / CURVES, scorer, score, names)
    write_confusion_chart(folder / CONFUSION_CHART, mistakes.confusion, labels, score, names)
    write_confusion_table(folder / CONFUSION_TABLE, mistakes.confusion, labels)
    write_worst_images(folder / WORST_SHEET, folder / WORST_TABLE, truth, found, mistakes, score)
