"""Rewriting a graph of fixed shapes for TensorRT 8.2, the newest that a Jetson Nano or TX2 can have (JetPack 4.6).

ONNX's own version converter has no way down for most of these operators.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from multibox import ModelError
from multibox_export.graph_cleaning import drop_unused_weights, folded

OPSET, IR_VERSION = 13, 7
# Of those in docs/operators.md of onnx-tensorrt 8.2-GA, the ones that a detector may have.
OPERATORS = frozenset(
    {
        *("Abs", "Add", "And", "AveragePool", "BatchNormalization", "Cast", "Ceil", "Celu", "Clip", "Concat", "Conv"),
        *("ConvTranspose", "DepthToSpace", "Div", "Einsum", "Elu", "Equal", "Erf", "Exp", "Expand", "Flatten", "Floor"),
        *("Gather", "Gemm", "GlobalAveragePool", "GlobalMaxPool", "Greater", "HardSigmoid", "Identity", "IsNaN"),
        *("InstanceNormalization", "LeakyRelu", "Less", "Log", "LogSoftmax", "LpNormalization", "LRN", "MatMul", "Max"),
        *("MaxPool", "Mean", "Min", "Mul", "Neg", "Not", "Or", "Pad", "Pow", "PRelu", "ReduceL1", "ReduceL2"),
        *("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "ReduceSumSquare", "Relu", "Reshape", "Resize", "Selu"),
        *("Sigmoid", "Slice", "Softmax", "Softplus", "SpaceToDepth", "Split", "Sqrt", "Squeeze", "Sub", "Sum", "Tanh"),
        *("Tile", "Transpose", "Unsqueeze", "Where"),
    }
)
CONSTANTS = {"tensorrt_8/one": 1, "tensorrt_8/tiny": 2**-14}  # the least normal FP16 number
ONE, TINY = CONSTANTS


def for_tensorrt_8(model: onnx.ModelProto, origin: Path) -> onnx.ModelProto:
    """The caller must compare the result's outputs with the original's: later attributes are simply dropped."""
    graph = folded(model, origin).graph
    graph.initializer.extend(numpy_helper.from_array(np.array(one, np.float32), key) for key, one in CONSTANTS.items())
    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes = [new for node in graph.node for new in _replacements(_in_old_form(node, constants))]
    if unknown := sorted({node.op_type for node in nodes} - OPERATORS):
        raise _refusal(", ".join(unknown))
    graph = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    drop_unused_weights(graph)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    try:
        onnx.checker.check_model(model)
    except onnx.checker.ValidationError as error:
        raise _refusal(f"an operator of a later form ({str(error).splitlines()[0]})") from error
    return model


def _refusal(what: str) -> ModelError:
    return ModelError(
        f"This network has {what}, which the TensorRT of JetPack 4.6 cannot read. Train it with another backbone, "
        "or run it on JetPack 6.1 or later with multibox itself."
    )


def _in_old_form(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]) -> onnx.NodeProto:
    if node.op_type not in OPERATORS:
        return node
    known, inputs = onnx.defs.get_schema(node.op_type, OPSET).attributes, list(node.input)
    attributes = {one.name: helper.get_attribute_value(one) for one in node.attribute if one.name in known}
    if "axes" in known and inputs[-1] in constants and len(inputs) == 2:  # opset 18 made them an input
        attributes["axes"] = numpy_helper.to_array(constants[inputs.pop()]).tolist()
    return helper.make_node(node.op_type, inputs, node.output, node.name, **attributes)


def _replacements(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    source, result = node.input[0], node.output[0]

    def step(kind: str, *inputs: str, last: bool = False, **attributes: Any) -> onnx.NodeProto:
        return helper.make_node(kind, inputs, [result if last else after(kind)], **attributes)

    def after(kind: str) -> str:
        return f"{result}/{kind}"

    settings = {one.name: helper.get_attribute_value(one) for one in node.attribute}
    if node.op_type == "HardSwish":
        yield step("HardSigmoid", source, alpha=1 / 6, beta=0.5)
        yield step("Mul", source, after("HardSigmoid"), last=True)
    elif node.op_type == "Reciprocal":
        yield step("Div", ONE, source, last=True)
    elif node.op_type == "ReduceL2" and settings.get("keepdims", 1):
        # detectNet lets every layer run in FP16, where VGG's sums of squares overflow. Scaled to at most 1, none does.
        yield step("Abs", source)
        yield step("ReduceMax", after("Abs"), **settings)
        yield step("Max", after("ReduceMax"), TINY)
        yield step("Div", source, after("Max"))
        yield step("ReduceL2", after("Div"), **settings)
        yield step("Mul", after("ReduceL2"), after("Max"), last=True)
    else:
        yield node
