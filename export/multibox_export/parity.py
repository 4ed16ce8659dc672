"""Comparing two forms of one model, stage by stage."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from multibox import Backend, Detector, ImageError, ModelSpec
from multibox.arrays import Floats
from multibox.frames import HostFrame, as_host_frame
from multibox.host_pipeline import batched
from multibox.postprocess import Thresholds
from multibox.preprocess import Prepared, preprocess
from multibox.spec import Precision
from multibox_export.pairing import Answer, Pairing, Rules, pair_detections
from multibox_export.probe_images import generated_images, generated_shapes
from multibox_export.tolerances import EXACT, TOLERANCES, Tolerance, lowest

OFFSET_TOLERANCE = 1e-4  # of the reference's range
WANTED_CANDIDATES = 20  # an image's threshold is lowered until this many scores pass
BATCH = 3  # more than one, to exercise the batch axis
SHAPE_IMAGES = 12


@dataclass(frozen=True)
class Stage:
    name: str
    equal: bool
    detail: str


@dataclass(frozen=True)
class ParityReport:
    """`detections` counts the pairs that were compared, at score thresholds down to `lowest_score`.

    `precision` is the lower of the two models', whose tolerance applied.
    """

    stages: list[Stage]
    images: int = 0
    detections: int = 0
    lowest_score: float | None = None
    precision: Precision = "fp32"

    @property
    def first_difference(self) -> Stage | None:
        return next((stage for stage in self.stages if not stage.equal), None)


def compare(reference: Backend, candidate: Backend, images: Iterable[Any] | None = None) -> ParityReport:
    """Compare the specs, the raw tensors, then the detections, on paths or BGR arrays, or else on generated images."""
    precision = lowest(reference.spec.precision, candidate.spec.precision)
    tolerance = TOLERANCES[precision]
    stages = _compare_specs(reference.spec, candidate.spec)
    if not all(stage.equal for stage in stages):
        return ParityReport(stages, precision=precision)
    backends, spec = (reference, candidate), reference.spec
    strays = tolerance.generated_strays if images is None else tolerance.strays
    if images is None:
        images = generated_images() if tolerance is EXACT else generated_shapes(SHAPE_IMAGES)
    errors, pairings, thresholds = [], [], []
    for frames in batched(map(as_host_frame, images), BATCH):
        prepared = [preprocess(frame, spec) for frame in frames]
        outputs = [backend.infer(np.stack([one.image for one in prepared])) for backend in backends]
        (offsets, scores), (other_offsets, other_scores) = outputs
        with np.errstate(invalid="ignore"):  # NaN is reported as a difference
            offset_error = np.abs(offsets - other_offsets).max() / max(np.ptp(offsets), 1e-6)
            errors.append((offset_error, np.abs(scores - other_scores).max()))
        limits = Thresholds(min(_revealing_threshold(one, spec) for one in scores), spec.iou_threshold)
        answers = [
            _answers(backend, frames, prepared, output, limits)
            for backend, output in zip(backends, outputs, strict=True)
        ]
        rules = Rules(limits, spec, tolerance)
        pairings += [pair_detections(first, second, rules) for first, second in zip(*answers, strict=True)]
        thresholds.append(limits)
    if not pairings:
        raise ImageError("There are no images to compare on. Pass some, or leave them out for generated ones.")
    offset_error, score_error = np.max(errors, axis=0).tolist()
    stages += [
        _tensor_stage("offsets", offset_error, " of their range", OFFSET_TOLERANCE, tolerance),
        _tensor_stage("scores", score_error, "", EXACT.score, tolerance),
        _summarise(pairings, tolerance, strays),
    ]
    return ParityReport(stages, len(pairings), sum(one.paired for one in pairings), min(thresholds).score, precision)


def _compare_specs(reference: ModelSpec, candidate: ModelSpec) -> list[Stage]:
    same = "identical"
    if reference.precision != candidate.precision:
        same += f" but for the precision: {reference.precision} and {candidate.precision}"
    first, second = (
        msgspec.structs.asdict(spec.changed(precision="fp32", trained_on="", held_out=""))
        for spec in (reference, candidate)
    )
    changed = [
        f"{key}: {first[key]} and {second[key]}" for key in first if key != "priors" and first[key] != second[key]
    ]
    same_priors = reference.priors == candidate.priors
    return [
        Stage("spec", not changed, "; ".join(changed) or same),
        Stage(
            "priors", same_priors, f"{reference.prior_count:,} identical" if same_priors else "sizes or grids differ"
        ),
    ]


def _revealing_threshold(scores: Floats, spec: ModelSpec) -> float:
    rank = min(WANTED_CANDIDATES, scores.size)
    return min(spec.score_threshold, 0.99 * float(np.partition(np.nan_to_num(scores).ravel(), -rank)[-rank]))


def _answers(
    backend: Backend,
    frames: list[HostFrame],
    prepared: list[Prepared],
    outputs: tuple[Floats, Floats],
    limits: Thresholds,
) -> list[Answer]:
    """The detections come from a real `Detector`, so a backend's own post-processing is under test too."""
    detector = Detector(backend, score=max(0.0, limits.score))
    found = detector.batch(frame.pixels if frame.bgr else frame.pixels[..., ::-1] for frame in frames)
    return [
        Answer.of(detections, offsets, scores, backend.spec, placement)
        for detections, (_, placement), offsets, scores in zip(found, prepared, *outputs, strict=True)
    ]


def _tensor_stage(name: str, error: float, unit: str, limit: float, tolerance: Tolerance) -> Stage:
    if tolerance is EXACT:
        return Stage(name, error <= limit, f"off by {error:.1e}{unit}, limit {limit:.0e}")
    return Stage(name, math.isfinite(error), f"off by {error:.1e}{unit}; need only be finite")


def _summarise(pairings: list[Pairing], tolerance: Tolerance, strays: float) -> Stage:
    paired, excused, different, _ = map(sum, zip(*pairings, strict=True))
    box_error = max(one.box_error for one in pairings)
    allowed = int(strays * (2 * paired + excused + different))
    if tolerance is EXACT:
        detail = f"{paired:,} paired, boxes off by {box_error:.1e} px, limit {tolerance.box}"
    else:
        detail = f"{paired:,} paired, at an IoU of {1 - tolerance.box:.2g} or more"
    detail += f"; {excused} at a threshold" if excused else ""
    detail += f"; {different} with no partner" if different else ""
    detail += f", limit {allowed}" if different and strays else ""
    return Stage("detections", paired > 0 and different <= allowed, detail)
