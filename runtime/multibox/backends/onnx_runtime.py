"""ONNX Runtime, on the CPU or through its CUDA provider, on host arrays."""

from copy import copy
from pathlib import Path
from typing import Any

from multibox.arrays import Floats, Pixels
from multibox.devices import Gpu, cpu_has_vnni, thread_count
from multibox.errors import DeviceError, OptionError
from multibox.extras import install_command, is_installed, require
from multibox.model_files import damaged, onnx_spec, read_model_bytes
from multibox.spec import INPUT_NAME, OUTPUT_NAMES

CUDA_PROVIDER = "CUDAExecutionProvider"


def has_cuda_provider() -> bool:
    return is_installed("onnxruntime") and CUDA_PROVIDER in require("onnxruntime", "gpu").get_available_providers()


def open_session(content: bytes, path: Path, gpu: Gpu | None, threads: int | None) -> Any:
    """A session that really is on `gpu`, or on the CPU for None. Left alone, ONNX Runtime would drop to the CPU."""
    runtime = require("onnxruntime", "gpu" if gpu else "cpu")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = thread_count(threads)
    # Workers that spin on after a run take the cores from resizing, and from the application.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Without VNNI, x86 sums 8-bit products in 16 bits, and saturates. The kernels that avoid it are slower.
    options.add_session_config_entry("session.x64quantprecision", "0" if cpu_has_vnni() else "1")
    # It would otherwise guess from four bytes, and could read a file as something other than what we checked.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    options.log_severity_level = 4  # failures are raised, and need not be printed too
    providers: list[Any] = ["CPUExecutionProvider"]
    if gpu:
        if not has_cuda_provider():
            raise DeviceError(f"This ONNX Runtime has no CUDA provider. Replace it: {install_command('gpu')}")
        runtime.preload_dlls()
        providers.insert(0, (CUDA_PROVIDER, {"device_id": gpu.ordinal, "use_tf32": 0}))
    try:
        session = runtime.InferenceSession(content, options, providers=providers, enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors share no base class
        if gpu:
            raise DeviceError(f"ONNX Runtime cannot start {path} on {gpu}: {error}") from error
        raise damaged(path, "onnx", error) from error
    if gpu and CUDA_PROVIDER not in session.get_providers():
        raise DeviceError(
            f"ONNX Runtime could not load its CUDA provider for {gpu}. Install the CUDA and cuDNN that it needs "
            '(pip install "onnxruntime-gpu[cuda,cudnn]"), or pass device "cpu".'
        )
    session.disable_fallback()  # older releases ignore the argument above
    return session


class OnnxRuntimeBackend:
    def __init__(self, path: Path, gpu: Gpu | None = None, threads: int | None = None) -> None:
        content = read_model_bytes(path)
        self.spec = onnx_spec(content, path)
        self.name = "onnxruntime"
        self.device = str(gpu or "cpu")
        self.threads = None if gpu else thread_count(threads)
        self._session = open_session(content, path, gpu, threads)
        self._file = content, path
        self._output_shapes = [self.spec.tensor_shapes[name] for name in OUTPUT_NAMES]
        self._twin: OnnxRuntimeBackend | None = None

    def single_threaded(self) -> "OnnxRuntimeBackend":
        if self._twin is None:
            twin = copy(self)
            twin.threads, twin._session = 1, open_session(*self._file, None, 1)
            self._twin = twin
        return self._twin

    def infer(self, images: Pixels) -> tuple[Floats, Floats]:
        if (session := self._session) is None:
            raise OptionError("This backend is closed. Open the model again.")
        try:
            offsets, scores = session.run(OUTPUT_NAMES, {INPUT_NAME: images})
        except Exception as error:
            raise DeviceError(f"ONNX Runtime failed on {self.device}: {error}") from error
        if (offsets.shape, scores.shape) != tuple((len(images), *shape) for shape in self._output_shapes):
            raise damaged(
                self._file[1], "onnx", f"it gives {offsets.shape} and {scores.shape}, unlike what it declares"
            )
        return offsets, scores

    def close(self) -> None:
        self._session, self._twin, self._file = None, None, (b"", self._file[1])
