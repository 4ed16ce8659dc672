"""Box arithmetic for NumPy and torch alike: pass the arrays' own module as `xp`.

Boxes are [...,4] corners (x1, y1, x2, y2), priors are [...,4] (centre x, centre y, width, height), and both broadcast.
"""

import math
from types import ModuleType
from typing import Any, TypeVar, cast

import numpy as np

Array = TypeVar("Array", bound=Any)

MAX_LOG_RATIO = math.log(1000 / 16)  # keeps exp finite; torchvision's bound


def encode(boxes: Array, priors: Array, variances: tuple[float, float], xp: ModuleType = np) -> Array:
    """The paper's equation 2: centre offsets and log size ratios, each divided by its variance."""
    centres, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    shift = (centres - priors[..., :2]) / priors[..., 2:] / variances[0]
    log_ratio = xp.log(sizes / priors[..., 2:]) / variances[1]
    return cast(Array, xp.concatenate((shift, log_ratio), axis=-1))


def decode(offsets: Array, priors: Array, variances: tuple[float, float], xp: ModuleType = np) -> Array:
    """The inverse of `encode`."""
    sizes = priors[..., 2:]
    centres = offsets[..., :2] * variances[0] * sizes + priors[..., :2]
    halves = xp.exp((offsets[..., 2:] * variances[1]).clip(None, MAX_LOG_RATIO)) * sizes * 0.5
    return cast(Array, xp.concatenate((centres - halves, centres + halves), axis=-1))


def corners(priors: Array, xp: ModuleType = np) -> Array:
    halves = priors[..., 2:] / 2
    return cast(Array, xp.concatenate((priors[..., :2] - halves, priors[..., :2] + halves), axis=-1))


def area(boxes: Array) -> Array:
    return cast(Array, (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1]))


def iou(first: Array, second: Array, xp: ModuleType = np) -> Array:
    """Intersection over union, the paper's Jaccard overlap; 0 for two boxes with no area."""
    width = xp.minimum(first[..., 2], second[..., 2]) - xp.maximum(first[..., 0], second[..., 0])
    height = xp.minimum(first[..., 3], second[..., 3]) - xp.maximum(first[..., 1], second[..., 1])
    shared = width.clip(0) * height.clip(0)
    return cast(Array, shared / (area(first) + area(second) - shared).clip(1e-12))
