"""The files that `train`, `eval` and Ultralytics write, which are no data even where they lie inside the data set."""

import re
from collections.abc import Iterable
from pathlib import Path

from multibox.folders import files_under

CURVES = "precision-recall.png"
CONFUSION_CHART, CONFUSION_TABLE = "confusion-matrix.png", "confusion-matrix.csv"
WORST_SHEET, WORST_TABLE = "worst-images.jpg", "worst-images.csv"
REPORT_FILES = (CURVES, CONFUSION_CHART, CONFUSION_TABLE, WORST_SHEET, WORST_TABLE)
RUN_FILES = ("settings.json", "history.csv", "curves.png", "predictions.jpg")
PREDICTIONS = re.compile(r"[/\\]runs[/\\](detect|segment|obb|pose)[/\\]")  # they look just like YOLO labels
COMPANIONS = {name: set(group) - {name} for group in (REPORT_FILES, RUN_FILES) for name in group}


def data_files(folder: Path, suffixes: Iterable[str]) -> list[Path]:
    """As `files_under`, less our own. A user's file may have one of their names, but then lacks its companions."""
    found = [path for path in files_under(folder, suffixes) if not PREDICTIONS.search(str(path), len(str(folder)))]
    return [path for path in found if not any(path.with_name(name).exists() for name in COMPANIONS.get(path.name, ()))]
