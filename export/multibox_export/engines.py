"""Building an engine file."""

from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from multibox import DeviceError, OptionError
from multibox.backends.tensorrt.building import DEFAULT_MAX_BATCH, build_engine
from multibox.backends.tensorrt.engine_file import Engine, EngineFacts, sha256, write_engine
from multibox.backends.tensorrt.library import Library, installed_library, load_library
from multibox.devices import Gpu, find_gpu, gpu_ordinal, has_gpu
from multibox.extras import install_command, is_installed
from multibox.interruption import deferring_stop
from multibox.model_files import check_output_name, model_kind, parse_onnx, read_model_bytes
from multibox.outputs import StrPath, check_writable
from multibox_export.half_precision import to_half

ARCH_WITHOUT_GPU = "sm89"


def build_engine_file(
    model: StrPath,
    out: StrPath,
    *,
    precision: Literal["fp16"] | None = None,
    max_batch: int = DEFAULT_MAX_BATCH,
    arch: str | None = None,
    device: str | None = None,
) -> EngineFacts:
    """Write the engine to `out` and its facts beside it: for a GPU here, or with TensorRT-RTX for a named `arch`.

    With no `precision`, the engine has the file's own.
    """
    if precision not in (None, "fp16"):
        raise OptionError(f"An engine is built in its file's precision or in fp16, not {precision!r}. Use export-ssd.")
    model, out = Path(model), Path(out)
    model_kind(model, "onnx")
    check_output_name(out, "engine")
    check_writable(out)
    source, builder = read_model_bytes(model), _choose_builder(arch, device)
    plan, facts = build_engine(_in_half(source, model) if precision else source, model, *builder, max_batch)
    facts = replace(facts, onnx_sha256=sha256(source))  # the file that the user has, for the check of staleness
    with deferring_stop():
        write_engine(out, Engine(plan, facts))
    return facts


def _in_half(content: bytes, origin: Path) -> bytes:
    model, spec = parse_onnx(content, origin)
    return content if spec.precision == "fp16" else to_half(model, origin=origin).SerializeToString()


def _choose_builder(arch: str | None, device: str | None) -> tuple[Library, Gpu | str]:
    arch = arch and arch.lower().replace("_", "")
    ordinal = 0 if device is None else gpu_ordinal(device)
    if ordinal is None:
        raise OptionError("An engine is built for a GPU. Leave out --device, or name one such as cuda:0.")
    gpu = find_gpu(ordinal) if device is not None or has_gpu() else None
    if gpu and arch in (None, gpu.arch):
        library = installed_library()
        return library, gpu.arch if library.is_rtx and not is_installed("pycuda") else gpu
    if device is not None:
        raise OptionError(f"{gpu} is not an {arch}. Give --device or --arch, not both.")
    if is_installed("tensorrt") and not is_installed("tensorrt_rtx"):
        raise DeviceError(
            f"TensorRT builds only on the GPU that will run the engine, and there is no {arch or 'NVIDIA'} GPU here. "
            f"Build there, or install TensorRT-RTX: {install_command('rtx')}"
        )
    return load_library("tensorrt_rtx"), arch or ARCH_WITHOUT_GPU
