import tracemalloc

import numpy as np
import pytest
import torch
import torchvision
from torchvision.models.detection._utils import BoxCoder

from multibox import Detector, boxes
from multibox.nms import nms_by_class
from multibox.postprocess import SAMPLED_PRIORS, Thresholds, postprocess
from multibox.preprocess import place
from multibox.priors import make_priors
from multibox.spec import PriorLevel
from support.cases import KINDS, assert_same_detections, noise, random_outputs
from support.models import ScriptedBackend, make_spec
from support.torchvision_reference import torchvision_detections


def random_boxes(rng, count, on_grid=False):
    """On a grid, boxes coincide, have no area, and overlap by exactly a quarter or a half."""
    points = rng.integers(0, 7, (count, 2, 2)) if on_grid else rng.uniform(0, 300, (count, 2, 2))
    return np.sort(points, axis=1).reshape(-1, 4).astype(np.float32)


@pytest.mark.parametrize("seed", range(60))
def test_nms_equals_torchvision_run_per_class(seed):
    rng, on_grid = np.random.default_rng(seed), seed % 3 == 0
    count, limit = rng.choice([0, 1, 2, 60, 400, 3000]), rng.choice([1, 50, 1000, 5000])
    threshold = float(rng.choice([0, 0.25, 0.5, 1]) if on_grid else rng.random())
    corners, classes = random_boxes(rng, count, on_grid), rng.integers(0, rng.integers(1, 6), count)
    expected = []
    for class_id in set(classes):
        members = torch.from_numpy(np.flatnonzero(classes == class_id))
        expected += members[
            torchvision.ops.nms(torch.from_numpy(corners)[members], -members.float(), threshold)
        ].tolist()
    assert nms_by_class(corners, classes, threshold, limit).tolist() == sorted(expected)[:limit]


@pytest.mark.parametrize("seed", [0, 2, 4, 6])
@pytest.mark.parametrize("kind", KINDS)
def test_postprocessing_equals_torchvision(kind, seed):
    spec, offsets, scores = random_outputs(kind, seed)
    found = Detector(ScriptedBackend(spec, offsets, scores))(noise(spec.height, spec.width, 3))
    assert_same_detections(found, torchvision_detections(spec, offsets, scores))


@pytest.mark.parametrize("kind", ["plain", "ties", "few survive", "one class leads", "unsampled", "some classes"])
def test_a_flood_of_candidates_equals_torchvision(kind):
    spec, rng = make_spec(classes=40, side=22, top_k=900, max_detections=300), np.random.default_rng(0)
    offsets = rng.normal(0, 2, (spec.prior_count, 4)).astype(np.float32)
    scores, wanted = rng.uniform(0.5, 0.8, (spec.prior_count, 40)).astype(np.float32), None
    if kind == "ties":
        scores = scores.round(1)
    elif kind == "few survive":
        spec, offsets[:, 2:] = spec.changed(iou_threshold=0.3), 12
    elif kind == "one class leads":
        scores[:, 7] += 0.2
    elif kind == "unsampled":
        scores[::SAMPLED_PRIORS] = np.nan
    elif kind == "some classes":
        wanted = spec.labels[5:]
    found = Detector(ScriptedBackend(spec, offsets, scores.copy()), classes=wanted)(noise(spec.height, spec.width, 3))
    if wanted:
        scores[:, :5] = 0
    assert_same_detections(found, torchvision_detections(spec, offsets, scores))
    assert (len(found) < spec.max_detections) == (kind == "few survive")


def test_a_flood_of_candidates_takes_less_memory_than_its_scores():
    spec, rng = make_spec(classes=800, side=30, top_k=1000, max_detections=300), np.random.default_rng(0)
    scores, priors = rng.random((spec.prior_count, 800), np.float32), make_priors(spec)
    tracemalloc.start()
    found = postprocess(np.zeros_like(priors), scores, priors, spec, place(64, 48, spec), Thresholds(0.001, 0.5))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == 300
    assert peak < scores.nbytes


@pytest.mark.parametrize(("threads", "batches"), [(1, [4, 4, 4, 4, 2]), (7, [7, 7, 4]), (64, [16, 2]), (None, [16, 2])])
def test_a_cpu_runs_few_frames_at_once(threads, batches):
    class Recording(ScriptedBackend):
        def single_threaded(self):
            return self

        def infer(self, images):
            sizes.append(len(images))
            return super().infer(images)

    sizes, backend = [], Recording(make_spec())
    backend.threads = threads
    assert len(Detector(backend).batch([noise(9, 9, 3)] * 18)) == 18
    assert sizes == batches


@pytest.mark.parametrize("xp", [np, torch])
def test_box_arithmetic_equals_torchvision(xp):
    rng = np.random.default_rng(0)
    wanted, anchors = (torch.from_numpy(random_boxes(rng, 50)) for _ in range(2))
    priors = torchvision.ops.box_convert(anchors, "xyxy", "cxcywh")
    offsets = BoxCoder((10, 10, 5, 5)).encode_single(wanted, anchors)
    wanted_x, anchors_x, priors_x, offsets_x = map(xp.asarray, (wanted, anchors, priors, offsets))
    np.testing.assert_allclose(boxes.encode(wanted_x, priors_x, (0.1, 0.2), xp), offsets, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(boxes.corners(priors_x, xp), anchors, atol=1e-4)
    modest = (offsets[:, 2:] < 20).all(dim=1)
    np.testing.assert_allclose(boxes.decode(offsets_x, priors_x, (0.1, 0.2), xp)[modest], wanted[modest], atol=1e-2)
    overlaps = torchvision.ops.box_iou(wanted, anchors)
    np.testing.assert_allclose(boxes.iou(wanted_x[:, None], anchors_x, xp), overlaps, atol=1e-6)


def test_priors_run_by_level_row_column_and_size():
    levels = PriorLevel(2, 2, (10, 20), ((4, 5), (6, 7))), PriorLevel(1, 1, (64, 48), ((9, 9),))
    centres = [(5, 10), (15, 10), (5, 30), (15, 30)]
    expected = [[*centre, *size] for centre in centres for size in ((4, 5), (6, 7))] + [[32, 24, 9, 9]]
    assert make_priors(make_spec(priors=levels)).tolist() == expected


@pytest.mark.parametrize(
    ("resize", "expected"), [("stretch", [[220, 20, 420, 140]]), ("letterbox", [[220, 0, 420, 160]])]
)
def test_boxes_come_back_in_source_pixels(resize, expected):
    spec = make_spec(classes=1, resize=resize, priors=(PriorLevel(1, 1, (64, 48), ((20, 36),)),))
    backend = ScriptedBackend(spec, scores=np.ones((1, 1), np.float32))
    np.testing.assert_allclose(Detector(backend)(np.zeros((160, 640, 3), np.uint8)).xyxy, expected, atol=1e-3)
    padding = [114] if resize == "letterbox" else [0]
    assert backend.seen[0][:, 0, 0].tolist() == padding * 16 + [0] * 16 + padding * 16


def test_a_score_at_the_threshold_does_not_pass():
    spec = make_spec(classes=1)
    backend = ScriptedBackend(spec, scores=np.full((spec.prior_count, 1), 0.3, np.float32))
    assert len(Detector(backend, score=0.3)(noise(9, 9, 3))) == 0
    assert len(Detector(backend, score=0.29)(noise(9, 9, 3))) == spec.max_detections
