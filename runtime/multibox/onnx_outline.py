"""The few facts that we need of an ONNX file, read straight from its protobuf encoding.

Importing the onnx package takes longer than all the rest of a start, and it would copy every weight.
"""

from collections.abc import Iterator
from typing import NamedTuple

VARINT, FIXED_64, DELIMITED, FIXED_32 = 0, 1, 2, 5  # protobuf's wire types
# Field numbers in onnx.proto. A tuple is a path through nested messages.
MODEL_GRAPH, MODEL_METADATA = 7, 14
ENTRY_KEY, ENTRY_VALUE = 1, 2
GRAPH_INPUT, GRAPH_OUTPUT = 11, 12
NODE_OPERATOR, TENSOR_EXTERNAL_DATA = 4, 13
VALUE_NAME = 1
VALUE_ELEMENT_TYPE = 2, 1, 1  # type, tensor_type, elem_type
VALUE_AXIS = 2, 1, 2, 1  # type, tensor_type, shape, dim
AXIS_LENGTH = 1
FLOAT, UINT8 = 1, 2  # TensorProto.DataType
# The messages within each kind, by field number: every way to a node or a tensor, and all else that we read.
PARTS: dict[str, dict[int, str]] = {
    "Model": {7: "Graph", 14: "StringStringEntry", 20: "TrainingInfo", 25: "Function"},
    "TrainingInfo": {1: "Graph", 2: "Graph"},
    "Function": {7: "Node", 11: "Attribute"},
    "Graph": {1: "Node", 5: "Tensor", 11: "ValueInfo", 12: "ValueInfo", 15: "SparseTensor"},
    "Node": {5: "Attribute"},
    "Attribute": {5: "Tensor", 6: "Graph", 10: "Tensor", 11: "Graph", 22: "SparseTensor", 23: "SparseTensor"},
    "SparseTensor": {1: "Tensor", 2: "Tensor"},
    "ValueInfo": {2: "Type"},
    "Type": {1: "Type.Tensor"},
    "Type.Tensor": {2: "TensorShape"},
    "TensorShape": {1: "TensorShape.Dimension"},
}
MAX_FIELDS = 500_000  # a graph has about thirty for each node
MAX_FIELD_NUMBER = 2**29 - 1  # protobuf's C++ drops the higher bits, and would see another field than we do


class Tensor(NamedTuple):
    """An axis with no fixed length is 0."""

    name: str
    element_type: int
    shape: tuple[int, ...]


class Outline(NamedTuple):
    """`tensors` are the graph's inputs, then its outputs. The last two cover subgraphs and functions too."""

    metadata: dict[str, str]
    tensors: list[Tensor]
    operators: set[str]
    has_external_data: bool


def read_outline(content: bytes) -> Outline:
    """Raises `ValueError` where the encoding is broken."""
    model = memoryview(content)
    operators, has_external_data = set(), False
    for count, (kind, number, value) in enumerate(_walk(model)):
        if count == MAX_FIELDS:
            raise ValueError(f"it has more than {MAX_FIELDS:,} fields")
        if kind == "Node" and number == NODE_OPERATOR and isinstance(value, memoryview):
            operators.add(str(value, "utf-8", "replace"))
        has_external_data |= kind == "Tensor" and number == TENSOR_EXTERNAL_DATA
    values = _messages(model, MODEL_GRAPH, GRAPH_INPUT) + _messages(model, MODEL_GRAPH, GRAPH_OUTPUT)
    return Outline(
        {_text(entry, ENTRY_KEY): _text(entry, ENTRY_VALUE) for entry in _messages(model, MODEL_METADATA)},
        [_tensor(value) for value in values],
        operators,
        has_external_data,
    )


def _walk(model: memoryview) -> Iterator[tuple[str, int, int | memoryview]]:
    """Each field of the messages in `PARTS`, at any depth, after the kind of message that it is in."""
    waiting = [("Model", model)]
    while waiting:
        kind, message = waiting.pop()
        parts = PARTS.get(kind, {})
        for number, value in _fields(message):
            yield kind, number, value
            if number in parts and isinstance(value, memoryview):
                waiting.append((parts[number], value))


def _tensor(value: memoryview) -> Tensor:
    shape = tuple(_number(axis, AXIS_LENGTH) for axis in _messages(value, *VALUE_AXIS))
    return Tensor(_text(value, VALUE_NAME), _number(value, *VALUE_ELEMENT_TYPE), shape)


def _messages(message: memoryview, *path: int) -> list[memoryview]:
    return [value for value in _values(message, *path) if isinstance(value, memoryview)]


def _text(message: memoryview, field: int) -> str:
    found = _messages(message, field)
    return str(found[-1], "utf-8", "replace") if found else ""  # of a field given twice, the last counts


def _number(message: memoryview, *path: int) -> int:
    return [0, *(value for value in _values(message, *path) if isinstance(value, int))][-1]


def _values(message: memoryview, field: int, *inner: int) -> Iterator[int | memoryview]:
    for number, value in _fields(message):
        if number == field and not inner:
            yield value
        elif number == field and isinstance(value, memoryview):
            yield from _values(value, *inner)


def _fields(message: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    position = 0
    while position < len(message):
        key, position = _varint(message, position)
        number, wire_type = divmod(key, 8)
        if not 0 < number <= MAX_FIELD_NUMBER or wire_type not in (VARINT, FIXED_64, DELIMITED, FIXED_32):
            raise ValueError("it is not in protobuf's format")
        if wire_type == VARINT:
            value, position = _varint(message, position)
            yield number, value
        elif wire_type == DELIMITED:
            length, start = _varint(message, position)
            position = start + length
            yield number, message[start:position]
        else:
            position += 8 if wire_type == FIXED_64 else 4
            yield 0, 0  # no field that we read is of these, but each counts towards the limit
    if position > len(message):
        raise ValueError("it ends inside a field")


def _varint(message: memoryview, position: int) -> tuple[int, int]:
    if position < len(message) and (value := message[position]) < 0x80:  # nearly all are, and it halves the time
        return value, position + 1
    value = 0
    for index, byte in enumerate(message[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("it ends inside a number")
