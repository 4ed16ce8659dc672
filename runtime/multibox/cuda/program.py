"""The work that a batch puts on the GPU, on buffers allocated once, replayed as one CUDA graph a batch size."""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from multibox.arrays import Floats, Mask
from multibox.cuda.compiler import kernel_source
from multibox.cuda.session import Session
from multibox.cuda.table import ROW, result_words
from multibox.postprocess import nms_margin
from multibox.priors import make_priors
from multibox.spec import ModelSpec

DECODING = "PPPiiffiP"  # the parameters that both post-processing kernels begin with
KERNEL_SIGNATURES = {
    "resize_frames": "PPii",
    "suppress_by_class": DECODING + "PifP",
    "collect_detections": DECODING + "P",
}
RESIZE_THREADS, SELECT_THREADS = 256, 512
MAX_CAPTURES = 3  # another thread can spoil an attempt, by synchronising the device
STAGES = ("preprocess", "network", "postprocess", "download")


class Tensors(NamedTuple):
    """Device addresses of uint8 images [B,H,W,3], and of float32 offsets [B,P,4] and scores [B,P,C]."""

    images: int
    offsets: int
    scores: int


class Executor(Protocol):
    """Runs the network alone. It is made, used and closed with the GPU's context current, by one thread at a time."""

    def enqueue(self, batch: int, tensors: Tensors, stream: int) -> None:
        """Queue one run on `stream` without waiting. The addresses and the stream are the same in every call."""

    def close(self) -> None: ...


def load_kernels(session: Session) -> dict[str, int]:
    source = kernel_source()
    return {name: session.load(source, name, signature) for name, signature in KERNEL_SIGNATURES.items()}


class Program:
    """Write `table`, call `start`, wait for the session's stream, and read `results`."""

    def __init__(
        self, session: Session, spec: ModelSpec, max_batch: int, make_executor: Callable[[Session], Executor]
    ) -> None:
        session.open()
        self._kernels = load_kernels(session)
        self._session, self._spec = session, spec
        images, offsets, scores = (max_batch * math.prod(shape) for shape in spec.tensor_shapes.values())
        self._tensors = Tensors(session.allocate(images), session.allocate(4 * offsets), session.allocate(4 * scores))
        self.table = session.allocate_pinned((max_batch * ROW.size,), np.uint8)
        self.results = session.allocate_pinned((max_batch, result_words(spec)), np.int32)
        self._table, self._results = session.allocate(self.table.nbytes), session.allocate(self.results.nbytes)
        self._survivors = session.allocate(8 * max_batch * len(spec.labels) * spec.max_detections)
        self._classes: Mask | None = None
        self._ignored = session.allocate(len(spec.labels))
        priors = make_priors(spec)
        self._priors = session.allocate(priors.nbytes)
        session.upload(self._priors, priors)
        session.synchronise()
        self._marks = [session.new_event() for _ in range(len(STAGES) + 1)]
        self._graphs: dict[tuple[int, bool], Any] = {}
        self._captures: Counter[tuple[int, bool]] = Counter()
        self._executor = make_executor(session)
        session.on_close(self._executor.close)

    def choose_classes(self, classes: Mask | None) -> None:
        """[C] marks those that later runs may detect, and None is all. It stays as it is while in use."""
        if classes is not self._classes:
            ignored = np.zeros(len(self._spec.labels), np.bool_) if classes is None else ~classes
            self._session.upload(self._ignored, ignored)
            self._session.synchronise()
            self._classes = classes

    def start(self, batch: int, timed: bool) -> None:
        graph = self._graphs.get((batch, timed))
        if graph is None and self._captures[batch, timed] < MAX_CAPTURES:
            self._captures[batch, timed] += 1
            graph = self._graphs[batch, timed] = self._session.replayable(partial(self._enqueue, batch, timed))
        if graph is None:
            self._enqueue(batch, timed)
        else:
            self._session.replay(graph)

    def stage_ms(self) -> dict[str, float]:
        """The stages of the last timed run, which must have finished."""
        return {
            stage: self._session.elapsed_ms(*marks) for stage, marks in zip(STAGES, pairwise(self._marks), strict=True)
        }

    def read_outputs(self, batch: int) -> tuple[Floats, Floats]:
        """The network's own outputs from the last run."""
        _, offsets, scores = (np.empty((batch, *shape), np.float32) for shape in self._spec.tensor_shapes.values())
        self._session.download(offsets, self._tensors.offsets)
        self._session.download(scores, self._tensors.scores)
        self._session.synchronise()
        return offsets, scores

    def _enqueue(self, batch: int, timed: bool) -> None:
        for index, stage in enumerate((self._preprocess, self._network, self._postprocess, self._download)):
            if timed:
                self._session.record(self._marks[index])
            stage(batch)
        if timed:
            self._session.record(self._marks[-1])

    def _preprocess(self, batch: int) -> None:
        width, height = self._spec.width, self._spec.height
        self._session.upload(self._table, self.table[: batch * ROW.size])
        grid = math.ceil(width * height / RESIZE_THREADS), batch
        self._launch("resize_frames", grid, RESIZE_THREADS, self._table, self._tensors.images, width, height)

    def _network(self, batch: int) -> None:
        self._executor.enqueue(batch, self._tensors, self._session.stream)

    def _postprocess(self, batch: int) -> None:
        spec, launch, classes = self._spec, self._launch, len(self._spec.labels)
        priors = 0 if spec.corner_count else self._priors
        inputs = self._table, self._tensors.offsets, priors, spec.prior_count, classes
        decoding = *inputs, *spec.variances, spec.max_detections, self._survivors
        selecting = self._tensors.scores, spec.top_k, nms_margin(spec), self._ignored
        launch("suppress_by_class", (classes, batch), SELECT_THREADS, *decoding, *selecting)
        launch("collect_detections", (1, batch), SELECT_THREADS, *decoding, self._results)

    def _download(self, batch: int) -> None:
        self._session.download(self.results[:batch], self._results)

    def _launch(self, kernel: str, grid: tuple[int, int], threads: int, *arguments: float) -> None:
        self._session.launch(self._kernels[kernel], grid, threads, *arguments)
