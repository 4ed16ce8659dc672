"""NV12, the layout in which video decoders deliver frames."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from multibox.arrays import Pixels
from multibox.errors import ImageError

Matrix = Literal["bt601", "bt709", "bt2020"]
LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}  # of red and of blue


def yuv_coefficients(matrix: Matrix, full_range: bool) -> tuple[float, ...]:
    """(black level, luma gain, V in red, U in green, V in green, U in blue)."""
    if matrix not in LUMA_WEIGHTS:
        raise ImageError(f"An Nv12 frame's matrix is 'bt601', 'bt709' or 'bt2020', not {matrix!r}.")
    red, blue = LUMA_WEIGHTS[matrix]
    green = 1 - red - blue
    black, luma_gain, chroma_gain = (0, 1.0, 1.0) if full_range else (16, 255 / 219, 255 / 224)
    v_red, u_blue = 2 * (1 - red) * chroma_gain, 2 * (1 - blue) * chroma_gain
    return black, luma_gain, v_red, -u_blue * blue / green, -v_red * red / green, u_blue


@dataclass(frozen=True)
class Nv12:
    """Two uint8 planes, both on the GPU or both NumPy, with any row pitch.

    y: [H,W]. uv: [H/2,W], or [H/2,W/2,2]. `matrix` and `full_range` are the video's own.
    """

    y: Any
    uv: Any
    matrix: Matrix = "bt709"
    full_range: bool = False

    def coefficients(self) -> tuple[float, ...]:
        return yuv_coefficients(self.matrix, self.full_range)

    def to_rgb(self) -> Pixels:
        """[H,W,3] from NumPy planes. Each chroma sample colours its own 2x2 pixels."""
        check_planes(self.y.shape, self.uv.shape)
        if self.y.dtype != np.uint8 or self.uv.dtype != np.uint8:
            raise ImageError(f"NV12 planes are uint8, not {self.y.dtype} and {self.uv.dtype}.")
        black, luma_gain, v_red, u_green, v_green, u_blue = np.array(self.coefficients(), np.float32)
        luma = (self.y.astype(np.float32) - black) * luma_gain
        chroma = self.uv.reshape(len(self.uv), -1, 2).astype(np.float32) - 128
        u, v = chroma.repeat(2, axis=0).repeat(2, axis=1).transpose(2, 0, 1)
        rgb = np.stack((luma + v * v_red, luma + u * u_green + v * v_green, luma + u * u_blue), axis=2)
        pixels: Pixels = np.rint(rgb.clip(0, 255)).astype(np.uint8)
        return pixels


def check_planes(y: tuple[int, ...], uv: tuple[int, ...]) -> None:
    if len(y) != 2 or 0 in y or y[0] % 2 or y[1] % 2 or uv not in ((y[0] // 2, y[1]), (y[0] // 2, y[1] // 2, 2)):
        raise ImageError(f"NV12 planes are [H,W] and [H/2,W] with even H and W, not {y} and {uv}.")
