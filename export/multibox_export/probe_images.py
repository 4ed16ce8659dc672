"""Generated pictures to compare models on, where the user gives none."""

from collections.abc import Iterator

import cv2
import numpy as np

from multibox.arrays import Pixels

GENERATED_SIZES = ((640, 480), (333, 500), (1280, 720), (200, 150))


def generated_images() -> Iterator[Pixels]:
    """Colourful blobs at several scales: swapped channels or axes cannot hide in them."""
    rng = np.random.default_rng(0)
    for size in GENERATED_SIZES:
        layers = (cv2.resize(rng.uniform(-64, 64, (cells, cells, 3)), size) for cells in (4, 9, 31, 97))
        yield np.clip(128 + sum(layers), 0, 255).astype(np.uint8)


def generated_shapes(count: int) -> Iterator[Pixels]:
    """Piles of ellipses. Hard edges excite a trained network as photos do; on blobs, damage is lost in rounding."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        image = np.full((480, 640, 3), 128, np.uint8)
        for size in np.geomspace(400, 6, 150):
            centre, axes = rng.uniform(0, (640, 480)), size * rng.uniform(0.4, 1.2, 2)
            ellipse = centre.tolist(), axes.tolist(), rng.uniform(0, 180)
            cv2.ellipse(image, ellipse, rng.integers(0, 256, 3).tolist(), cv2.FILLED)
        yield image
