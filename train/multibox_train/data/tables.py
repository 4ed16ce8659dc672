"""CSV files as people and spreadsheets save them."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

from multibox.errors import DataError
from multibox_train.data.text import read_start, read_text

TABLE_SUFFIXES = (".csv", ".tsv")
SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50
OVERFLOW = "+"  # no column has this name


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    """Bytes that are not UTF-8 are left for `read_rows` to report."""
    return _find_header(read_start(path, 65536).decode(errors="replace").splitlines(), columns) is not None


def read_rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line number, and its cells by column name in lower case. Cells beyond the header are `OVERFLOW`."""
    lines = io.StringIO(read_text(path)).readlines()
    if not (found := _find_header(lines, columns)):
        raise DataError(f"{path} has no header row that names each of {', '.join(columns)} once. Add one.")
    start, separator, header = found
    rows, blank = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True), dict.fromkeys(header, "")
    last_name = header.index(columns[-1])
    try:
        for row in rows:
            cells = list(map(str.strip, row))
            # Joined files repeat the header. One cell rules that out for nearly every row.
            if any(cells) and not (
                "".join(cells[last_name : last_name + 1])[-1:].isalpha() and _names(cells) == header
            ):
                values = blank | dict(zip(header, cells, strict=False))
                yield start + rows.line_num, values | {OVERFLOW: "".join(cells[len(header) :])}
    except csv.Error as error:
        raise DataError(f"{path} is not readable CSV ({error}). Save it again as CSV in UTF-8.") from error


def _find_header(lines: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]] | None:
    """(the index of the line after the header, the separator, the column names)."""
    for index, line in enumerate(lines[:MAX_TITLE_LINES]):
        for separator in SEPARATORS:
            header = _names(line.split(separator))
            if all(header.count(column) == 1 for column in columns):
                return (
                    index + 1,
                    separator,
                    _names(next(csv.reader([line], delimiter=separator, skipinitialspace=True))),
                )
    return None


def _names(cells: list[str]) -> list[str]:
    return ["".join(filter(str.isalnum, cell.lower())) for cell in cells]
