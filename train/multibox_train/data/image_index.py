"""Finding the image that a label file names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import unquote

from multibox_train.data.namesakes import Namesakes
from multibox_train.data.split_names import UNSPLIT, split_in_words, split_of_folder

FEW_NAMESAKES = 8  # ranking so many costs less than an index
UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(-|__)")  # what Label Studio puts before a file's name


class ImageIndex:
    """`paths`, the images under `folder`, by base name in any letter case."""

    def __init__(self, folder: Path, paths: list[Path]) -> None:
        self.folder, self.paths = folder, paths
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._namesakes: dict[tuple[str, str], Namesakes] = {}
        for path in paths:
            name = name_key(path.name)
            self._by_name[name].append(path)
            self._by_name[name.rpartition(".")[0]].append(path)

    def has(self, name: str) -> bool:
        return name_key(path_parts(name)[-1]) in self._by_name

    def find(self, name: str, label_file: Path) -> list[Path]:
        """The image that is meant: none if it is missing, and several if nothing tells them apart.

        `name` may lack its suffix, or be a URL or a path from another computer. Among namesakes, the nearest is meant.
        """
        written = path_parts(without_query(name))
        if not (candidates := self._by_name.get(name_key(written[-1]))):
            written = path_parts(unquote(without_query(name)))
            candidates = self._uploaded_as(name_key(written[-1]))
        home = split_of_folder(label_file.parts[len(self.folder.parts) : -1])
        if len(candidates) > FEW_NAMESAKES:
            if (key := (name_key(written[-1]), home)) not in self._namesakes:
                self._namesakes[key] = Namesakes(self._open_to(home, candidates))
            candidates = self._namesakes[key].shortlist(written, label_file)
        else:
            candidates = self._open_to(home, candidates)
        if len(candidates) < 2:
            return candidates
        split = split_in_words(label_file.stem)

        def nearness(path: Path) -> tuple[int, int, int, bool, bool, bool]:
            return (
                shared_length(path.parts[-2::-1], written[-2::-1]),
                shared_length(path.parts, label_file.parts),
                len(set(path.parts[:-1]) & set(label_file.parts[:-1])),
                self.split_of(path) == split != UNSPLIT,
                path.parts[-2] in ("JPEGImages", "images") or label_file.stem.startswith(path.parts[-2]),
                written[-1] in (path.name, path.stem),
            )

        ranks = list(map(nearness, candidates))
        best = max(ranks)
        return [path for path, rank in zip(candidates, ranks, strict=True) if rank == best]

    def split_of(self, path: Path) -> str:
        return split_of_folder(path.parts[len(self.folder.parts) : -1])

    def _open_to(self, split: str, paths: list[Path]) -> list[Path]:
        """Where splits number their photos alike, another split's photo must not stand in for a missing one."""
        if split == UNSPLIT or split not in self.splits:
            return paths
        return [path for path in paths if self.split_of(path) in (split, UNSPLIT)]

    def _uploaded_as(self, name: str) -> list[Path]:
        while not (found := self._by_name.get(name) or self._by_safe_name.get(name)):
            if not (prefix := UPLOAD_PREFIX.match(name)):
                return []
            name = name[prefix.end() :]
        return found

    @cached_property
    def splits(self) -> set[str]:
        return set(map(self.split_of, self.paths))

    @cached_property
    def _by_safe_name(self) -> dict[str, list[Path]]:
        """By the name that an upload gets: `my photo (1).jpg` becomes `my_photo_1.jpg`."""
        names: dict[str, list[Path]] = defaultdict(list)
        for name, paths in self._by_name.items():
            names[re.sub(r"[^-\w.]", "", name.replace(" ", "_"))] += paths
        return names


def name_key(name: str) -> str:
    """Equal for names that differ only in case, or in how macOS and others encode accents."""
    return unicodedata.normalize("NFC", name).casefold()


def path_parts(name: str) -> tuple[str, ...]:
    return tuple(name.replace("\\", "/").split("/"))


def by_ancestor(paths: Iterable[Path]) -> dict[tuple[str, ...], list[Path]]:
    """The files at any depth under each folder, by its parts. Other folders give an empty list."""
    under: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    lists_of = cache(lambda folder: [under[folder[:end]] for end in range(len(folder) + 1)])
    for path in paths:
        for files in lists_of(path.parts[:-1]):
            files.append(path)
    return under


def shared_length(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    """How many parts two paths begin with in common."""
    pairs = list(zip(first, second, strict=False))
    return next((index for index, (a, b) in enumerate(pairs) if a != b), len(pairs))


def without_query(name: str) -> str:
    """A URL's path. Label Studio serves local files as `/data/local-files/?d=PATH`."""
    path = name.rpartition("?d=")[2]
    return path.partition("?")[0] if "://" in path else path
