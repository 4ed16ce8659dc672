"""A frame on its way through a stream, in whatever form its source gave it."""

from fractions import Fraction
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from multibox.arrays import Pixels
from multibox.errors import ImageError
from multibox.frames import Frame, HostFrame, as_frame
from multibox.spec import ModelSpec


class Picture(Protocol):
    """Nothing is converted until one of these is called, so a dropped frame costs only its decoding."""

    pixel_aspect: Fraction = Fraction(1)

    def for_network(self, spec: ModelSpec) -> Frame: ...

    def to_bgr(self) -> Pixels:
        """A new, upright [H,W,3] array at full size."""


class ArrayPicture(Picture):
    def __init__(self, frame: Frame) -> None:
        self._frame = frame

    def for_network(self, spec: ModelSpec) -> Frame:
        return self._frame

    def to_bgr(self) -> Pixels:
        return _bgr_copy(self._frame)


class FilePicture(Picture):
    """Read by the thread that detects in it, so that large photos are decoded on all cores."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._frame: Frame | None = None

    def for_network(self, spec: ModelSpec) -> Frame:
        self._frame = as_frame(self._path, bgr=False)
        return self._frame

    def to_bgr(self) -> Pixels:
        return _bgr_copy(self._frame or as_frame(self._path, bgr=False))


def _bgr_copy(frame: Frame) -> Pixels:
    if not isinstance(frame, HostFrame):
        raise ImageError("This frame is your own array on the GPU. Copy it to the host yourself.")
    return frame.pixels.copy() if frame.bgr else np.asarray(cv2.cvtColor(frame.pixels, cv2.COLOR_RGB2BGR))
