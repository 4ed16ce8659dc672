"""Writing ONNX operators around a network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from multibox.spec import INPUT_NAME, OUTPUT_NAMES

NETWORK = "network/"  # before each of the network's own names
NETWORK_INPUT = NETWORK + INPUT_NAME
Shape = Sequence[int | str]


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. In arithmetic, a plain number is float32, and others bring their NumPy type."""

    builder: "Builder"
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.builder.op(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.op("Div", other)

    def above(self, other: Any) -> "Value":
        return self.op("Greater", other)

    def cast(self, dtype: type) -> "Value":
        return self.op("Cast", to=_element_type(dtype))

    def reshape(self, *shape: int) -> "Value":
        """0 keeps an axis as it is."""
        return self.op("Reshape", integers(*shape))

    def part(self, start: int, stop: int, axis: int) -> "Value":
        return self.op("Slice", integers(start), integers(stop), integers(axis))

    def join(self, *others: Any, axis: int) -> "Value":
        return self.op("Concat", *others, axis=axis)

    def filled(self, number: float) -> "Value":
        """A float32 tensor of the shape that this one holds."""
        return self.op("ConstantOfShape", value=numpy_helper.from_array(np.array([number], np.float32)))


class Builder:
    """Nodes are kept in the order of the calls."""

    def __init__(self, network: onnx.ModelProto) -> None:
        self._network = onnx.compose.add_prefix(network, NETWORK)
        self._graph = onnx.GraphProto(name="multibox")

    def input(self, name: str, dtype: type, shape: Shape) -> Value:
        self._graph.input.append(_tensor_info(name, dtype, shape))
        return Value(self, name)

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        return self.several(kind, 1, *inputs, **attributes)[0]

    def several(self, kind: str, count: int, *inputs: Any, **attributes: Any) -> list[Value]:
        """An operator with `count` outputs."""
        names = [f"{kind}_{len(self._graph.node)}_{index}" for index in range(count)]
        self._graph.node.append(helper.make_node(kind, [self.value(one).name for one in inputs], names, **attributes))
        return [Value(self, name) for name in names]

    def value(self, source: Any) -> Value:
        if isinstance(source, Value):
            return source
        name = f"constant_{len(self._graph.initializer)}"
        array = np.asarray(source, getattr(source, "dtype", np.float32))
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return Value(self, name)

    def network(self, images: Value, outputs: tuple[str, str] = OUTPUT_NAMES) -> tuple[Value, Value]:
        """For one of ours, RGB [B,H,W,3] to offsets [B,P,4] and scores [B,P,C]. Call it once."""
        self._graph.node.append(helper.make_node("Identity", [images.name], [self._network.graph.input[0].name]))
        self._graph.node.extend(self._network.graph.node)
        self._graph.initializer.extend(self._network.graph.initializer)
        offsets, scores = (Value(self, NETWORK + name) for name in outputs)
        return offsets, scores

    def finish(self, outputs: Mapping[str, tuple[Value, type, Shape]]) -> onnx.ModelProto:
        for name, (value, dtype, shape) in outputs.items():
            self._graph.node.append(helper.make_node("Identity", [value.name], [name]))
            self._graph.output.append(_tensor_info(name, dtype, shape))
        network = self._network
        return helper.make_model(
            self._graph, opset_imports=network.opset_import, ir_version=network.ir_version, functions=network.functions
        )


def before_network(model: onnx.ModelProto) -> onnx.ModelProto:
    """The part of a built graph that gives the network its uint8 images."""
    graph = model.graph
    nodes = graph.node[: next(index for index, node in enumerate(graph.node) if NETWORK_INPUT in node.output) + 1]
    constants = [tensor for tensor in graph.initializer if not tensor.name.startswith(NETWORK)]
    part = helper.make_graph(nodes, graph.name, graph.input, [_tensor_info(NETWORK_INPUT, np.uint8, None)], constants)
    return helper.make_model(part, opset_imports=model.opset_import, ir_version=model.ir_version)


def integers(*numbers: int) -> Any:
    return np.array(numbers, np.int64)


def _tensor_info(name: str, dtype: type, shape: Shape | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _element_type(dtype), shape)


def _element_type(dtype: type) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
