"""A decoded video frame: scaled plane by plane for the network, and converted whole only on request."""

import threading
from fractions import Fraction
from functools import cache
from typing import Any

import cv2
import numpy as np
from av import VideoFrame
from av.video.plane import VideoPlane
from av.video.reformatter import VideoReformatter

from multibox.arrays import Floats, Pixels
from multibox.frames import Frame, HostFrame
from multibox.nv12 import Matrix, yuv_coefficients
from multibox.orientation import Orientation
from multibox.preprocess import place
from multibox.spec import ModelSpec
from multibox.video.pictures import Picture

PLANAR_BITS = {
    **{f"yuv{jpeg}{sampling}p": 8 for jpeg in ("", "j") for sampling in (420, 422, 444)},
    **{f"yuv{sampling}p{bits}le": bits for bits in (10, 12) for sampling in (420, 422, 444)},
}
# By FFmpeg's AVColorSpace. A video that names none (2) is BT.601 to FFmpeg, and so to frames extracted for training.
MATRICES: dict[int, Matrix] = {1: "bt709", 2: "bt601", 5: "bt601", 6: "bt601", 9: "bt2020"}
FULL_RANGE = 2  # AVCOL_RANGE_JPEG

_per_thread = threading.local()


class VideoPicture(Picture):
    def __init__(self, frame: VideoFrame, orientation: Orientation, pixel_aspect: Fraction) -> None:
        self._frame, self._orientation = frame, orientation
        self.pixel_aspect = 1 / pixel_aspect if orientation.transposed else pixel_aspect

    def for_network(self, spec: ModelSpec) -> Frame:
        """Each plane is resized as `preprocess` resizes a picture. FFmpeg's scaler is slower, and smooths more."""
        frame, turn = self._frame, self._orientation
        bits, matrix = PLANAR_BITS.get(frame.format.name), MATRICES.get(frame.colorspace)
        if not bits or not matrix:
            return HostFrame(self.to_bgr(), bgr=True)
        full_size = turn.size(frame.width, frame.height)
        placement = place(*full_size, spec)
        size = turn.size(placement.width, placement.height)
        yuv = cv2.merge([cv2.resize(_samples(plane, bits), size) for plane in frame.planes])
        if bits > 8:
            yuv = cv2.convertScaleAbs(yuv, alpha=2 ** (8 - bits))
        rgb = np.asarray(cv2.transform(yuv, _to_rgb(matrix, is_full_range(frame))), np.uint8)
        return HostFrame(turn.upright(rgb), bgr=False, full_size=full_size)

    def to_bgr(self) -> Pixels:
        if not hasattr(_per_thread, "reformatter"):  # setting one up takes longer than using it
            _per_thread.reformatter = VideoReformatter()
        converted = _per_thread.reformatter.reformat(self._frame, format="bgr24", threads=1)
        pixels = converted.to_ndarray()
        # A frame that was BGR already is still the decoder's own.
        return self._orientation.upright(pixels.copy() if converted is self._frame else np.ascontiguousarray(pixels))


def is_full_range(frame: VideoFrame) -> bool:
    return frame.color_range == FULL_RANGE or frame.format.name.startswith("yuvj")


def _samples(plane: VideoPlane, bits: int) -> "np.typing.NDArray[Any]":
    """[H,W], without a copy."""
    rows = np.frombuffer(memoryview(plane), np.uint8 if bits == 8 else np.uint16).reshape(plane.height, -1)
    return rows[:: 1 if plane.line_size > 0 else -1, : plane.width]


@cache
def _to_rgb(matrix: Matrix, full_range: bool) -> Floats:
    """[3,4], from (Y, U, V, 1)."""
    black, luma, v_red, u_green, v_green, u_blue = yuv_coefficients(matrix, full_range)
    gains = np.array([(luma, 0, v_red), (luma, u_green, v_green), (luma, u_blue, 0)])
    return np.column_stack((gains, -gains @ (black, 128, 128))).astype(np.float32)
