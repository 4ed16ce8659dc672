"""Frame in to detections out, as an application would see it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, median
from time import perf_counter
from typing import Any

import numpy as np

from multibox import Detector
from multibox.arrays import Pixels
from multibox.backends.onnx_runtime import has_cuda_provider
from multibox.backends.selection import can_run_engines
from multibox.devices import cpu_name, gpu_ordinal, has_gpu
from multibox.extras import is_installed, require
from multibox.folders import find_images
from multibox.frames import Frame, as_frame, as_host_frame
from multibox.images import read_rgb
from multibox.model_files import model_kind, read_onnx_spec
from multibox.video.pictures import ArrayPicture, Picture
from multibox_export.loading import open_model
from multibox_tools.cold_start import measure_cold_start
from multibox_tools.scenes import draw_scene
from multibox_tools.timing import take_turns

MAX_FRAMES = 32


@dataclass(frozen=True)
class Setup:
    model: Path
    backend: str | None = None
    device: str | None = None
    threads: int | None = None
    score: float | None = None

    @property
    def options(self) -> dict[str, Any]:
        return {"backend": self.backend, "device": self.device, "threads": self.threads}

    def open(self) -> Detector:
        return Detector(open_model(self.model, **self.options), score=self.score)


@dataclass(frozen=True)
class Timing:
    """Times are for one call of `batch` frames. `stages` are medians in ms; `fps` is frames over the mean call."""

    model: str
    backend: str
    device: str
    threads: int | None
    cpu: str
    frames: str
    batch: int
    calls: int
    p50_ms: float
    p90_ms: float
    p99_ms: float
    fps: float
    stages: dict[str, float]
    cold_start_ms: float
    peak_memory_mb: float


def load_frames(*sources: Path) -> list[Pixels]:
    """BGR frames: the first 32 images of `sources`, or one generated at 1080p."""
    if not sources:
        return [draw_scene(np.random.default_rng(0), 1920, 1080)[0]]
    return [read_rgb(path)[..., ::-1].copy() for path in find_images(sources)[:MAX_FRAMES]]


def setups_here(setup: Setup) -> list[Setup]:
    """The model on each backend and device that is installed, within the device that `setup` names."""
    ordinal = 0 if setup.device is None else gpu_ordinal(setup.device)
    gpu, cpu, cuda = ordinal is not None and has_gpu(), setup.device is None or ordinal is None, f"cuda:{ordinal}"
    options = []
    if (kind := model_kind(setup.model)) == "onnx":
        gpu = gpu and read_onnx_spec(setup.model).precision != "int8"
        options = [
            ("tensorrt", cuda, gpu and can_run_engines(ordinal or 0)),
            ("onnxruntime", cuda, gpu and has_cuda_provider()),
            ("onnxruntime", "cpu", cpu and is_installed("onnxruntime")),
            ("openvino", "cpu", cpu and is_installed("openvino")),
        ]
    elif kind == "checkpoint":
        options = [("torch", cuda, gpu and require("torch", "train").cuda.is_available()), ("torch", "cpu", cpu)]
    working = [replace(setup, backend=backend, device=device) for backend, device, works in options if works]
    return working or [replace(setup, backend=None)]


def benchmark(setups: Sequence[Setup], frames: Sequence[Pixels], batch: int = 1, seconds: float = 3) -> list[Timing]:
    """Time each setup for about `seconds`, taking turns, on BGR frames in host memory."""
    with ExitStack() as stack:
        detectors = [stack.enter_context(setup.open()) for setup in setups]
        pictures = [ArrayPicture(as_frame(frame, bgr=True)) for frame in frames]
        return time_detectors(setups, detectors, pictures, batch, seconds)


def time_detectors(
    setups: Sequence[Setup], detectors: Sequence[Detector], pictures: Sequence[Picture], batch: int, seconds: float
) -> list[Timing]:
    stage_runs: list[list[dict[str, float]]] = [[] for _ in setups]
    calls = [partial(_detect, detector) for detector in detectors]
    calls += [partial(_record_stages, *pair) for pair in zip(detectors, stage_runs, strict=True)]
    times = take_turns([_feeding(call, pictures, batch) for call in calls], seconds / 2)
    shapes = [_full_shape(picture.for_network(detectors[0].spec)) for picture in pictures]
    size = f"{shapes[0][1]}x{shapes[0][0]}" if len(set(shapes)) == 1 else "mixed sizes"
    described = f"{len(pictures)} frame(s) of {size}"
    results = []
    for setup, detector, ms, runs in zip(setups, detectors, times, stage_runs, strict=False):
        used = detector.backend
        p50, p90, p99 = np.percentile(ms, (50, 90, 99)).tolist()
        stages = {stage: median(run[stage] for run in runs) for stage in runs[0]}
        context = str(setup.model), used.name, used.device, used.threads, cpu_name(), described, batch, len(ms)
        cold = measure_cold_start(setup.model, setup.options, shapes[0], batch)
        results.append(Timing(*context, p50, p90, p99, 1000 * batch / fmean(ms), stages, *cold))
    return results


def _full_shape(frame: Frame) -> tuple[int, ...]:
    host = as_host_frame(frame)
    return (*host.full_size[::-1], 3) if host.full_size else host.pixels.shape


def _feeding(call: Callable[[list[Picture]], None], pictures: Sequence[Picture], batch: int) -> Callable[[], None]:
    supply = cycle(pictures)
    return lambda: call(list(islice(supply, batch)))


def _detect(detector: Detector, pictures: list[Picture]) -> None:
    detector.batch([picture.for_network(detector.spec) for picture in pictures])


def _record_stages(detector: Detector, runs: list[dict[str, float]], pictures: list[Picture]) -> None:
    start = perf_counter()
    frames = [picture.for_network(detector.spec) for picture in pictures]
    scaling_ms = (perf_counter() - start) * 1000
    runs.append(stages := detector.time_stages(frames))
    stages[next(iter(stages))] += scaling_ms  # a video's frames are scaled before the pipeline's first stage
