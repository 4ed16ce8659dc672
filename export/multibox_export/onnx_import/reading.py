"""Reading another project's ONNX file, and refusing what its structure alone rules out."""

import math
import os
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data

from multibox import ModelError
from multibox.model_files import FILE_OPERATORS, damaged, read_model_bytes
from multibox.spec import METADATA_KEY

SUPPORTED = (
    "An ONNX file imports if it is an FP32 SSD as jetson-inference's detectNet takes it: one float32 input [B,3,H,W], "
    "scores [B,P,C] after softmax with the background first, boxes [B,P,4] as corners in 0..1, and no NMS."
)
STANDARD_DOMAINS = ("", "ai.onnx")
QUANTISED = ("DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear")
MAX_BYTES = 2**31  # protobuf's limit, for the graph with its weights

Shape = tuple[int | None, ...]  # None for an axis with no fixed length
Part = TypeVar("Part")


class Source(NamedTuple):
    """`model` holds its weights, and `files` are all that it was read from. `shape` is its input's, [B,3,H,W]."""

    path: Path
    files: set[Path]
    model: ModelProto
    input_name: str
    shape: Shape

    @property
    def batch(self) -> int:
        return self.shape[0] or 1


def unsupported(path: Path, cause: str) -> ModelError:
    return ModelError(f"Cannot import {path}: {cause}. {SUPPORTED}")


def read_source(path: Path) -> Source:
    _check_bytes(path, path.stat().st_size)
    content = read_model_bytes(path)
    try:
        model = onnx.load_model_from_string(content)
    except Exception as error:  # protobuf's own, whose class depends on its implementation
        raise damaged(path, "onnx", error) from error
    if not (model.graph.node and model.opset_import):
        raise damaged(path, "onnx", "its graph or its opset is missing")
    if any(entry.key == METADATA_KEY for entry in model.metadata_props):
        raise ModelError(f"{path} is already a multibox model. Use it as it is: multibox detect {path} PHOTO")
    _check_names(model, path)
    _check_operators(model, path)
    image = _image_input(model, path)
    if len(outputs := model.graph.output) != 2 or outputs[0].name == outputs[1].name:
        raise unsupported(path, f"its outputs are {_names(outputs) or 'missing'}, and it needs two")
    files = _load_weights(model, path)
    if any(tensor.data_type in (TensorProto.FLOAT16, TensorProto.BFLOAT16) for tensor in _parts(model, TensorProto)):
        raise unsupported(path, "its weights are in half precision. Import the FP32 file that it was made from")
    return Source(path, files, model, image.name, shape_of(image))


def shape_of(value: ValueInfoProto) -> Shape:
    return tuple(axis.dim_value if axis.dim_value > 0 else None for axis in value.type.tensor_type.shape.dim)


def tensor_shapes(model: ModelProto, source: Source, size: tuple[int, int]) -> dict[str, Shape]:
    """What ONNX can tell without running `model`, a form of `source`, on one batch of this (width, height)."""
    model = deepcopy(model)
    set_input_shape(model, source.input_name, (source.batch, 3, size[1], size[0]))
    try:
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    except onnx.shape_inference.InferenceError as error:
        raise damaged(source.path, "onnx", str(error).rstrip(".")) from error
    return {value.name: shape_of(value) for value in (*graph.input, *graph.value_info, *graph.output)}


def set_input_shape(model: ModelProto, input_name: str, shape: Shape) -> None:
    """The shapes that the file declares further on may then be wrong, so they go."""
    image = next(value for value in model.graph.input if value.name == input_name)
    image.CopyFrom(onnx.helper.make_tensor_value_info(input_name, TensorProto.FLOAT, shape))
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")


def element_count(shape: Shape) -> int:
    return math.prod(length or 1 for length in shape)


def _check_names(model: ModelProto, path: Path) -> None:
    """Protobuf gives bytes for one that is not UTF-8."""
    named: tuple[Any, ...] = GraphProto, TensorProto, ValueInfoProto
    names = [part.name for kind in named for part in _parts(model, kind)]
    names += [name for node in _parts(model, NodeProto) for name in (node.op_type, *node.input, *node.output)]
    if not all(isinstance(name, str) for name in names):
        raise damaged(path, "onnx", "a name in its graph is not text")


def _check_operators(model: ModelProto, path: Path) -> None:
    if named := FILE_OPERATORS & {node.op_type for node in _parts(model, NodeProto)}:
        raise unsupported(path, f"it has a {min(named)} node, which can read other files")
    defined = {(function.domain, function.name) for function in model.functions}
    nodes = [node for node in _parts(model, NodeProto) if (node.domain, node.op_type) not in defined]
    for node in nodes:
        if "NMS" in node.op_type.upper() or node.op_type in ("NonMaxSuppression", "DetectionOutput"):
            raise unsupported(path, f"it includes NMS ({node.op_type}). Export it without its post-processing")
    for node in nodes:
        if node.domain not in STANDARD_DOMAINS or not onnx.defs.has(node.op_type):
            raise unsupported(path, f"it uses the custom operator {node.domain}::{node.op_type}")
        if node.op_type in ("Loop", "Scan"):
            raise unsupported(path, f"it has a loop ({node.op_type}). Export it without its post-processing")
        if node.op_type in QUANTISED:
            raise unsupported(path, "it is quantised. Import the FP32 file that it was made from")


def _image_input(model: ModelProto, path: Path) -> ValueInfoProto:
    weights = {tensor.name for tensor in model.graph.initializer}  # which old files list as inputs too
    inputs: list[ValueInfoProto] = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1:
        raise unsupported(path, f"it has {len(inputs)} inputs ({_names(inputs)}), not 1")
    kind, shape = inputs[0].type.tensor_type.elem_type, shape_of(inputs[0])
    if kind != TensorProto.FLOAT:
        name = TensorProto.DataType.Name(kind) if kind in TensorProto.DataType.values() else "unknown"
        raise unsupported(path, f"its input's type is {name.lower()}")
    if len(shape) == 4 and shape[3] == 3 != shape[1]:
        raise unsupported(path, f"its input has the channels last (NHWC), {shape}")
    if len(shape) != 4 or shape[1] not in (3, None):
        raise unsupported(path, f"its input has the shape {shape}")
    return inputs[0]


def _load_weights(model: ModelProto, path: Path) -> set[Path]:
    """Bring in the tensors that lie in other files. The paths come from the model, so none may leave its folder."""
    folder, files, loaded = path.parent.resolve(), {path}, path.stat().st_size
    for tensor in filter(uses_external_data, _parts(model, TensorProto)):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        try:
            file = Path(os.path.realpath(folder / location))
            if not file.is_relative_to(folder):
                raise ModelError(
                    f"{path} names weights outside its own folder, {location!r}, which are not read. "
                    "Save the model again with its weights beside it, as a plain file and not a link."
                )
            loaded += int(entries.get("length", 0)) or file.stat().st_size - int(entries.get("offset", 0))
            _check_bytes(path, loaded)
            load_external_data_for_tensor(tensor, str(folder))
        except (OSError, ValueError, TypeError, onnx.checker.ValidationError) as error:
            raise ModelError(
                f"{path} keeps its weights in {location!r}, which cannot be read ({error}). "
                "Copy that file, whole, into the same folder."
            ) from error
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
        files.add(file)
    return files


def _check_bytes(path: Path, count: int) -> None:
    if count >= MAX_BYTES:
        raise ModelError(f"Cannot import {path}: it is over 2 GiB with its weights, which is one ONNX file's limit.")


def _parts(message: Any, kind: type[Part]) -> Iterator[Part]:
    """Every message of this kind, at any depth. ONNX's own walk misses some, such as sparse tensors' values."""
    if isinstance(message, kind):
        yield message
    if not isinstance(message, TensorProto):  # listing its fields would copy the weights
        for field, value in message.ListFields():
            if field.message_type:
                for inner in [value] if hasattr(value, "ListFields") else value:
                    yield from _parts(inner, kind)


def _names(values: Any) -> str:
    return ", ".join(repr(value.name) for value in values[:6])
