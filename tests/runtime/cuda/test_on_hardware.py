"""What only a real GPU can show."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from multibox import Detector, DeviceError
from multibox_export.loading import open_model
from support.cases import assert_same_detections, check_resizing, noise, random_outputs, scripted_pipeline
from support.models import make_spec

pytestmark = pytest.mark.usefixtures("real_gpu")
FRAME = noise(720, 1280, 3)
SLOW_CYCLES = 200_000_000


class OnlyDlpack:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


class OnlyInterface:
    def __init__(self, tensor):
        self.tensor, self.__cuda_array_interface__ = tensor, tensor.__cuda_array_interface__


@pytest.mark.parametrize("side_stream", [False, True])
@pytest.mark.parametrize("wrap", [lambda tensor: tensor, OnlyDlpack, OnlyInterface])
def test_a_slow_producer_is_waited_for(wrap, side_stream):
    source, frame = torch.from_numpy(FRAME).cuda(), torch.zeros(FRAME.shape, dtype=torch.uint8, device="cuda")
    with Detector(scripted_pipeline(make_spec(width=1280, height=720)), color="rgb") as detector:
        detector(frame)
        with torch.cuda.stream(torch.cuda.Stream() if side_stream else None):
            torch.cuda._sleep(SLOW_CYCLES)
            frame.copy_(source)
            detector(wrap(frame))
        assert np.array_equal(detector.backend.executor.images[0], FRAME)


def test_cupy_frames():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        frame = cupy.asarray(FRAME)
        check_resizing([FRAME[::-1, 5:900], FRAME[::2]], [frame[::-1, 5:900], OnlyDlpack(frame[::2])])


def test_a_really_refused_capture_gives_the_same_result(fast, caplog):
    with Detector(open_model(fast.checkpoint), score=0.05) as detector:
        expected = detector(FRAME)
    with Detector(open_model(fast.checkpoint), score=0.05) as detector, caplog.at_level("INFO", "multibox"):
        executor = detector.backend._program._executor
        executor._module.register_forward_pre_hook(lambda _, images: images[0].cpu().numel() and None)  # it waits
        for _ in range(2):
            assert_same_detections(detector(FRAME), expected, score=1e-5)
    assert "capture was refused" in caplog.text


def test_torch_may_work_and_free_its_cache_between_frames(fast):
    with Detector(open_model(fast.checkpoint), score=0.05) as detector:
        expected = detector(FRAME)
        detector.batch([FRAME] * 5)
        torch.cuda.empty_cache()
        bystanders = [torch.full((2**power,), 7.0, device="cuda") for power in range(8, 24) for _ in range(4)]
        assert_same_detections(detector(FRAME), expected, pixels=0)
    assert all((tensor == 7).all() for tensor in bystanders)


def test_memory_is_flat_over_100_000_frames(fast):
    frames = [torch.from_numpy(FRAME).cuda(), FRAME[:90, :160]] * 10
    with Detector(open_model(fast.checkpoint)) as detector:
        detector.batch(frames)
        before = torch.cuda.mem_get_info()[0]
        for _ in range(100_000 // len(frames)):
            detector.batch(frames)
        assert torch.cuda.mem_get_info()[0] == before


def test_closing_gives_the_memory_back(fast):
    free = []
    for _ in range(4):
        with Detector(open_model(fast.checkpoint)) as detector:
            detector(FRAME)
            in_use = torch.cuda.mem_get_info()[0]
        free.append(torch.cuda.mem_get_info()[0])
    assert free[-1] == free[1] > in_use


def test_out_of_memory_is_a_clear_error():
    with pytest.raises(DeviceError, match="out of memory"):
        scripted_pipeline(make_spec(width=4096, height=4096), max_batch=65_000)
    with Detector(scripted_pipeline(*random_outputs("sparse", 0))) as detector:
        assert len(detector(FRAME))


@pytest.mark.parametrize("ending", ["", "raise SystemExit(0)", "threading.Thread(target=spin, daemon=True).start()"])
def test_exit_without_closing_is_clean(fast, ending):
    program = f"""
import threading, numpy
from concurrent.futures import ThreadPoolExecutor
from multibox import Detector, OptionError
from multibox_export.loading import open_model
frame = numpy.zeros((90, 90, 3), "uint8")
detector = ThreadPoolExecutor().submit(lambda: Detector(open_model({str(fast.checkpoint)!r}))).result()
detector(frame)
def spin():
    try:
        while True: detector(frame)
    except OptionError: pass
{ending}
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=300, check=False)
    assert (result.returncode, result.stderr) == (0, "")
