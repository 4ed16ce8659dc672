"""Which backend runs a model file. What the caller names is used or refused, never replaced."""

from pathlib import Path

from multibox.backends.onnx_runtime import OnnxRuntimeBackend, has_cuda_provider
from multibox.backends.protocol import Backend
from multibox.backends.tensorrt.library import installed_library
from multibox.devices import find_gpu, gpu_ordinal, has_gpu, thread_count
from multibox.errors import ModelError, OptionError
from multibox.extras import is_installed
from multibox.model_files import DESCRIPTIONS, Kind, model_kind

BACKENDS: dict[Kind, tuple[str, ...]] = {  # fastest first
    "checkpoint": ("torch",),
    "onnx": ("tensorrt", "onnxruntime"),
    "engine": ("tensorrt",),
}


def check_backend(kind: Kind, backend: str | None) -> None:
    if backend is not None and backend not in BACKENDS[kind]:
        raise OptionError(f"The backend for {DESCRIPTIONS[kind]} is {' or '.join(BACKENDS[kind])}, not {backend!r}.")


def has_cuda_pipeline() -> bool:
    return is_installed("pycuda") and is_installed("cuda.bindings")


def can_run_engines(ordinal: int = 0) -> bool:
    installed = is_installed("tensorrt") or is_installed("tensorrt_rtx")
    return installed and has_cuda_pipeline() and has_gpu() and installed_library().supports(find_gpu(ordinal).arch)


def open_backend(
    path: Path, backend: str | None = None, device: str | None = None, threads: int | None = None
) -> Backend:
    """Open an ONNX file or an engine: on TensorRT, else ONNX Runtime's CUDA provider, else the CPU."""
    kind = model_kind(path)
    if kind == "checkpoint":
        raise ModelError(
            f"{path} is a checkpoint, and the runtime has no torch. Export it with export-ssd, or pass "
            "multibox_export.loading.open_model(path) to Detector."
        )
    check_backend(kind, backend)
    thread_count(threads)
    ordinal = 0 if device is None else gpu_ordinal(device)
    if kind == "engine" or backend == "tensorrt":
        if ordinal is None:
            raise OptionError("TensorRT runs only on a GPU. Pass device 'cuda', or run the ONNX file on onnxruntime.")
        return _open_tensorrt(path, kind, ordinal)
    if ordinal is not None:
        if backend is None and can_run_engines(ordinal):
            return _open_tensorrt(path, kind, ordinal)
        if device is not None:
            return OnnxRuntimeBackend(path, find_gpu(ordinal), threads)
        if has_cuda_provider() and has_gpu():
            return OnnxRuntimeBackend(path, find_gpu(ordinal), threads)
    return OnnxRuntimeBackend(path, None, threads)


def _open_tensorrt(path: Path, kind: Kind, ordinal: int) -> Backend:
    from multibox.backends.tensorrt.opening import open_engine, open_onnx

    return open_engine(path, ordinal) if kind == "engine" else open_onnx(path, ordinal)
