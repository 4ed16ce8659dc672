"""What the charts have in common. Nothing here touches pyplot or matplotlib's backend."""

import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from multibox.extras import require
from multibox.outputs import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger("multibox")

DOTS_PER_INCH = 100
DEFAULT_FONT = "DejaVu Sans"  # comes with matplotlib
MAX_LETTERS = 28
STYLE = {
    "text.parse_math": False,  # a class may be called "$5 or $10"
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.3,
    "legend.frameon": False,
}


def require_matplotlib() -> Any:
    return require("matplotlib", "plots")


@contextmanager
def chart(path: Path, width: float, height: float, fonts: Sequence[str] = (DEFAULT_FONT,)) -> Iterator["Figure"]:
    """Yield a figure of this many inches, and write it to `path` when the block ends."""
    with require_matplotlib().rc_context(STYLE | {"font.family": list(fonts)}), warnings.catch_warnings():
        from matplotlib.figure import Figure

        # One warning a letter would say what `fonts_for` says once.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((width, height))
        yield figure
        with replacing(path) as draft:
            figure.savefig(draft, dpi=DOTS_PER_INCH)


def fonts_for(labels: Iterable[str]) -> list[str]:
    """The default font, then installed ones that have the letters that it lacks."""
    from matplotlib.font_manager import fontManager, get_font

    missing, fonts = {ord(letter) for label in labels for letter in label if letter.isprintable()}, []
    # Last Resort claims every letter, and draws a placeholder.
    usable = (font for font in fontManager.ttflist if font.style == "normal" and "Last Resort" not in font.name)
    for font in sorted(usable, key=lambda font: (font.name != DEFAULT_FONT, font.weight != 400, font.name)):
        with suppress(OSError, RuntimeError):  # matplotlib's list can outlive a font's file
            if covered := missing & get_font(font.fname).get_charmap().keys():
                fonts.append(font.name)
                missing -= covered
        if not missing:
            break
    else:
        log.warning(
            "No font here has %r, so the charts show a box for it. Install one, such as Noto.", chr(min(missing))
        )
    return list(dict.fromkeys([DEFAULT_FONT, *fonts]))


def short_name(label: str) -> str:
    half = MAX_LETTERS // 2
    return label if len(label) <= MAX_LETTERS else f"{label[:half]}\N{HORIZONTAL ELLIPSIS}{label[1 - half :]}"
