"""The turn, and perhaps the mirroring, with which a video asks to be shown."""

from typing import NamedTuple

import cv2
import numpy as np
from av import VideoFrame
from av.sidedata.sidedata import Type

from multibox.arrays import Pixels


class Orientation(NamedTuple):
    """Rows and columns are swapped first, and then reversed."""

    transposed: bool = False
    flip_rows: bool = False
    flip_columns: bool = False

    @classmethod
    def of(cls, frame: VideoFrame) -> "Orientation":
        """From FFmpeg's display matrix, which shows the stored point (x, y) at (ax + cy, bx + dy)."""
        if (matrix := frame.side_data.get(Type.DISPLAYMATRIX)) is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        return cls(True, b < 0, c < 0) if abs(b) > abs(a) else cls(False, d < 0, a < 0)

    def size(self, width: int, height: int) -> tuple[int, int]:
        """A stored size as it is shown, or the other way round."""
        return (height, width) if self.transposed else (width, height)

    def upright(self, pixels: Pixels) -> Pixels:
        if self.transposed:
            pixels = np.asarray(cv2.transpose(pixels))
        if self.flip_rows or self.flip_columns:
            pixels = np.asarray(cv2.flip(pixels, -1 if self.flip_rows == self.flip_columns else int(self.flip_columns)))
        return pixels
