"""TensorFlow-style CSV: one box a row, in pixels, under the header filename, class, xmin, ymin, xmax, ymax."""

from pathlib import Path

from multibox_train.data.formats.box_table import Row, records_of
from multibox_train.data.records import CORNER_NAMES, MAYBE_THOUSANDS, Box, Labels, Record, class_name, parse_corners
from multibox_train.data.source import Source
from multibox_train.data.split_names import file_splits
from multibox_train.data.tables import TABLE_SUFFIXES, has_columns, read_rows

COLUMNS = ("filename", "class", *CORNER_NAMES)


def find(source: Source) -> Labels | None:
    files = [path for path in source.named(*TABLE_SUFFIXES) if has_columns(path, COLUMNS)]
    return Labels("TensorFlow CSV", file_splits(files, source.path, read)) if files else None


def read(path: Path) -> list[Record]:
    rows = list(read_rows(path, COLUMNS))
    with_comma = (row[corner] for _, row in rows for corner in CORNER_NAMES if "," in row[corner])
    # One value such as 12,5 shows what the comma of 12,125 means.
    decimal_comma = any("." not in value and not MAYBE_THOUSANDS.fullmatch(value) for value in with_comma)

    def box(row: Row) -> Box:
        return Box(class_name(row["class"]), parse_corners([row[corner] for corner in CORNER_NAMES], decimal_comma))

    return records_of(path, rows, COLUMNS, box, fractions=False)
