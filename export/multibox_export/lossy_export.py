"""Exporting in a lower precision, within a budget of accuracy."""

from pathlib import Path
from typing import NamedTuple

from multibox import DeviceError, OptionError, ParityError
from multibox.int8_forms import tensorrt_form
from multibox.model_files import check_output_name
from multibox.outputs import StrPath, check_writable
from multibox.spec import Precision
from multibox_export.lowering import Graph, Lowering, float_layer_counts, runs_bfloat16
from multibox_export.onnx_export import verified_graph, write_graphs
from multibox_export.parity import compare
from multibox_train.ap_change import DEFAULT_MAX_DROP, ApChange, Judge, check_budget, unmeasured_classes
from multibox_train.checkpoints import load_checkpoint
from multibox_train.data import Dataset
from multibox_train.data.trained_on import fair_to


class Written(NamedTuple):
    """`accuracy` is None where there was no data."""

    path: Path
    graph: Graph
    accuracy: ApChange | None


def export_lossy(
    checkpoint: StrPath,
    out: StrPath,
    precision: Precision,
    dataset: Dataset | None = None,
    max_ap_drop: float = DEFAULT_MAX_DROP,
) -> list[Written]:
    """Write `out` and, for "int8", its form for TensorRT beside it. Past the budget, nothing is written.

    With no data, the result must pass `verify` against the FP32 graph.
    """
    paths = {precision: (out := Path(out))}
    if precision == "int8":
        paths["int8-tensorrt"] = tensorrt_form(out)
    check_output_name(out, "onnx")
    for path in paths.values():
        check_writable(path)
    check_budget(max_ap_drop)
    if dataset is None and precision.startswith("int8"):
        raise OptionError("INT8 is calibrated on your photos. Name the training data with --data.")
    if precision == "bf16" and not runs_bfloat16():
        raise DeviceError(
            "bf16 cannot be checked here: it takes a CPU with bfloat16 instructions, and the openvino extra. "
            "Export it where it will run."
        )
    exact = verified_graph(load_checkpoint(checkpoint), checkpoint)[0]
    dataset = dataset and fair_to(exact.spec, dataset)
    lowering = Lowering(exact, dataset.train if dataset else [])
    with exact.opened() as original:
        if dataset:
            unmeasured_classes(exact.spec.labels, dataset.val)
            judge = Judge(original, dataset.val)
            written = [_within_budget(path, lowering, one, judge, max_ap_drop) for one, path in paths.items()]
        else:
            written = [Written(out, lowering.lowered(precision), None)]
            with written[0].graph.opened() as lowered:
                if failed := compare(original, lowered).first_difference:
                    raise ParityError(
                        f"In {precision}, {checkpoint} differs at {failed.name} ({failed.detail}), so {out} was not "
                        "written. Judge it by its AP, with --data, or export it in fp32."
                    )
    write_graphs({one.path: one.graph for one in written})
    return written


def _within_budget(path: Path, lowering: Lowering, precision: Precision, judge: Judge, max_ap_drop: float) -> Written:
    tried = []
    for count in float_layer_counts(precision):
        with (graph := lowering.lowered(precision, count)).opened() as backend:
            accuracy = judge(backend)
        if accuracy.change >= -max_ap_drop:
            return Written(path, graph, accuracy)
        tried.append(f"{graph.description}: {accuracy}")
    raise ParityError(
        f"From AP {judge.original.ap:.3f}, the drop is past the budget of {max_ap_drop:g}, so nothing was written. "
        f"{'; '.join(tried)}. Raise --max-ap-drop, or choose a higher precision."
    )
