"""The pictures in a training run's folder."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from multibox import Backend, Detector
from multibox.images import write_image
from multibox_train.data import PhotoReader, Split, spread
from multibox_train.reports.charts import chart
from multibox_train.reports.sheet import Thumbnail, Tile, contact_sheet

PREDICTION_PHOTOS = 12
PANEL_WIDTH, PANEL_HEIGHT = 4.2, 3.2  # inches
MAX_MARKED_POINTS = 40


def write_curves(history: Sequence[Mapping[str, float]], path: Path) -> None:
    """Chart AP, the loss and each of its terms against the epoch.

    Each row has `epoch`, `seconds`, `loss` and a `loss_<term>` for each term. Some also have `ap` and `ap50`.
    """
    terms = dict.fromkeys(key for row in history for key in row if key.startswith("loss_"))
    panels = {"Validation AP": {"ap": "AP", "ap50": "AP50"}, "Loss": {"loss": "loss"}}
    panels |= {f"{key.removeprefix('loss_').capitalize()} loss": {key: key} for key in terms}
    columns = math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    with chart(path, columns * PANEL_WIDTH, rows * PANEL_HEIGHT) as figure:
        # Fixed margins: a layout engine would draw everything twice, within the run's time.
        grid = figure.add_gridspec(rows, columns, left=0.08, right=0.98, top=0.94, bottom=0.16 / rows, hspace=0.4)
        for index, (title, lines) in enumerate(panels.items()):
            axes = figure.add_subplot(grid[index])
            for key, name in lines.items():
                points = [(row["epoch"], row[key]) for row in history if key in row]
                marker = "." if len(points) <= MAX_MARKED_POINTS else ""
                axes.plot(*np.reshape(points, (-1, 2)).T, marker=marker, label=name)
            axes.set_title(title, y=1)
            axes.set_xlabel(f"epoch ({history[-1]['seconds']:.0f} s in all)" if history else "epoch")
            axes.locator_params(axis="x", integer=True, nbins=5, min_n_ticks=1)
            axes.set_xlim(left=0)
            axes.set_ylim(bottom=0)
            axes.grid()
        figure.axes[0].set_ylim(0, 1.02)
        figure.axes[0].legend()


def write_predictions(backend: Backend, split: Split, path: Path) -> None:
    """A sheet of photos from all over the split, with the true boxes and the detections at the default threshold."""
    detector = Detector(backend, color="rgb")
    tiles, thumbnails = [], {}
    for rgb, sample in map(PhotoReader(split).read, spread(split, PREDICTION_PHOTOS)):
        thumbnails[sample.image] = Thumbnail.of(rgb)
        tiles.append(Tile(sample.image, sample.image.name, sample, detector(rgb)))
    write_image(path, contact_sheet(tiles, thumbnails))
