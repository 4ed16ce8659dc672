"""PASCAL VOC: one XML file a photo, and optional lists of each split's names."""

import re
from collections.abc import Iterable
from functools import partial
from itertools import chain
from pathlib import Path
from xml.etree.ElementTree import Element

from multibox.errors import DataError
from multibox_train.data.documents import read_xml
from multibox_train.data.image_index import ImageIndex, by_ancestor, name_key, path_parts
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
    parse_rotation,
    parse_size,
    polygon_bounds,
    rotated_bounds,
)
from multibox_train.data.source import Source
from multibox_train.data.split_names import SPLIT_NAMES, TRAIN_NAMES, UNSPLIT, by_folder, only
from multibox_train.data.text import read_lines, read_start

ROOT_TAG = re.compile(rb"<(\w+:)?annotation[\s>]", re.IGNORECASE)


def find(source: Source) -> Labels | None:
    images = source.images
    files = [path for path in source.named(".xml") if images.has(path.stem) or ROOT_TAG.search(read_start(path))]
    if not files:
        return None
    by_stem = _by_stem(files)
    if lists := [p for p in source.named(".txt") if p.parts[-2].lower() == "main" and p.stem.lower() in SPLIT_NAMES]:
        groups = _by_list(lists, files)
        listed = {path for paths in groups.values() for path in paths}
        groups[UNSPLIT], problems = [path for path in files if path not in listed], []
    else:
        groups = by_folder(files, source.folder)
        uploaded = {image for path in files if not images.has(path.stem) for image in images.find(path.stem, path)}
        unnamed = (path for path in images.paths if name_key(path.stem) not in by_stem and path not in uploaded)
        strays = unnamed if source.path == source.folder else ()
        problems = [Problem(UNLABELLED_IMAGE, path, "no XML file has its name") for path in strays]
    splits = {name: partial(_read_all, paths, images, by_stem) for name, paths in groups.items() if paths}
    return Labels("VOC", dict(splits), problems)


def _by_stem(files: Iterable[Path]) -> dict[str, list[Path]]:
    by_stem: dict[str, list[Path]] = {}
    for path in files:
        by_stem.setdefault(name_key(path.stem), []).append(path)
    return by_stem


def _by_list(lists: list[Path], files: list[Path]) -> dict[str, list[Path]]:
    """Several sets, such as VOCdevkit's years, are joined. A list names the files of its own set."""
    under = by_ancestor(files)
    sets: dict[tuple[Path, ...], dict[str, list[Path]]] = {}
    for path in lists:
        sets.setdefault(tuple(under[path.parts[:-3]] or files), {}).setdefault(path.stem.lower(), []).append(path)
    training = next((name for name in TRAIN_NAMES if any(name in own for own in sets.values())), None)
    groups: dict[str, list[Path]] = {}
    for own_files, own_lists in sets.items():
        by_stem, own_training = _by_stem(own_files), next((name for name in TRAIN_NAMES if name in own_lists), None)
        for name, paths in own_lists.items():
            split = training if training and name == own_training else name  # one set may have only `trainval`
            groups.setdefault(split, []).extend(_listed(only(paths), by_stem))
    return groups


def _listed(listing: Path, by_stem: dict[str, list[Path]]) -> list[Path]:
    """The annotation files that an `ImageSets/Main` list names. One that is absent fails when it is read."""
    folder, listed = next(iter(by_stem.values()))[0].parent, []
    by_ending: dict[tuple[str, ...], list[Path]] = {}
    for path in chain.from_iterable(by_stem.values()):
        by_ending.setdefault(path.parts[-2:], []).append(path)
    for name in read_lines(listing):
        base = Path(path_parts(name)[-1])
        namesakes = by_stem.get(name_key(base.name)) or by_stem.get(name_key(base.stem)) or [folder / f"{name}.xml"]
        alike = by_ending.get(tuple(f"{name}.xml".split("/")[-2:]), namesakes)
        listed += [path for path in alike if path.as_posix().endswith(f"/{name}.xml")] or namesakes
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
        if (attributes := item.find("attributes")) is not None:
            corners = rotated_bounds(corners, parse_rotation(attributes.findtext("attribute[name='rotation']/value")))
    elif (polygon := item.find("polygon")) is not None:
        corners = polygon_bounds(numbers([part.text for part in polygon.iter() if re.fullmatch(r"[xy]\d*", part.tag)]))
    else:
        raise BoxError("it has no <bndbox>")
    return Box(class_name(item.findtext("name")), corners, difficult=is_set(item.findtext("difficult")))
