"""An INT8 export is two files, one for CPUs and one for TensorRT. Each must reach its own kind of device."""

from pathlib import Path

from multibox.errors import ModelError
from multibox.spec import ModelSpec

TENSORRT_SUFFIX = ".tensorrt"


def tensorrt_form(path: Path) -> Path:
    """Where an INT8 export puts its form for TensorRT, beside the one for CPUs."""
    return path.with_suffix(TENSORRT_SUFFIX + path.suffix)


def other_form_hint(spec: ModelSpec, path: Path) -> str:
    """What to do with an INT8 file that has reached the wrong kind of device."""
    for_cpus = path.with_name(path.stem.removesuffix(TENSORRT_SUFFIX) + path.suffix)
    other = tensorrt_form(path) if spec.precision == "int8" else for_cpus
    if other != path and other.is_file():
        return f"Use {other}."
    return "Export it again with export-ssd --precision int8, which writes both NAME.onnx and NAME.tensorrt.onnx."


def check_runs_on_gpu(spec: ModelSpec, path: Path) -> None:
    if spec.precision == "int8":
        raise ModelError(f"{path} is the INT8 form for CPUs, and a GPU needs TensorRT's. {other_form_hint(spec, path)}")
