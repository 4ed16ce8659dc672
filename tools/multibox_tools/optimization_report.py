"""What `optimize` tried: a table, and a plot of AP against latency."""

import csv
import io
from dataclasses import astuple, dataclass
from pathlib import Path

from multibox.outputs import write_atomically
from multibox_train.ap_change import ApChange
from multibox_train.reports.charts import chart

COLUMNS = "candidate", "backend", "ms", "ap", "change", "low", "high", "within_budget", "chosen"


@dataclass(frozen=True)
class Row:
    """`ms` is the median from a 1080p frame to detections."""

    candidate: str
    backend: str
    ms: float
    accuracy: ApChange
    within_budget: bool


def report_paths(model: Path) -> tuple[Path, Path]:
    return model.with_suffix(".search.csv"), model.with_suffix(".search.png")


def write_report(model: Path, rows: list[Row], chosen: Row, budget: float) -> None:
    table_path, plot_path = report_paths(model)
    table = csv.writer(text := io.StringIO())
    table.writerow(COLUMNS)
    for row in rows:
        figures = (value and round(value, 4) for value in (row.ms, *astuple(row.accuracy)))
        table.writerow((row.candidate, row.backend, *figures, row.within_budget, row is chosen))
    write_atomically(table_path, text.getvalue().encode())
    with chart(plot_path, 9, 4.5) as figure:
        figure.set_layout_engine("constrained")
        axes, original = figure.subplots(), rows[0].accuracy.ap
        axes.axhline(original - budget, color="grey", linestyle="--", linewidth=1, label="the budget")
        for number, row in enumerate(rows):
            colour, accuracy = f"C{number}", row.accuracy
            if accuracy.low is not None and accuracy.high is not None:
                axes.vlines(row.ms, original + accuracy.low, original + accuracy.high, colour, alpha=0.5)
            marker, size = ("*", 16) if row is chosen else ("o" if row.within_budget else "x", 7)
            axes.plot(row.ms, accuracy.ap, marker, color=colour, markersize=size, label=row.candidate)
        axes.set(xlabel="ms from a 1080p frame to detections", ylabel="AP on the validation photos")
        axes.set_title("The star was written, and crosses were rejected. Bars are 80% intervals.", fontsize=10)
        axes.set_xlim(left=0)
        axes.grid()
        figure.legend(loc="outside right upper")
