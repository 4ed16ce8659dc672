"""Giving another project's graph our opset, an open batch, and our input and outputs."""

from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from multibox import ModelSpec
from multibox.extras import require
from multibox.spec import INPUT_NAME, IR_VERSION, OPSET, OUTPUT_NAMES
from multibox_export.onnx_import.reading import (
    STANDARD_DOMAINS,
    Shape,
    Source,
    set_input_shape,
    tensor_shapes,
    unsupported,
)

PREFIX = "source/"  # on each of the file's own names, so that none is one of ours
ELEMENTWISE = ("Add", "Div", "Mul", "Sub")


class Builder:
    """A graph's nodes in order, and its weights."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.weights: dict[str, TensorProto] = {}

    def constant(self, values: ArrayLike, dtype: type = np.int64) -> str:
        name = f"constant_{len(self.weights)}"
        self.weights[name] = numpy_helper.from_array(np.asarray(values, dtype), name)
        return name

    def add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output or name], name, **attributes))
        return output or name


def in_our_opset(source: Source) -> ModelProto:
    """A copy with no functions, whose weights are constants."""
    try:
        model = onnx.inliner.inline_local_functions(source.model)
        model = onnx.version_converter.convert_version(model, OPSET)
    except Exception as error:  # from C++, of several classes
        reason = str(error).rpartition("failed: ")[2].strip()
        raise unsupported(
            source.path, f"it does not convert to opset {OPSET} ({reason}). Export it with opset_version={OPSET}"
        ) from error
    image = next(deepcopy(value) for value in model.graph.input if value.name == source.input_name)
    del model.graph.input[:]
    model.graph.input.append(image)
    model.ir_version = IR_VERSION
    return model


def wrapped(model: ModelProto, source: Source, outputs: tuple[str, str], spec: ModelSpec, bgr: bool) -> ModelProto:
    """`model` is in our opset, and `outputs` name its boxes and its scores."""
    set_input_shape(model, source.input_name, (source.shape[0], 3, spec.height, spec.width))
    model = _folded(model, source.path)
    shapes = tensor_shapes(model, source, (spec.width, spec.height))
    graph = Builder()
    _add_normalising(graph, spec, bgr, PREFIX + source.input_name)
    _add_network(graph, model, {PREFIX + name: shape for name, shape in shapes.items()}, source)
    boxes, scores = (PREFIX + name for name in outputs)
    graph.add("Mul", boxes, graph.constant((spec.width, spec.height) * 2, np.float32), output=OUTPUT_NAMES[0])
    foreground = map(graph.constant, ([1], [len(spec.labels) + 1], [2]))
    graph.add("Slice", scores, *foreground, output=OUTPUT_NAMES[1])
    return _finished(graph, spec)


def _folded(model: ModelProto, path: Path) -> ModelProto:
    """With constants and batch normalisation folded. At its basic level, ONNX Runtime writes only standard ONNX."""
    runtime = require("onnxruntime", "cpu")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        try:
            runtime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise unsupported(path, f"it does not load in opset {OPSET} ({error})") from error
        return onnx.load(options.optimized_model_filepath, load_external_data=False)


def _add_normalising(graph: Builder, spec: ModelSpec, bgr: bool, output: str) -> None:
    pixels = graph.add("Cast", INPUT_NAME, to=TensorProto.FLOAT)  # first, as TensorRT can do nothing else with uint8
    pixels = graph.add("Transpose", pixels, perm=[0, 3, 1, 2])
    mean, std = (graph.constant(np.reshape(values, (1, 3, 1, 1)), np.float32) for values in (spec.mean, spec.std))
    pixels = graph.add("Div", graph.add("Sub", pixels, mean), std, output="" if bgr else output)
    if bgr:
        graph.add("Gather", pixels, graph.constant([2, 1, 0]), output=output, axis=1)


def _add_network(graph: Builder, model: ModelProto, shapes: dict[str, Shape], source: Source) -> None:
    for weight in model.graph.initializer:
        weight.name = PREFIX + weight.name
        weight.ClearField("metadata_props")
        graph.weights[weight.name] = weight
    for node in model.graph.node:
        if node.domain not in STANDARD_DOMAINS or any(attribute.HasField("g") for attribute in node.attribute):
            raise unsupported(source.path, f"it needs the operator {node.op_type}, which not every runtime has")
        for names in (node.input, node.output):
            names[:] = [name and PREFIX + name for name in names]
        for notes in ("doc_string", "metadata_props", "domain"):  # exporters leave stack traces there
            node.ClearField(notes)
        node.name = node.output[0]
        _open_batch(graph, node, shapes, source.batch)
        graph.nodes.append(node)


def _open_batch(graph: Builder, node: NodeProto, shapes: dict[str, Shape], batch: int) -> None:
    """Take the batch size out of the constants that exporters put it in. Running the result tells if that was all."""
    shape = shapes.get(node.output[0], ())
    rest = [length for length in shape[1:] if length]
    known = len(rest) == len(shape) - 1
    if node.op_type == "Reshape" and node.input[1] in graph.weights and known and rest:
        node.input[1] = graph.constant([-1, *rest])
        del node.attribute[:]  # allowzero, which TensorRT does not take with -1
    elif node.op_type == "Resize" and node.input[-1] in graph.weights and len(node.input) == 4 and known:
        if not any(attribute.name == "axes" for attribute in node.attribute):
            node.input[3] = graph.add("Concat", graph.add("Shape", node.input[0], end=1), graph.constant(rest), axis=0)
    elif node.op_type in ELEMENTWISE and batch > 1:
        for index, name in enumerate(node.input):
            if (weight := graph.weights.get(name)) and len(weight.dims) == len(shape) > 0:
                values = numpy_helper.to_array(weight)
                if len(values) == batch and (values == values[:1]).all():
                    node.input[index] = graph.constant(values[:1], values.dtype.type)


def _finished(graph: Builder, spec: ModelSpec) -> ModelProto:
    images, *outputs = (
        helper.make_tensor_value_info(
            name, TensorProto.UINT8 if name == INPUT_NAME else TensorProto.FLOAT, ("batch", *shape)
        )
        for name, shape in spec.tensor_shapes.items()
    )
    used = {name for node in graph.nodes for name in node.input}
    weights = [weight for name, weight in graph.weights.items() if name in used]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "imported", [images], outputs, weights),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="multibox",
    )
    helper.set_model_props(model, spec.to_metadata())
    return model
