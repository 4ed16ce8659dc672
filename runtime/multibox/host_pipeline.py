"""Pre- and post-processing on the CPU, around any backend."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from time import perf_counter
from typing import TypeVar

import numpy as np

from multibox.arrays import Floats
from multibox.backends.protocol import Backend, Divisible
from multibox.detections import Detections
from multibox.errors import ImageError
from multibox.frames import Frame, HostFrame
from multibox.postprocess import Thresholds, postprocess
from multibox.preprocess import Prepared, preprocess
from multibox.priors import make_priors

MAX_BATCH = 16  # bounds the network's memory, however many frames a call brings
CPU_BATCH = 4  # or one a thread. More gain little there, and ONNX Runtime would keep their memory for good
Item = TypeVar("Item")


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


class HostPipeline:
    """Holds no state between calls, so threads can share it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._spec = backend.spec
        self._priors = make_priors(backend.spec)
        threads = backend.threads if isinstance(backend, Divisible) else None
        self._batch = min(max(threads, CPU_BATCH), MAX_BATCH) if threads else MAX_BATCH

    def detect(self, frames: Iterable[Frame], thresholds: Thresholds) -> list[Detections]:
        found = []
        # Each frame is resized as it arrives: a generator may reuse its buffer.
        for batch in batched(map(self._prepare, frames), self._batch):
            found += self._finish(*self._infer(batch), batch, thresholds)
        return found

    def time_stages(self, frames: Sequence[Frame], thresholds: Thresholds) -> dict[str, float]:
        seconds = np.zeros(3)
        for chunk in batched(frames, self._batch):
            start = perf_counter()
            batch = [self._prepare(frame) for frame in chunk]
            prepared = perf_counter()
            outputs = self._infer(batch)
            inferred = perf_counter()
            self._finish(*outputs, batch, thresholds)
            finished = perf_counter()
            seconds += np.diff((start, prepared, inferred, finished))
        return dict(zip(("preprocess", "network", "postprocess"), (seconds * 1000).tolist(), strict=True))

    def _prepare(self, frame: Frame) -> Prepared:
        if not isinstance(frame, HostFrame):
            raise ImageError(
                f"The frame is on a GPU, but the {self._backend.name} backend on {self._backend.device} takes "
                "host arrays. Copy the frame to the host, or use backend='tensorrt'."
            )
        return preprocess(frame, self._spec)

    def _infer(self, batch: list[Prepared]) -> tuple[Floats, Floats]:
        return self._backend.infer(batch[0].image[None] if len(batch) == 1 else np.stack([one.image for one in batch]))

    def _finish(
        self, offsets: Floats, scores: Floats, batch: list[Prepared], thresholds: Thresholds
    ) -> list[Detections]:
        return [
            postprocess(offsets[index], scores[index], self._priors, self._spec, one.placement, thresholds)
            for index, one in enumerate(batch)
        ]
