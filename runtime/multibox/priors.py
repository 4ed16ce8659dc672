"""The paper's default boxes (section 2.2), as one function of the spec."""

import numpy as np

from multibox.arrays import Floats
from multibox.spec import ModelSpec


def make_priors(spec: ModelSpec) -> Floats:
    """[P,4] of (centre x, centre y, width, height) in input pixels, ordered by level, row, column, size.

    A network that gives corners has none, and gets zeros.
    """
    if spec.corner_count:
        return np.zeros((spec.corner_count, 4), np.float32)
    levels = []
    for level in spec.priors:
        grid = np.empty((level.rows, level.columns, len(level.sizes), 4), np.float32)
        grid[..., 0] = (np.arange(level.columns)[:, None] + 0.5) * level.step[0]
        grid[..., 1] = (np.arange(level.rows)[:, None, None] + 0.5) * level.step[1]
        grid[..., 2:] = level.sizes
        levels.append(grid.reshape(-1, 4))
    priors = np.concatenate(levels)
    if spec.clip_priors:
        priors[:, :2] = priors[:, :2].clip(None, (spec.width, spec.height))
    return priors
