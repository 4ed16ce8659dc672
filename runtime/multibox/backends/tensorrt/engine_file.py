"""An engine on disk: the plain plan, and beside it a JSON file with its spec and what it was built for."""

import hashlib
import platform
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from multibox.backends.tensorrt.library import LibraryName
from multibox.errors import ModelError
from multibox.int8_forms import TENSORRT_SUFFIX, tensorrt_form
from multibox.model_files import read_model_bytes
from multibox.outputs import together, write_atomically
from multibox.spec import FORMAT_VERSION, MAX_TEXT, METADATA_KEY, ModelSpec, Precision, decode_versioned

MAX_BATCH = 1024


class Target(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a plan is tied to. `gpu` is None for TensorRT-RTX, whose plans suit any GPU of their architecture."""

    library: LibraryName
    version: str
    platform: str
    arch: str
    gpu: str | None


class EngineFacts(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`earlier` describes the plan that this one replaces. It is stored only while that may still be in place."""

    format_version: int = FORMAT_VERSION
    engine_sha256: str
    onnx_sha256: str
    target: Target
    max_batch: Annotated[int, msgspec.Meta(ge=1, le=MAX_BATCH)]
    spec: ModelSpec
    earlier: "EngineFacts | None" = None


class Engine(NamedTuple):
    plan: bytes
    facts: EngineFacts


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def this_platform() -> str:
    return f"{sys.platform}-{platform.machine().lower()}"


def facts_path(path: Path) -> Path:
    return path.with_name(path.name + ".json")


def source_beside(path: Path, precision: Precision) -> Path:
    """The ONNX file of an engine's name. An INT8 export has two, and engines come from the second."""
    source = path.with_suffix(".onnx")
    return tensorrt_form(source) if precision == "int8-tensorrt" and not path.stem.endswith(TENSORRT_SUFFIX) else source


def rebuild_hint(path: Path, precision: Precision = "fp32") -> str:
    option = " --precision fp16" if precision == "fp16" else ""
    return f"Rebuild it on this machine: multibox build {source_beside(path, precision)} -o {path}{option}"


def write_engine(path: Path, engine: Engine) -> None:
    """Two files cannot change at once, so while the plan does, the facts describe both the earlier one and the new."""
    facts = both = _stored(engine.facts)
    with suppress(ModelError):
        both = facts | {"earlier": _stored(read_engine(path).facts)}
    with together():
        write_atomically(facts_path(path), _as_json(both))
        write_atomically(path, engine.plan)
        write_atomically(facts_path(path), _as_json(facts))


def read_engine(path: Path) -> Engine:
    """The hash is checked first: TensorRT trusts a plan, and can crash on a damaged one."""
    plan, beside = read_model_bytes(path), facts_path(path)
    if not beside.is_file():
        raise ModelError(f"{path} needs {beside.name} beside it, which holds its spec. Copy both. {rebuild_hint(path)}")
    stored, digest = decode_versioned(read_model_bytes(beside, MAX_TEXT), EngineFacts, beside), sha256(plan)
    for facts in (stored, stored.earlier):
        if facts and facts.engine_sha256 == digest:
            return Engine(plan, msgspec.structs.replace(facts, earlier=None))
    hint = rebuild_hint(path, stored.spec.precision)
    raise ModelError(f"{path} is truncated, or not the engine that {beside.name} describes. {hint}")


def _stored(facts: EngineFacts) -> dict[str, Any]:
    """The form that earlier releases read."""
    fields = {name: value for name, value in msgspec.structs.asdict(facts).items() if name != "earlier"}
    return fields | {"spec": msgspec.Raw(facts.spec.to_metadata()[METADATA_KEY])}


def _as_json(facts: dict[str, Any]) -> bytes:
    return msgspec.json.format(msgspec.json.encode(facts)) + b"\n"
