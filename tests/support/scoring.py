"""True boxes and detections written out in a line, for tests of the metrics and the reports."""

from pathlib import Path

import numpy as np

from multibox import Detections
from multibox_train.data import Sample


def labelled(*objects, image=Path()):
    """Each object is (label, box), or (label, box, "crowd" or "difficult")."""
    boxes = np.array([one[1] for one in objects], np.float32).reshape(-1, 4)
    marks = {kind: np.array([kind in one[2:] for one in objects], bool) for kind in ("crowd", "difficult")}
    return Sample(image, boxes, tuple(one[0] for one in objects), **marks)


def detected(*objects):
    """Each object is (label, box, score)."""
    objects = sorted(objects, key=lambda one: -one[2])
    names = tuple(dict.fromkeys(one[0] for one in objects))
    return Detections(
        np.array([one[1] for one in objects], np.float32).reshape(-1, 4),
        np.array([one[2] for one in objects], np.float32),
        np.array([names.index(one[0]) for one in objects], np.int64),
        names,
    )


def cell(index):
    """Boxes of 10x10 pixels that do not touch."""
    return 20 * index, 0, 20 * index + 10, 10
