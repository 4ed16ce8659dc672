"""The turn, and perhaps the mirroring, with which a photo or a video asks to be shown."""

from typing import NamedTuple

import cv2
import numpy as np

from multibox.arrays import Pixels


class Orientation(NamedTuple):
    """Rows and columns are swapped first, and then reversed."""

    transposed: bool = False
    flip_rows: bool = False
    flip_columns: bool = False

    def size(self, width: int, height: int) -> tuple[int, int]:
        """A stored size as it is shown, or the other way round."""
        return (height, width) if self.transposed else (width, height)

    def upright(self, pixels: Pixels) -> Pixels:
        if self.transposed:
            pixels = np.asarray(cv2.transpose(pixels))
        if self.flip_rows or self.flip_columns:
            pixels = np.asarray(cv2.flip(pixels, -1 if self.flip_rows == self.flip_columns else int(self.flip_columns)))
        return pixels


BY_EXIF_TAG = {
    2: Orientation(flip_columns=True),
    3: Orientation(flip_rows=True, flip_columns=True),
    4: Orientation(flip_rows=True),
    5: Orientation(transposed=True),
    6: Orientation(transposed=True, flip_columns=True),
    7: Orientation(transposed=True, flip_rows=True, flip_columns=True),
    8: Orientation(transposed=True, flip_rows=True),
}
