"""Giving another project's graph our opset, an open batch, and our input and outputs."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np
import onnx
import onnx.inliner
from numpy.typing import ArrayLike
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from multibox import ModelSpec
from multibox.spec import INPUT_NAME, IR_VERSION, OPSET, OUTPUT_NAMES
from multibox_export.graph_builder import Builder, integers
from multibox_export.graph_cleaning import drop_unused_weights, folded
from multibox_export.onnx_import.reading import (
    STANDARD_DOMAINS,
    Shape,
    Source,
    set_input_shape,
    tensor_shapes,
    unsupported,
)

ELEMENTWISE = ("Add", "Div", "Mul", "Sub")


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
    builder, shapes = Builder(_network(model, source, (spec.width, spec.height))), spec.tensor_shapes
    images = builder.input(INPUT_NAME, np.uint8, ("batch", *shapes[INPUT_NAME]))
    pixels = images.cast(np.float32).op("Transpose", perm=(0, 3, 1, 2))  # TensorRT cannot transpose uint8
    mean, std = (np.array(values, np.float32).reshape(1, 3, 1, 1) for values in (spec.mean, spec.std))
    pixels = (pixels - mean) / std
    boxes, scores = builder.network(pixels.op("Gather", integers(2, 1, 0), axis=1) if bgr else pixels, outputs)
    corners, foreground = boxes * ((spec.width, spec.height) * 2), scores.part(1, len(spec.labels) + 1, 2)
    results = zip(OUTPUT_NAMES, (corners, foreground), strict=True)
    model = builder.finish({name: (value, np.float32, ("batch", *shapes[name])) for name, value in results})
    helper.set_model_props(model, spec.to_metadata())
    return model


def _network(model: ModelProto, source: Source, size: tuple[int, int]) -> ModelProto:
    set_input_shape(model, source.input_name, (source.shape[0], 3, size[1], size[0]))
    model = folded(model, source.path)
    graph, shapes = model.graph, tensor_shapes(model, source, size)
    for node in graph.node:
        if node.domain not in STANDARD_DOMAINS or any(attribute.HasField("g") for attribute in node.attribute):
            raise unsupported(source.path, f"it needs the operator {node.op_type}, which not every runtime has")
        node.name, node.domain = node.output[0], ""
    for part in (*graph.node, *graph.initializer):
        for notes in ("doc_string", "metadata_props"):  # exporters leave stack traces there
            part.ClearField(notes)
    nodes = list(_with_open_batch(graph, shapes, source.batch))
    graph = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    drop_unused_weights(graph)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def _with_open_batch(graph: GraphProto, shapes: dict[str, Shape], batch: int) -> Iterator[NodeProto]:
    """Take the batch size out of the constants that exporters put it in. Running the result tells if that was all."""
    weights = {weight.name: weight for weight in graph.initializer}

    def constant(values: ArrayLike) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(values), f"batch/{len(graph.initializer)}"))
        return str(graph.initializer[-1].name)

    for node in graph.node:
        shape = shapes.get(node.output[0], ())
        rest = [length for length in shape[1:] if length]
        known = len(rest) == len(shape) - 1
        if node.op_type == "Reshape" and node.input[1] in weights and known and rest:
            node.input[1] = constant(integers(-1, *rest))
            del node.attribute[:]  # allowzero, which TensorRT does not take with -1
        elif node.op_type == "Resize" and node.input[-1] in weights and len(node.input) == 4 and known:
            if not any(attribute.name == "axes" for attribute in node.attribute):
                count, node.input[3] = f"batch/count/{node.name}", f"batch/sizes/{node.name}"
                yield helper.make_node("Shape", [node.input[0]], [count], end=1)
                yield helper.make_node("Concat", [count, constant(integers(*rest))], [node.input[3]], axis=0)
        elif node.op_type in ELEMENTWISE and batch > 1:
            for index, name in enumerate(node.input):
                if (weight := weights.get(name)) and len(weight.dims) == len(shape) > 0:
                    values = numpy_helper.to_array(weight)
                    if len(values) == batch and (values == values[:1]).all():
                        node.input[index] = constant(values[:1])
        yield node
