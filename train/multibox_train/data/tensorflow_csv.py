"""TensorFlow-style CSV: one box a row, under the header filename, class, xmin, ymin, xmax, ymax."""

import csv
import io
from pathlib import Path

from multibox.errors import DataError
from multibox_train.data.dataset import CORNER_NAMES, LabelledBox, Sample, Split, parse_object, parse_size
from multibox_train.data.image_index import ImageIndex
from multibox_train.data.text import read_text

COLUMNS = ("filename", "class", *CORNER_NAMES)
SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50


def read_csv(path: Path, images: ImageIndex) -> Split:
    """A row with a file name and nothing else is a photo with no objects."""
    lines = io.StringIO(read_text(path)).readlines()
    objects: dict[Path, list[LabelledBox]] = {}
    sizes = {}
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
            values = dict(zip(header, cells, strict=False))
            name, label, *corners = (values.get(column, "") for column in COLUMNS)
            if not name:
                raise DataError(f"{where} has no file name. Add it, or remove the row.")
            found = [parse_object(label, corners, where)] if label or any(corners) else []
            objects.setdefault(image := images.find(name, path), []).extend(found)
            sizes[image] = parse_size(values.get("width"), values.get("height"))
    except csv.Error as error:
        raise DataError(f"{path} is not readable CSV ({error}). Save it again as CSV in UTF-8.") from error
    return [Sample.of(image, found, sizes[image]) for image, found in objects.items()]


def is_label_table(path: Path) -> bool:
    try:
        _find_header(read_text(path).splitlines(), path)
    except (DataError, csv.Error):
        return False
    return True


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
