"""YOLO in Ultralytics' and Darknet's layouts: which text file labels which photo, and in which split."""

import os
from collections.abc import Callable, Iterable
from functools import cache, cached_property, partial
from pathlib import Path

from multibox.errors import DataError
from multibox.folders import IMAGE_SUFFIXES
from multibox_train.data.formats.yolo_config import (
    CONFIG_SUFFIXES,
    NAME_LISTS,
    ClassNames,
    Config,
    enclosing_config,
    find_config,
    labels_folder,
    name_lists,
    read_names,
)
from multibox_train.data.formats.yolo_lines import looks_like_labels, read_labels
from multibox_train.data.image_index import ImageIndex, by_ancestor, name_key, path_parts
from multibox_train.data.own_files import data_files
from multibox_train.data.problems import NO_LABEL_FILE, UNLABELLED_IMAGE, UNNAMED_CLASSES, UNUSED_SPLIT, Problem
from multibox_train.data.records import Labels, Record
from multibox_train.data.source import Source
from multibox_train.data.split_names import SPLIT_NAMES, TRAIN_NAMES, UNSPLIT, by_folder, only
from multibox_train.data.text import read_lines, read_start

Pair = tuple[Path | None, Path | None, str]  # label file, image, and the name to seek where there is no image
Parts = tuple[str, ...]


def find(source: Source) -> Labels | None:
    config = find_config(source.named(*CONFIG_SUFFIXES))
    if config is None and not (source.named(".txt", ".names") and any(map(looks_like_labels, source.nearby(".txt")))):
        return None
    config = config or enclosing_config(source)
    places, problems = _places(source, config)
    files = _Files(source, config, [place for group in places.values() for place in group])
    groups = {split: [pair for place in group for pair in files.at(place)] for split, group in places.items()}
    splits: dict[str, Callable[[], list[Record]]] = {}
    for split, pairs in (groups or files.by_folder()).items():
        if split in TRAIN_NAMES or any(label for label, _, _ in pairs):
            splits[split] = partial(files.read, list(dict.fromkeys(pairs)))
        else:
            problems.append(Problem(UNUSED_SPLIT, config.file, f"`{split}` has no label files"))
    if not splits:
        raise DataError(
            f"{config.file} has no YOLO label files with it. Put them in a folder `labels` beside `images`."
        )
    if not config.names and not files.name_lists:
        problems.append(Problem(UNNAMED_CLASSES, config.file, "add a classes.txt, with one name a line"))
    return Labels("YOLO", splits, problems)


def _places(source: Source, config: Config) -> tuple[dict[str, list[Path]], list[Problem]]:
    """Each split's folders and list files: the config's, or else lists that are named for splits."""
    places: dict[str, list[Path]] = {}
    problems = []
    for split, entries in config.entries.items():
        for entry in entries:
            if place := config.locate(entry):
                places.setdefault(split, []).append(place)
            elif split in TRAIN_NAMES and config.file.suffix.lower() != ".data":  # Darknet's lists are often made later
                raise DataError(f"{config.file} trains on {entry}, which is not there. Correct `path` or `{split}`.")
            elif not split.startswith("test"):  # Roboflow names a test split even where there is none
                problems.append(Problem(UNUSED_SPLIT, config.file, f"`{split}` is {entry}, which is not there"))
    return (places if places.keys() & TRAIN_NAMES else _lists(source) or places), problems


def _lists(source: Source) -> dict[str, list[Path]]:
    """The lists of photos that are named for splits, or the one that DATA is."""
    lists: dict[str, list[Path]] = {}
    for path in source.named(".txt"):
        split = UNSPLIT if path == source.path else path.stem.lower()
        named = split in SPLIT_NAMES or (path == source.path and path.name.lower() not in NAME_LISTS)
        if named and not source.images.has(path.stem) and not looks_like_labels(path):
            lists.setdefault(split, []).append(path)
    return {split: [only(paths)] for split, paths in lists.items()}


class _Files:
    """The label files and images of one data set, paired. `places` may lead out of its folder."""

    def __init__(self, source: Source, config: Config, places: list[Path]) -> None:
        self._root, self._config, self.name_lists = source.folder, config, name_lists(source)
        self._listed = {place: read_lines(place) for place in places if place.is_file()}
        folders = {place for place in places if place not in self._listed}
        for listing, lines in self._listed.items():
            one_a_folder = {line.rpartition("/")[0]: listing.parent / line for line in lines}.values()
            folders |= {Path(os.path.normpath(path)).parent for path in one_a_folder if os.path.lexists(path)}
        outside = [f for f in folders | set(map(labels_folder, folders)) if not f.is_relative_to(self._root)]
        more = [path for folder in sorted(outside) for path in data_files(folder, (".txt", *IMAGE_SUFFIXES))]
        self._images = source.images
        if images := [path for path in more if path.suffix.lower() != ".txt"]:
            self._images = ImageIndex(source.images.folder, list(dict.fromkeys(source.images.paths + images)))
        texts = dict.fromkeys(source.nearby(".txt") + [path for path in more if path.suffix.lower() == ".txt"])
        self._xml_at = {(path.parts[:-1], path.stem): path for path in source.nearby(".xml")}
        self._doubtful: dict[Path, Path] = {}  # for each of several images that one label file fits, that file
        self._image_of = self._paired([path for path in texts if path.name.lower() not in NAME_LISTS])
        self._label_of = {image: label for label, image in self._image_of.items() if image}
        self._names_in = cache(self._nearest_names)

    def at(self, place: Path) -> list[Pair]:
        if place in self._listed:
            return [self._listed_pair(line, place) for line in self._listed[place]]
        label_files, images = self._under
        labels = dict.fromkeys(label_files[place.parts] + label_files[labels_folder(place).parts])
        return self._pairs(list(labels), images[place.parts])

    def by_folder(self) -> dict[str, list[Pair]]:
        """With nothing to list the photos, those count that share a folder with labelled ones."""
        groups = {}
        for split, labels in by_folder(self._image_of, self._root).items():
            folders = {image.parts[:-1] for label in labels if (image := self._image_of[label])}
            strays = [path for path in self._images.paths if path.parts[:-1] in folders and path not in self._label_of]
            groups[split] = self._pairs(labels, strays)
        return groups

    def read(self, pairs: list[Pair]) -> list[Record]:
        records = []
        for label, image, name in pairs:
            if label:
                names = self._config.names or self._names_in(label.parts[:-1])
                record = read_labels(label, names, self._config.keypoints)
            elif image and (other := self._sign_of_objects(image)):
                record = Record.failed(UNLABELLED_IMAGE, image, f"it has no .txt of its own, but {other} may label it")
            else:
                record = Record(image or self._config.file, name, fractions=True)
                record.problems += [Problem(NO_LABEL_FILE, image, "it has no label file")] if image else []
            # A label file's namesake may be another file's photo, so a search by name must not follow.
            record.image, record.name, record.sought = image, name, bool(label)
            records.append(record)
        return records

    def _pairs(self, labels: list[Path], images: Iterable[Path]) -> list[Pair]:
        pairs: list[Pair] = [(label, self._image_of[label], label.stem) for label in labels]
        taken = {image for _, image, _ in pairs}
        return pairs + [(self._label_of.get(image), image, image.stem) for image in images if image not in taken]

    def _listed_pair(self, line: str, listing: Path) -> Pair:
        found = self._images.find(line, listing)
        if len(found) != 1:
            return None if found else self._orphans.get(name_key(Path(path_parts(line)[-1]).stem)), None, line
        return self._label_of.get(found[0]) or self._twin_label(found[0]), found[0], found[0].stem

    def _sign_of_objects(self, image: Path) -> Path | None:
        """A label file which shows that a photo with none of its own is no background."""
        return self._twin_label(image) or self._doubtful.get(image) or self._xml_at.get((image.parts[:-1], image.stem))

    def _twin_label(self, image: Path) -> Path | None:
        """The label file of an image whose path differs only in the suffix."""
        return self._label_of_stem.get((image.parts[:-1], image.stem))

    @cached_property
    def _under(self) -> tuple[dict[Parts, list[Path]], dict[Parts, list[Path]]]:
        return by_ancestor(self._image_of), by_ancestor(self._images.paths)

    @cached_property
    def _name_lists_under(self) -> dict[Parts, list[Path]]:
        return by_ancestor(self.name_lists)

    @cached_property
    def _label_of_stem(self) -> dict[tuple[Parts, str], Path]:
        return {(image.parts[:-1], image.stem): label for image, label in self._label_of.items()}

    @cached_property
    def _orphans(self) -> dict[str, Path]:
        return {name_key(label.stem): label for label, image in self._image_of.items() if not image}

    def _paired(self, texts: list[Path]) -> dict[Path, Path | None]:
        """Each label file's image: the one that its place implies, or else a namesake that has no labels yet."""
        twin = cache(lambda parts: labels_folder(Path(*parts)).parts)
        by_place: dict[tuple[Parts, str], Path] = {}
        for image in self._images.paths:
            folder, stem = image.parts[:-1], name_key(image.stem)
            by_place.setdefault((folder, stem), image)
            by_place.setdefault((twin(folder), stem), image)
        pairs = {text: by_place.get((text.parts[:-1], name_key(text.stem))) for text in texts}
        taken = set(pairs.values())
        for text in [text for text, image in pairs.items() if not image]:
            if not looks_like_labels(text) and (read_start(text).strip() or text.stem.lower() in SPLIT_NAMES):
                del pairs[text]  # a list or a README
            elif len(found := self._images.find(text.stem, text)) == 1 and found[0] not in taken:
                pairs[text] = found[0]
            elif taken.isdisjoint(found):
                self._doubtful |= dict.fromkeys(found, text)
        return pairs

    def _nearest_names(self, folder: Parts) -> ClassNames:
        """Each folder may number the classes in its own way."""
        lists = next(filter(None, (self._name_lists_under.get(folder[:end]) for end in range(len(folder), -1, -1))), [])
        above = [path for path in lists if path.parts[:-1] == folder[: len(path.parts) - 1]] or lists
        different = {repr(read_names(path)): path for path in above}
        return read_names(only(list(different.values()))) if different else {}
