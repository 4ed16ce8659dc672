"""A source's clock: timestamps that always rise, and a cap on frames a second."""

import math

DEFAULT_FPS = 25  # of frames that have no times
TICK = 0.001  # seconds: the least step between two frames
MAX_DRIFT = 2.0  # seconds between a live source's clock and ours
MAX_DISORDER = 1.0  # a clock that goes back further has been restarted, as where recordings were joined


class Timeline:
    """Seconds since the first frame. They follow the source's own clock for as long as that can be believed."""

    def __init__(self) -> None:
        self._last: float | None = None
        self._offset: float | None = None
        self._first_arrival = 0.0

    def forget_clock(self) -> None:
        """A new connection has a new clock."""
        self._offset = None

    def place(self, stamp: float | None, period: float, arrival: float | None) -> float:
        """stamp: the frame's time on the source's clock. period: a frame's usual length. arrival: ours, if live."""
        if self._last is None:
            self._first_arrival, expected = arrival or 0.0, 0.0
        else:
            expected = self._last + period if arrival is None else arrival - self._first_arrival
        seconds = expected
        if stamp is not None:
            lead = math.inf if self._offset is None else stamp + self._offset - expected
            if self._offset is None or (lead < -MAX_DISORDER - period if arrival is None else abs(lead) > MAX_DRIFT):
                if arrival is not None and self._last is not None and expected < self._last:
                    expected = self._last + period  # its clock has run ahead of ours, and time cannot go back
                    self._first_arrival = arrival - expected
                self._offset = expected - stamp
            seconds = stamp + self._offset
        self._last = seconds if self._last is None or seconds > self._last else self._last + TICK
        return self._last


class RateCap:
    """Passes frames evenly, at no more than `fps` on average."""

    def __init__(self, fps: float) -> None:
        self._period, self._due = 1 / fps, 0.0

    def passes(self, seconds: float) -> bool:
        if seconds < self._due - TICK:  # containers round times to a millisecond
            return False
        self._due = (seconds if seconds > self._due + self._period else self._due) + self._period
        return True
