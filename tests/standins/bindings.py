"""The parts of pycuda, cuda-bindings and libcuda that multibox calls, on a stand-in `Device`."""

import inspect
import struct
import time
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver as real
from cuda.bindings import nvrtc  # noqa: F401 (it imports the real driver, so it must come before the stand-in)

from standins import host_kernels
from standins.device import Error, OutOfMemoryError, native

SUCCESS = real.CUresult.CUDA_SUCCESS


class LibCuda:
    def __init__(self, device):
        def answer(compute):
            return lambda pointer, *arguments: setattr(pointer._obj, "value", compute(*arguments))

        self.cuInit = lambda flags: 0
        self.cuDeviceGetCount = answer(lambda: len(device.gpus))
        self.cuDeviceGet = answer(lambda ordinal: ordinal)
        self.cuDriverGetVersion = answer(lambda: device.cuda_version)
        self.cuDeviceGetAttribute = answer(lambda attribute, gpu: device.gpus[gpu][attribute - 74])
        self.cuDeviceGetName = lambda buffer, size, gpu: setattr(buffer, "value", device.gpus[gpu][0].encode())


def pycuda_driver(device):
    class Context:
        def __init__(self, ordinal):
            self.ordinal = ordinal

        def push(self):
            device.contexts.append(self.ordinal)
            with device.lock:
                device.pushed += 1

        @staticmethod
        def pop():
            device.contexts.pop()
            with device.lock:
                device.pushed -= 1

        @staticmethod
        def synchronize():
            device.call("Context.synchronize")
            for queue in list(device.queues.values()):
                queue.run()

    class Stream:
        handle = None

        def __init__(self, flags):
            device.call("Stream")
            self.handle = device.new_queue(device.create("stream"))
            self.queue = device.queues[self.handle]

        @native
        def synchronize(self):
            assert self.queue.captured is None, "synchronised during capture"
            self.queue.run()
            device.call("Stream.synchronize")

        def __del__(self):
            if self.handle:
                assert not self.queue.work, "closed with work still queued"
                device.destroy(self.handle)

    class Allocation:
        def __init__(self, size):
            device.call("mem_alloc")
            assert size > 0
            self.address = device.allocate(size, device.contexts[-1])

        def __int__(self):
            return self.address

        def free(self):
            assert device.contexts
            device.free(self.address)

    class Pinned(bytearray):
        def free(self):
            device.destroy(self.handle)

    def pagelocked_empty(shape, dtype):
        device.call("pagelocked_empty")
        block = Pinned(b"\xcd" * (int(np.prod(shape)) * dtype.itemsize))
        block.handle = device.create("pinned memory")
        return np.ndarray(shape, dtype, block)

    def as_bytes(array):
        assert array.flags.c_contiguous
        return array.reshape(-1).view(np.uint8)

    @native
    def memcpy_htod_async(dest, src, stream):
        device.call("memcpy_htod_async")
        target = device.view(dest, src.nbytes)
        stream.queue.put(lambda: np.copyto(target, as_bytes(src)))

    @native
    def memcpy_dtoh_async(dest, src, stream):
        device.call("memcpy_dtoh_async")
        source = device.view(src, dest.nbytes)
        stream.queue.put(lambda: np.copyto(as_bytes(dest), source))

    @native
    def memset_d8_async(dest, data, size, stream):
        device.call("memset_d8_async")
        target = device.view(dest, size)
        stream.queue.put(lambda: target.fill(data))

    class Function:
        def __init__(self, name):
            self.name = name

        def prepare(self, arg_types):
            self.format = "".join(arg_types)
            return self

        @native
        def prepared_async_call(self, grid, block, stream, *arguments):
            device.call("launch")
            for kind, argument in zip(self.format, arguments, strict=True):
                assert kind != "P" or not argument or device.owners[device.base_of(argument)] == device.contexts[-1]
            name, packed, threads = self.name, struct.pack(self.format, *arguments), min(block[0], device.max_threads)
            stream.queue.put(lambda: host_kernels.launch(device.kernels, name, grid, threads, packed))

    def module_from_buffer(cubin):
        device.call("module_from_buffer")
        assert cubin.startswith(b"\x7fELF")
        return SimpleNamespace(get_function=lambda name: Function(name) if name.encode() in cubin else None)

    return SimpleNamespace(
        init=lambda: None,
        Device=lambda ordinal: SimpleNamespace(retain_primary_context=lambda: Context(ordinal)),
        Context=Context,
        Stream=Stream,
        Error=Error,
        MemoryError=OutOfMemoryError,
        mem_alloc=Allocation,
        pagelocked_empty=pagelocked_empty,
        memcpy_htod_async=memcpy_htod_async,
        memcpy_dtoh_async=memcpy_dtoh_async,
        memset_d8_async=memset_d8_async,
        module_from_buffer=module_from_buffer,
    )


def cuda_driver(device):
    """Each call is first bound to the installed cuda-bindings' own signature."""
    module = SimpleNamespace(CUstreamCaptureMode=real.CUstreamCaptureMode, CUpointer_attribute=real.CUpointer_attribute)
    marks, times, graphs = {}, {}, {}

    def function(name, can_fail=True):
        signature = inspect.signature(getattr(real, name))

        def register(body):
            def call(*arguments):
                signature.bind(*arguments)
                try:
                    if can_fail:
                        device.call(name)
                    return SUCCESS, body(*arguments)
                except OutOfMemoryError:
                    return real.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None
                except Error:
                    return real.CUresult.CUDA_ERROR_UNKNOWN, None

            setattr(module, name, call)

        return register

    function("cuEventCreate")(lambda flags: device.create("event"))
    for name in ("cuEventDestroy", "cuGraphDestroy", "cuGraphExecDestroy"):
        function(name, can_fail=False)(device.destroy)
    function("cuEventElapsedTime")(lambda start, end: (times[end] - times[start]) * 1000)

    @function("cuEventRecord")
    def _(event, stream):
        assert device.queues[stream].captured is None
        marks[event] = device.queues[stream], device.queues[stream].queued

    @function("cuStreamWaitEvent")
    def _(stream, event, flags):
        queue, position = marks[event]
        device.queues[stream].put(lambda: queue.run(position))

    @function("cuEventRecordWithFlags")
    def _(event, stream, flags):
        capturing = device.queues[stream].captured is not None
        assert (flags == real.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL) == capturing
        device.queues[stream].put(lambda: times.update({event: time.perf_counter()}))

    @function("cuPointerGetAttribute")
    def _(attribute, address):
        if device.base_of(address) is None:
            raise Error
        return device.owners[device.base_of(address)]

    @function("cuStreamBeginCapture")
    def _(stream, mode):
        device.queues[stream].captured = []

    @function("cuStreamEndCapture", can_fail=False)
    def _(stream):
        actions, device.queues[stream].captured = device.queues[stream].captured, None
        if device.refuse_capture:
            raise Error
        graphs[handle := device.create("graph")] = actions
        return handle

    @function("cuGraphInstantiate")
    def _(graph, flags):
        graphs[handle := device.create("executable graph")] = graphs[graph]
        return handle

    @function("cuGraphLaunch")
    def _(graph, stream):
        assert graph in device.live
        for action in graphs[graph]:
            device.queues[stream].put(action)

    return module
