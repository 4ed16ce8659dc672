"""Where one source's frames wait to be detected, and its counts are kept."""

import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from multibox.video.pictures import Picture
from multibox.video.results import SourceStatus, State
from multibox.video.sources import Feed
from multibox.video.timing import RateCap, Timeline

WAITING_FRAMES = 4  # of a source that is not live
STALLED_SECONDS = 2.0


class Captured(NamedTuple):
    """stamp: seconds on the source's own clock. period: its usual seconds a frame. arrival: by `time.monotonic`."""

    picture: Picture
    stamp: float | None = None
    period: float | None = None
    arrival: float | None = None
    path: Path | None = None


class Queued(NamedTuple):
    picture: Picture
    number: int
    timestamp: float | None
    arrival: float | None
    path: Path | None


class Inbox:
    """A live source's newest frame replaces the one that waits. Any other source waits for room.

    `lock` is the whole stream's, and `announce` is called under it when a frame has come or the source has ended.
    """

    def __init__(self, feed: Feed, lock: threading.RLock, announce: Callable[["Inbox"], None]) -> None:
        self.feed, self.live = feed, feed.live
        self.stop = threading.Event()
        self.waiting: deque[Queued] = deque()
        self.in_work = 0  # frames taken from here and not yet yielded
        self.total: int | None = None
        self.results = self.dropped = self.skipped = self.reconnects = 0
        self.lag: float | None = None
        self.state: State = "connecting"
        self.error: str | None = None
        self.frames_seen = 0
        self._room, self._announce = threading.Condition(lock), announce
        self._timeline = Timeline()
        self._cap = RateCap(feed.source.max_fps) if feed.source.max_fps else None
        self._last_arrival = 0.0

    def put(self, captured: Captured) -> None:
        self._last_arrival = time.monotonic()
        arrival = (captured.arrival or self._last_arrival) if self.live else None
        timestamp = None
        if self.live or captured.period:
            timestamp = self._timeline.place(captured.stamp, captured.period or 0, arrival)
        elif self.feed.source.max_fps and self.frames_seen:
            self.stop.wait(1 / self.feed.source.max_fps)  # with no clock to thin the frames by, they are slowed
        with self._room:
            number = self.frames_seen
            self.frames_seen += 1
            self.state = "running"
            if self._cap and timestamp is not None and not self._cap.passes(timestamp):
                self.skipped += 1
                return
            if self.live:
                self.dropped += len(self.waiting)
                self.waiting.clear()
            self._room.wait_for(lambda: len(self.waiting) < WAITING_FRAMES or self.stop.is_set())
            if not self.stop.is_set():
                self.waiting.append(Queued(captured.picture, number, timestamp, arrival, captured.path))
                self._announce(self)

    def take(self) -> Queued:
        with self._room:
            self._room.notify()
            return self.waiting.popleft()

    def count_undecoded(self, frames: int) -> None:
        """Live frames that were given up before decoding."""
        with self._room:
            self.frames_seen += frames
            self.dropped += frames

    def lose_connection(self, error: str) -> None:
        with self._room:
            self.state, self.error = "reconnecting", error
            self._timeline.forget_clock()

    def end(self) -> None:
        with self._room:
            self.state = "ended"
            self._announce(self)

    def close(self) -> None:
        with self._room:
            self.stop.set()
            self.waiting.clear()
            self._room.notify_all()

    def status(self) -> SourceStatus:
        with self._room:
            state = self.state
            if state == "ended" and (self.waiting or self.in_work) and not self.stop.is_set():
                state = "running"
            elif state == "ended" and self.error:
                state = "failed"
            elif state == "running" and not self.waiting and time.monotonic() - self._last_arrival > STALLED_SECONDS:
                state = "stalled"
            counts = self.results, self.total, self.dropped, self.skipped, self.reconnects
            return SourceStatus(state, self.live, *counts, self.lag, self.error)
