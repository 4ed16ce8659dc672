"""A backend that keeps preprocessing, the network, decoding and NMS on the GPU."""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from multibox.arrays import Floats, Pixels
from multibox.cuda.device_arrays import DeviceArray, check_gpu, read_device_array
from multibox.cuda.program import Executor, Program
from multibox.cuda.session import Session
from multibox.cuda.table import Row, device_row, unpack_results, uploaded_row
from multibox.detections import Detections
from multibox.devices import Gpu
from multibox.errors import DeviceError, ImageError, OptionError
from multibox.frames import Frame, HostFrame
from multibox.host_pipeline import batched
from multibox.postprocess import Thresholds
from multibox.preprocess import Prepared, preprocess
from multibox.spec import ModelSpec

NOTHING_PASSES = Thresholds(score=float("inf"), iou=1)


@dataclass(slots=True)
class _Job:
    """A batch on the GPU. Its rows keep the frames' memory alive until `found` is set."""

    rows: list[Row]
    found: list[Detections] | None = None


class CudaPipeline:
    """One batch runs at a time. Meanwhile the next, from any thread, is resized and uploaded to a second buffer."""

    def __init__(
        self, spec: ModelSpec, gpu: Gpu, name: str, max_batch: int, make_executor: Callable[[Session], Executor]
    ) -> None:
        self.spec, self.name, self.device = spec, name, str(gpu)
        self.threads: int | None = None
        self.gpu, self._max_batch = gpu, max_batch
        self._lock = threading.RLock()
        self._running: _Job | None = None
        self._session = Session(gpu)
        self._release = weakref.finalize(self, _release, self._lock, self._session)  # also runs at interpreter exit
        try:
            with self._session.context:
                self._program = Program(self._session, spec, max_batch, make_executor)
                shape = max_batch, spec.height, spec.width, 3
                pinned = [self._session.allocate_pinned(shape, np.uint8) for _ in range(2)]
                self._staging = [(host, self._session.allocate(host.nbytes)) for host in pinned]
                self._session.synchronise()
        except BaseException:
            self.close()
            raise

    def detect(self, frames: Iterable[Frame], thresholds: Thresholds) -> list[Detections]:
        jobs = []
        try:
            for batch in batched(map(self._prepare, frames), self._max_batch):
                with self._active():
                    jobs.append(self._submit(batch, thresholds))
        finally:  # also after an error: the caller may free its frames as soon as we return
            if jobs and jobs[-1].found is None:
                with self._active():
                    if self._running is jobs[-1]:
                        self._finish()
        found = []
        for job in jobs:
            if job.found is None:
                raise DeviceError(f"{self.device} failed while running this batch. Restart the process.")
            found += job.found
        return found

    def time_stages(self, frames: Sequence[Frame], thresholds: Thresholds) -> dict[str, float]:
        """`prepare` is the host's share, by the wall clock. The rest are timed on the GPU, with events."""
        total: Counter[str] = Counter()
        for chunk in batched(frames, self._max_batch):
            start = perf_counter()
            batch = [self._prepare(frame) for frame in chunk]
            total.update({"prepare": (perf_counter() - start) * 1000})
            with self._active():
                self._submit(batch, thresholds, timed=True)
                self._finish()
                total.update(self._program.stage_ms())
        return dict(total)

    def infer(self, images: Pixels) -> tuple[Floats, Floats]:
        if images.shape[1:] != self._staging[0][0].shape[1:] or images.dtype != np.uint8 or not len(images):
            raise ImageError(f"infer takes uint8 [B,{self.spec.height},{self.spec.width},3], not {images.shape}.")
        outputs = []
        for batch in batched((self._prepare(HostFrame(image, bgr=False)) for image in images), self._max_batch):
            with self._active():
                self._submit(batch, NOTHING_PASSES)
                self._finish()
                outputs.append(self._program.read_outputs(len(batch)))
        offsets, scores = map(np.concatenate, zip(*outputs, strict=True))
        return offsets, scores

    def close(self) -> None:
        with self._lock:
            self._release()
            self._running = None

    @contextmanager
    def _active(self) -> Iterator[None]:
        with self._lock:
            if not self._release.alive:
                raise OptionError("This backend is closed. Open the model again.")
            with self._session.context:
                yield

    def _prepare(self, frame: Frame) -> Prepared | Row:
        if isinstance(frame, HostFrame):
            return preprocess(frame, self.spec)  # faster than uploading the whole frame: see docs/performance.md
        return device_row(frame, self.spec, self._read)

    def _read(self, source: Any) -> DeviceArray:
        array = read_device_array(source, self.gpu.ordinal, self._session.upload_stream)
        if (gpu := array.gpu) is None:
            with self._active():
                gpu = self._session.owner_of(array.address)
        check_gpu(gpu, self.gpu.ordinal)
        return array

    def _submit(self, batch: list[Prepared | Row], thresholds: Thresholds, timed: bool = False) -> _Job:
        try:
            rows = [one if isinstance(one, Row) else self._upload(one, index) for index, one in enumerate(batch)]
            self._finish()  # only now, so that the uploads ran beside the previous batch
            self._program.choose_classes(thresholds.classes)
            for index, row in enumerate(rows):
                row.pack_into(self._program.table, index, thresholds)
            producers = {array.stream for row in rows for array in row.arrays}
            if any(isinstance(one, Prepared) for one in batch):
                producers.add(self._session.upload_stream)
            for stream in producers:
                self._session.wait_for(stream)
            self._staging.reverse()
            self._program.start(len(rows), timed)
        except BaseException:
            self._session.drain()  # half-queued work must not meet the next batch's table
            raise
        self._running = _Job(rows)
        return self._running

    def _upload(self, frame: Prepared, index: int) -> Row:
        pinned, base = self._staging[0]
        pinned[index] = frame.image
        address = base + index * frame.image.nbytes
        self._session.upload(address, pinned[index], stream="upload")
        return uploaded_row(address, frame.placement, self.spec)

    def _finish(self) -> None:
        """Wait for the running batch, whoever submitted it, and keep its detections."""
        job, self._running = self._running, None
        if job:
            self._session.synchronise()
            job.found = unpack_results(self._program.results[: len(job.rows)], self.spec)
            job.rows = []


def _release(lock: "threading.RLock", session: Session) -> None:
    with lock, suppress(DeviceError):  # on a failed GPU, the driver frees everything with the process
        session.close()
