"""`multibox.postprocess` as ONNX operators: the one tail that all targets share, tested against that file."""

from typing import NamedTuple

import numpy as np

from multibox import ModelSpec
from multibox.boxes import MAX_LOG_RATIO
from multibox.postprocess import nms_margin
from multibox.priors import make_priors
from multibox_export.graph_builder import Value, integers
from multibox_export.targets.fitting import Placed

ABSENT = -1  # in place of a score that is out of the running


class Found(NamedTuple):
    """Each image's `row_count` rows, best first. Those that are not `real` hold zeros, and class -1.

    boxes: [B,K,4] corners in the source's pixels. scores: [B,K]. class_ids: int64 [B,K]. real: bool [B,K].
    """

    boxes: Value
    scores: Value
    class_ids: Value
    real: Value


def row_count(spec: ModelSpec) -> int:
    return min(spec.max_detections, spec.prior_count * len(spec.labels))


def decoded(offsets: Value, spec: ModelSpec) -> Value:
    """[B,P,4] to corners in input pixels. A box whose corners are the wrong way round becomes empty."""
    builder, first, second = offsets.builder, offsets.part(0, 2, 2), offsets.part(2, 4, 2)
    if spec.corner_count:
        return first.join(builder.op("Where", first.above(second).op("Or", second.op("IsNaN")), first, second), axis=2)
    priors = make_priors(spec)[None]
    sizes, ratios = builder.value(priors[..., 2:]), second * spec.variances[1]
    centres = first * spec.variances[0] * sizes + priors[..., :2]
    halves = ratios.op("Min", MAX_LOG_RATIO).op("Exp") * sizes * 0.5
    return (centres - halves).join(centres + halves, axis=2)


def detections(offsets: Value, scores: Value, spec: ModelSpec, placed: Placed) -> Found:
    builder, classes = offsets.builder, np.int64(len(spec.labels))
    boxes = _clipped(decoded(offsets, spec) - placed.origin, placed, nms_margin(spec))
    # TopK gives a tie to the lower index: here the lower prior, then the lower class.
    survivors = _surviving_scores(boxes, scores, spec).reshape(0, -1)
    best, places = builder.several("TopK", 2, survivors, integers(row_count(spec)))
    prior_ids, real = places / classes, best.above(ABSENT)
    chosen = _clipped(_rows(boxes, prior_ids), placed, 0) / placed.size * placed.source_size
    return Found(
        chosen * real.cast(np.float32).reshape(0, 0, 1),
        best.op("Relu"),
        builder.op("Where", real, places - prior_ids * classes, np.int64(-1)),
        real,
    )


def _surviving_scores(boxes: Value, scores: Value, spec: ModelSpec) -> Value:
    """[B,P,C], with `ABSENT` for all that the threshold, `top_k` or NMS drops."""
    builder, top_k = boxes.builder, min(spec.top_k, spec.prior_count)
    by_class = scores.op("Transpose", perm=(0, 2, 1))
    passing = builder.op("Where", by_class.above(spec.score_threshold), by_class, ABSENT)
    best, prior_ids = builder.several("TopK", 2, passing, integers(top_k))
    # Each class has boxes of its own, so NMS takes it as an image. It gets ranks, since ONNX leaves its ties open.
    ranks = (best.above(ABSENT).cast(np.float32) * range(top_k, 0, -1)).reshape(-1, 1, top_k)
    candidates = _rows(boxes, prior_ids.reshape(0, -1)).reshape(-1, top_k, 4)
    kept = candidates.op("NonMaxSuppression", ranks, integers(spec.max_detections), [spec.iou_threshold], [0.5])
    # OpenVINO on a GPU pads `kept` with -1, which marks the spare last place.
    blank = (ranks.op("Shape") + integers(0, 0, 1)).filled(0)
    marks = blank.op("ScatterND", kept, kept.op("Shape").part(0, 1, 0).filled(1)).part(0, top_k, 2)
    best = builder.op("Where", marks.op("Reshape", best.op("Shape")).above(0), best, ABSENT)
    spread = passing.op("Shape").filled(ABSENT).op("ScatterElements", prior_ids, best, axis=2)
    return spread.op("Transpose", perm=(0, 2, 1))


def _rows(boxes: Value, prior_ids: Value) -> Value:
    """[B,P,4] at [B,N] to [B,N,4]."""
    return boxes.op("GatherElements", prior_ids.reshape(0, 0, 1).op("Expand", integers(1, 1, 4)), axis=1)


def _clipped(boxes: Value, placed: Placed, margin: int) -> Value:
    """NaN becomes the lowest bound."""
    return boxes.builder.op("Where", boxes.above(-margin), boxes, -margin).op("Min", placed.size + margin)
