"""What the two CSV formats share: one box a row, after the name of its photo."""

from collections.abc import Callable, Iterable
from pathlib import Path

from multibox_train.data.records import CORNER_NAMES, Box, BoxError, Record, parse_size
from multibox_train.data.tables import OVERFLOW

Row = dict[str, str]


def records_of(
    path: Path, rows: Iterable[tuple[int, Row]], columns: tuple[str, ...], box: Callable[[Row], Box], fractions: bool
) -> list[Record]:
    """`columns` are those of the photo, the class and the corners. A row with only a photo says it has no objects."""
    records: dict[str, Record] = {}
    for line, row in rows:
        name = row[columns[0]]
        if name not in records:
            size = parse_size(row.get("width"), row.get("height"))
            records[name] = Record(path, name, size, fractions, usable=bool(name))
        try:
            if row[OVERFLOW]:
                raise BoxError("it has more values than the header; quote those that hold the separator")
            if not name:
                raise BoxError("it has no file name")
            if row[columns[1]] or any(row[corner] for corner in CORNER_NAMES):
                records[name].boxes.append(box(row))
        except BoxError as error:
            records[name].reject(error, f"line {line}")
    return list(records.values())
