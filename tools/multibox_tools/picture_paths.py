"""The names that `detect --out FOLDER` gives to pictures and videos."""

import os
import re
import unicodedata
from pathlib import Path

from multibox import OutputError
from multibox.video.sources import Feed

KEPT_SUFFIXES = (".jpg", ".jpeg", ".png")
LONGEST_STEM = 60  # letters, of up to four bytes each
WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def picture_paths(images: list[Path], folder: Path) -> dict[Path, Path]:
    """Pictures keep their places relative to each other, and other formats gain ".png"."""
    if not images:
        return {}
    located = {image: image.parent.resolve() / image.name for image in images}
    if len({path.anchor for path in located.values()}) > 1:
        raise OutputError("The images are on different drives. Draw those of one drive at a time.")
    root = os.path.commonpath([path.parent for path in located.values()])
    return {
        image: folder / f"{path.relative_to(root)}{'' if path.suffix.lower() in KEPT_SUFFIXES else '.png'}"
        for image, path in located.items()
    }


def video_paths(feeds: list[Feed], folder: Path) -> dict[str, Path]:
    """By each source's name. The files' names are valid, and differ, on every system."""
    paths, taken = {}, set()
    for feed in feeds:
        # A URL's name is already without its password.
        title = feed.source.name or (feed.paths[0].stem if feed.paths else re.sub(r"^\w+://|\?.*", "", feed.name))
        stem = _with_dashes(title).strip(".-")[:LONGEST_STEM] or "video"
        name = stem = f"_{stem}" if WINDOWS_DEVICES.match(stem) else stem
        number = 1
        while name.casefold() in taken:
            number += 1
            name = f"{stem}-{number}"
        taken.add(name.casefold())
        paths[feed.name] = folder / f"{name}.mp4"
    return paths


def _with_dashes(title: str) -> str:
    """In place of spaces and signs. Marks stay, which `\\w` omits: Thai and Hindi write their vowels with them."""
    marks = "".join(letter for letter in title if unicodedata.category(letter).startswith("M"))
    return re.sub(rf"[^\w{marks}.-]+", "-", title)
