"""Frame in to detections out, as an application would see it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from multibox import Detector
from multibox.arrays import Pixels
from multibox.backends.onnx_runtime import has_cuda_provider
from multibox.backends.selection import can_run_engines
from multibox.devices import cpu_name, gpu_ordinal, has_gpu
from multibox.extras import is_installed, require
from multibox.images import find_images, read_rgb
from multibox.model_files import model_kind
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


def load_frames(source: Path | None) -> list[Pixels]:
    """BGR frames: the first 32 images of `source`, or one generated at 1080p."""
    if source is None:
        return [draw_scene(np.random.default_rng(0), 1920, 1080)[0]]
    return [read_rgb(path)[..., ::-1].copy() for path in find_images([source])[:MAX_FRAMES]]


def setups_here(setup: Setup) -> list[Setup]:
    """The model on each backend and device that is installed, within the device that `setup` names."""
    ordinal = 0 if setup.device is None else gpu_ordinal(setup.device)
    gpu, cpu, cuda = ordinal is not None and has_gpu(), setup.device is None or ordinal is None, f"cuda:{ordinal}"
    options = []
    if (kind := model_kind(setup.model)) == "onnx":
        options = [
            ("tensorrt", cuda, gpu and can_run_engines(ordinal or 0)),
            ("onnxruntime", cuda, gpu and has_cuda_provider()),
            ("onnxruntime", "cpu", cpu and is_installed("onnxruntime")),
        ]
    elif kind == "checkpoint":
        options = [("torch", cuda, gpu and require("torch", "train").cuda.is_available()), ("torch", "cpu", cpu)]
    working = [replace(setup, backend=backend, device=device) for backend, device, works in options if works]
    return working or [replace(setup, backend=None)]


def benchmark(setups: Sequence[Setup], frames: Sequence[Pixels], batch: int = 1, seconds: float = 3) -> list[Timing]:
    """Time each setup for about `seconds`, taking turns, on BGR frames in host memory."""
    with ExitStack() as stack:
        detectors = [
            stack.enter_context(Detector(open_model(setup.model, **setup.options), score=setup.score))
            for setup in setups
        ]
        stage_runs: list[list[dict[str, float]]] = [[] for _ in setups]
        calls = [_feeding(detector.batch, frames, batch) for detector in detectors]
        staged = [_feeding(_recording(*pair), frames, batch) for pair in zip(detectors, stage_runs, strict=True)]
        times = take_turns(calls + staged, seconds / 2)
    sizes = {f"{frame.shape[1]}x{frame.shape[0]}" for frame in frames}
    described = f"{len(frames)} frame(s) of {sizes.pop() if len(sizes) == 1 else 'mixed sizes'}"
    results = []
    for setup, detector, ms, runs in zip(setups, detectors, times, stage_runs, strict=False):
        used = detector.backend
        p50, p90, p99 = np.percentile(ms, (50, 90, 99)).tolist()
        stages = {stage: median(run[stage] for run in runs) for stage in runs[0]}
        context = str(setup.model), used.name, used.device, used.threads, cpu_name(), described, batch, len(ms)
        cold = measure_cold_start(setup.model, setup.options, frames[0].shape, batch)
        results.append(Timing(*context, p50, p90, p99, 1000 * batch / fmean(ms), stages, *cold))
    return results


def _feeding(call: Callable[[list[Pixels]], object], frames: Sequence[Pixels], batch: int) -> Callable[[], object]:
    supply = cycle(frames)
    return lambda: call(list(islice(supply, batch)))


def _recording(detector: Detector, runs: list[dict[str, float]]) -> Callable[[list[Pixels]], None]:
    return lambda frames: runs.append(detector.time_stages(frames))
