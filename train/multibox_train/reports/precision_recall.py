"""The charts of precision against recall, and of both against the score threshold."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from multibox_train.metrics.coco import RECALL_POINTS, CocoScorer
from multibox_train.metrics.curves import Curve
from multibox_train.metrics.threshold import THRESHOLDS, Sweep
from multibox_train.reports.charts import ChartNames, chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NAMED_AT_EACH_END = 5  # matplotlib has ten colours


def write_precision_recall(path: Path, scorer: CocoScorer, score: float, names: ChartNames) -> None:
    """`score` is the model's own threshold."""
    with chart(path, 15, 5.5, names.fonts) as figure:
        figure.set_layout_engine("constrained")
        by_recall, by_threshold = figure.subplots(1, 2)
        _plot_classes(by_recall, scorer.curves(), names.shown)
        _plot_sweep(by_threshold, scorer.sweep(), score)
        for axes in figure.axes:
            axes.set(xlim=(0, 1.01), ylim=(-0.01, 1.01))
            axes.grid()


def _plot_classes(axes: "Axes", curves: Mapping[str, Curve], shown: Mapping[str, str]) -> None:
    """Of many classes, only the best and the worst are coloured and named."""
    recall = np.linspace(0, 1, RECALL_POINTS)
    precision = {label: curve.sampled(RECALL_POINTS) for label, curve in curves.items()}
    ranked = sorted(precision, key=lambda label: -precision[label].mean())
    unnamed = ranked[NAMED_AT_EACH_END:-NAMED_AT_EACH_END]
    lines, names = [], []
    for label in ranked:
        if label not in unnamed:
            lines += axes.plot(recall, precision[label], zorder=3)
            names.append(f"{precision[label].mean():.3f}  {shown[label]}")
    if unnamed:
        grey = axes.plot(recall, np.transpose([precision[label] for label in unnamed]), color="0.8", linewidth=0.6)
        lines.insert(NAMED_AT_EACH_END, grey[0])
        names.insert(NAMED_AT_EACH_END, f"{len(unnamed)} more")
    if len(ranked) > 1:
        mean = np.mean(list(precision.values()), axis=0)
        lines += axes.plot(recall, mean, color="black", linewidth=2.5, zorder=4)
        names.append(f"{mean.mean():.3f}  (mean)")
    axes.legend(lines, names, title="AP50", alignment="left", loc="upper left", bbox_to_anchor=(1, 1))
    axes.set(xlabel="recall", ylabel="precision", title="Each class, at IoU 0.5")


def _plot_sweep(axes: "Axes", sweep: Sweep, score: float) -> None:
    # Where nothing is detected any more, there is no precision.
    axes.plot(THRESHOLDS, np.where(sweep.recall > 0, sweep.precision, np.nan), label="precision")
    axes.plot(THRESHOLDS, sweep.recall, label="recall")
    axes.plot(THRESHOLDS, sweep.f1, color="black", linewidth=2.5, label="F1")
    axes.axvline(score, color="0.4", linestyle=":", label=f"model's: {score:g}")
    if sweep.best_score is not None:
        axes.axvline(sweep.best_score, color="C2", linestyle="--", label=f"best F1: {sweep.best_score:g}")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    axes.set(xlabel="score threshold", title="All boxes together, at IoU 0.5")
