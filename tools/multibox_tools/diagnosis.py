"""What works on this machine, and what to install for the rest."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.metadata import distributions
from pathlib import Path

import cv2
import onnx.parser

from multibox import DeviceError, MissingExtraError, MultiboxError
from multibox.backends.onnx_runtime import has_cuda_provider, open_session
from multibox.backends.open_vino import has_bfloat16, import_openvino
from multibox.backends.tensorrt.library import installed_library
from multibox.cuda.compiler import nvrtc_version
from multibox.cuda.context import primary_context
from multibox.cuda.program import load_kernels
from multibox.cuda.session import Session
from multibox.devices import cpu_count, cpu_name, has_gpu, list_gpus
from multibox.extras import install_command, is_installed, require

FIRST_DRIVERS = {12: 525, 13: 580}  # the oldest driver that runs each major version of CUDA
FIRST_UNFIT_PYAV = 19
# The fullest first.
OPENCV_WHEELS = ("opencv-contrib-python", "opencv-python", "opencv-contrib-python-headless", "opencv-python-headless")


@dataclass(frozen=True)
class Finding:
    """`detail` says what was found, or what to do about it."""

    part: str
    works: bool
    detail: str


def diagnose() -> list[Finding]:
    checks: dict[str, Callable[[], str]] = {
        "CPU": lambda: f"{cpu_name()}, {cpu_count()} cores",
        "OpenCV": _opencv,
        "ONNX Runtime, CPU": lambda: str(require("onnxruntime", "cpu").__version__),
        "OpenVINO": _openvino,
        "PyTorch": _torch,
        "Video": _video,
        "NVIDIA driver": _driver,
        "CUDA libraries": _cuda_libraries,
        "pycuda": _pycuda,
        "GPU pipeline": _pipeline,
        "TensorRT": _tensorrt,
        "ONNX Runtime, CUDA": _cuda_provider,
    }
    findings = []
    for part, check in checks.items():
        try:
            findings.append(Finding(part, True, check()))
        except MultiboxError as error:
            findings.append(Finding(part, False, str(error)))
    return findings


def _opencv() -> str:
    """pip lets every OpenCV wheel write the folder cv2, and a wheel comes before the system's build on the path."""
    folder = Path(cv2.__file__).resolve().parent
    folder = folder.parent if folder.name == "cv2" else folder  # Debian's build is a lone file
    wheels = {name: found.version for name in OPENCV_WHEELS for found in distributions(name=name, path=[str(folder)])}
    names = " ".join(wheels)
    if len(wheels) > 1:
        kept, version = next(iter(wheels.items()))
        raise MultiboxError(
            f"{' and '.join(wheels)} overwrite each other's cv2, which can break cv2.imshow. "
            f'Keep one: pip uninstall -y {names}, then: pip install --no-deps "{kept}=={version}"'
        )
    others = (PathFinder.find_spec("cv2", [entry]) for entry in sys.path if Path(entry).resolve() != folder)
    if wheels and (hidden := next((spec.origin for spec in others if spec and spec.origin), None)):
        raise MultiboxError(
            f"{names}, which has no GStreamer{' or cv2.imshow' if 'headless' in names else ''}, hides {hidden}. "
            f'To use that one: pip uninstall -y {names}, and if it was built for NumPy 1: pip install "numpy<2"'
        )
    return f"{cv2.__version__}, from {names or folder}"


def _openvino() -> str:
    version = import_openvino().__version__.partition("-")[0]
    return f"{version}; a bf16 model runs in {'bfloat16' if has_bfloat16() else 'FP32'} on this CPU"


def _torch() -> str:
    torch = require("torch", "train")
    if has_gpu() and not torch.cuda.is_available():
        return f"{torch.__version__}, on the CPU only. To train on the GPU, install a CUDA build that suits the driver."
    return f"{torch.__version__}, on the CPU{' and CUDA' if has_gpu() else ''}"


def _video() -> str:
    av = require("av", "video")
    if int(av.__version__.partition(".")[0]) >= FIRST_UNFIT_PYAV:
        raise MultiboxError(f"PyAV {av.__version__} skips ca_file for HLS. Replace it: {install_command('video')}")
    writes = "reads video and writes H.264" if "libx264" in av.codecs_available else "reads video, but has no libx264"
    return f"PyAV {av.__version__}; {writes}"


def _driver() -> str:
    gpus = list_gpus()
    version = gpus[0].cuda_version
    return f"CUDA {version // 1000}.{version % 1000 // 10}; " + ", ".join(f"{gpu} {gpu.arch}" for gpu in gpus)


def _cuda_libraries() -> str:
    major, minor = nvrtc_version()
    if has_gpu() and (supported := list_gpus()[0].cuda_version // 1000) < major:
        raise DeviceError(
            f"The driver runs CUDA {supported}, and is too old for these CUDA {major} libraries. Upgrade it to "
            f"{FIRST_DRIVERS.get(major, 'the newest')} or later, or install CUDA {supported} libraries: "
            "pip uninstall -y nvidia-cuda-nvrtc, then: "  # of two NVRTCs, the bindings load the newer
            f'pip install "cuda-bindings=={supported}.*" nvidia-cuda-nvrtc-cu{supported}'
        )
    return f"cuda-bindings with NVRTC {major}.{minor}"


def _pycuda() -> str:
    if not is_installed("pycuda"):
        raise MissingExtraError(
            "Not installed. It builds from source, and needs a C++ compiler, Python's headers, and the CUDA toolkit "
            f"with nvcc on PATH. Then: {install_command('gpu')}"
        )
    list_gpus()
    require("pycuda.driver", "gpu")
    return str(getattr(require("pycuda", "gpu"), "VERSION_TEXT", "installed"))


def _pipeline() -> str:
    if not has_gpu():
        raise DeviceError("Needs the driver, the CUDA libraries and pycuda.")
    session = Session(list_gpus()[0])
    try:
        with session.context:
            load_kernels(session)
    finally:
        session.close()
    return f"the kernels compile and load on {list_gpus()[0]}"


def _tensorrt() -> str:
    library = installed_library()
    if has_gpu():
        library.check_supports(list_gpus()[0].arch)
        with primary_context(list_gpus()[0]) if is_installed("pycuda") else nullcontext():
            library.start(library.api.Runtime)
        return f"{library} starts on {list_gpus()[0]}"
    return f"{library}; with no GPU it {'builds engines but cannot run them' if library.is_rtx else 'can do nothing'}"


def _cuda_provider() -> str:
    if not has_cuda_provider():
        raise MissingExtraError(f"Optional. Install it: {install_command('gpu')}")
    text = '<ir_version: 8, opset_import: ["": 18]> probe (float[1] x) => (float[1] y) { y = Relu(x) }'
    open_session(onnx.parser.parse_model(text).SerializeToString(), Path("a test model"), list_gpus()[0], None)
    return f"starts on {list_gpus()[0]}"
