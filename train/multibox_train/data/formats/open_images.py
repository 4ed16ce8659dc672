"""Open Images CSV: one box a row, in fractions of the picture, with the class names in a table of their own."""

import csv
from functools import partial
from pathlib import Path

from multibox_train.data.formats.box_table import Row, records_of
from multibox_train.data.records import CORNER_NAMES, Box, Labels, Record, class_name, is_set, parse_corners
from multibox_train.data.source import Source
from multibox_train.data.split_names import file_splits
from multibox_train.data.tables import SEPARATORS, TABLE_SUFFIXES, has_columns, read_rows, table_lines

COLUMNS = ("imageid", "labelname", *CORNER_NAMES)


def find(source: Source) -> Labels | None:
    files = [path for path in source.named(*TABLE_SUFFIXES) if has_columns(path, COLUMNS)]
    if not files:
        return None
    # The Jetson downloader keeps each whole table beside `sub-NAME`, the part whose photos it fetched.
    wanted = [path for path in files if path.with_name(f"sub-{path.name}") not in files]
    tables = [path for path in source.nearby(*TABLE_SUFFIXES) if "class" in path.name.lower() and path not in files]
    return Labels("Open Images CSV", file_splits(wanted, source.path, partial(_read, class_tables=tables)))


def _read(path: Path, class_tables: list[Path]) -> list[Record]:
    names = {code: name for table in class_tables for code, name in _class_names(table).items()}

    def box(row: Row) -> Box:
        corners = parse_corners([row[corner] for corner in CORNER_NAMES], decimal_comma=True)
        name = names.get(row["labelname"]) or row.get("classname") or row["labelname"]
        return Box(class_name(name), corners, is_set(row.get("isgroupof")))

    return records_of(path, read_rows(path, COLUMNS), COLUMNS, box, fractions=True)


def _class_names(table: Path) -> dict[str, str]:
    """From rows such as `/m/01yrx,Cat`. Only some releases have a header."""
    with table_lines(table) as every_line:
        lines = [line for line in map(str.strip, every_line) if line.lstrip('"').startswith("/")]
        separator = next((letter for letter in "".join(lines[:1]) if letter in SEPARATORS), ",")
        return {row[0].strip(): row[1] for row in csv.reader(lines, delimiter=separator) if len(row) > 1}
