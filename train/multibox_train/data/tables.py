"""CSV files as people and spreadsheets save them."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from multibox.errors import DataError
from multibox_train.data.text import MAX_WHOLE_SET_BYTES, read_start, reading

TABLE_SUFFIXES = (".csv", ".tsv")
SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50
MAX_LINE_LETTERS = 2**17  # the csv module's own limit on a cell
MAX_COLUMNS = 1000
OVERFLOW = "+"  # no column has this name


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    """Bytes that are not UTF-8 are left for `read_rows` to report."""
    return _find_header(read_start(path, 65536).decode(errors="replace").splitlines(), columns) is not None


@contextmanager
def table_lines(path: Path) -> Iterator[Iterator[str]]:
    """Yield its lines, read one at a time. A `csv.Error` in the block becomes a `DataError`."""

    def bounded(text: io.TextIOWrapper) -> Iterator[str]:
        while line := text.readline(MAX_LINE_LETTERS + 1):
            if len(line) > MAX_LINE_LETTERS:
                raise csv.Error(f"a line is over the limit of {MAX_LINE_LETTERS:,} letters")
            yield line

    with reading(path, MAX_WHOLE_SET_BYTES) as file, io.TextIOWrapper(file, "utf-8-sig") as text:
        try:
            yield bounded(text)
        except csv.Error as error:
            raise DataError(f"{path} is not readable CSV ({error}). Save it again as CSV in UTF-8.") from error


def read_rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number, and its cells by column name in lower case. Cells beyond the header are `OVERFLOW`."""
    with table_lines(path) as lines:
        start, separator, line = _find_header(lines, columns) or (0, ",", "")
        header = _names(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        if any(header.count(column) != 1 for column in columns):
            raise DataError(f"{path} has no header row that names each of {', '.join(columns)} once. Add one.")
        if len(blank := dict.fromkeys(header, "")) > MAX_COLUMNS:
            raise DataError(f"{path} is over the limit of {MAX_COLUMNS:,} columns. Remove some.")
        rows, last_name = csv.reader(lines, delimiter=separator, skipinitialspace=True), header.index(columns[-1])
        for row in rows:
            cells = list(map(str.strip, row))
            # Joined files repeat the header. One cell rules that out for nearly every row.
            if any(cells) and not (
                "".join(cells[last_name : last_name + 1])[-1:].isalpha() and _names(cells) == header
            ):
                values = blank | dict(zip(header, cells, strict=False))
                yield start + rows.line_num, values | {OVERFLOW: "".join(cells[len(header) :])}


def _find_header(lines: Iterable[str], columns: Sequence[str]) -> tuple[int, str, str] | None:
    """(its line number, its separator, the line). No later line is taken."""
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES), 1):
        for separator in SEPARATORS:
            header = _names(line.split(separator))
            if all(header.count(column) == 1 for column in columns):
                return number, separator, line
    return None


def _names(cells: list[str]) -> list[str]:
    return ["".join(filter(str.isalnum, cell.lower())) for cell in cells]
