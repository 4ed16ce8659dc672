"""Seeded inputs for post-processing and resizing, and a way to put them through the CUDA pipeline. No torch."""

import numpy as np

from multibox import Detector
from multibox.cuda.pipeline import CudaPipeline
from multibox.devices import find_gpu
from support.models import ScriptedBackend, make_spec

KINDS = ("sparse", "all pass", "ties", "all tie", "wild boxes", "nothing", "beyond capacity", "many survivors")
KINDS += ("whole boxes", "corners")


def random_outputs(kind, seed):
    """(spec, offsets [P,4], scores [P,C])."""
    rng = np.random.default_rng((KINDS.index(kind), seed))
    spec = make_spec(
        classes=int(rng.integers(1, 5)),
        side=30 if kind in ("beyond capacity", "all tie") else 12,
        top_k=int(rng.choice([1, 17, 200, 1024])),
        max_detections=int(rng.choice([3, 40, 300])),
        iou_threshold=float(rng.uniform(0.2, 0.7)),
        resize=["stretch", "letterbox"][seed % 2],
    )
    if kind == "many survivors":
        spec = make_spec(classes=9, top_k=200, max_detections=150, iou_threshold=0.9, score_threshold=0.1)
    offsets = rng.normal(0, 40 if kind == "wild boxes" else 2, (spec.prior_count, 4))
    if kind in ("whole boxes", "corners"):
        spec, offsets = spec.changed(clip_before_nms=False, top_k=200, max_detections=300), 2 * offsets
    if kind == "corners":
        spec, starts = spec.changed(priors=(), corner_count=len(offsets)), rng.uniform(-20, 60, (len(offsets), 2))
        offsets = np.hstack((starts, starts + rng.uniform(-2, 40, starts.shape)))
    scores = rng.random((spec.prior_count, len(spec.labels)))
    scores = {
        "sparse": scores**8,
        "all pass": 0.6 + 0.4 * scores,
        "beyond capacity": 0.6 + 0.01 * scores,
        "ties": np.round(scores * 4) / 4,
        "all tie": np.full_like(scores, 0.75),
        "nothing": scores / 2,
    }.get(kind, scores)
    return spec, offsets.astype(np.float32), scores.astype(np.float32)


class ScriptedExecutor:
    """Uploads given outputs in place of running a network, and downloads the images that it was given."""

    def __init__(self, session, spec, max_batch, outputs):
        self._session = session
        self.images, *self._outputs = (
            session.allocate_pinned((max_batch, *shape), dtype)
            for shape, dtype in zip(spec.tensor_shapes.values(), (np.uint8, np.float32, np.float32), strict=True)
        )
        for pinned, values in zip(self._outputs, outputs, strict=True):
            pinned[:] = values

    def enqueue(self, batch, tensors, stream):
        self._session.download(self.images[:batch], tensors.images)
        for address, pinned in zip(tensors[1:], self._outputs, strict=True):
            self._session.upload(address, pinned[:batch])

    def close(self):
        pass


def scripted_pipeline(spec, offsets=0, scores=0, max_batch=4, gpu=0):
    """`offsets` and `scores` broadcast to [max_batch,P,...]. The executor is the pipeline's `executor`."""
    made = []

    def make_executor(session):
        made.append(ScriptedExecutor(session, spec, max_batch, (offsets, scores)))
        return made[0]

    pipeline = CudaPipeline(spec, find_gpu(gpu), "scripted", max_batch, make_executor)
    pipeline.executor = made[0]
    return pipeline


def assert_same_detections(found, expected, pixels=1e-2, score=0):
    np.testing.assert_array_equal(found.class_id, expected.class_id)
    np.testing.assert_allclose(found.confidence, expected.confidence, rtol=0, atol=score)
    np.testing.assert_allclose(found.xyxy, expected.xyxy, rtol=0, atol=pixels)
    assert (found.xyxy.dtype, found.class_id.dtype) == (expected.xyxy.dtype, expected.class_id.dtype)


def check_postprocessing(kind, seed):
    """Two frames with different sizes and outputs share a batch. Gives the first one's detections."""
    spec, offsets, scores = random_outputs(kind, seed)
    offsets, scores = np.stack([offsets, offsets[::-1]]), np.stack([scores, scores[::-1]])
    frames = [np.zeros((90, 200, 3), np.uint8), np.zeros((701, 333, 3), np.uint8)]
    with Detector(scripted_pipeline(spec, offsets, scores, max_batch=2)) as detector:
        found = detector.batch(frames)
    for index, frame in enumerate(frames):
        assert_same_detections(found[index], Detector(ScriptedBackend(spec, offsets[index], scores[index]))(frame))
    return found[0]


def check_resizing(host_frames, device_frames, resize="stretch", color="bgr"):
    spec = make_spec(resize=resize)
    reference = ScriptedBackend(spec)
    Detector(reference, color=color).batch(host_frames)
    with Detector(scripted_pipeline(spec, max_batch=len(host_frames)), color=color) as detector:
        detector.batch(device_frames)
        difference = np.abs(detector.backend.executor.images.astype(int) - reference.seen)
    assert difference.max() <= 1


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8).copy()
