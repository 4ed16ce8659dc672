"""Whatever a caller passes as a frame, checked and brought to one of two forms."""

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from multibox.arrays import Pixels
from multibox.errors import ImageError
from multibox.images import pil_to_rgb, read_rgb
from multibox.nv12 import Nv12

DLPACK_CUDA_DEVICES = (2, 13)  # kDLCUDA, kDLCUDAManaged


class HostFrame(NamedTuple):
    """[H,W,3] pixels in host memory. If they are scaled already, `full_size` is the (width, height) that they show."""

    pixels: Pixels
    bgr: bool
    full_size: tuple[int, int] | None = None


class DeviceFrame(NamedTuple):
    """An array on a GPU, or an `Nv12` of two. The CUDA pipeline reads and checks its layout."""

    array: Any
    bgr: bool


Frame = HostFrame | DeviceFrame


def as_frame(source: Any, bgr: bool) -> Frame:
    """`bgr` is the channel order of arrays; files, PIL images and NV12 planes know their own."""
    if isinstance(source, np.ndarray):
        return HostFrame(_three_channels(source), bgr)
    if isinstance(source, Frame):
        return source
    if isinstance(source, str | os.PathLike):
        return HostFrame(read_rgb(Path(source)), bgr=False)
    if isinstance(source, Nv12):
        if is_on_gpu(source.y) and is_on_gpu(source.uv):
            return DeviceFrame(source, bgr=False)
        if isinstance(source.y, np.ndarray) and isinstance(source.uv, np.ndarray):
            return HostFrame(source.to_rgb(), bgr=False)
        raise ImageError("An Nv12 frame's planes are both on the GPU or both NumPy arrays.")
    if is_on_gpu(source):
        return DeviceFrame(source, bgr)
    if (pil := sys.modules.get("PIL.Image")) and isinstance(source, pil.Image):
        return HostFrame(pil_to_rgb(source), bgr=False)
    if source is None:
        raise ImageError("The frame is None, which is what cv2.imread and VideoCapture.read give when they fail.")
    raise ImageError(f"A frame is a NumPy array, a GPU array, a path or a PIL image, not a {type(source).__name__}.")


def as_host_frame(source: Any) -> HostFrame:
    """For work that only the host does. Arrays are BGR."""
    frame = as_frame(source, bgr=True)
    if not isinstance(frame, HostFrame):
        raise ImageError("This takes a path, a PIL image or a NumPy array. Copy the frame from the GPU first.")
    return frame


def is_on_gpu(array: Any) -> bool:
    if isinstance(answer := getattr(array, "is_cuda", None), bool):  # torch, which answers fastest this way
        return answer
    if hasattr(array, "__dlpack_device__"):
        return array.__dlpack_device__()[0] in DLPACK_CUDA_DEVICES
    return hasattr(array, "__cuda_array_interface__")


def channel_count(shape: tuple[int, ...]) -> int:
    """1 for grey, 3, or 4 with alpha. Any other shape is refused."""
    channels = 1 if len(shape) == 2 else shape[2] if len(shape) == 3 else 0
    if channels not in (1, 3, 4) or 0 in shape:
        hint = " Pass several frames to Detector.batch." if len(shape) == 4 else ""
        raise ImageError(f"A frame has the shape [H,W,3], [H,W,4] or [H,W], with pixels in it, not {shape}.{hint}")
    return channels


def _three_channels(pixels: "np.typing.NDArray[Any]") -> Pixels:
    channels = channel_count(pixels.shape)
    if pixels.dtype != np.uint8:
        if pixels.dtype != np.uint16:
            raise ImageError(f"A frame is uint8 (0 to 255) or uint16, not {pixels.dtype}. Scale and convert it first.")
        pixels = (pixels >> 8).astype(np.uint8)
    if channels == 3:
        return pixels
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR if channels == 1 else cv2.COLOR_BGRA2BGR))
