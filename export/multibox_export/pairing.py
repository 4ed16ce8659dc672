"""Whether two models found the same objects in one image."""

from typing import NamedTuple

import numpy as np

from multibox import Detections, ModelSpec
from multibox.arrays import Floats, Mask
from multibox.boxes import iou
from multibox.postprocess import Thresholds, nms_margin, placed_boxes, to_source
from multibox.preprocess import Placement
from multibox.priors import make_priors
from multibox_export.tolerances import Tolerance


class Answer(NamedTuple):
    """A model's detections, and their candidates: every prior's box [P,4] in source pixels, and scores [P,C].

    Where NMS sees boxes before they are clipped, `whole_boxes` [P,4] are those.
    """

    found: Detections
    boxes: Floats
    scores: Floats
    whole_boxes: Floats | None = None

    @classmethod
    def of(cls, found: Detections, offsets: Floats, scores: Floats, spec: ModelSpec, placement: Placement) -> "Answer":
        priors = make_priors(spec)
        boxes, whole = (
            to_source(placed_boxes(offsets, priors, spec, placement, margin), placement)
            for margin in (0, nms_margin(spec))
        )
        return cls(found, boxes, scores, None if spec.clip_before_nms else whole)

    def seen_by_nms(self, boxes: Floats) -> Floats:
        """[N,4] detections' boxes as NMS saw them: those of the nearest candidates."""
        if self.whole_boxes is None:
            return boxes
        return self.whole_boxes[[np.abs(self.boxes - box).max(axis=1).argmin() for box in boxes]]


class Pairing(NamedTuple):
    """Counts of detections, and the largest `Tolerance.distance` within a pair."""

    paired: int
    excused: int
    different: int
    box_error: float


class Rules(NamedTuple):
    thresholds: Thresholds
    spec: ModelSpec
    tolerance: Tolerance


def pair_detections(first: Answer, second: Answer, rules: Rules) -> Pairing:
    """Pair one to one by class. One left over is excused only if rounding could have cost the other model that one."""
    a, b, tolerance = first.found, second.found, rules.tolerance
    gap = np.abs(tolerance.level(a.confidence)[:, None] - tolerance.level(b.confidence))
    rows, columns = ((a.class_id[:, None] == b.class_id) & (gap <= tolerance.score)).nonzero()
    distances = tolerance.distance(a.xyxy[rows], b.xyxy[columns])
    alike = np.flatnonzero(distances <= tolerance.box)
    alone_a, alone_b, box_error = np.ones(len(a), bool), np.ones(len(b), bool), 0.0
    for pair in alike[distances[alike].argsort(kind="stable")]:
        if alone_a[rows[pair]] and alone_b[columns[pair]]:
            alone_a[rows[pair]] = alone_b[columns[pair]] = False
            box_error = max(box_error, float(distances[pair]))
    excused_a, excused_b = np.zeros_like(alone_a), np.zeros_like(alone_b)
    while True:  # one changed suppression can change the next
        before = excused_a.sum() + excused_b.sum()
        for index in np.flatnonzero(alone_a & ~excused_a).tolist():
            excused_a[index] = _is_borderline(a, index, second, alone_b, excused_b, rules)
        for index in np.flatnonzero(alone_b & ~excused_b).tolist():
            excused_b[index] = _is_borderline(b, index, first, alone_a, excused_a, rules)
        if (excused := int(excused_a.sum() + excused_b.sum())) == before:
            return Pairing(int((~alone_a).sum()), excused, int(alone_a.sum() + alone_b.sum()) - excused, box_error)


def _is_borderline(found: Detections, index: int, other: Answer, alone: Mask, excused: Mask, rules: Rules) -> bool:
    thresholds, spec, tolerance = rules
    level, slack = tolerance.level, tolerance.score
    box, score, class_id = found.xyxy[index], level(found.confidence[index]), found.class_id[index]
    class_scores, rivals = level(other.scores[:, class_id]), level(other.found.confidence)
    candidates = other.boxes[np.abs(class_scores - score) <= slack]
    if not (tolerance.distance(candidates, box) <= tolerance.box).any():
        return False  # the other model never even proposed it
    if score < level(thresholds.score) - slack or index >= spec.max_detections:
        return False  # it should not be there at all
    if score <= level(thresholds.score) + slack:
        return True
    if abs(score - np.sort(class_scores)[-spec.top_k :][0]) <= slack and len(class_scores) > spec.top_k:
        return True
    if len(rivals) == spec.max_detections and score <= rivals[-1] + slack:
        return bool(excused.any() or score >= rivals[-1] - slack)
    near = (other.found.class_id == class_id) & (iou(box, other.found.xyxy) > 0)
    overlap, lead = np.zeros(len(rivals)), rivals - score
    overlap[near] = iou(other.seen_by_nms(box[None]), other.seen_by_nms(other.found.xyxy[near]))
    suppresses = near & (overlap > thresholds.iou - tolerance.iou)
    narrowly = (overlap < thresholds.iou + tolerance.iou) | (alone & (lead <= slack)) | excused
    return bool((suppresses & (lead >= -slack) & narrowly).any())
