"""Greedy non-maximum suppression within each class."""

import cv2
import numpy as np

from multibox.arrays import Floats, Indices

BLOCK_BEYOND_LIMIT = 256


def nms_by_class(boxes: Floats, classes: Indices, iou_threshold: float, limit: int) -> Indices:
    """Ascending indices of the first `limit` survivors among [N,4] corner boxes that are sorted best first.

    A box is dropped when its IoU with a better, surviving box of its class is above the threshold.
    """
    # A box's fate depends only on better survivors. OpenCV compares it with them all, so blocks keep them near `limit`.
    block = limit + BLOCK_BEYOND_LIMIT
    kept = _survivors(boxes[:block], classes[:block], iou_threshold)
    for start in range(block, len(boxes), block):
        if len(kept) >= limit:
            break
        rows = np.concatenate((kept, np.arange(start, min(start + block, len(boxes)))))
        kept = rows[_survivors(boxes[rows], classes[rows], iou_threshold)]
    return kept[:limit]


def _survivors(boxes: Floats, classes: Indices, iou_threshold: float) -> Indices:
    columns = boxes.T.astype(np.float64)  # x, y, width and height
    columns[2:] -= columns[:2]
    if np.count_nonzero(columns[2:]) < 2 * len(boxes):
        # OpenCV takes any two empty boxes for the same one. They overlap nothing, so each gets a class of its own.
        empty = (columns[2:] == 0).any(axis=0)
        classes = np.where(empty, classes.max() + 1 + np.arange(len(boxes)), classes)
        columns[2:, empty] = 1
    # Each class in a strip of its own. NMSBoxesBatched would do that, but Ubuntu 22.04's OpenCV lacks it.
    columns[0] += classes * (2 * float(np.abs(boxes).max(initial=0)) + 2)
    rectangles = list(zip(*columns.tolist(), strict=True))  # OpenCV reads lists faster than arrays
    equal_scores = [1.0] * len(boxes)  # its sort is stable, so our order stands
    return np.asarray(cv2.dnn.NMSBoxes(rectangles, equal_scores, 0, iou_threshold), np.int64)
