"""`optimize`: choosing among the candidates of a search, and writing the result."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from multibox import OptionError
from multibox.int8_forms import tensorrt_form
from multibox.interruption import deferring_stop
from multibox.model_files import check_output_name
from multibox.outputs import StrPath, check_writable, together
from multibox_export.onnx_export import write_graphs
from multibox_tools.optimization_report import Row, report_paths, write_report
from multibox_tools.optimization_search import Search
from multibox_train.ap_change import DEFAULT_MAX_DROP, check_budget
from multibox_train.checkpoints import load_checkpoint, save_checkpoint
from multibox_train.data import Dataset
from multibox_train.data.trained_on import fair_to
from multibox_train.evaluation import check_labels
from multibox_train.reports.charts import require_matplotlib
from multibox_train.torch_backend import use_threads

DEFAULT_SECONDS = 300.0
MIN_GAIN = 1.05  # less is within the timing's noise


@dataclass(frozen=True)
class Outcome:
    """`rows` has every candidate, the input first. `files` has what was written, the model first."""

    rows: list[Row]
    chosen: Row
    files: list[Path]
    out_of_time: bool


def optimize(
    checkpoint: StrPath,
    dataset: Dataset,
    out: StrPath,
    *,
    max_ap_drop: float = DEFAULT_MAX_DROP,
    seconds: float = DEFAULT_SECONDS,
    backend: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    started: float | None = None,
    report: Callable[[str], None] = lambda line: None,
) -> Outcome:
    """Write the fastest candidate within the budget to `out`, and a table and a plot of them all beside it.

    `seconds` bounds the time since `started`, a `perf_counter` reading that is by default the call's own.
    """
    deadline, out = (started or perf_counter()) + seconds, Path(out)
    check_output_name(out, "onnx")
    for path in (out, tensorrt_form(out), *report_paths(out)):
        check_writable(path)
    check_budget(max_ap_drop)
    if not 0 < seconds < math.inf:
        raise OptionError(f"--time is a number of seconds above 0, not {seconds}.")
    require_matplotlib()
    use_threads(threads)
    network = load_checkpoint(checkpoint)
    dataset = fair_to(network.spec, dataset)
    check_labels(network.spec.labels, dataset.val)
    search = Search(network, Path(checkpoint), dataset, max_ap_drop, deadline, (backend, device, threads), report)
    search.run()
    rows = search.timed_rows()
    best = min((index for index, row in enumerate(rows) if row.within_budget), key=lambda index: rows[index].ms)
    if rows[0].ms < MIN_GAIN * rows[best].ms:
        best = 0
    chosen, graphs = search.candidates[best], {out: search.candidates[best].graph}
    if chosen.graph.spec.precision == "int8" and (for_gpus := search.tensorrt_form(chosen)):
        graphs[tensorrt_form(out)] = for_gpus
    files = list(graphs)
    if chosen.network is not network:
        files.append(out.with_suffix(f".{chosen.graph.spec.width}x{chosen.graph.spec.height}.safetensors"))
        check_writable(files[-1], [checkpoint])
    with deferring_stop(), together():
        write_report(out, rows, rows[best], max_ap_drop)
        if chosen.network is not network:
            save_checkpoint(chosen.network, files[-1])
        write_graphs(graphs)
    return Outcome(rows, rows[best], [*files, *report_paths(out)], search.out_of_time)
