"""How many threads, and how large a batch, get the most from a backend."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from multibox.backends.protocol import Backend, Divisible, Pipeline
from multibox.detections import Detections
from multibox.devices import Gpu, thread_count
from multibox.errors import OptionError
from multibox.extras import require
from multibox.frames import Frame
from multibox.host_pipeline import HostPipeline
from multibox.video.dispatch import Plan
from multibox.video.sources import Feed

GPU_BATCH = 8


def plan_stream(
    feeds: Sequence[Feed],
    backend: Backend,
    pipeline: Pipeline,
    detect: Callable[[Pipeline, Iterable[Frame]], list[Detections]],
) -> Plan:
    """On a CPU, batches gain nothing, but a frame to each core gives more frames a second than all cores on one.

    That needs as many frames at once as cores. With fewer, as from one camera, all cores share each, for less lag.
    """
    if any(feed.kind in ("video", "url") for feed in feeds):
        require("av", "video")
    workers, batch = 1, 1
    if backend.threads is None:
        workers, batch = max(2, thread_count(None)), GPU_BATCH
    elif isinstance(backend, Divisible) and sum(map(_frames_at_once, feeds)) >= backend.threads > 1:
        workers, pipeline = backend.threads, HostPipeline(backend.single_threaded())
    return Plan(partial(detect, pipeline), backend.spec, workers, batch)


def _frames_at_once(feed: Feed) -> float:
    return 1 if feed.live else len(feed.paths) if feed.kind == "images" else float("inf")


def decoding_gpu(backend: Backend) -> Gpu:
    if not isinstance(gpu := getattr(backend, "gpu", None), Gpu):
        raise OptionError(
            f"Decoding on the GPU needs the CUDA pipeline, and this is {backend.name} on {backend.device}. "
            "Use the tensorrt backend, or decode on the CPU."
        )
    return gpu
