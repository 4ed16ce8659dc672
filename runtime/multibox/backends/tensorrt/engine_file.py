"""An engine on disk: the plain plan, and beside it a JSON file with its spec and what it was built for."""

import hashlib
import platform
import sys
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from multibox.backends.tensorrt.library import LibraryName
from multibox.errors import ModelError
from multibox.model_files import read_model_bytes
from multibox.outputs import replacing
from multibox.spec import FORMAT_VERSION, METADATA_KEY, ModelSpec, Precision, decode_versioned

MAX_BATCH = 1024


class Target(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a plan is tied to. `gpu` is None for TensorRT-RTX, whose plans suit any GPU of their architecture."""

    library: LibraryName
    version: str
    platform: str
    arch: str
    gpu: str | None


class EngineFacts(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format_version: int = FORMAT_VERSION
    engine_sha256: str
    onnx_sha256: str
    target: Target
    max_batch: Annotated[int, msgspec.Meta(ge=1, le=MAX_BATCH)]
    spec: ModelSpec


class Engine(NamedTuple):
    plan: bytes
    facts: EngineFacts


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def this_platform() -> str:
    return f"{sys.platform}-{platform.machine().lower()}"


def facts_path(path: Path) -> Path:
    return path.with_name(path.name + ".json")


def rebuild_hint(path: Path, precision: Precision = "fp32") -> str:
    option = " --precision fp16" if precision == "fp16" else ""
    return f"Rebuild it on this machine: multibox build {path.with_suffix('.onnx')} -o {path}{option}"


def write_engine(path: Path, engine: Engine) -> None:
    spec = msgspec.Raw(engine.facts.spec.to_metadata()[METADATA_KEY])  # the form that earlier releases read
    facts = msgspec.json.encode(msgspec.structs.asdict(engine.facts) | {"spec": spec})
    with replacing(facts_path(path)) as facts_draft, replacing(path) as plan_draft:
        facts_draft.write_bytes(msgspec.json.format(facts) + b"\n")
        plan_draft.write_bytes(engine.plan)


def read_engine(path: Path) -> Engine:
    """The hash is checked first: TensorRT trusts a plan, and can crash on a damaged one."""
    plan, beside = read_model_bytes(path), facts_path(path)
    if not beside.is_file():
        raise ModelError(f"{path} needs {beside.name} beside it, which holds its spec. Copy both. {rebuild_hint(path)}")
    facts = decode_versioned(read_model_bytes(beside), EngineFacts, beside)
    if sha256(plan) != facts.engine_sha256:
        hint = rebuild_hint(path, facts.spec.precision)
        raise ModelError(f"{path} is truncated, or not the engine that {beside.name} describes. {hint}")
    return Engine(plan, facts)
