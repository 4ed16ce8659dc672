"""What the charts have in common. Nothing here touches pyplot or matplotlib's backend."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from multibox.extras import require
from multibox.fonts import escaped, font_for
from multibox.outputs import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
    with require_matplotlib().rc_context(STYLE | {"font.family": list(fonts)}):
        from matplotlib.figure import Figure

        figure = Figure((width, height))
        yield figure
        with replacing(path) as draft:
            figure.savefig(draft, dpi=DOTS_PER_INCH)


class ChartNames(NamedTuple):
    """What a chart writes for each label, all different, and the font families that have those letters."""

    shown: dict[str, str]
    fonts: list[str]

    @classmethod
    def of(cls, labels: Sequence[str]) -> "ChartNames":
        from matplotlib.font_manager import findfont, fontManager, get_font

        built_in = get_font(findfont(DEFAULT_FONT)).get_charmap()
        # Not by matplotlib's own list, which misses every font installed after its first run.
        files = {letter: font_for(letter) for letter in sorted(set("".join(labels))) if ord(letter) not in built_in}
        fonts = [DEFAULT_FONT]
        for file in dict.fromkeys(filter(None, files.values())):
            fontManager.addfont(file)
            fonts.append(get_font(file).family_name)
        codes = {ord(letter): escaped(letter) for letter, file in files.items() if not file}
        short = {label: _shortened(label.translate(codes)) for label in labels}
        uses = Counter(short.values())
        shown = {label: name + f" #{n}" * (uses[name] > 1) for n, (label, name) in enumerate(short.items())}
        return cls(shown, fonts)


def _shortened(name: str) -> str:
    half = MAX_LETTERS // 2
    return name if len(name) <= MAX_LETTERS else f"{name[:half]}\N{HORIZONTAL ELLIPSIS}{name[1 - half :]}"
