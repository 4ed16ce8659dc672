"""Label Studio's JSON and JSON-MIN: a list of tasks, with regions in percent of the picture."""

import re
from pathlib import Path
from typing import Any

from multibox.errors import DataError
from multibox.folders import IMAGE_SUFFIXES
from multibox_train.data.documents import read_json
from multibox_train.data.image_index import without_query
from multibox_train.data.problems import UNLABELLED_IMAGE
from multibox_train.data.records import (
    Box,
    BoxError,
    Corners,
    Labels,
    Record,
    class_name,
    ellipse_bounds,
    numbers,
    parse_size,
    polygon_bounds,
    rotated_bounds,
)
from multibox_train.data.source import Source
from multibox_train.data.split_names import file_splits
from multibox_train.data.text import read_start

Json = dict[str, Any]
TELLING_KEY = re.compile(rb'"(original_width|rectanglelabels|polygonlabels|annotation_id|completed_by)"\s*:')
CLASS_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels", "labels")
SHAPE_KEYS = ("height", "points", "radiusX", "rle")  # a key point has none of them


def find(source: Source) -> Labels | None:
    starts = ((path, read_start(path, 2**20)) for path in source.named(".json"))
    files = [path for path, start in starts if start.lstrip().startswith(b"[") and TELLING_KEY.search(start)]
    return Labels("Label Studio", file_splits(files, source.path, _read)) if files else None


def _read(path: Path) -> list[Record]:
    tasks = read_json(path, list[Json])
    try:
        # JSON-MIN repeats a task for each of its annotations. The newest comes last, and replaces the others.
        records = [_record(path, task) for task in sorted(tasks, key=lambda task: str(task.get("updated_at", "")))]
    except (AttributeError, TypeError, KeyError) as error:
        raise DataError(f"{path} is not laid out as Label Studio's JSON or JSON-MIN. Export it again.") from error
    return list({record.name: record for record in sorted(records, key=lambda record: record.usable)}.values())


def _record(path: Path, task: Json) -> Record:
    whole = isinstance(task.get("data"), dict)
    fields = task["data"] if whole else task
    texts = [value for value in fields.values() if isinstance(value, str)]
    name = next(
        (t for t in texts if Path(without_query(t)).suffix.lower() in IMAGE_SUFFIXES), str(fields.get("image", ""))
    )
    regions = _regions(task) if whole else _minimal_regions(task)
    if regions is None:
        failed = Record.failed(UNLABELLED_IMAGE, path, f"{name} has no finished annotation")
        failed.name = name
        return failed
    record = Record(path, name, fractions=True)
    regions = [region for region in regions if any(key in region for key in SHAPE_KEYS)]
    # Under separate <Rectangle> and <Labels> tags a shape comes twice, and only once with its class.
    named = {_shape(region) for region in regions if _class(region)}
    for region in regions:
        try:
            if _class(region) or _shape(region) not in named:
                record.boxes.append(Box(class_name(_class(region)), _corners(region)))
        except BoxError as error:
            record.reject(error, f"a region of {name}")
    return record


def _regions(task: Json) -> list[Json] | None:
    """Those of the annotation marked as ground truth, or else of the newest. Predictions are not labels."""
    done = [one for one in task.get("annotations") or task.get("completions") or [] if not one.get("was_cancelled")]
    if not done:
        return None
    chosen = max(reversed(done), key=lambda one: (bool(one.get("ground_truth")), str(one.get("updated_at", ""))))
    return [result | result.get("value", {}) for result in chosen.get("result") or []]


def _minimal_regions(task: Json) -> list[Json] | None:
    regions = [item for value in task.values() if isinstance(value, list) for item in value if isinstance(item, dict)]
    return regions if regions or task.get("annotation_id") else None


def _class(region: Json) -> object:
    names = next(filter(None, map(region.get, CLASS_KEYS)), None)
    return names[0] if isinstance(names, list) else names


def _shape(region: Json) -> str:
    return repr([region.get(key) for key in ("x", "y", "width", *SHAPE_KEYS)])


def _corners(region: Json) -> Corners:
    """In fractions of the picture. A rectangle turns about its first corner, and in pixels, not in percent."""
    if "rle" in region:
        raise BoxError("brush masks are not read")
    size = parse_size(region.get("original_width"), region.get("original_height"))
    (degrees,) = numbers([region.get("rotation") or 0], ["rotation"], decimal_comma=True)
    if degrees and not size:
        raise BoxError("it is rotated, but has no original_width and original_height")
    sides = (size or (1, 1)) * 2
    if "points" in region:
        percents = numbers([value for point in region["points"] for value in point], decimal_comma=True)
        return polygon_bounds([percent / 100 for percent in percents])
    names = ("x", "y", "radiusX", "radiusY") if "radiusX" in region else ("x", "y", "width", "height")
    percents = numbers([region.get(name) for name in names], names, decimal_comma=True)
    x, y, across, down = (percent / 100 * side for percent, side in zip(percents, sides, strict=True))
    if "radiusX" in region:
        left, top, right, bottom = ellipse_bounds(x, y, across, down, degrees)
    else:
        left, top, right, bottom = rotated_bounds((x, y, x + across, y + down), degrees, pivot=(x, y))
    return left / sides[0], top / sides[1], right / sides[0], bottom / sides[1]
