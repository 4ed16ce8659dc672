"""The ONNX forms of pre- and post-processing, against the NumPy ones."""

import platform
from pathlib import Path

import numpy as np
import pytest

from multibox import Detector
from multibox.frames import HostFrame
from multibox.preprocess import preprocess
from multibox.spec import PriorLevel
from multibox_export.graph_builder import Builder
from multibox_export.targets.fitting import fitted
from multibox_export.targets.triton import Triton
from support.cases import KINDS, assert_same_detections, noise, random_outputs
from support.models import ScriptedBackend, make_spec
from support.targets import scripted_network, session_of


def check_tail(spec, offsets, scores):
    """Two images with different outputs share a batch. Gives the first one's detections."""
    offsets, scores = np.stack([offsets, offsets[::-1]]), np.stack([scores, scores[::-1]])
    target, frames = Triton(spec, Path()), np.zeros((2, 90, 200, 3), np.uint8)
    outputs = session_of(target.build(scripted_network(offsets, scores))).run(None, {"images": frames})
    for found, *raw, frame in zip(target.read(outputs), offsets, scores, frames, strict=True):
        assert_same_detections(found, Detector(ScriptedBackend(spec, *raw))(frame))
    for boxes, confidence, class_ids, (count,) in zip(*outputs, strict=True):
        assert not boxes[count:].any()
        assert not confidence[count:].any()
        assert (class_ids[count:] == -1).all()
    return target.read(outputs)[0]


@pytest.mark.parametrize("kind", KINDS)
def test_the_tail_equals_the_reference(kind):
    counts = [len(check_tail(*random_outputs(kind, seed))) for seed in range(6)]
    assert any(counts) == (kind != "nothing")


@pytest.mark.parametrize("kind", ["sparse", "whole boxes", "corners"])
def test_nan_and_infinity_are_treated_alike(kind):
    spec, offsets, scores = random_outputs(kind, 0)
    rng = np.random.default_rng(0)
    for value in np.nan, np.inf, -np.inf:
        offsets[rng.random(offsets.shape) < 0.05] = value
    scores[rng.random(scores.shape) < 0.1] = np.nan
    with np.errstate(invalid="ignore"):
        assert np.isfinite(check_tail(spec.changed(max_detections=300), offsets, scores).xyxy).all()


@pytest.mark.parametrize(("iou", "count"), [(0.5, 2), (0.49, 1), (0, 1), (1, 2)])
def test_both_thresholds_are_strict(iou, count):
    spec = make_spec(classes=1, priors=(), corner_count=3, iou_threshold=iou)
    corners = np.float32([(0, 0, 8, 8), (0, 0, 8, 4), (20, 20, 30, 30)])
    assert len(check_tail(spec, corners, np.float32([[0.9], [0.8], [0.5]]))) == count


def test_clipped_priors():
    spec, offsets, scores = random_outputs("sparse", 0)
    spec = spec.changed(priors=(PriorLevel(12, 12, (7, 6), ((8, 8), (20, 12))),), top_k=200, max_detections=300)
    whole, clipped = (check_tail(spec.changed(clip_priors=clip), offsets, scores) for clip in (False, True))
    assert whole.xyxy.tolist() != clipped.xyxy.tolist()


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_resizing_gives_opencv_s_bytes(resize):
    spec, builder = make_spec(resize=resize), Builder(scripted_network(np.float32([]), np.float32([])))
    images, placed = fitted(builder.input("images", np.uint8, ("batch", "height", "width", 3)), spec)
    outputs = {name: (value, np.float32, (4,)) for name, value in placed._asdict().items()}
    session = session_of(builder.finish({"fitted": (images, np.uint8, ("batch", 48, 64, 3)), **outputs}))
    sizes = [(1, 1), (1, 500), (500, 1), (48, 64), (96, 128), (5, 128), (7, 128), (1080, 1920)]
    for height, width in sizes + np.random.default_rng(0).integers(2, 400, (60, 2)).tolist():
        source = noise(height, width, 3)
        image, *corners = session.run(None, {"images": source[None]})
        wanted, placement = preprocess(HostFrame(source, bgr=False), spec)
        assert np.abs(image[0].astype(int) - wanted).max() <= (platform.machine() not in ("x86_64", "AMD64"))
        assert np.concatenate([one[:2] for one in corners]).tolist() == list(placement)
