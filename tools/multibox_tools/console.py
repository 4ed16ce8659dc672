"""Printing. Results go to standard output; progress and notices go to standard error."""

import json
import logging
import sys
from collections.abc import Iterable, Sequence

import click
import msgspec
from rich import box
from rich.console import Console
from rich.table import Table

PIPED_WIDTH = 4096  # a pipe has no edge to wrap at


def console(stderr: bool = False) -> Console:
    """Markup is off, so that labels and paths with brackets stay text."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else PIPED_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def print_json(value: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value)))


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
    click.echo("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def notice(text: str) -> None:
    click.echo(text, err=True)


class NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(record.getMessage())
