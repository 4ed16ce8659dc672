"""Taking out of an ONNX graph what it does not need."""

from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from multibox.extras import require
from multibox.model_files import damaged


def folded(model: onnx.ModelProto, origin: Path) -> onnx.ModelProto:
    """With constants, arithmetic on shapes and batch normalisation folded, and only standard operators."""
    runtime = require("onnxruntime", "cpu")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        try:
            runtime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise damaged(origin, "onnx", error) from error
        return onnx.load(options.optimized_model_filepath, load_external_data=False)


def drop_unused_weights(graph: onnx.GraphProto) -> None:
    used = {name for node in graph.node for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
