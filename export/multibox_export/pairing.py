"""Whether two models found the same objects in one image."""

from typing import NamedTuple

import numpy as np

from multibox import Detections, ModelSpec
from multibox.arrays import Floats, Mask
from multibox.boxes import iou
from multibox.postprocess import Thresholds

BOX_TOLERANCE = 0.1  # source pixels
SCORE_TOLERANCE = 1e-4
IOU_TOLERANCE = 1e-3


class Answer(NamedTuple):
    """A model's detections, and their candidates: every prior's box [P,4] in source pixels, and scores [P,C]."""

    found: Detections
    boxes: Floats
    scores: Floats


class Pairing(NamedTuple):
    """Counts of detections, and the largest box difference within a pair, in source pixels."""

    paired: int
    excused: int
    different: int
    box_error: float


def pair_detections(first: Answer, second: Answer, thresholds: Thresholds, spec: ModelSpec) -> Pairing:
    """Pair one to one by class. One left over is excused only if rounding could have cost the other model that one."""
    a, b = first.found, second.found
    distance = np.abs(a.xyxy[:, None] - b.xyxy).max(axis=2)
    alike = (a.class_id[:, None] == b.class_id) & (np.abs(a.confidence[:, None] - b.confidence) <= SCORE_TOLERANCE)
    alike &= distance <= BOX_TOLERANCE
    alone_a, alone_b, box_error = np.ones(len(a), bool), np.ones(len(b), bool), 0.0
    for row, column in sorted(np.argwhere(alike).tolist(), key=lambda pair: distance[pair[0], pair[1]]):
        if alone_a[row] and alone_b[column]:
            alone_a[row] = alone_b[column] = False
            box_error = max(box_error, float(distance[row, column]))
    excused_a, excused_b = np.zeros_like(alone_a), np.zeros_like(alone_b)
    while True:  # one changed suppression can change the next
        before = excused_a.sum() + excused_b.sum()
        for index in np.flatnonzero(alone_a & ~excused_a).tolist():
            excused_a[index] = _is_borderline(a, index, second, alone_b, excused_b, thresholds, spec)
        for index in np.flatnonzero(alone_b & ~excused_b).tolist():
            excused_b[index] = _is_borderline(b, index, first, alone_a, excused_a, thresholds, spec)
        if (excused := int(excused_a.sum() + excused_b.sum())) == before:
            return Pairing(int((~alone_a).sum()), excused, int(alone_a.sum() + alone_b.sum()) - excused, box_error)


def _is_borderline(
    found: Detections, index: int, other: Answer, alone: Mask, excused: Mask, thresholds: Thresholds, spec: ModelSpec
) -> bool:
    box, score, class_id = found.xyxy[index], found.confidence[index], found.class_id[index]
    class_scores = other.scores[:, class_id]
    candidates = other.boxes[np.abs(class_scores - score) <= SCORE_TOLERANCE]
    if not (np.abs(candidates - box).max(axis=1) <= BOX_TOLERANCE).any():
        return False  # the other model never even proposed it
    if score < thresholds.score - SCORE_TOLERANCE or index >= spec.max_detections:
        return False  # it should not be there at all
    if score <= thresholds.score + SCORE_TOLERANCE:
        return True
    if abs(score - np.sort(class_scores)[-spec.top_k :][0]) <= SCORE_TOLERANCE and len(class_scores) > spec.top_k:
        return True
    if len(other.found) == spec.max_detections and score <= other.found.confidence[-1] + SCORE_TOLERANCE:
        return bool(excused.any() or score >= other.found.confidence[-1] - SCORE_TOLERANCE)
    overlap, lead = iou(box, other.found.xyxy), other.found.confidence - score
    suppresses = (other.found.class_id == class_id) & (overlap > thresholds.iou - IOU_TOLERANCE)
    narrowly = (overlap < thresholds.iou + IOU_TOLERANCE) | (alone & (lead <= SCORE_TOLERANCE)) | excused
    return bool((suppresses & (lead >= -SCORE_TOLERANCE) & narrowly).any())
