"""COCO JSON: one file a split, with lists of images, categories and annotations."""

import re
from pathlib import Path
from typing import Any

import msgspec

from multibox.errors import DataError
from multibox_train.data.documents import read_json
from multibox_train.data.problems import MISSING_IMAGE, UNKNOWN_CLASS
from multibox_train.data.records import (
    Box,
    BoxError,
    Corners,
    Labels,
    Record,
    class_name,
    is_set,
    numbers,
    parse_rotation,
    parse_size,
    polygon_bounds,
    rotated_bounds,
)
from multibox_train.data.source import Source
from multibox_train.data.split_names import file_splits
from multibox_train.data.text import read_start

Id = int | float | str | None
NO_OUTLINE = (b"[]", b"null")
TELLING_KEY = re.compile(rb'"(file_name|coco_url|image_id)"\s*:')


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str = ""
    coco_url: str | None = None
    width: Any = None
    height: Any = None


class _Category(msgspec.Struct):
    id: Id
    name: Any = None


class _Attributes(msgspec.Struct, gc=False):
    difficult: Any = None
    rotation: Any = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id = None
    category_id: Id = None
    bbox: Any = None
    area: Any = None
    iscrowd: Any = 0
    ignore: Any = 0  # where converters from VOC put `difficult`
    attributes: _Attributes | list[Any] | None = None  # and where CVAT does
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # most of the file, and needed only where there is no bbox


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def find(source: Source) -> Labels | None:
    files = [path for path in source.named(".json") if _is_coco(path)]
    # COCO's own download also has captions, key points and lists of test images.
    files = [path for path in files if path.name.startswith("instances")] or files
    return Labels("COCO", file_splits(files, source.path, _read)) if files else None


def _is_coco(path: Path) -> bool:
    start = read_start(path, 2**20)
    return start.lstrip().startswith(b"{") and TELLING_KEY.search(start) is not None


def _read(path: Path) -> list[Record]:
    content = read_json(path, _File)
    names = {_key(category.id): category.name for category in content.categories}
    records = {
        _key(image.id): Record(path, image.file_name or image.coco_url or "", parse_size(image.width, image.height))
        for image in content.images
    }
    for what, unique, listed in (("images", records, content.images), ("categories", names, content.categories)):
        if len(unique) < len(listed):
            raise DataError(f"{path} gives two {what} the same id, so boxes could belong to either. Number them anew.")
    for number, item in enumerate(content.annotations, 1):
        if (record := records.get(image_id := _key(item.image_id))) is None:
            record = records[image_id] = Record.failed(MISSING_IMAGE, path, f"no image has the id {image_id}")
        try:
            if (category := _key(item.category_id)) not in names:
                raise BoxError(f"no category has the id {category}", UNKNOWN_CLASS)
            marked = isinstance(item.attributes, _Attributes) and is_set(item.attributes.difficult)
            crowd = item.iscrowd != 0 and is_set(item.iscrowd)
            difficult = marked or (item.ignore != 0 and is_set(item.ignore) and not crowd)
            area = item.area if isinstance(item.area, int | float) and 0 < item.area < 1e18 else None
            record.boxes.append(Box(class_name(names[category]), _corners(item), crowd, difficult, area))
        except BoxError as error:
            record.reject(error, f"annotation {number}, of {record.name}")
    return list(records.values())


def _key(value: Id) -> Id:
    """Some tools write an id as 7 in one list and as "7" in another."""
    return int(value) if isinstance(value, str) and re.fullmatch(r"0|[1-9]\d{0,18}", value) else value


def _corners(item: _Annotation) -> Corners:
    if isinstance(item.bbox, list) and len(item.bbox) == 4:
        left, top, width, height = numbers(item.bbox, ("x", "y", "width", "height"))
        corners = left, top, left + width, top + height
        degrees = parse_rotation(item.attributes.rotation) if isinstance(item.attributes, _Attributes) else 0
        # The bbox of an outline is around the turned shape already.
        return rotated_bounds(corners, degrees) if degrees and bytes(item.segmentation) in NO_OUTLINE else corners
    if item.bbox:
        raise BoxError(f"bbox is {item.bbox}, not x, y, width and height")
    try:
        polygons = msgspec.json.decode(item.segmentation, type=list[list[float]])
    except msgspec.DecodeError as error:
        raise BoxError("it has neither a bbox nor a polygon") from error
    return polygon_bounds(numbers([value for polygon in polygons for value in polygon]))
