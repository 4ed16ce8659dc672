"""Frames in the stand-in device's memory, as other libraries would hand them over."""

import numpy as np


class InterfaceFrame:
    """Speaks `__cuda_array_interface__`. Its pixels arrive only once its producer's stream has run."""

    def __init__(self, device, pixels, gpu=0, name_stream=True):
        whole = pixels if pixels.base is None else pixels.base
        assert whole.flags.c_contiguous
        self.base = device.allocate(whole.nbytes, gpu)
        device.frames.add(self.base)
        self.stream = device.new_queue()
        target = device.view(self.base, whole.nbytes)
        device.queues[self.stream].put(lambda: np.copyto(target, whole.reshape(-1).view(np.uint8)))
        self.device, self.gpu = device, gpu
        self.view = np.ndarray(
            pixels.shape, pixels.dtype, target, pixels.ctypes.data - whole.ctypes.data, pixels.strides
        )
        interface = self.view.__array_interface__
        self.__cuda_array_interface__ = interface | {"stream": self.stream} if name_stream else interface


class DlpackFrame:
    """Speaks DLPack alone, with the capsule that NumPy makes."""

    def __init__(self, device, pixels, gpu=0):
        self._frame = InterfaceFrame(device, pixels, gpu)

    def __dlpack_device__(self):
        return 2, self._frame.gpu

    def __dlpack__(self, *, stream):
        queues = self._frame.device.queues
        queues[stream].put(queues[self._frame.stream].run)
        return self._frame.view.__dlpack__()
