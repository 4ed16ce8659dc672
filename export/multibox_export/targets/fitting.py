"""`multibox.preprocess` as ONNX operators.

ONNX's Resize rounds otherwise than `cv2.INTER_LINEAR`, which moves scores. So this is OpenCV's fixed-point arithmetic.
"""

from typing import NamedTuple

import numpy as np

from multibox import ModelSpec
from multibox.preprocess import LETTERBOX_GREY
from multibox_export.graph_builder import Value, integers

WEIGHT_ONE = 2048  # OpenCV's weights have 11 bits


class Placed(NamedTuple):
    """`multibox.preprocess.Placement`, each part as float32 (x, y, x, y)."""

    origin: Value
    size: Value
    source_size: Value


def fitted(images: Value, spec: ModelSpec) -> tuple[Value, Placed]:
    """uint8 [B,h,w,3] of any size to the network's [B,H,W,3]."""
    builder, whole = images.builder, integers(spec.height, spec.width)
    source, size = images.op("Shape").part(1, 3, 0), builder.value(whole)
    if spec.resize == "letterbox":
        sides = source.cast(np.float64)
        scale = (size.cast(np.float64) / sides).op("ReduceMin")
        size = (sides * scale).op("Round").op("Max", np.float64(1)).cast(np.int64)
    spare = builder.value(whole) - size
    before = spare / np.int64(2)
    images = _resized(images, source, size)
    if spec.resize == "letterbox":
        # All four axes are given: ONNX Runtime's optimiser mishandles a Pad with `axes` after a Transpose.
        borders = builder.op("Concat", integers(0), before, integers(0, 0), spare - before, integers(0), axis=0)
        images = images.op("Pad", borders, np.uint8(LETTERBOX_GREY))
    return images, Placed(*(one.op("Gather", integers(1, 0, 1, 0)).cast(np.float32) for one in (before, size, source)))


def _resized(images: Value, source: Value, size: Value) -> Value:
    """`source` and `size` are (height, width)."""
    rows, columns = (
        _taps(source.op("Gather", np.int64(axis)), size.op("Gather", np.int64(axis)), pinned=axis == 1)
        for axis in (0, 1)
    )
    shares = []
    for row_index, row_weight in rows:
        # [B,w,3,H], so that a column too is gathered as one run of bytes.
        lines = images.op("Gather", row_index, axis=1).op("Transpose", perm=(0, 2, 3, 1))
        left, right = (
            lines.op("Gather", index, axis=1).cast(np.int32) * weight.reshape(-1, 1, 1) for index, weight in columns
        )
        shares.append((left + right) / np.int32(16) * row_weight / np.int32(2**16))
    return ((shares[0] + shares[1] + np.int32(2)) / np.int32(4)).cast(np.uint8).op("Transpose", perm=(0, 3, 1, 2))


def _taps(source: Value, size: Value, pinned: bool) -> list[tuple[Value, Value]]:
    """Along one axis, each output pixel's two neighbours: their indices [N], and their int32 weights [N].

    pinned: beyond the outer pixels' centres, one neighbour takes all the weight. OpenCV does so only along a row.
    """
    builder, half, last = source.builder, np.float64(0.5), source - np.int64(1)
    step = builder.value(np.float64(1)) / (size.cast(np.float64) / source.cast(np.float64))
    places = builder.op("Range", np.int64(0), size, np.int64(1)).cast(np.float64)
    centres = ((places + half) * step - half).cast(np.float32)
    if pinned:
        centres = centres.op("Clip", 0, last.cast(np.float32))
    first = centres.op("Floor")
    share = centres - first
    return [
        (index.op("Clip", 0, last.cast(np.float32)).cast(np.int64), (weight * WEIGHT_ONE).op("Round").cast(np.int32))
        for index, weight in ((first, builder.value(1) - share), (first + 1, share))
    ]
