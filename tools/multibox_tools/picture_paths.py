"""Where `detect --out` puts each picture: never on an input, and never two in one place."""

import os
import re
from pathlib import Path

from multibox import OutputError
from multibox.images import IMAGE_SUFFIXES
from multibox.outputs import check_writable

KEPT_SUFFIXES = (".jpg", ".jpeg", ".png")


def picture_paths(images: list[Path], out: Path) -> dict[Path, Path]:
    """In a folder, pictures keep their places relative to each other, and other formats gain ".png"."""
    if out.suffix.lower() in IMAGE_SUFFIXES and not out.is_dir():
        if len(images) > 1:
            raise OutputError(f"{out} can hold one picture, and there are {len(images)} images. Name a folder.")
        paths = {images[0]: out}
    elif re.fullmatch(r"\.[A-Za-z]\w{1,4}", out.suffix) and not out.is_dir():
        raise OutputError(
            f"--out takes a folder, or a picture's name such as boxes.jpg, not {out}. For JSON, use --json."
        )
    else:
        located = {image: image.parent.resolve() / image.name for image in images}
        if len({path.anchor for path in located.values()}) > 1:
            raise OutputError("The images are on different drives. Draw those of one drive at a time.")
        root = os.path.commonpath([path.parent for path in located.values()])
        paths = {
            image: out / f"{path.relative_to(root)}{'' if path.suffix.lower() in KEPT_SUFFIXES else '.png'}"
            for image, path in located.items()
        }
    inputs = {_identity(image) for image in images}
    claimed: dict[Path, Path] = {}
    for image, path in paths.items():
        check_writable(path)
        if path.exists() and _identity(path) in inputs:
            raise OutputError(f"Drawing to {path} would replace an input image. Choose an --out outside the sources.")
        if _identity(claimed.setdefault(path, image)) != _identity(image):
            raise OutputError(f"{claimed[path]} and {image} would both be drawn to {path}. Rename one.")
    return paths


def _identity(path: Path) -> object:
    """The same for one file under any link or letter case."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path
