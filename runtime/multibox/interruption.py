"""Holding back Ctrl-C and SIGTERM until the work in hand is saved."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

REPEAT_SECONDS = 0.5

_unwinding_blocks: set[object] = set()  # they may end in any order


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Where SIGTERM would kill the process outright, it raises SystemExit(143), so that `finally` blocks run."""
    block = object()
    if _in_main_thread() and signal.getsignal(signal.SIGTERM) in (signal.SIG_DFL, _unwind):
        signal.signal(signal.SIGTERM, _unwind)
        _unwinding_blocks.add(block)
    try:
        yield
    finally:
        _unwinding_blocks.discard(block)
        if not _unwinding_blocks and _in_main_thread() and signal.getsignal(signal.SIGTERM) is _unwind:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _unwind(number: int, _frame: object) -> None:
    raise SystemExit(128 + number)


def _in_main_thread() -> bool:
    """No other may set a handler."""
    return threading.current_thread() is threading.main_thread()


@contextmanager
def deferring_stop() -> Iterator[threading.Event]:
    """The first signal sets the event, and takes its usual course when the block ends. A second does so at once."""
    stopping = threading.Event()
    received: list[tuple[int, float]] = []
    usual = {}
    if _in_main_thread():
        usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    usual = {number: handler for number, handler in usual.items() if handler not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def defer(number: int, _frame: object) -> None:
        # torchrun passes on the Ctrl-C that a terminal has already sent to every process.
        if received and time.monotonic() - received[0][1] > REPEAT_SECONDS:
            restore()
            signal.raise_signal(received.pop()[0])
        elif not received:
            received.append((number, time.monotonic()))
            stopping.set()

    for number in usual:
        signal.signal(number, defer)
    try:
        yield stopping
    finally:
        restore()
        if received:
            signal.raise_signal(received[0][0])
