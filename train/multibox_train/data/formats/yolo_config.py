"""What describes a YOLO data set: Ultralytics' YAML file, Darknet's .data file, and lists of class names."""

import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from multibox.errors import DataError
from multibox_train.data.documents import read_json, read_yaml
from multibox_train.data.image_index import path_parts
from multibox_train.data.source import Source
from multibox_train.data.split_names import SPLIT_NAMES, UNSPLIT, only, split_in_words
from multibox_train.data.text import read_lines, read_start

ClassNames = dict[int, str]
CONFIG_SUFFIXES = (".yaml", ".yml", ".data")
DESCRIBES_DATA = re.compile(rb"""(^|[\r{,])[ \t]*["']?(names|train)["']?\s*[:=]""", re.IGNORECASE | re.MULTILINE)
NUMBER = re.compile(r"\d{1,18}")
MAX_PATH_LETTERS = 4096
NAME_LISTS = ("classes.txt", "labels.txt", "names.txt", "obj.names.txt", "predefined_classes.txt")


@dataclass(frozen=True)
class Config:
    """`entries` has each split's folders and list files as written, which `base` precedes."""

    file: Path
    names: ClassNames = field(default_factory=dict)
    entries: dict[str, list[str]] = field(default_factory=dict)
    base: str = ""
    keypoints: bool = False

    def locate(self, entry: str) -> Path | None:
        """The file or folder meant, though the path be another computer's. A folder may have only its labels here."""
        home, parts = self.file.parent, path_parts(entry)
        written = "/".join(parts if re.match(r"/|\w:", "/".join(parts)) else (*path_parts(self.base or "."), *parts))
        if len(written) > MAX_PATH_LETTERS:
            return None
        parts = tuple(part for part in path_parts(written) if part not in ("", ".", ".."))
        # `valid/images` must not shrink to an `images` that holds every split.
        last = max((i for i, part in enumerate(parts) if split_in_words(part) != UNSPLIT), default=len(parts) - 1)
        tails = [home.joinpath(*parts[start:]) for start in range(last + 1)]
        misleading = entry.startswith("../") and self._climbs_needlessly
        places = tails if misleading else [*tails[:1], Path(os.path.normpath(home / written)), *tails[1:]]
        return next((place for place in places if any(map(os.path.exists, (place, labels_folder(place))))), None)

    @cached_property
    def _climbs_needlessly(self) -> bool:
        """Roboflow writes `../train` for `train`. Its `../valid` is then another data set's, if it exists."""
        entries = (one for group in self.entries.values() for one in group if one.startswith("../"))
        return any(map(os.path.exists, (self.file.parent / one[3:] for one in entries)))


class _Category(msgspec.Struct):
    id: int
    name: str


class _Notes(msgspec.Struct):
    categories: list[_Category] = []


def labels_folder(images: Path) -> Path:
    """The folder whose path has `labels` for the last `images`, or else the same one."""
    parts = images.parts
    for index in reversed(range(len(parts))):
        if parts[index].lower() in ("images", "jpegimages"):
            return Path(*parts[:index], "labels", *parts[index + 1 :])
    return images


def enclosing_config(source: Source) -> Config:
    """For a part of a data set, such as `valid/` or `val.txt`: the whole one's classes, but not its splits."""
    for folder in () if name_lists(source) else (source.folder, *source.folder.parents[:2]):
        if whole := find_config([path for suffix in CONFIG_SUFFIXES for path in sorted(folder.glob(f"*{suffix}"))]):
            return Config(source.path, whole.names, keypoints=whole.keypoints)
    return Config(source.path)


def find_config(candidates: list[Path]) -> Config | None:
    files = [path for path in candidates if DESCRIBES_DATA.search(read_start(path, 2**20))]
    configs = {path: config for path in files if (config := _read_config(path))}
    if not configs:
        return None
    nearest = [path for path in configs if len(path.parts) == min(len(path.parts) for path in configs)]
    return configs[only([path for path in nearest if path.stem.lower() in ("data", "dataset")] or nearest)]


def name_lists(source: Source) -> list[Path]:
    """Files of class names. A folder of labels may have its list beside it."""
    lists = source.nearby(".names", ".labels") + [p for p in source.nearby(".txt") if p.name.lower() in NAME_LISTS]
    return [path for path in lists or map(source.folder.parent.joinpath, NAME_LISTS) if read_start(path).strip()]


def read_names(path: Path) -> ClassNames:
    """One name a line. Label Studio can number classes otherwise, and says how in a notes.json."""
    notes = path.with_name("notes.json")
    numbered = read_json(notes, _Notes).categories if b'"categories"' in read_start(notes) else []
    return {category.id: category.name for category in numbered} or dict(enumerate(read_lines(path)))


def _read_config(path: Path) -> Config | None:
    """None for a file about something else, such as a training run's settings."""
    settings = {str(key).strip().lower(): value for key, value in _settings(path).items()}
    entries = {}
    for split in SPLIT_NAMES:
        listed: Any = settings.get(split)
        if paths := [entry.strip() for entry in (listed if isinstance(listed, list) else [listed]) if _is_given(entry)]:
            entries[split] = paths
    if "names" not in settings and not (entries and settings.keys() & {"nc", "classes"}):
        return None
    base = settings["path"].strip() if _is_given(settings.get("path")) else ""
    names = _class_names(settings.get("names"), Config(path))
    count = settings.get("nc") or settings.get("classes")
    if names and isinstance(count, str) and NUMBER.fullmatch(count) and int(count) != len(names):
        raise DataError(f"{path} says that there are {count} classes, but names {len(names)}. Correct one of them.")
    return Config(path, names, entries, base, "kpt_shape" in settings)


def _settings(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".data":
        pairs = (line.partition("=") for line in read_lines(path) if not line.startswith("#"))
        return {key: value.strip() for key, _, value in pairs}
    settings = read_yaml(path)
    return settings if isinstance(settings, dict) else {}


def _class_names(names: object, config: Config) -> ClassNames:
    if isinstance(names, str):
        return read_names(file) if _is_given(names) and (file := config.locate(names)) else {}
    numbered = dict(enumerate(names)) if isinstance(names, list) else names if isinstance(names, dict) else {}
    if not all(NUMBER.fullmatch(str(number)) and isinstance(name, str) for number, name in numbered.items()):
        raise DataError(f"{config.file} has unusual `names`. Write a list of names, or lines such as `0: cat`.")
    return {int(number): name for number, name in numbered.items()}


def _is_given(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() not in ("", "~", "null", "none")
