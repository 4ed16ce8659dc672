"""The files that DATA stands for."""

import os
from collections import defaultdict
from pathlib import Path

from multibox.errors import DataError
from multibox.folders import IMAGE_SUFFIXES
from multibox.outputs import StrPath
from multibox_train.data.image_index import ImageIndex
from multibox_train.data.own_files import data_files
from multibox_train.data.tables import TABLE_SUFFIXES

LABEL_SUFFIXES = (".xml", ".json", ".txt", ".yaml", ".yml", ".data", ".names", ".labels", *TABLE_SUFFIXES)


class Source:
    """One walk of the folder, for all readers. `path` is DATA, and `folder` is DATA or the folder that holds it."""

    def __init__(self, data: StrPath, images: StrPath | None) -> None:
        data = Path(data)
        if not os.path.exists(data):  # noqa: PTH110 (never raises)
            raise DataError(f"{data} does not exist. Name a data set's folder, or its label file.")
        if not data.is_dir() and not data.is_file():
            raise DataError(f"{data} is a pipe or a device. Name a data set's folder, or its label file.")
        if images is not None and not os.path.isdir(images):  # noqa: PTH112
            raise DataError(f"{images} is not a folder. Pass the images' folder with --images.")
        self.folder = (data if data.is_dir() else data.parent).resolve()
        self.path = self.folder if data.is_dir() else self.folder / data.name
        self._by_suffix: dict[str, list[Path]] = defaultdict(list)
        for path in data_files(self.folder, (*LABEL_SUFFIXES, *IMAGE_SUFFIXES)):
            self._by_suffix[path.suffix.lower()].append(path)
        self.images = self._index(images)

    def nearby(self, *suffixes: str) -> list[Path]:
        """The files under `folder` with these suffixes."""
        return [path for suffix in suffixes for path in self._by_suffix[suffix]]

    def named(self, *suffixes: str) -> list[Path]:
        """The same, but where DATA is a file, only that one."""
        if self.path == self.folder:
            return self.nearby(*suffixes)
        return [self.path] if self.path.suffix.lower() in suffixes else []

    def _index(self, images: StrPath | None) -> ImageIndex:
        if images is not None:
            folder = Path(images).resolve()
        elif (own := self.nearby(*sorted(IMAGE_SUFFIXES))) or self.folder.name.lower() not in ("annotations", "labels"):
            return ImageIndex(self.folder, own)
        else:  # as in COCO, whose annotations/ lies beside the images' folders
            folder = self.folder.parent
        return ImageIndex(folder, data_files(folder, IMAGE_SUFFIXES))
