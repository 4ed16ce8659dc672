"""Telling from its path which split a file belongs to."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from pathlib import Path

from multibox.errors import DataError
from multibox_train.data.records import Record

TRAIN_NAMES = ("train", "training", "trainval")
VAL_NAMES = ("val", "valid", "validation", "test", "testing")  # in order of preference
SPLIT_NAMES = (*TRAIN_NAMES, *VAL_NAMES)
UNSPLIT = "unsplit"
SPLIT_FOLDER = re.compile(rf"(?:obj_)?({'|'.join(SPLIT_NAMES)})[-_ ]?(?:\d*|v\d+|set|data|images|labels|annotations)")


def split_in_words(text: str) -> str:
    """The last split that a word names, as in `valid/labels.csv` or `instances_train2017.json`."""
    words = re.split(r"[^a-z]+", re.sub(r"train[_ -]val[a-z]*", "trainval", text.lower()))
    return next((word for word in reversed(words) if word in SPLIT_NAMES), UNSPLIT)


@lru_cache(maxsize=4096)
def split_of_folder(parts: tuple[str, ...]) -> str:
    """The last split that a whole folder is named for: `val2017` is one, and `test tubes` is not."""
    return next((match[1] for part in reversed(parts) if (match := SPLIT_FOLDER.fullmatch(part.lower()))), UNSPLIT)


def by_folder(paths: Iterable[Path], root: Path) -> dict[str, list[Path]]:
    """Files under `root`, by the split of the folders between."""
    groups: dict[str, list[Path]] = {}
    for path in paths:
        groups.setdefault(split_of_folder(path.parts[len(root.parts) : -1]), []).append(path)
    return groups


def file_splits(
    paths: list[Path], root: Path, read: Callable[[Path], list[Record]]
) -> dict[str, Callable[[], list[Record]]]:
    """For formats with one file a split. `root` may be the file itself, whose name then means nothing."""
    groups: dict[str, list[Path]] = {}
    for path in paths:
        groups.setdefault(split_in_words(str(path.relative_to(root))), []).append(path)
    return {name: partial(lambda group: read(only(group)), group) for name, group in groups.items()}


def only(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise DataError(f"Both {paths[0]} and {paths[1]} could be the labels. Name the file or folder that you mean.")
    return paths[0]
