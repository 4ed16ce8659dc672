"""PASCAL VOC: one XML file a photo, and optional lists of each split's names."""

import re
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from multibox.errors import DataError
from multibox_train.data.image_index import ImageIndex, name_key, path_parts
from multibox_train.data.problems import UNLABELLED_IMAGE, UNREADABLE_LABELS, Problem
from multibox_train.data.records import (
    CORNER_NAMES,
    Box,
    BoxError,
    Labels,
    Record,
    class_name,
    is_set,
    numbers,
    parse_corners,
    parse_size,
    polygon_bounds,
)
from multibox_train.data.source import Source
from multibox_train.data.split_names import SPLIT_NAMES, UNSPLIT, by_folder, only
from multibox_train.data.text import read_lines, read_start, read_xml

ROOT_TAG = re.compile(rb"<(\w+:)?annotation[\s>]", re.IGNORECASE)


def find(source: Source) -> Labels | None:
    images = source.images
    files = [path for path in source.named(".xml") if images.has(path.stem) or ROOT_TAG.search(read_start(path))]
    if not files:
        return None
    by_stem: dict[str, list[Path]] = {}
    for path in files:
        by_stem.setdefault(name_key(path.stem), []).append(path)
    lists: dict[str, list[Path]] = {}
    for path in source.named(".txt"):
        if path.parts[-2].lower() == "main" and path.stem.lower() in SPLIT_NAMES:
            lists.setdefault(path.stem.lower(), []).append(path)
    if lists:
        groups = {name: _listed(only(paths), by_stem) for name, paths in lists.items()}
        listed = {path for paths in groups.values() for path in paths}
        groups[UNSPLIT], problems = [path for path in files if path not in listed], []
    else:
        groups = by_folder(files, source.folder)
        strays = [path for path in images.paths if name_key(path.stem) not in by_stem and source.path == source.folder]
        problems = [Problem(UNLABELLED_IMAGE, path, "no XML file has its name") for path in strays]
    splits = {name: partial(_read_all, paths, images, by_stem) for name, paths in groups.items() if paths}
    return Labels("VOC", dict(splits), problems)


def _listed(listing: Path, by_stem: dict[str, list[Path]]) -> list[Path]:
    """The annotation files that an `ImageSets/Main` list names. One that is absent fails when it is read."""
    folder, listed = next(iter(by_stem.values()))[0].parent, []
    for name in read_lines(listing):
        base = Path(path_parts(name)[-1])
        namesakes = by_stem.get(name_key(base.name)) or by_stem.get(name_key(base.stem)) or [folder / f"{name}.xml"]
        listed += [path for path in namesakes if path.as_posix().endswith(f"/{name}.xml")] or namesakes
    return list(dict.fromkeys(listed))


def _read_all(paths: list[Path], images: ImageIndex, by_stem: dict[str, list[Path]]) -> list[Record]:
    return [_read(path, images, by_stem) for path in paths]


def _read(path: Path, images: ImageIndex, by_stem: dict[str, list[Path]]) -> Record:
    try:
        root = read_xml(path)
    except DataError as error:
        return Record.unreadable(path, error)
    if root.tag != "annotation":
        return Record.failed(UNREADABLE_LABELS, path, f"it begins with <{root.tag}>, not VOC's <annotation>")
    stated = (root.findtext("filename") or "").strip()
    stated_stem, dot, suffix = path_parts(stated)[-1].rpartition(".")
    # Files are often renamed in pairs after labelling, which leaves <filename> stale. Its suffix tells photo from mask.
    name = next((name for name in (path.stem + dot + suffix, path.stem) if images.has(name)), None)
    if name is None:
        taken = name_key(stated_stem) != name_key(path.stem) and name_key(stated_stem) in by_stem
        name = stated if stated and not taken else path.stem
    record = Record(path, name, parse_size(root.findtext("size/width"), root.findtext("size/height")))
    for number, item in enumerate(root.findall("object"), 1):
        try:
            record.boxes.append(_box(item))
        except BoxError as error:
            record.reject(error, f"object {number}")
    return record


def _box(item: Element) -> Box:
    if (box := item.find("bndbox")) is not None:
        corners = parse_corners(list(map(box.findtext, CORNER_NAMES)))
    elif (polygon := item.find("polygon")) is not None:
        corners = polygon_bounds(numbers([part.text for part in polygon.iter() if re.fullmatch(r"[xy]\d*", part.tag)]))
    else:
        raise BoxError("it has no <bndbox>")
    return Box(class_name(item.findtext("name")), corners, difficult=is_set(item.findtext("difficult")))
