"""From a checkpoint to one self-contained ONNX file that is known to agree with it."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import onnx
import torch

from multibox import ParityError
from multibox.extras import require
from multibox.int8_forms import tensorrt_form
from multibox.interruption import deferring_stop
from multibox.model_files import check_output_name
from multibox.outputs import StrPath, check_writable, set_aside, together, write_atomically
from multibox.spec import INPUT_NAME, IR_VERSION, OPSET, OUTPUT_NAMES
from multibox_export.lowering import Graph
from multibox_export.parity import ParityReport, compare
from multibox_train.checkpoints import load_checkpoint
from multibox_train.models.network import Network
from multibox_train.torch_backend import TorchBackend


def export_onnx(checkpoint: StrPath, out: StrPath) -> ParityReport:
    """Write `out`, but only if ONNX Runtime gets PyTorch's answers from it."""
    network, out = load_checkpoint(checkpoint), Path(out)
    check_output_name(out, "onnx")
    check_writable(out)
    graph, report = verified_graph(network, checkpoint)
    write_graphs({out: graph})
    return report


def write_graphs(files: Mapping[Path, Graph]) -> None:
    """The model, and perhaps its form for TensorRT. Neither replaces an earlier file until both are written."""
    with deferring_stop(), together():
        for path, graph in reversed(list(files.items())):
            write_atomically(path, graph.content)
    if (other := tensorrt_form(next(iter(files)))) not in files:
        set_aside(other)  # an earlier export's, which build would recommend as this model's


def verified_graph(network: Network, origin: StrPath) -> tuple[Graph, ParityReport]:
    require("onnxruntime", "cpu")
    graph = Graph(to_onnx(network).SerializeToString(), network.spec)
    with graph.opened("onnxruntime") as exported:
        report = compare(TorchBackend(network), exported)
    if failed := report.first_difference:
        raise ParityError(
            f"The export of {origin} differs from PyTorch at {failed.name} ({failed.detail}), so nothing was "
            "written. Upgrade torch and onnxruntime."
        )
    return graph, report


def to_onnx(network: Network) -> onnx.ModelProto:
    require("onnxscript", "train")
    example = torch.zeros((2, *network.spec.tensor_shapes[INPUT_NAME]), dtype=torch.uint8)  # a batch of 1 stays fixed
    with _quiet_exporter():
        program = torch.onnx.export(
            network,
            (example,),
            input_names=[INPUT_NAME],
            output_names=list(OUTPUT_NAMES),
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    model: onnx.ModelProto = program.model_proto  # type: ignore[union-attr]
    graph = model.graph
    # The exporter's notes hold stack traces, with this computer's paths.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
    model.ir_version = IR_VERSION
    onnx.helper.set_model_props(model, network.spec.to_metadata())
    onnx.checker.check_model(model)
    return model


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Its warnings concern torch's internals, and the parity check is the judge of the result."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
