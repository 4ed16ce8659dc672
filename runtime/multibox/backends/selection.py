"""Which backend runs a model file. What the caller names is used or refused, never replaced."""

import logging
from pathlib import Path

from multibox.backends.onnx_runtime import OnnxRuntimeBackend, has_cuda_provider
from multibox.backends.open_vino import OpenVinoBackend
from multibox.backends.protocol import Backend
from multibox.backends.tensorrt.library import installed_library
from multibox.devices import cpu_has_bfloat16, cpu_has_vnni, find_gpu, gpu_ordinal, has_gpu, thread_count
from multibox.errors import ModelError, OptionError
from multibox.extras import install_command, is_installed
from multibox.int8_forms import check_runs_on_gpu, other_form_hint
from multibox.model_files import DESCRIPTIONS, Kind, model_kind, read_onnx_spec
from multibox.spec import ModelSpec, Precision

log = logging.getLogger("multibox")

BACKENDS: dict[Kind, tuple[str, ...]] = {
    "checkpoint": ("torch",),
    "onnx": ("tensorrt", "onnxruntime", "openvino"),
    "engine": ("tensorrt",),
}
CPU_ORDER: dict[Precision, tuple[str, ...]] = {  # fastest first, as in docs/runtime.md
    "fp32": ("onnxruntime", "openvino"),
    "fp16": ("openvino", "onnxruntime"),
    "bf16": ("openvino", "onnxruntime"),
    "int8": ("openvino", "onnxruntime"),
    "int8-tensorrt": ("onnxruntime", "openvino"),  # but for this: on OpenVINO it saturates where there is no VNNI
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
    """Open an ONNX file or an engine: on TensorRT, else ONNX Runtime's CUDA provider, else by `CPU_ORDER`."""
    kind = model_kind(path)
    if kind == "checkpoint":
        raise ModelError(
            f"{path} is a checkpoint, and the runtime has no torch. Export it with export-ssd, or pass "
            "multibox_export.loading.open_model(path) to Detector."
        )
    check_backend(kind, backend)
    thread_count(threads)
    ordinal = 0 if device is None else gpu_ordinal(device)
    if ordinal is None and (kind == "engine" or backend == "tensorrt"):
        raise OptionError("TensorRT runs only on a GPU. Pass device 'cuda', or run the ONNX file on onnxruntime.")
    if kind == "engine":
        return _open_tensorrt(path, kind, ordinal or 0)
    gpu_named = backend == "tensorrt" or (device is not None and ordinal is not None)
    if gpu_named and backend == "openvino":
        raise OptionError("The openvino backend runs only on the CPU. Pass device 'cpu', or use tensorrt.")
    spec = read_onnx_spec(path)
    if gpu_named:
        check_runs_on_gpu(spec, path)
    if ordinal is not None and backend != "openvino" and spec.precision != "int8":
        if backend == "tensorrt" or (backend is None and can_run_engines(ordinal)):
            return _open_tensorrt(path, kind, ordinal)
        if gpu_named or (has_cuda_provider() and has_gpu()):
            return OnnxRuntimeBackend(path, find_gpu(ordinal), threads)
    opened = open_on_cpu(path, CPU_ORDER[spec.precision] if backend is None else (backend,), threads)
    if (spec.precision, opened.name) == ("int8-tensorrt", "openvino") and not cpu_has_vnni():
        opened.close()
        raise ModelError(f"On OpenVINO without VNNI, the sums in {path} would saturate. {other_form_hint(spec, path)}")
    _mention_faster(spec, path, for_want_of_openvino=backend is None and opened.name != "openvino")
    return opened


def open_on_cpu(path: Path, order: tuple[str, ...], threads: int | None) -> Backend:
    """Open an ONNX file on the first of these backends that is installed."""
    name = next(filter(is_installed, order), order[0])
    return OpenVinoBackend(path, threads) if name == "openvino" else OnnxRuntimeBackend(path, None, threads)


def _mention_faster(spec: ModelSpec, path: Path, for_want_of_openvino: bool) -> None:
    if spec.precision == "int8-tensorrt":
        log.warning("%s is the INT8 form for TensorRT, and this is a CPU. %s", path, other_form_hint(spec, path))
    elif for_want_of_openvino and (spec.precision == "int8" or (spec.precision == "bf16" and cpu_has_bfloat16())):
        log.warning("%s runs faster on OpenVINO. Install it: %s", path, install_command("openvino"))


def _open_tensorrt(path: Path, kind: Kind, ordinal: int) -> Backend:
    from multibox.backends.tensorrt.opening import open_engine, open_onnx

    return open_engine(path, ordinal) if kind == "engine" else open_onnx(path, ordinal)
