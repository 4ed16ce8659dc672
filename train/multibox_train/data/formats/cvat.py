"""CVAT for images 1.1: one XML file, with the shapes of each <image>."""

import re
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from multibox.errors import DataError
from multibox_train.data.documents import read_xml
from multibox_train.data.records import (
    Box,
    BoxError,
    Corners,
    Labels,
    Record,
    class_name,
    ellipse_bounds,
    is_set,
    numbers,
    parse_size,
    polygon_bounds,
    rotated_bounds,
)
from multibox_train.data.source import Source
from multibox_train.data.split_names import UNSPLIT, only, split_in_words
from multibox_train.data.text import read_start

ROOT_TAG = re.compile(rb"<(\w+:)?annotations[\s>]", re.IGNORECASE)
SHAPES = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
    "polygon": (),
}


def find(source: Source) -> Labels | None:
    """A project's export names each image's subset. Otherwise the file's path names the split."""
    files = [p for p in source.named(".xml") if not source.images.has(p.stem) and ROOT_TAG.search(read_start(p))]
    groups: dict[str, dict[Path, list[Element]]] = {}
    for path in files:
        root = read_xml(path)
        if root.find("track") is not None:
            raise DataError(f'{path} holds video tracks. Export it again as "CVAT for images", with the images.')
        for image in root.findall("image"):
            if (split := split_in_words(image.get("subset", ""))) == UNSPLIT:
                split = split_in_words(str(path.relative_to(source.path)))
            groups.setdefault(split, {}).setdefault(path, []).append(image)
    return Labels("CVAT", {name: partial(_read, group) for name, group in groups.items()}) if groups else None


def _read(files: dict[Path, list[Element]]) -> list[Record]:
    path = only(list(files))
    return [_record(path, image) for image in files[path]]


def _record(path: Path, image: Element) -> Record:
    name = "/".join(filter(None, (image.get("subset"), image.get("name", "").strip())))
    record = Record(path, name, parse_size(image.get("width"), image.get("height")))
    for shape in image:
        if shape.tag in SHAPES and not is_set(shape.get("outside")):
            flags = {flag.get("name", "").lower() for flag in shape.findall("attribute") if is_set(flag.text)}
            crowd = bool(flags & {"crowd", "iscrowd", "is_crowd"})
            try:
                record.boxes.append(Box(class_name(shape.get("label")), _corners(shape), crowd, "difficult" in flags))
            except BoxError as error:
                record.reject(error, f"a {shape.tag} of {name}")
    return record


def _corners(shape: Element) -> Corners:
    if shape.tag == "polygon":
        return polygon_bounds(numbers(re.split("[,;]", shape.get("points", "").strip("; "))))
    names = (*SHAPES[shape.tag], "rotation")
    x, y, third, fourth, degrees = numbers([*map(shape.get, names[:4]), shape.get("rotation") or 0], names)
    if shape.tag == "ellipse":
        return ellipse_bounds(x, y, third, fourth, degrees)
    if shape.tag == "mask":
        return x, y, x + third, y + fourth
    return rotated_bounds((x, y, third, fourth), degrees)
