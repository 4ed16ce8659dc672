"""Everything that one pipeline holds on a GPU, so that one call releases it all."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from multibox.cuda.compiler import cached_cubin
from multibox.cuda.context import checked, primary_context
from multibox.devices import Gpu
from multibox.errors import DeviceError
from multibox.extras import require

log = logging.getLogger("multibox")

NO_TIMING = 2  # CU_EVENT_DISABLE_TIMING
RECORD_EXTERNAL = 1  # CU_EVENT_RECORD_EXTERNAL: a captured record that the host can time


class Session:
    """Two streams, the kernels, and buffers. Call `open`, and all else but `close`, inside `with session.context`.

    pycuda frees a stream or a module when its last reference goes, and can do so only under its context.
    So those objects never leave this class: others get plain integers.
    """

    def __init__(self, gpu: Gpu) -> None:
        self.context = primary_context(gpu)
        self._pycuda = self.context.pycuda
        self._driver = require("cuda.bindings.driver", "gpu")
        self._cleanup = ExitStack()
        self._streams: dict[str, Any] = {}
        self._modules: dict[str, Any] = {}
        self._kernels: list[Any] = []
        self._capturing = False

    def open(self) -> None:
        for name in ("compute", "upload"):
            self._streams[name] = self.context.borrow_stream()
        self.stream: int = self._streams["compute"].handle
        self.upload_stream: int = self._streams["upload"].handle
        self._handover = self.new_event(NO_TIMING)

    def load(self, source: str, name: str, signature: str) -> int:
        """A number by which to `launch` the kernel `name`. `signature` gives its parameters in `struct` notation."""
        if source not in self._modules:
            self._modules[source] = self._pycuda.module_from_buffer(cached_cubin(source, self.context.gpu.arch))
        self._kernels.append(self._modules[source].get_function(name).prepare(signature))
        return len(self._kernels) - 1

    def on_close(self, release: Callable[..., object], *arguments: object) -> None:
        self._cleanup.callback(release, *arguments)

    def close(self) -> None:
        with self.context:
            try:
                self.drain()
                self._cleanup.close()
            finally:
                self._kernels.clear()
                self._modules.clear()
                while self._streams:
                    self.context.return_stream(self._streams.popitem()[1])

    def allocate(self, size: int) -> int:
        """The address of `size` bytes on the device, zeroed on the compute stream."""
        allocation = self._pycuda.mem_alloc(max(size, 1))
        self.on_close(allocation.free)
        self._pycuda.memset_d8_async(int(allocation), 0, size, self._streams["compute"])
        return int(allocation)

    def allocate_pinned(self, shape: tuple[int, ...], dtype: "np.typing.DTypeLike") -> "np.typing.NDArray[Any]":
        """Page-locked host memory, which must not be touched after `close`."""
        array: np.typing.NDArray[Any] = self._pycuda.pagelocked_empty(shape, np.dtype(dtype))
        self.on_close(array.base.free)  # type: ignore[union-attr]
        return array

    def upload(self, address: int, array: "np.typing.NDArray[Any]", stream: str = "compute") -> None:
        self._pycuda.memcpy_htod_async(address, array, self._streams[stream])

    def download(self, array: "np.typing.NDArray[Any]", address: int) -> None:
        self._pycuda.memcpy_dtoh_async(array, address, self._streams["compute"])

    def launch(self, kernel: int, grid: tuple[int, int], threads: int, *arguments: float) -> None:
        self._kernels[kernel].prepared_async_call(grid, (threads, 1, 1), self._streams["compute"], *arguments)

    def synchronise(self) -> None:
        self._streams["compute"].synchronize()

    def drain(self) -> None:
        """Wait until nothing is queued, on the way out of a failure, which a second error must not hide."""
        with suppress(self._pycuda.Error):
            for name in self._streams:
                self._streams[name].synchronize()

    def wait_for(self, stream: int | None) -> None:
        """Make the compute stream wait for the work now queued on another, or with None for the whole device's."""
        if stream is None:
            with self.context.capture_lock:
                self._pycuda.Context.synchronize()
        else:
            checked(self._driver.cuEventRecord(self._handover, stream))
            checked(self._driver.cuStreamWaitEvent(self.stream, self._handover, 0))

    def owner_of(self, address: int) -> int | None:
        """The GPU that holds this address, or None if CUDA does not know it."""
        attribute = self._driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, ordinal = self._driver.cuPointerGetAttribute(attribute, address)
        return None if status else int(ordinal)

    def new_event(self, flags: int = 0) -> Any:
        event = checked(self._driver.cuEventCreate(flags))
        self.on_close(self._driver.cuEventDestroy, event)
        return event

    def record(self, event: Any) -> None:
        checked(self._driver.cuEventRecordWithFlags(event, self.stream, RECORD_EXTERNAL if self._capturing else 0))

    def elapsed_ms(self, start: Any, end: Any) -> float:
        return float(checked(self._driver.cuEventElapsedTime(start, end)))

    def replayable(self, enqueue: Callable[[], None]) -> Any | None:
        """A CUDA graph of what `enqueue` puts on the compute stream, or None where capture is refused."""
        enqueue()  # libraries tune and allocate on their first run, which capture does not allow
        self.synchronise()
        # Relaxed, so that other threads' allocations stay legal meanwhile.
        mode = self._driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        try:
            with self.context.capture_lock, ExitStack() as template:
                checked(self._driver.cuStreamBeginCapture(self.stream, mode))
                try:
                    self._capturing = True
                    enqueue()
                finally:
                    self._capturing = False
                    ended = self._driver.cuStreamEndCapture(self.stream)
                    if not ended[0]:
                        template.callback(self._driver.cuGraphDestroy, ended[1])
                graph = checked(self._driver.cuGraphInstantiate(checked(ended), 0))
        except (DeviceError, self._pycuda.Error) as error:
            log.info("CUDA graph capture was refused (%s), so the same work is launched piece by piece.", str(error))
            return None
        self.on_close(self._driver.cuGraphExecDestroy, graph)
        return graph

    def replay(self, graph: Any) -> None:
        checked(self._driver.cuGraphLaunch(graph, self.stream))
