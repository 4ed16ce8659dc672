"""A GPU's primary context, the one that torch and TensorRT also use."""

import threading
import weakref
from contextlib import suppress
from types import TracebackType
from typing import Any

from multibox.devices import Gpu
from multibox.errors import DeviceError
from multibox.extras import require

OUT_OF_MEMORY = "The GPU is out of memory. Stop other work on it, or use a smaller batch or input size."
CUDA_ERROR_OUT_OF_MEMORY = 2
NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING: no implicit waits on other libraries' default stream

# Retained once and kept, as the CUDA runtime does: pycuda's detach leaves a primary context on the driver's stack.
_retained: dict[int, "PrimaryContext"] = {}
_retaining = threading.Lock()


def primary_context(gpu: Gpu) -> "PrimaryContext":
    with _retaining:
        if gpu.ordinal not in _retained:
            _retained[gpu.ordinal] = context = PrimaryContext(gpu)
            weakref.finalize(context, context.destroy_idle_streams)  # at exit, after every pipeline's own
        return _retained[gpu.ordinal]


class PrimaryContext:
    """Inside `with`, the context is current on this thread, and pycuda's errors become `DeviceError`."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.pycuda = require("pycuda.driver", "gpu")
        self.capture_lock = threading.Lock()  # waiting for the whole device is an error while any stream is captured
        self._idle_streams: list[Any] = []
        try:
            self.pycuda.init()
            self._context = self.pycuda.Device(gpu.ordinal).retain_primary_context()
        except self.pycuda.Error as error:
            raise self._translated(error) from error

    def borrow_stream(self) -> Any:
        """Streams are reused, because torch keeps a cuBLAS workspace for every stream that it has ever seen."""
        with _retaining:
            return self._idle_streams.pop() if self._idle_streams else self.pycuda.Stream(NON_BLOCKING)

    def return_stream(self, stream: Any) -> None:
        self._idle_streams.append(stream)

    def destroy_idle_streams(self) -> None:
        if self._idle_streams:
            with suppress(DeviceError), self:
                self._idle_streams.clear()

    def __enter__(self) -> None:
        try:
            self._context.push()
        except self.pycuda.Error as error:
            raise self._translated(error) from error

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._context.pop()
        if isinstance(error, self.pycuda.Error):
            raise self._translated(error) from error

    def _translated(self, error: object) -> DeviceError:
        out_of_memory = isinstance(error, self.pycuda.MemoryError)
        return DeviceError(OUT_OF_MEMORY if out_of_memory else f"CUDA failed on {self.gpu}: {error}")


def checked(result: tuple[Any, ...]) -> Any:
    """The value from a cuda-bindings call, which returns (status, value) and never raises."""
    if result[0]:
        raise DeviceError(OUT_OF_MEMORY if result[0] == CUDA_ERROR_OUT_OF_MEMORY else f"CUDA failed: {result[0].name}.")
    return result[1] if len(result) > 1 else None
