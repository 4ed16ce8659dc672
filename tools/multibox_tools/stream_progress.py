"""How a stream's sources are doing: rows at the foot of a terminal, and a summary at the end."""

import sys
import time
from collections import deque
from collections.abc import Mapping
from datetime import timedelta

from rich.progress_bar import ProgressBar
from rich.table import Table

from multibox import SourceStatus
from multibox_tools.console import console, footer, shortened

Status = Mapping[str, SourceStatus]
RATE_UPDATES = 12  # frames a second is over this many of the latest
BAR_WIDTH, FIGURES_WIDTH = 20, 60
MARGIN = 3  # columns: a terminal's own ^C must not wrap the last row


class StreamProgress:
    def __init__(self) -> None:
        self._start = time.monotonic()
        self._history: deque[tuple[float, Status]] = deque([(self._start, {})], RATE_UPDATES)

    def update(self, status: Status) -> None:
        terminal = console(stderr=True)
        if not sys.stderr.isatty() or terminal.is_dumb_terminal or terminal.legacy_windows:
            return
        now, (then, earlier) = time.monotonic(), self._history[0]
        self._history.append((now, status))
        active = [name for name, one in status.items() if one.live or one.state not in ("connecting", "ended")]
        table = Table.grid(padding=(0, 1))
        for _ in range(3):
            table.add_column(no_wrap=True)
        room = max(12, terminal.width - MARGIN - FIGURES_WIDTH)
        for name in active[: max(1, terminal.height // 2)]:
            one, before = status[name], earlier.get(name)
            rate = (one.results - (before.results if before else 0)) / (now - then)
            table.add_row(shortened(name, room), *(_live_cells(one, rate) if one.live else _file_cells(one, rate)))
        if len(status) > table.row_count:
            ended = sum(one.state in ("ended", "failed") for one in status.values())
            table.add_row("in all", _bar(ended, len(status)), f"{ended:,} of {len(status):,} sources done")
        with terminal.capture() as drawn:
            terminal.print(table, width=terminal.width - MARGIN)
        footer.show(drawn.get().rstrip("\n"))

    def close(self) -> None:
        footer.show("")

    def summary(self, status: Status) -> list[str]:
        seconds, frames = time.monotonic() - self._start, sum(one.results for one in status.values())
        lines = [
            f"{name}: {one.results:,} frame(s)" + f", {one.skipped:,} skipped" * bool(one.skipped) + _losses(one)
            for name, one in status.items()
            if one.results or one.live
        ]
        return [*lines, f"{frames:,} frame(s) in {seconds:.1f} s, {frames / seconds:.1f} a second."]


def _live_cells(one: SourceStatus, rate: float) -> tuple[str, str]:
    lag = "" if one.lag is None or one.state != "running" else f", lag {one.lag * 1000:.0f} ms"
    return one.state, f"{rate:.1f} fps{lag}{_losses(one)}"


def _file_cells(one: SourceStatus, rate: float) -> tuple[ProgressBar | str, str]:
    done = one.results + one.skipped
    if not one.total or one.state == "failed":
        return one.state, f"{done:,} frames, {rate:.1f} fps"
    total = max(one.total, done)  # some files' totals are estimates
    left = f", {timedelta(seconds=round((total - done) * one.results / done / rate))} left" if rate else ""
    return _bar(done, total), f"{done:,}/{total:,}, {rate:.1f} fps{left}"


def _bar(done: int, total: int) -> ProgressBar:
    return ProgressBar(total, done, width=BAR_WIDTH)


def _losses(one: SourceStatus) -> str:
    return f", {one.dropped:,} dropped, {one.reconnects:,} reconnect(s)" if one.live else ""
