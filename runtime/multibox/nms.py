"""Greedy non-maximum suppression within each class."""

import cv2
import numpy as np

from multibox.arrays import Floats, Indices

FIRST_PREFIX = 1024


def nms_by_class(boxes: Floats, classes: Indices, iou_threshold: float, limit: int) -> Indices:
    """Ascending indices of the first `limit` survivors among [N,4] corner boxes that are sorted best first.

    A box is dropped when its IoU with a better, surviving box of its class is above the threshold.
    """
    # A box's fate depends only on better boxes, so a prefix that yields `limit` survivors settles the answer.
    prefix = FIRST_PREFIX
    while True:
        kept = _survivors(boxes[:prefix], classes[:prefix], iou_threshold)
        if len(kept) >= limit or prefix >= len(boxes):
            return kept[:limit]
        prefix *= 2


def _survivors(boxes: Floats, classes: Indices, iou_threshold: float) -> Indices:
    rectangles = boxes.astype(np.float64)
    rectangles[:, 2:] -= rectangles[:, :2]
    empty = np.flatnonzero(rectangles[:, 2] * rectangles[:, 3] == 0)
    if len(empty):  # OpenCV takes any two empty boxes for the same one; they overlap nothing
        classes = classes.copy()
        classes[empty] = classes.max() + 1 + empty
        rectangles[empty] = 0, 0, 1, 1
    equal_scores = [1.0] * len(boxes)  # OpenCV's sort is stable, so our order stands. It reads lists faster than arrays
    kept = cv2.dnn.NMSBoxesBatched(rectangles.tolist(), equal_scores, classes.tolist(), 0, iou_threshold)
    return np.asarray(kept, np.int64)
