"""How large the objects are once a photo is stretched to a model's input."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from multibox_train.data.dataset import Split

PERCENTILES = (0, 5, 25, 50, 75, 95, 100)
FINEST_STRIDE = 8
TOLERATED_SHARE = 0.05
SIZE_STEP, LARGEST_SIDE = 32, 1536


@dataclass(frozen=True)
class BoxSizes:
    """A box's size is the root of its area, in pixels. Each list has the `percentiles` of all boxes not ignored.

    A box is `too_small` below the finest stride. `serving_size` is the input at which at most 5% are: `input_size` if
    that does, and None if no practical one does.
    """

    percentiles: tuple[int, ...]
    in_image: list[float] | None
    at_input: list[float]
    measured: int
    input_size: tuple[int, int]
    too_small: int
    serving_size: tuple[int, int] | None


def measure_boxes(samples: Split, input_size: tuple[int, int], real_sizes: bool) -> BoxSizes | None:
    """None if there is no box to measure. Without `real_sizes`, only the boxes' shares of their pictures are known."""
    sized = [sample for sample in samples if sample.size and sample.labels]
    if not sized:
        return None
    wanted = ~np.concatenate([sample.ignored for sample in sized])
    if not wanted.any():
        return None
    boxes = np.concatenate([sample.boxes for sample in sized])[wanted]
    pictures = np.array([sample.size for sample in sized], float)
    in_image = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1, dtype=float))
    shares = in_image / np.repeat(np.sqrt(pictures.prod(axis=1)), [len(sample.labels) for sample in sized])[wanted]

    def at(size: tuple[int, int]) -> NDArray[np.float64]:
        return np.asarray(shares * math.sqrt(size[0] * size[1]))

    def too_small(size: tuple[int, int]) -> int:
        return int((at(size) < FINEST_STRIDE - 1e-3).sum())

    candidates = [input_size, *_inputs_shaped(float(np.median(pictures[:, 0] / pictures[:, 1])))]
    return BoxSizes(
        PERCENTILES,
        np.percentile(in_image, PERCENTILES).round(1).tolist() if real_sizes else None,
        np.percentile(at(input_size), PERCENTILES).round(1).tolist(),
        len(shares),
        input_size,
        too_small(input_size),
        next((size for size in candidates if too_small(size) <= TOLERATED_SHARE * len(shares)), None),
    )


def _inputs_shaped(aspect: float) -> list[tuple[int, int]]:
    """Input sizes of about this width over height, from the smallest up."""
    sizes = []
    for long in range(SIZE_STEP, LARGEST_SIDE + 1, SIZE_STEP):
        short = max(1, round(long / max(aspect, 1 / aspect) / SIZE_STEP)) * SIZE_STEP
        sizes.append((long, short) if aspect >= 1 else (short, long))
    return sizes
