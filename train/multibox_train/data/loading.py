"""From a folder or a label file to its training and validation splits."""

import logging
import random
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from multibox.errors import DataError, ImageError
from multibox.images import files_under, upright_size
from multibox.outputs import StrPath
from multibox_train.data.dataset import Dataset, Split
from multibox_train.data.image_index import ImageIndex
from multibox_train.data.tensorflow_csv import is_label_table, read_csv
from multibox_train.data.voc import listed_annotations, read_voc

log = logging.getLogger("multibox")

TRAIN_NAMES = ("train", "training", "trainval")
VAL_NAMES = ("val", "valid", "validation", "test")  # in order of preference
UNSPLIT = ""
TABLE_SUFFIXES = (".csv", ".tsv")
HELD_OUT_SHARE = 0.2
Readers = dict[str, Callable[[], Split]]


def load_dataset(data: StrPath, val: StrPath | None = None, images: StrPath | None = None) -> Dataset:
    """Training and validation photos. With no validation split, a fixed fifth of the photos is held out."""
    readers = _find_splits(data, images)
    if not readers.keys() & {*TRAIN_NAMES, UNSPLIT}:
        raise DataError(f"{data} has no training split, only {' and '.join(readers)}. Name the labels to train on.")
    train = _checked(readers[_first(readers, *TRAIN_NAMES, UNSPLIT)](), data)
    if val is not None:
        readers = _find_splits(val, images)
    elif not readers.keys() & VAL_NAMES:
        return _hold_out(train, data)
    validation = _checked(readers[_first(readers, *VAL_NAMES, UNSPLIT, *TRAIN_NAMES)](), val or data)
    held_out = {sample.image.resolve() for sample in validation}
    rest = [sample for sample in train if sample.image.resolve() not in held_out]
    if not any(sample.labels for sample in rest):
        log.warning("Every training photo is also a validation photo, so the AP says nothing about new ones.")
        return Dataset(train, validation)
    if len(rest) < len(train):
        log.warning("Not training on %d photos that are also in the validation split.", len(train) - len(rest))
    return Dataset(rest, validation)


def load_evaluation_split(data: StrPath, images: StrPath | None = None) -> Split:
    """The validation split where the data has one, and otherwise all of it."""
    readers = _find_splits(data, images)
    name = _first(readers, *VAL_NAMES, UNSPLIT, *TRAIN_NAMES)
    split = _checked(readers[name](), data)
    if name not in VAL_NAMES and Path(data).is_dir():
        log.warning("%s has no validation split: using all %d photos, any that were trained on too.", data, len(split))
    return split


def _first(readers: Readers, *names: str) -> str:
    return next(name for name in names if name in readers)


def _find_splits(data: StrPath, images: StrPath | None) -> Readers:
    data, images = Path(data), None if images is None else Path(images)
    if not data.exists():
        raise DataError(f"{data} does not exist. Name a VOC folder, a CSV file, or a folder with CSV files.")
    if data.is_file():
        if data.suffix.lower() not in TABLE_SUFFIXES:
            raise DataError(f"{data} is not a CSV file. Name a VOC folder, a CSV file, or a folder with CSV files.")
        return {UNSPLIT: partial(read_csv, data, ImageIndex(images or data.parent))}
    return _folder_splits(data, ImageIndex(images or data))


def _folder_splits(data: Path, index: ImageIndex) -> Readers:
    """VOC lists decide where there are any; then CSV files named for splits; then XML files; then any other CSV."""
    files = files_under(data, (".xml", ".txt", *TABLE_SUFFIXES))
    annotations = [path for path in files if path.suffix.lower() == ".xml"]
    lists = [path for path in files if path.suffix.lower() == ".txt" and path.parent.name.lower() == "main"]
    list_groups = _by_split(lists, data, lambda path: [path.stem.lower()])
    list_groups.pop(UNSPLIT, None)  # the lists of single classes
    if annotations and list_groups:
        listed = {name: partial(_read_listed, paths, annotations, index) for name, paths in list_groups.items()}
        return {UNSPLIT: partial(read_voc, annotations, index), **listed}
    tables = [path for path in files if path.suffix.lower() in TABLE_SUFFIXES]
    tables = list(filter(is_label_table, tables)) or ([] if annotations else tables)  # the reader says what they lack
    table_groups = _by_split(tables, data, _path_words)
    if tables and (not annotations or set(table_groups) != {UNSPLIT}):
        if annotations:
            log.warning("Reading the labels from CSV (%s), and not from the XML files.", tables[0].name)
        return {name: partial(_read_table, paths, index) for name, paths in table_groups.items()}
    if annotations:
        return _annotation_splits(annotations, data, index)
    raise DataError(f"{data} holds no labels. Expected VOC .xml files or a TensorFlow-style .csv file.")


def _annotation_splits(annotations: list[Path], data: Path, index: ImageIndex) -> Readers:
    """XML files with no lists, split by the folders that they lie in."""
    groups = _by_split(annotations, data, lambda path: [part.lower() for part in path.parent.parts])
    if unlabelled := index.without_namesake(annotations):
        log.warning(
            "%d photos have no XML file of their name, such as %s. A photo with no objects needs one too.",
            len(unlabelled),
            unlabelled[0],
        )
    if UNSPLIT in groups and groups.keys() & TRAIN_NAMES:
        log.warning(
            "Not using %d label files outside the splits, such as %s.", len(groups[UNSPLIT]), groups[UNSPLIT][0]
        )
    return {name: partial(read_voc, paths, index) for name, paths in groups.items()}


def _path_words(path: Path) -> list[str]:
    return re.split(r"[^a-z]+", re.sub(r"train[_ -]val[a-z]*", "trainval", str(path).lower()))


def _by_split(paths: list[Path], root: Path, words: Callable[[Path], list[str]]) -> dict[str, list[Path]]:
    groups: dict[str, list[Path]] = {}
    for path in paths:
        names = [word for word in words(path.relative_to(root)) if word in (*TRAIN_NAMES, *VAL_NAMES)]
        groups.setdefault(names[-1] if names else UNSPLIT, []).append(path)
    return groups


def _read_listed(lists: list[Path], annotations: list[Path], images: ImageIndex) -> Split:
    return read_voc(listed_annotations(_only(lists), annotations), images)


def _read_table(tables: list[Path], images: ImageIndex) -> Split:
    return read_csv(_only(tables), images)


def _only(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise DataError(f"Both {paths[0]} and {paths[1]} could be the labels. Name the file or folder that you mean.")
    return paths[0]


def _checked(split: Split, origin: StrPath) -> Split:
    """The split without its boxes of no area, which no loss or metric can use."""
    cleaned, damaged = [], []
    for sample in split:
        first, second = sample.boxes[:, :2], sample.boxes[:, 2:]
        boxes = np.concatenate((np.minimum(first, second), np.maximum(first, second)), axis=1)  # dragged backwards
        usable = (first != second).all(axis=1)
        damaged += [sample.image.name] * int((~usable).sum())
        labels = tuple(label for label, keep in zip(sample.labels, usable, strict=True) if keep)
        try:
            size = upright_size(sample.image)
        except ImageError:
            size = None
        cleaned.append(replace(sample, boxes=boxes[usable], labels=labels, size=size))
    if not any(sample.labels for sample in cleaned):
        raise DataError(f"{origin} has a split with no boxes. Label at least one object in each split.")
    if max(sample.boxes.max(initial=0) for sample in cleaned) <= 1:
        raise DataError(f"The boxes in {origin} all lie within 0 to 1. Give them in pixels.")
    if damaged:
        log.warning("Dropped %d box(es) with no area, the first in %s.", len(damaged), damaged[0])
    return cleaned


def _hold_out(samples: Split, origin: StrPath) -> Dataset:
    """Photos with and without objects each give their share. A class's last photo stays for training."""
    order = sorted(samples, key=lambda sample: sample.image)
    random.Random(0).shuffle(order)
    kinds = Counter(bool(sample.labels) for sample in order)
    wanted = {True: max(1, round(kinds[True] * HELD_OUT_SHARE)), False: round(kinds[False] * HELD_OUT_SHARE)}
    photos_left = Counter(label for sample in order for label in set(sample.labels))
    dataset = Dataset([], [])
    for sample in order:
        held = wanted[bool(sample.labels)] > 0 and all(photos_left[label] > 1 for label in sample.labels)
        (dataset.val if held else dataset.train).append(sample)
        if held:
            wanted[bool(sample.labels)] -= 1
            photos_left.subtract(set(sample.labels))
    if not any(sample.labels for sample in dataset.val):
        raise DataError(f"{origin} has too few photos of each class to hold any out. Add more, or pass --val.")
    log.warning("%s has no validation split: holding out %d of its %d photos.", origin, len(dataset.val), len(order))
    return dataset
