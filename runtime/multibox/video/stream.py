"""The object that `Detector.stream` returns."""

import logging
import threading
import time
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from multibox.detections import Detections
from multibox.devices import Gpu, thread_count
from multibox.errors import SourceError
from multibox.video.dispatch import Dispatcher, Job, Plan
from multibox.video.inbox import Inbox
from multibox.video.reading import Reading, read
from multibox.video.results import Result, SourceStatus
from multibox.video.sources import Feed

log = logging.getLogger("multibox")

MAX_OPEN_FILES = 16  # the rest wait their turn
MAX_LISTED_FAILURES = 5
READER_STOP_SECONDS = 1.0  # nothing can interrupt a caller's own iterable, or a name lookup
WORKER_STOP_SECONDS = 60.0
WAKE_SECONDS = 0.25  # Windows delivers Ctrl-C only between waits


class Stream:
    """Results, in each source's order. Leaving a loop over it closes it; so do `close` and `with`.

    A source that fails is logged and the others go on. Once all have ended, a `SourceError` names what failed.
    """

    def __init__(self, feeds: Sequence[Feed], plan: Plan, bgr: bool, decoding_gpu: Gpu | None) -> None:
        self._dispatcher = dispatcher = Dispatcher(feeds, plan)
        self._failures = _Failures()
        self._inputs = tuple(path for feed in feeds for path in feed.paths)
        files = deque(inbox for inbox in dispatcher.inboxes if inbox.feed.paths and not inbox.live)
        others = [inbox for inbox in dispatcher.inboxes if not inbox.feed.paths or inbox.live]
        open_files = min(len(files), MAX_OPEN_FILES)
        threads = -(-thread_count(None) // (open_files + len(others)))
        reading = Reading(len(feeds) == 1, bgr, threads, decoding_gpu, self._failures.add)
        readers = [_start("read", partial(read, inbox, reading)) for inbox in others]
        readers += [_start("read", partial(_read_in_turn, files, reading)) for _ in range(open_files)]
        workers = [_start("detect", dispatcher.work) for _ in range(plan.workers)]
        # No thread holds this object, so dropping it stops them too.
        self._stop = weakref.finalize(self, _stop, dispatcher, readers, workers)

    def __iter__(self) -> Iterator[Result]:
        try:
            while result := self._next():
                yield result
        finally:
            self.close()

    async def __aiter__(self) -> AsyncIterator[Result]:
        import asyncio  # slow to import, and an application that gets here has done so
        from concurrent.futures import ThreadPoolExecutor

        loop = asyncio.get_running_loop()
        waiter = ThreadPoolExecutor(1, "multibox-await")  # waiting can take days: not in the application's pool
        try:
            while result := await loop.run_in_executor(waiter, self._next):
                yield result
        finally:
            self.close()  # not awaited: a second cancellation would leave threads running
            waiter.shutdown()

    def __next__(self) -> Result:
        if result := self._next():
            return result
        raise StopIteration

    def poll(self, seconds: float) -> Result | None:
        """The next result, or None if there is none within `seconds` or the stream is `closed`."""
        deadline = time.monotonic() + seconds
        while self._dispatcher.wait(max(0, deadline - time.monotonic())):
            if job := self._dispatcher.next_job():
                if result := self._result(job):
                    return result
            elif self._dispatcher.exhausted:
                ran_out = not self.closed
                self.close()
                if ran_out:
                    self._failures.check()
                break
        return None

    def status(self) -> dict[str, SourceStatus]:
        """By each source's name. Any thread may ask."""
        return {inbox.feed.name: inbox.status() for inbox in self._dispatcher.inboxes}

    @property
    def closed(self) -> bool:
        return self._dispatcher.closed

    def close(self) -> None:
        """Stop every thread. Any thread may call it, and a loop over the stream then ends."""
        self._stop()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _next(self) -> Result | None:
        while not self.closed:
            if result := self.poll(WAKE_SECONDS):
                return result
        return None

    def _result(self, job: Job) -> Result | None:
        inbox, frame = job.inbox, job.frame
        if not isinstance(job.outcome, Detections):
            assert job.outcome is not None
            if job.fatal or not frame.path:  # a video's next frame would fare no better
                self.close()
                raise job.outcome
            self._failures.add(inbox, job.outcome)
            return None
        inbox.results += 1
        received = None
        if frame.arrival is not None:
            inbox.lag = time.monotonic() - frame.arrival
            received = time.time() - inbox.lag
        name, index = (str(frame.path), 0) if inbox.feed.is_stills else (inbox.feed.name, frame.number)
        return Result(name, index, frame.timestamp, received, frame.path, job.outcome, frame.picture, self._inputs)


class _Failures:
    def __init__(self) -> None:
        self._first: list[Exception] = []
        self._count = 0

    def add(self, inbox: Inbox, error: Exception) -> None:
        log.error("%s", error)
        inbox.error = str(error)
        self._count += 1
        if len(self._first) < MAX_LISTED_FAILURES:
            self._first.append(error)

    def check(self) -> None:
        if self._first:
            more = self._count - len(self._first)
            lines = [*map(str, self._first), *[f"{more:,} more failed."] * (more > 0)]
            raise SourceError("\n".join(lines)) from self._first[0].__cause__


def _start(role: str, work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=f"multibox-{role}", daemon=True)
    thread.start()
    return thread


def _read_in_turn(inboxes: deque[Inbox], reading: Reading) -> None:
    while True:
        try:
            inbox = inboxes.popleft()
        except IndexError:
            return
        read(inbox, reading)


def _stop(dispatcher: Dispatcher, readers: list[threading.Thread], workers: list[threading.Thread]) -> None:
    dispatcher.close()
    start = time.monotonic()
    for threads, seconds in ((readers, READER_STOP_SECONDS), (workers, WORKER_STOP_SECONDS)):
        for thread in threads:
            with suppress(RuntimeError):  # it is this very thread
                thread.join(max(0, start + seconds - time.monotonic()))
