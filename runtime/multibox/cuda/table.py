"""The two layouts that Python shares with the kernels: the table of frames going in, and the results coming out."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from multibox.cuda.device_arrays import DeviceArray
from multibox.detections import Detections
from multibox.frames import DeviceFrame, channel_count
from multibox.nv12 import Nv12, check_planes
from multibox.postprocess import Thresholds
from multibox.preprocess import Placement, place
from multibox.spec import ModelSpec

ROW = struct.Struct("=Q3q Q3q 2i 6i 6f 2f")  # struct Frame, in kernels/frame.cu
NO_CHROMA, NO_COEFFICIENTS = (0,) * 4, (0.0,) * 6


class Row(NamedTuple):
    """One frame on the device. `pixels` and `chroma` are (address, row stride, pixel stride, channel stride)."""

    pixels: tuple[int, ...]
    size: tuple[int, int]
    placement: Placement
    arrays: tuple[DeviceArray, ...] = ()
    chroma: tuple[int, ...] = NO_CHROMA
    coefficients: tuple[float, ...] = NO_COEFFICIENTS

    def pack_into(self, table: Any, index: int, thresholds: Thresholds) -> None:
        fields = *self.pixels, *self.chroma, *self.size, *self.placement, *self.coefficients, *thresholds[:2]
        ROW.pack_into(table, index * ROW.size, *fields)


def device_row(frame: DeviceFrame, spec: ModelSpec, read: Callable[[Any], DeviceArray]) -> Row:
    if isinstance(frame.array, Nv12):
        y, uv = read(frame.array.y), read(frame.array.uv)
        check_planes(y.shape, uv.shape)
        steps = uv.strides if len(uv.shape) == 3 else (uv.strides[0], 2 * uv.strides[1], uv.strides[1])
        size = y.shape[1], y.shape[0]
        luma, chroma = (y.address, *y.strides, 0), (uv.address, *steps)
        return Row(luma, size, place(*size, spec), (y, uv), chroma, frame.array.coefficients())
    array = read(frame.array)
    step = array.strides[2] if channel_count(array.shape) > 1 else 0
    red, step = (array.address + 2 * step, -step) if frame.bgr else (array.address, step)
    size = array.shape[1], array.shape[0]
    return Row((red, *array.strides[:2], step), size, place(*size, spec), (array,))


def uploaded_row(address: int, placement: Placement, spec: ModelSpec) -> Row:
    """A frame that the host has already preprocessed: the resize kernel merely copies it."""
    row_stride = 3 * spec.width
    corner = address + placement.top * row_stride + 3 * placement.left
    return Row((corner, row_stride, 3, 1), (placement.width, placement.height), placement)


def result_words(spec: ModelSpec) -> int:
    """The 32-bit words of one frame's results."""
    return 1 + 6 * spec.max_detections


def unpack_results(results: "np.typing.NDArray[np.int32]", spec: ModelSpec) -> list[Detections]:
    """From [B,result_words], as `collect_detections` writes them, into new arrays."""
    cap, floats = spec.max_detections, results.view(np.float32)
    boxes, scores = floats[:, 1 : 1 + 4 * cap].reshape(-1, cap, 4), floats[:, 1 + 4 * cap : 1 + 5 * cap]
    classes = results[:, 1 + 5 * cap :]
    return [
        Detections(boxes[i, :count].copy(), scores[i, :count].copy(), classes[i, :count].astype(np.int64), spec.labels)
        for i, count in enumerate(results[:, 0].tolist())
    ]
