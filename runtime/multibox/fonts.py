"""Which installed font has a letter, and how a letter that none has is written."""

import logging
import os
import unicodedata
from functools import cache, lru_cache
from pathlib import Path

from multibox.folders import files_under

log = logging.getLogger("multibox")

FONT_FOLDERS = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.local/share/fonts",
    "~/.fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "~/Library/Fonts",
    "$WINDIR/Fonts",
    "$LOCALAPPDATA/Microsoft/Windows/Fonts",
)
# Plain faces that Linux, Windows and macOS come with. Any other font serves too, after these.
PREFERRED = ("dejavusans", "arial", "notosans-regular", "notosanscjk-regular", "msyh", "hiragino sans gb")
NO_LETTER = "\uffff"  # drawn as whatever a font shows for a letter that it lacks
UNDRAWN = ("Cc", "Cs")  # controls, and the bytes of a file name that is not UTF-8
PROBE_PIXELS = 23  # a size that no bitmap font has


def font_for(letters: str) -> str | None:
    """The file of an installed font that has all these letters."""
    return _font_for(frozenset(letters))


def escaped(letter: str) -> str:
    """Such as `\\u732b`, so that names in letters that cannot be drawn still differ."""
    if letter.isprintable():
        _warn_once()
    return letter.encode("unicode_escape").decode()


@lru_cache(maxsize=2**14)
def _font_for(letters: frozenset[str]) -> str | None:
    rarest_first = sorted(letters, reverse=True)
    return next((font for font in installed_fonts() if all(_has(font, letter) for letter in rarest_first)), None)


@cache
def installed_fonts() -> list[str]:
    """Their files, the plainest first."""
    folders = (Path(os.path.expanduser(os.path.expandvars(folder))) for folder in FONT_FOLDERS)  # noqa: PTH111 (never raises)
    files = [path for folder in folders for path in files_under(folder, (".ttf", ".ttc", ".otf"))]

    def rank(path: Path) -> tuple[int, bool, bool, int]:
        name = path.stem.lower()
        place = PREFERRED.index(name) if name in PREFERRED else len(PREFERRED)
        return place, "sans" not in name, "regular" not in name, len(name)

    # Last Resort claims every letter, and draws a placeholder.
    return [str(path) for path in sorted(files, key=rank) if not path.name.startswith("LastResort")]


def _has(font: str, letter: str) -> bool:
    return unicodedata.category(letter) not in UNDRAWN and _shape(font, letter) != _shape(font, NO_LETTER)


@lru_cache(maxsize=2**12)
def _shape(font: str, letter: str) -> tuple[float, bytes] | None:
    """Pillow does not tell which letters a font has, so they are drawn and compared."""
    from PIL import ImageFont

    try:
        face = ImageFont.FreeTypeFont(font, PROBE_PIXELS, layout_engine=ImageFont.Layout.BASIC)
        return face.getlength(letter), bytes(face.getmask(letter))
    except (OSError, ValueError):  # damaged, or of one fixed size, as coloured emoji are
        return None


@cache
def _warn_once() -> None:
    log.warning("No installed font has some letters, so pictures show their codes. Install one, such as Noto Sans CJK.")
