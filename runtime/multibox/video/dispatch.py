"""Sharing one model among sources: fairly, in order, and never far ahead of whoever takes the results."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from multibox.detections import Detections
from multibox.errors import ImageError
from multibox.frames import Frame
from multibox.spec import ModelSpec
from multibox.video.inbox import Inbox, Queued
from multibox.video.sources import Feed

STALE_SECONDS = 0.1  # a live result that has waited this long is replaced by one of the newest frame


class Plan(NamedTuple):
    """How to keep a backend busy: `workers` threads, each calling `detect` on up to `batch` frames that are ready."""

    detect: Callable[[Iterable[Frame]], list[Detections]]
    spec: ModelSpec
    workers: int
    batch: int


@dataclass(slots=True)
class Job:
    """`outcome` is None while it runs. An error that is not `fatal` is this frame's alone."""

    inbox: Inbox
    frame: Queued
    outcome: Detections | Exception | None = None
    fatal: bool = False
    stale_at: float = 0.0


class Dispatcher:
    """Sources take turns, a frame each. A live one has at most one frame in work, so that it is always the newest."""

    def __init__(self, feeds: Sequence[Feed], plan: Plan) -> None:
        self._plan = plan
        self._lock = threading.RLock()
        self._work, self._ready = threading.Condition(self._lock), threading.Condition(self._lock)
        self.inboxes = [Inbox(feed, self._lock, self._announce) for feed in feeds]
        self._unfinished = set(self.inboxes)
        self._turns: dict[Inbox, None] = {}  # an ordered set of those with a frame to take
        self._jobs: deque[Job] = deque()
        self._max_jobs = 2 * max(plan.workers, plan.batch)
        self.closed = False

    def work(self) -> None:
        """A worker thread's whole life."""
        while jobs := self._take():
            self._run(jobs)
            del jobs  # or an idle worker would hold its last frames

    def wait(self, seconds: float) -> bool:
        """Whether a job is done, or none will come."""
        with self._lock:
            return self._ready.wait_for(lambda: self._has_outcome() or self.closed or not self._unfinished, seconds)

    @property
    def exhausted(self) -> bool:
        return self.closed or not self._unfinished

    def next_job(self) -> Job | None:
        """The oldest job, if it is done."""
        with self._lock:
            if not self._has_outcome():
                return None
            job = self._jobs.popleft()
            inbox = job.inbox
            if stale := inbox.live and inbox.waiting and not job.fatal and time.monotonic() > job.stale_at:
                job = Job(inbox, inbox.take())
                inbox.dropped += 1
        try:
            if stale:
                self._run([job])
        finally:
            with self._lock:
                inbox.in_work -= 1
                self._announce(inbox)
        return job

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self._jobs.clear()
            for inbox in self.inboxes:
                inbox.close()
            self._work.notify_all()
            self._ready.notify_all()

    def _has_outcome(self) -> bool:
        return bool(self._jobs) and self._jobs[0].outcome is not None

    def _announce(self, inbox: Inbox) -> None:
        self._give_turn(inbox)
        if self._can_take():
            self._work.notify()
        if inbox.state == "ended" and not inbox.waiting and not inbox.in_work:
            self._unfinished.discard(inbox)
            self._ready.notify_all()

    def _give_turn(self, inbox: Inbox) -> None:
        if inbox.waiting and not (inbox.live and inbox.in_work):
            self._turns[inbox] = None

    def _can_take(self) -> bool:
        return bool(self._turns) and len(self._jobs) < self._max_jobs and not self.closed

    def _take(self) -> list[Job]:
        """Never waits to fill a batch."""
        jobs: list[Job] = []
        with self._lock:
            self._work.wait_for(lambda: self._can_take() or self.closed)
            while self._can_take() and len(jobs) < self._plan.batch:
                inbox = next(iter(self._turns))
                del self._turns[inbox]
                jobs.append(Job(inbox, inbox.take()))
                self._jobs.append(jobs[-1])
                inbox.in_work += 1
                self._give_turn(inbox)
                if jobs[-1].frame.path:  # reading an image takes long enough to deserve a thread of its own
                    break
            if self._can_take():
                self._work.notify()
        return jobs

    def _run(self, jobs: list[Job]) -> None:
        start = time.monotonic()
        outcomes: dict[int, Detections | Exception] = {}
        frames, fatal = {}, False
        try:
            for index, job in enumerate(jobs):
                try:
                    frames[index] = job.frame.picture.for_network(self._plan.spec)
                except ImageError as error:
                    outcomes[index] = error
            outcomes.update(zip(frames, self._plan.detect(frames.values()), strict=True))
        except Exception as error:  # raised again in the caller's thread
            outcomes, fatal = dict.fromkeys(range(len(jobs)), error), True
        end = time.monotonic()
        with self._lock:
            for index, job in enumerate(jobs):
                job.outcome, job.fatal, job.stale_at = outcomes[index], fatal, end + max(STALE_SECONDS, end - start)
            if self._has_outcome():
                self._ready.notify_all()
