"""The confusion matrix, as a table and as a picture. `counts` is `Mistakes.confusion`."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from multibox.arrays import Indices
from multibox_train.reports.charts import ChartNames, chart
from multibox_train.reports.spreadsheet import write_csv

BACKGROUND = "(background)"
MAX_DRAWN_CLASSES = 100


def write_confusion_table(path: Path, counts: Indices, labels: Sequence[str]) -> None:
    names = [*labels, BACKGROUND]
    rows = ([name, *row.tolist()] for name, row in zip(names, counts, strict=True))
    write_csv(path, chain([["labelled \\ detected", *names]], rows))


def write_confusion_chart(
    path: Path, counts: Indices, labels: Sequence[str], score: float, chart_names: ChartNames
) -> None:
    """Leaves out the classes that were neither labelled nor detected, and of very many, those with fewest mistakes."""
    labelled, detected = counts.sum(axis=1), counts.sum(axis=0)
    totals = (labelled + detected)[:-1]
    present = np.flatnonzero(totals)
    mistakes = (totals - 2 * counts.diagonal()[:-1])[present]
    drawn = np.sort(present[(-mistakes).argsort(kind="stable")[:MAX_DRAWN_CLASSES]])
    names = [*(chart_names.shown[labels[index]] for index in drawn), BACKGROUND]
    kept = np.append(drawn, len(labels))
    counts = counts[np.ix_(kept, kept)]
    shares = counts / labelled[kept, None].clip(1)
    shares[-1] = counts[-1] / detected[kept].clip(1)  # the background has no count: shade by the class's detections
    title = f"Above score {score:g}, at IoU 0.5"
    if len(drawn) < len(present):
        title += f"\nThe {len(drawn)} of {len(present)} classes with the most mistakes"
    few = len(names) <= 12
    side = 4.5 + len(names) * (0.5 if few else 0.23)
    with chart(path, side, side, chart_names.fonts) as figure:
        figure.set_layout_engine("constrained")
        axes = figure.add_subplot()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="Detected as", ylabel="Labelled as", title=title)
        edges = np.arange(len(names) + 1) - 0.5
        for lines in (axes.hlines, axes.vlines):
            lines(edges, edges[0], edges[-1], colors="0.8", linewidth=0.5)
        for row, column in np.argwhere(counts):
            text, colour = str(counts[row, column]), "white" if shares[row, column] > 0.5 else "black"
            size = 11 if few else min(8, 25 / len(text))
            axes.text(column, row, text, color=colour, size=size, ha="center", va="center", in_layout=False)
