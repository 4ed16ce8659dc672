"""OpenVINO, on the CPU."""

import sys
from collections import deque
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from multibox.arrays import Floats, Pixels
from multibox.backends.open_vino_input import quantise_before_transposing
from multibox.devices import thread_count
from multibox.errors import DeviceError, OptionError
from multibox.extras import require
from multibox.model_files import damaged, onnx_spec, read_model_bytes
from multibox.spec import INPUT_NAME, OUTPUT_NAMES, ModelSpec

CONVERTER = "openvino.tools.ovc"


def import_openvino() -> Any:
    """Import it without its model converter, which reports each import to Intel. Older releases have no opt-out."""
    if "openvino" in sys.modules:
        return require("openvino", "openvino")
    sys.modules[CONVERTER] = None  # type: ignore[assignment]
    try:
        openvino = require("openvino", "openvino")
    finally:
        sys.modules.pop(CONVERTER, None)
    # The application may still want it.
    openvino.convert_model = lambda *given, **named: require(CONVERTER, "openvino").convert_model(*given, **named)
    return openvino


@cache
def core() -> Any:
    return import_openvino().Core()


def has_bfloat16() -> bool:
    """Whether this CPU has bfloat16 instructions. Elsewhere OpenVINO would emulate them, slower than FP32."""
    return "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def compile_network(content: bytes, path: Path, spec: ModelSpec, threads: int, streams: int) -> Any:
    """The network for one image, which is faster for each than a larger or an open batch.

    `streams` calls run at once, and divide the threads between them.
    """
    try:
        model = core().read_model(content)
        model.reshape([1, *spec.tensor_shapes[INPUT_NAME]])
        quantise_before_transposing(model, import_openvino().opset13)
        shapes = {name: tuple(model.output(name).shape) for name in OUTPUT_NAMES}
    except (RuntimeError, UnicodeError) as error:  # the latter where its message quotes a damaged name
        raise damaged(path, "onnx", _reason(error)) from error
    if shapes != {name: (1, *spec.tensor_shapes[name]) for name in OUTPUT_NAMES}:
        raise damaged(path, "onnx", f"it gives {shapes}, unlike what it declares")
    try:
        settings = {
            # Left alone, OpenVINO drops any model to bfloat16 or float16 where the CPU has them.
            "INFERENCE_PRECISION_HINT": "bf16" if spec.precision == "bf16" and has_bfloat16() else "f32",
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": streams,
            "ENABLE_CPU_PINNING": False,  # it would bind the application's own threads
        }
        return core().compile_model(model, "CPU", settings)
    except RuntimeError as error:
        raise DeviceError(f"OpenVINO cannot start {path}: {_reason(error)}. Try the onnxruntime backend.") from error


def _reason(error: Exception) -> str:
    """OpenVINO's message, without the lines that trace its own source."""
    lines = (line.strip() for line in str(error).splitlines() if not line.startswith(("Exception from", "Check '")))
    return " ".join(filter(None, lines)).rstrip(".")


class _Request:
    """One call's working memory, seen as arrays."""

    def __init__(self, network: Any) -> None:
        self._request = network.create_infer_request()
        self._image, self._offsets, self._scores = (
            self._request.get_tensor(name).data[0] for name in (INPUT_NAME, *OUTPUT_NAMES)
        )

    def run(self, image: Pixels, offsets: Floats, scores: Floats) -> None:
        self._image[...] = image
        self._request.infer(share_outputs=True)
        offsets[...], scores[...] = self._offsets, self._scores


class OpenVinoBackend:
    def __init__(self, path: Path, threads: int | None = None) -> None:
        self._file = read_model_bytes(path), path
        self.spec = onnx_spec(*self._file)
        self.name = "openvino"
        self.device = "cpu"
        self.threads: int | None = thread_count(threads)
        self._shapes = self.spec.tensor_shapes
        self._twin: OpenVinoBackend | None = None
        self._start(thread_count(threads), streams=1)

    def _start(self, threads: int, streams: int) -> None:
        self._network = compile_network(*self._file, self.spec, threads, streams)
        self._idle: deque[_Request] = deque()

    def single_threaded(self) -> "OpenVinoBackend":
        if self._twin is None:
            twin = copy(self)
            twin.threads = 1
            twin._start(thread_count(self.threads), streams=thread_count(self.threads))
            self._twin = twin
        return self._twin

    def infer(self, images: Pixels) -> tuple[Floats, Floats]:
        if (network := self._network) is None:
            raise OptionError("This backend is closed. Open the model again.")
        if images.shape[1:] != self._shapes[INPUT_NAME] or images.dtype != np.uint8:
            raise OptionError(
                f"The network takes uint8 images of {self._shapes[INPUT_NAME]}, "
                f"not {images.dtype} of {images.shape[1:]}. A Detector takes frames of any size."
            )
        offsets, scores = (np.empty((len(images), *self._shapes[name]), np.float32) for name in OUTPUT_NAMES)
        idle = self._idle
        try:
            try:
                request = idle.pop()
            except IndexError:
                request = _Request(network)
            for index, image in enumerate(images):
                request.run(image, offsets[index], scores[index])
        except RuntimeError as error:
            raise DeviceError(f"OpenVINO failed on cpu: {_reason(error)}.") from error
        idle.append(request)
        return offsets, scores

    def close(self) -> None:
        if self._twin is not None:
            self._twin.close()
        self._network, self._idle, self._twin, self._file = None, deque(), None, (b"", self._file[1])
