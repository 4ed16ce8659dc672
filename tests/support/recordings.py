"""What other projects' own code gave for seeded weights and a seeded image.

Each file in fixtures/imports holds that project's `keys` and `shapes`, and the `gains` that keep each layer's output
near unit size. With `seeded_weights` loaded into the project's network, and `seeded_image` put through its own
preprocessing, it gave `scores` (the background first) and `boxes` (corners in 0..1) at the `priors` listed, and
`detections` above `threshold`: x1, y1, x2, y2 in pixels, the score, and the class counted from 0.
"""

import json
import math
from pathlib import Path

import numpy as np
import torch

FOLDER = Path(__file__).parents[1] / "fixtures" / "imports"


def seeded_weights(keys, shapes, gains):
    rng, weights = np.random.RandomState(0), {}  # its stream is the same in every NumPy
    for key, shape, gain in zip(keys, shapes, gains, strict=True):
        values = rng.uniform(-1, 1, shape)
        if key.endswith("num_batches_tracked"):
            weights[key] = torch.tensor(7)
            continue
        if len(shape) > 1:
            values = (values - values.mean(axis=(1, 2, 3), keepdims=True) / 2) / math.sqrt(values[0].size)
        else:
            values = 1 + values / 2 if key.endswith(("weight", "running_var")) else values / 5
        weights[key] = torch.from_numpy((values * gain).astype(np.float32))
    return weights


def seeded_image(side):
    """RGB squares of three sizes."""
    rng = np.random.RandomState(1)
    layers = (
        np.kron(rng.randint(0, 86, (side // cell + 1,) * 2 + (3,)), np.ones((cell, cell, 1))) for cell in (97, 23, 5)
    )
    return sum(layer[:side, :side] for layer in layers).astype(np.uint8)


def recording(name):
    """(the state dict, the recorded arrays)."""
    arrays = dict(np.load(FOLDER / f"{name}.npz"))
    return seeded_weights(*(json.loads(arrays[part].item()) for part in ("keys", "shapes", "gains"))), arrays
