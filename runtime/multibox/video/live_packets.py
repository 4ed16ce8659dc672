"""Receiving a live source's packets as they come, so that a slow decoder leaves no backlog in the network's buffers."""

import threading
import time
from collections import deque
from collections.abc import Generator, Iterator

from multibox.video.containers import Packet, interrupt_on
from multibox.video.inbox import Inbox

# Seconds that the oldest packet may have waited. Decoding can only start again at a keyframe, so one is worth jumping
# to early; without one at hand, giving up means no frames until the next.
JUMP_SECONDS, GIVE_UP_SECONDS = 0.2, 1.0
MAX_PAUSE_SECONDS = 5.0  # in a paced source, a longer step is a break in its clock


class LivePackets:
    """A source that is there all at once, or comes in bursts, plays at its own speed if given a frame's `period`."""

    def __init__(self, packets: Iterator[Packet], inbox: Inbox, period: float | None) -> None:
        self._packets, self._inbox, self._period = packets, inbox, period
        self._waiting: deque[tuple[Packet, float]] = deque()
        self._given_up = 0
        self._changed = threading.Condition()
        self._stop = threading.Event()
        self._ended = False
        self._error: Exception | None = None
        self._awaiting_keyframe = False
        self._clock_offset: float | None = None

    def __iter__(self) -> Generator[tuple[Packet, float], None, None]:
        """Each packet with its time of arrival, by `time.monotonic`."""
        receiver = threading.Thread(target=self._receive, name="multibox-receive", daemon=True)
        receiver.start()
        try:
            while not self._inbox.stop.is_set():
                with self._changed:
                    if not self._changed.wait_for(lambda: self._waiting or self._ended, 0.1):
                        continue
                    if not self._waiting:
                        break
                    oldest, given_up, self._given_up = self._waiting.popleft(), self._given_up, 0
                self._inbox.count_undecoded(given_up)  # not sooner: the frame in the decoder came before them
                yield oldest
            if self._error:
                raise self._error
        finally:
            self._stop.set()
            receiver.join()  # the container must not be closed under it
            self._error = None  # its traceback holds this object

    def _receive(self) -> None:
        interrupt_on(self._stop)
        try:
            seconds = 0.0
            for packet in self._packets:
                if self._period and packet.size:
                    seconds = (
                        seconds + self._period if packet.dts is None else packet.dts * float(packet.time_base or 0)
                    )
                    self._await_time(seconds)
                if self._stop.is_set():
                    break
                self._keep(packet, time.monotonic())
        except Exception as error:  # raised again in the decoder's thread
            self._error = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify()

    def _await_time(self, seconds: float) -> None:
        now = time.monotonic()
        if self._clock_offset is None or abs(seconds + self._clock_offset - now) > MAX_PAUSE_SECONDS:
            self._clock_offset = now - seconds
        self._stop.wait(max(0, seconds + self._clock_offset - now))

    def _keep(self, packet: Packet, now: float) -> None:
        with self._changed:
            behind = now - self._waiting[0][1] if self._waiting else 0
            if behind > (JUMP_SECONDS if packet.is_keyframe else GIVE_UP_SECONDS):
                self._given_up += len(self._waiting)
                self._waiting.clear()
                self._awaiting_keyframe = True
            if self._awaiting_keyframe and not packet.is_keyframe and packet.size:
                self._given_up += 1
                return
            self._awaiting_keyframe = False
            self._waiting.append((packet, now))
            self._changed.notify()
