"""Decoding on an NVIDIA GPU, whose planes the kernels then read in place."""

from contextlib import AbstractContextManager
from typing import Any

from av.codec.hwaccel import HWAccel
from av.video.plane import VideoPlane

from multibox.cuda.context import primary_context
from multibox.devices import Gpu
from multibox.errors import ImageError
from multibox.frames import DeviceFrame, Frame
from multibox.nv12 import Nv12
from multibox.orientation import Orientation
from multibox.spec import ModelSpec
from multibox.video.yuv import MATRICES, VideoPicture, is_full_range

DEFAULT_STREAM = 1  # CU_STREAM_LEGACY, on which FFmpeg copies each frame out of the decoder
SAMPLE_BYTES = {"nv12": 1, "p010le": 2, "p012le": 2, "p016le": 2}


def accelerator(gpu: Gpu) -> tuple[HWAccel, AbstractContextManager[None]]:
    """What `av.open` needs, and the context to call it in.

    FFmpeg refuses to retain a primary context that is already in use with other flags, but will adopt the current one.
    """
    options: dict[str, object] = {"primary_ctx": "0", "current_ctx": "1"}
    hardware = HWAccel("cuda", str(gpu.ordinal), allow_software_fallback=False, options=options, is_hw_owned=True)
    return hardware, primary_context(gpu)


class SurfacePicture(VideoPicture):
    def for_network(self, spec: ModelSpec) -> Frame:
        frame = self._frame
        layout = (frame.sw_format or frame.format).name
        if layout not in SAMPLE_BYTES or frame.colorspace not in MATRICES:
            raise ImageError(f"The kernels cannot read this video's {layout} colours. Decode it on the CPU.")
        y, uv = (
            _UprightPlane(plane, channels, SAMPLE_BYTES[layout], self._orientation)
            for plane, channels in zip(frame.planes, (1, 2), strict=True)
        )
        return DeviceFrame(Nv12(y, uv, MATRICES[frame.colorspace], is_full_range(frame)), bgr=False)


class _UprightPlane:
    """Turned by its strides alone. Of a 16-bit sample, it shows the high byte."""

    def __init__(self, plane: VideoPlane, channels: int, sample_bytes: int, turn: Orientation) -> None:
        self._plane = plane  # keeps the frame's memory
        address = plane.buffer_ptr + sample_bytes - 1
        axes = [(plane.height, plane.line_size), (plane.width, channels * sample_bytes)]
        if turn.transposed:
            axes.reverse()
        for axis, flipped in enumerate((turn.flip_rows, turn.flip_columns)):
            if flipped:
                length, stride = axes[axis]
                address += (length - 1) * stride
                axes[axis] = length, -stride
        shape, strides = zip(*axes, *[(channels, sample_bytes)] * (channels > 1), strict=True)
        self.__cuda_array_interface__: dict[str, Any] = {
            "version": 3,
            "typestr": "|u1",
            "data": (address, True),
            "shape": shape,
            "strides": strides,
            "stream": DEFAULT_STREAM,
        }
