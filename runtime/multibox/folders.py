"""Finding images and other files in folders."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from multibox.errors import ImageError

log = logging.getLogger("multibox")

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
HEIC_SUFFIXES = (".heic", ".heif")


def files_under(folder: Path, suffixes: Iterable[str]) -> list[Path]:
    """Files at any depth with one of these suffixes in any letter case, sorted.

    Hidden ones are left out, and so are pipes and devices, which may never end. Broken links stay, to be reported.
    """
    wanted, visited, found, waiting = frozenset(suffixes), set(), [], [folder]
    while waiting:
        if (place := os.path.realpath(parent := waiting.pop())) in visited:  # data sets are often made of links
            continue
        visited.add(place)
        children = []
        with suppress(OSError), os.scandir(parent) as entries:
            for entry in entries:
                if (name := entry.name)[0] == ".":
                    continue
                broken = entry.is_symlink() and not os.path.exists(entry)  # noqa: PTH110 (never raises)
                if not broken and entry.is_dir():
                    children.append(parent / name)
                elif name[name.rfind(".") :].lower() in wanted and (broken or entry.is_file()):
                    found.append(parent / name)
        waiting += sorted(children, reverse=True)
    return sorted(found, key=lambda path: path.parts)


def find_images(sources: Iterable[str | Path]) -> list[Path]:
    """Each named file, and the images under each named folder."""
    found = []
    for source in map(Path, sources):
        if not source.exists():
            raise ImageError(f"{source} does not exist. Name an image or a folder of images.")
        images = files_under(source, IMAGE_SUFFIXES) if source.is_dir() else [source]
        if not images:
            raise ImageError(f"{source} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}).")
        if source.is_dir() and (skipped := files_under(source, HEIC_SUFFIXES)):
            log.warning("Skipping %d HEIC photo(s), such as %s. Convert them to JPEG.", len(skipped), skipped[0])
        found += images
    return found
