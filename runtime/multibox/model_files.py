"""Telling the three kinds of model file apart, and reading their specs without running them."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from multibox.errors import ModelError, OutputError
from multibox.onnx_outline import FLOAT, UINT8, read_outline
from multibox.spec import ModelSpec

if TYPE_CHECKING:
    from onnx import ModelProto

Kind = Literal["checkpoint", "onnx", "engine"]
KINDS: dict[str, Kind] = {
    ".safetensors": "checkpoint",
    ".onnx": "onnx",
    ".engine": "engine",
    ".plan": "engine",
    ".trt": "engine",
}
DESCRIPTIONS: dict[Kind, str] = {
    "checkpoint": "a checkpoint (.safetensors)",
    "onnx": "an ONNX file (.onnx)",
    "engine": "a TensorRT engine (.engine)",
}
MAX_FILE = 2**31  # bytes of an ONNX file, which is protobuf's limit, or of an engine
# Their attributes name a path: a compiled model, and a locale.
FILE_OPERATORS = {"EPContext", "StringNormalizer"}
# Names that stand for a checkpoint, with torchvision's own for each.
PRETRAINED = {"torchvision:ssd300": "ssd300_vgg16", "torchvision:ssdlite320": "ssdlite320_mobilenet_v3_large"}
FOREIGN_SUFFIXES = (".pth", ".pt", ".ckpt", ".tar")


def is_pretrained(path: Path) -> bool:
    return str(path).lower() in PRETRAINED


def model_kind(path: Path, *accepted: Kind) -> Kind:
    """The kind of an existing model file, which must be among `accepted` where any are given."""
    expected = " or ".join(DESCRIPTIONS[kind] for kind in accepted or DESCRIPTIONS)
    if not is_pretrained(path):
        check_is_file(path, expected)
    kind = "checkpoint" if is_pretrained(path) else KINDS.get(path.suffix.lower())
    if kind is None or (accepted and kind not in accepted):
        foreign = " Another project's checkpoint needs multibox import first." * (
            path.suffix.lower() in FOREIGN_SUFFIXES
        )
        raise ModelError(f"{path} is the wrong kind of file. Name {expected}.{foreign}")
    return kind


def check_is_file(path: Path, expected: str) -> None:
    if path.is_file():
        return
    if str(path).lower().startswith("torchvision:"):
        raise ModelError(f"There is no model named {path}. Name {' or '.join(PRETRAINED)}.")
    state = "is a folder" if path.is_dir() else "is not a plain file" if path.exists() else "does not exist"
    raise ModelError(f"{path} {state}. Name {expected}.")


def check_output_name(path: Path, kind: Kind) -> None:
    """An output's suffix must tell its kind, which also keeps it from replacing the file it is made from."""
    if KINDS.get(path.suffix.lower()) != kind:
        raise OutputError(f"Cannot write {path}: its name must be that of {DESCRIPTIONS[kind]}.")


def read_model_bytes(path: Path, limit: int = MAX_FILE) -> bytes:
    try:
        if (size := path.stat().st_size) > limit:
            raise ModelError(f"{path} has {size:,} bytes, and the limit is {limit:,}. Check that it is the right file.")
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error


def damaged(path: Path, kind: Kind, reason: object) -> ModelError:
    return ModelError(f"{path} is truncated or not {DESCRIPTIONS[kind]}: {reason}. Copy or write it again.")


def parse_onnx(content: bytes, origin: Path) -> tuple["ModelProto", ModelSpec]:
    import onnx

    spec = onnx_spec(content, origin)
    try:
        return onnx.load_model_from_string(content), spec
    except Exception as error:  # protobuf's own, whose class depends on its implementation
        raise damaged(origin, "onnx", error) from error


def onnx_spec(content: bytes, origin: Path) -> ModelSpec:
    """The spec of an ONNX file that is whole in itself, and has the tensors that the spec describes."""
    try:
        outline = read_outline(content)
    except ValueError as error:
        raise damaged(origin, "onnx", error) from error
    if not outline.operators:
        raise damaged(origin, "onnx", "it has no graph")
    spec = ModelSpec.from_metadata(outline.metadata, origin)
    if outline.has_external_data:
        raise ModelError(f"{origin} keeps its weights in another file. Export it again with export-ssd.")
    if named := outline.operators & FILE_OPERATORS:
        raise ModelError(
            f"{origin} has a {min(named)} node, which can read other files. Export it again with export-ssd."
        )
    spec.check_tensors({tensor.name: tensor.shape[1:] for tensor in outline.tensors}, origin)
    if [tensor.element_type for tensor in outline.tensors] != [UINT8, FLOAT, FLOAT]:
        raise ModelError(f"{origin} must take uint8 and give float32. If you convert it, keep those types.")
    return spec


def read_onnx_spec(path: Path) -> ModelSpec:
    return onnx_spec(read_model_bytes(path), path)


def read_checkpoint_spec(path: Path) -> ModelSpec:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, framework="numpy") as checkpoint:
            return ModelSpec.from_metadata(checkpoint.metadata(), path)
    except (SafetensorError, OSError) as error:
        raise damaged(path, "checkpoint", error) from error
