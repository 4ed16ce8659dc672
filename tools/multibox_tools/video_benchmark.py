"""A video file to detections, end to end and stage by stage."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from statistics import median
from time import perf_counter

from multibox import Detector
from multibox.devices import thread_count
from multibox.video.containers import open_video
from multibox.video.sources import Feed
from multibox_tools.benchmark import MAX_FRAMES, Setup, Timing, time_detectors

ROUNDS = 3


def benchmark_video(setups: Sequence[Setup], video: Feed, batch: int = 1, seconds: float = 3) -> list[Timing]:
    """`fps` is that of `Detector.stream`, opening included. The other times are of the video's first frames."""
    turn = seconds / ROUNDS
    with ExitStack() as stack:
        detectors = [stack.enter_context(setup.open()) for setup in setups]
        first = list(islice(detectors[0].stream(video), MAX_FRAMES))
        pictures = [result.picture for result in first]
        timings = time_detectors(setups, detectors, pictures, batch, seconds / 2)
        contenders = [partial(decoding_fps, video), *(partial(streaming_fps, one, video) for one in detectors)]
        rounds = [[contender(turn) for contender in contenders] for _ in range(ROUNDS)]
    decoding, *streaming = map(median, zip(*rounds, strict=True))
    return [
        replace(timing, fps=fps, stages={"decode": 1000 * batch / decoding, **timing.stages})
        for timing, fps in zip(timings, streaming, strict=True)
    ]


def streaming_fps(detector: Detector, video: Feed, seconds: float) -> float:
    """Over the whole video, or its first `seconds` of work."""
    start = perf_counter()
    with detector.stream(video) as stream:
        return _per_second(stream, start, seconds)


def decoding_fps(video: Feed, seconds: float) -> float:
    """Decoding alone, with no conversion, on all cores."""
    start = perf_counter()
    with open_video(video, gpu=None) as (container, stream):
        stream.thread_type, stream.thread_count = "AUTO", thread_count(None)
        return _per_second(container.decode(stream), start, seconds)


def _per_second(frames: Iterable[object], start: float, seconds: float) -> float:
    count = 0
    for _ in frames:
        count += 1
        if (elapsed := perf_counter() - start) > seconds:
            break
    return count / elapsed
