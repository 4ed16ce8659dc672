"""What the charts have in common. Nothing here touches pyplot or matplotlib's backend."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from multibox.extras import require
from multibox.outputs import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DOTS_PER_INCH = 100
STYLE = {
    "text.parse_math": False,  # a class may be called "$5 or $10"
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.3,
    "legend.frameon": False,
}


def require_matplotlib() -> Any:
    return require("matplotlib", "plots")


@contextmanager
def chart(path: Path, width: float, height: float) -> Iterator["Figure"]:
    """Yield a figure of this many inches, and write it to `path` when the block ends."""
    with require_matplotlib().rc_context(STYLE), warnings.catch_warnings():
        from matplotlib.figure import Figure

        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((width, height))
        yield figure
        with replacing(path) as draft:
            figure.savefig(draft, dpi=DOTS_PER_INCH)
