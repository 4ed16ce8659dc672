"""Watching a stream of the cameras in `cameras.py`: the measurements that tests assert and benchmarks print."""

import threading
import time
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from multibox.errors import SourceError
from multibox.video.inbox import STALLED_SECONDS
from support.cameras import FPS, read_number

TOO_SLOW = 10 / FPS  # seconds a result, for a consumer ten times too slow


class Seen(NamedTuple):
    """number: the one in the picture. age: seconds from its drawing to its result."""

    source: str
    index: int
    timestamp: float
    number: int
    age: float
    size: tuple[int, int]


def watch(stream, until, pause=0.0, seconds=20):
    """The results up to when `until(results)` holds, taking `pause` seconds over each."""
    seen, deadline = [], time.monotonic() + seconds
    while not until(seen):
        assert time.monotonic() < deadline, stream.status()
        assert not stream.closed, stream.status()
        if result := stream.poll(0.05):
            now, number, size = time.monotonic(), read_number(result.frame), result.frame.shape[1::-1]
            seen.append(Seen(result.source, result.index, result.timestamp, number, now - number / FPS, size))
            time.sleep(pause)
    return seen


def watch_for(stream, seconds, pause=0.0):
    end = time.monotonic() + seconds
    return watch(stream, lambda _: time.monotonic() > end, pause, seconds + 20)


def watch_each(stream, count=1, names=None):
    """Until each source has given `count` more results."""
    wanted = Counter(dict.fromkeys(names or stream.status(), count))
    return watch(stream, lambda seen: Counter(one.source for one in seen) >= wanted)


def ages_when_slow(stream, seconds):
    """From the first result on, for a consumer ten times too slow."""
    return [one.age for one in watch(stream, lambda seen: len(seen) >= seconds / TOO_SLOW, TOO_SLOW, seconds + 20)]


def restart(server, stream, down_seconds):
    """Kills the server. Gives the seconds from its restart to a new frame's result, and every result meanwhile."""
    seen = watch_each(stream, 5)
    server.kill()
    seen += watch_for(stream, down_seconds)
    start = time.monotonic()
    server.start()
    seen += watch(stream, lambda new: new and new[-1].number / FPS > start)
    return time.monotonic() - start, seen


def rates_around_freeze(server, stream, frozen, seconds):
    """Each other camera's results a second, before and after one is frozen. It stays frozen."""

    def rates(span):
        counts = Counter(one.source for one in watch_for(stream, span))
        return {name: counts[name] / span for name in stream.status() if name != frozen}

    watch_each(stream, 3)
    before = rates(seconds)
    server.cameras[frozen].freeze()
    return before, rates(max(seconds, STALLED_SECONDS + 0.5))


def stream_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("multibox-")]


def seconds_to_close(stream):
    start = time.monotonic()
    stream.close()
    return time.monotonic() - start


def is_rising(values):
    return all(earlier < later for earlier, later in pairwise(values))


def failure(detector, source):
    """The error that a source gives in place of its first result."""
    with detector.stream(source) as stream:
        try:
            stream.poll(20)
        except SourceError as error:
            return error
    raise AssertionError(f"No error: {stream.status()}")
