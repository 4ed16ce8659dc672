"""CSV files that a spreadsheet opens as they were meant."""

import csv
from collections.abc import Iterable
from pathlib import Path

from multibox.outputs import replacing

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: Path, rows: Iterable[Iterable[str | int]]) -> None:
    # Without the byte order mark, Excel does not read UTF-8.
    with replacing(path) as draft, draft.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(map(_as_text, row) for row in rows)


def _as_text(cell: str | int) -> str | int:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell
