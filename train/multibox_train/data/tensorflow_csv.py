"""TensorFlow-style CSV: one box a row, under the header filename, class, xmin, ymin, xmax, ymax."""

import csv
import io
from pathlib import Path

from multibox.errors import DataError
from multibox_train.data.dataset import CORNER_NAMES, LabelledBox, Sample, Split, parse_object
from multibox_train.data.image_index import ImageIndex
from multibox_train.data.text import read_text

COLUMNS = ("filename", "class", *CORNER_NAMES)
SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50


def read_csv(path: Path, images: ImageIndex) -> Split:
    """A row with a file name and nothing else is a photo with no objects."""
    lines = io.StringIO(read_text(path)).readlines()
    objects: dict[Path, list[LabelledBox]] = {}
    try:
        start, separator, header = _find_header(lines, path)
        rows = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
        for row in rows:
            cells = [cell.strip() for cell in row]
            if not any(cells) or _column_names(cells) == header:
                continue
            where = f"{path}, line {start + rows.line_num}"
            if any(cells[len(header) :]):
                raise DataError(f"{where} has more values than the header. Quote values that hold {separator!r}.")
            name, label, *corners = (dict(zip(header, cells, strict=False)).get(column, "") for column in COLUMNS)
            if not name:
                raise DataError(f"{where} has no file name. Add it, or remove the row.")
            found = [parse_object(label, corners, where)] if label or any(corners) else []
            objects.setdefault(images.find(name, path), []).extend(found)
    except csv.Error as error:
        raise DataError(f"{path} is not readable CSV ({error}). Save it again as CSV in UTF-8.") from error
    return [Sample.of(image, found) for image, found in objects.items()]


def _find_header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    """(the index of the line after the header, the separator, the column names)."""
    for index, line in enumerate(lines[:MAX_TITLE_LINES]):
        for separator in SEPARATORS:
            header = _column_names(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
            if all(header.count(column) == 1 for column in COLUMNS):
                return index + 1, separator, header
    raise DataError(f"{path} has no header row that names each of {', '.join(COLUMNS)} once. Add one.")


def _column_names(cells: list[str]) -> list[str]:
    return ["".join(filter(str.isalnum, cell.lower())) for cell in cells]
