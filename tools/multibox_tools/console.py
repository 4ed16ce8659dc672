"""Printing. Results go to standard output; progress and notices go to standard error."""

import json
import logging
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import click
import msgspec
from rich import box
from rich.console import Console
from rich.table import Table

PIPED_WIDTH = 4096  # a pipe has no edge to wrap at


class Footer:
    """Lines that stay at the foot of the terminal, below whatever any thread prints."""

    def __init__(self) -> None:
        self._text = ""
        self._lock = threading.RLock()

    def show(self, text: str) -> None:
        """No line may be so long that it wraps. Empty text removes the footer."""
        with self._lock:
            erase = "\r" + "\x1b[A" * self._text.count("\n") + "\x1b[J" if self._text else ""
            self._text = text
            click.echo(erase + text, nl=False, err=True)

    def print_above(self, line: str, err: bool) -> None:
        with self._lock:
            text = self._text
            self.show("")
            click.echo(line, sys.stderr if err else None)  # click's own stream would go around train's bar
            self.show(text)


footer = Footer()


def console(stderr: bool = False) -> Console:
    """Markup is off, so that labels and paths with brackets stay text."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else PIPED_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


@contextmanager
def working(text: str) -> Iterator[None]:
    """Says so at the foot of a terminal. Nothing spins: the thread that drew it would show in bench's times."""
    terminal = console(stderr=True)
    if sys.stderr.isatty() and not (terminal.is_dumb_terminal or terminal.legacy_windows):
        footer.show(f"{text}...")
    try:
        yield
    finally:
        footer.show("")


def print_line(text: str) -> None:
    """Flushed at once."""
    if sys.stdout.isatty():
        footer.print_above(text, err=False)
    else:
        click.echo(text)


def print_json(value: object) -> None:
    print_line(json.dumps(msgspec.to_builtins(value)))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns are text, and the rest are figures. With empty headers, there is no header row."""
    table = Table(box=box.SIMPLE_HEAD, show_header=any(headers), show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index, header in enumerate(headers):
        table.add_column(header, justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    terminal = console()
    with terminal.capture() as drawn:
        terminal.print(table)
    print_line("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def shortened(name: str, room: int) -> str:
    """Paths and URLs differ at their ends, so the start goes."""
    return name if len(name) <= room else f"...{name[3 - room :]}"


def notice(text: str) -> None:
    footer.print_above(text, err=True)


class NoticeHandler(logging.Handler):
    def __init__(self, censor: Callable[[str], str]) -> None:
        super().__init__(logging.WARNING)
        self._censor = censor
        self.errors = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.errors += record.levelno >= logging.ERROR
        notice("Error: " * (record.levelno >= logging.ERROR) + self._censor(record.getMessage()))
