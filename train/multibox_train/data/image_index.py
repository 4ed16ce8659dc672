"""Finding the image that a label file names."""

from collections import defaultdict
from pathlib import Path, PureWindowsPath

from multibox.errors import DataError
from multibox.images import IMAGE_SUFFIXES, files_under


class ImageIndex:
    """The images under one folder, by base name in any letter case."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise DataError(f"{folder} is not a folder. Pass the images' folder with --images.")
        self._folder = folder
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for path in files_under(folder, IMAGE_SUFFIXES):
            self._by_name[path.name.casefold()].append(path)
            self._by_name[path.stem.casefold()].append(path)

    def without_namesake(self, others: list[Path]) -> list[Path]:
        """The images that share their stem with none of `others`."""
        stems = {path.stem.casefold() for path in others}
        return sorted({path for paths in self._by_name.values() for path in paths if path.stem.casefold() not in stems})

    def has(self, name: str) -> bool:
        return PureWindowsPath(name).name.casefold() in self._by_name

    def find(self, name: str, label_file: Path) -> Path:
        """`name` may lack its suffix, or be a path from another computer. Among namesakes, the nearest is meant."""
        written = PureWindowsPath(name)  # reads both kinds of slash
        candidates = self._by_name.get(written.name.casefold())
        if not candidates:
            raise DataError(
                f"{label_file} names the image {name}, which is not under {self._folder}. "
                "Pass the images' folder with --images, or remove the entry."
            )
        if len(candidates) == 1:
            return candidates[0]

        def nearness(path: Path) -> tuple[int, int, int, bool, bool]:
            return (
                _shared_length(path.parts[-2::-1], written.parts[-2::-1]),
                _shared_length(path.absolute().parts, label_file.absolute().parts),
                len(set(path.parent.parts) & set(label_file.parent.parts)),
                path.parent.name == "JPEGImages" or label_file.stem.startswith(path.parent.name),
                written.name in (path.name, path.stem),
            )

        best, second = sorted(candidates, key=nearness, reverse=True)[:2]
        if nearness(best) == nearness(second):
            raise DataError(f"{label_file} names {name}, which could be {best} or {second}. Choose with --images.")
        return best


def _shared_length(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return next(
        (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), min(len(first), len(second))
    )
