"""CSV files that a spreadsheet opens as they were meant."""

import csv
from collections.abc import Iterable
from pathlib import Path

from multibox.cells import as_text
from multibox.outputs import replacing


def write_csv(path: Path, rows: Iterable[Iterable[str | int]]) -> None:
    # Without the byte order mark, Excel does not read UTF-8.
    with replacing(path) as draft, draft.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(map(as_text, row) for row in rows)
