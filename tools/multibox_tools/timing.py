"""Timing several things fairly on a machine whose speed drifts."""

from collections.abc import Callable, Sequence
from time import perf_counter

ROUNDS = 10
SETTLING_SHARE = 0.2  # of each turn: the previous one's threads are still spinning, and its data fills the caches


def take_turns(calls: Sequence[Callable[[], object]], seconds: float) -> list[list[float]]:
    """Each function's times in milliseconds, from short turns that add up to about `seconds` each."""
    times: list[list[float]] = [[] for _ in calls]
    turn = seconds / ROUNDS
    for _ in range(ROUNDS):
        for call, record in zip(calls, times, strict=True):
            _repeat(call, turn * SETTLING_SHARE)
            record += _repeat(call, turn * (1 - SETTLING_SHARE))
    return times


def _repeat(call: Callable[[], object], seconds: float) -> list[float]:
    times: list[float] = []
    deadline = perf_counter() + seconds
    while not times or perf_counter() < deadline:
        start = perf_counter()
        call()
        times.append((perf_counter() - start) * 1000)
    return times
