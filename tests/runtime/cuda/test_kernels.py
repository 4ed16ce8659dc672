"""The kernels against the NumPy reference and torchvision: on the GPU, or compiled for the host."""

import numpy as np
import pytest

from multibox import Detector, Nv12
from support.cases import (
    KINDS,
    assert_same_detections,
    check_postprocessing,
    check_resizing,
    noise,
    random_outputs,
    scripted_pipeline,
)
from support.models import ScriptedBackend
from support.torchvision_reference import torchvision_detections

SIZES = [(1080, 1920), (48, 64), (96, 128), (1, 1), (7, 301), (333, 5), (47, 63)]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", KINDS)
def test_postprocessing_equals_numpy(gpu, kind, seed):
    found = check_postprocessing(kind, seed)
    assert (len(found) == 0) == (kind == "nothing")


@pytest.mark.parametrize("seed", [0, 2, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_postprocessing_equals_torchvision(gpu, kind, seed):
    spec, offsets, scores = random_outputs(kind, seed)
    with Detector(scripted_pipeline(spec, offsets, scores)) as detector:
        found = detector(noise(spec.height, spec.width, 3))
    assert_same_detections(found, torchvision_detections(spec, offsets, scores))


def test_full_blocks_of_host_threads_agree_too(standin):
    standin.max_threads = 1024
    assert len(check_postprocessing("beyond capacity", 1))


def test_results_are_the_same_every_time(gpu):
    with Detector(scripted_pipeline(*random_outputs("ties", 3))) as detector:
        first, *rest = detector.batch([noise(50, 70, 3)] * 20)
    assert len(first)
    for found in rest:
        assert_same_detections(found, first, pixels=0)


def test_values_that_are_not_finite_give_the_reference_answer(gpu):
    spec, offsets, scores = random_outputs("all pass", 0)
    offsets[::3, 0], offsets[1::3, 2], offsets[2::7, 3], scores[::5] = np.nan, np.inf, np.nan, np.nan
    frame = noise(50, 70, 3)
    with Detector(scripted_pipeline(spec, offsets, scores)) as detector, np.errstate(invalid="ignore"):
        found = detector(frame)
        assert_same_detections(found, Detector(ScriptedBackend(spec, offsets, scores))(frame))
    assert np.isfinite(found.xyxy).all()


@pytest.mark.parametrize("color", ["bgr", "rgb"])
@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_frames_of_different_sizes_share_a_batch(gpu, resize, color):
    frames = [noise(*size, 3, seed=seed) for seed, size in enumerate(SIZES)]
    check_resizing(frames, [gpu.put(frame) for frame in frames], resize, color)


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_host_and_device_frames_share_a_batch(gpu, resize):
    frames = [noise(*size, 3, seed=seed) for seed, size in enumerate(SIZES)]
    check_resizing(frames, [gpu.put(frame) if index % 2 else frame for index, frame in enumerate(frames)], resize)


def test_strides_grey_and_alpha_are_respected(gpu):
    frames = [
        noise(200, 300, 3)[13:150, 21:222],
        noise(200, 300, 3)[::2, ::3],
        noise(3, 90, 110).transpose(1, 2, 0),
        noise(90, 110, 4),
        noise(90, 110),
        noise(90, 110, 1),
    ]
    check_resizing(frames, [gpu.put(frame) for frame in frames])


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", ["bt601", "bt709"])
@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_pitched_nv12(gpu, resize, matrix, full_range):
    surface = noise(270, 512)
    planes = [(surface[:180, :322], surface[180:, :322]), (noise(30, 64)[:, :40], noise(15, 20, 2))]
    on_host = [Nv12(y, uv, matrix, full_range) for y, uv in planes]
    check_resizing(on_host, [Nv12(gpu.put(y), gpu.put(uv), matrix, full_range) for y, uv in planes], resize)
