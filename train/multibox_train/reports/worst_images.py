"""The photos in which a model makes the most mistakes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from multibox.detections import Detections
from multibox.images import write_image
from multibox_train.data import Split
from multibox_train.metrics.mistakes import Mistakes
from multibox_train.reports.sheet import Tile, best_of, contact_sheet
from multibox_train.reports.spreadsheet import write_csv

SHEET_PHOTOS = 12


def write_worst_images(
    sheet: Path, table: Path, truth: Split, found: Sequence[Detections], mistakes: Mistakes, score: float
) -> None:
    """List each photo with a mistake, worst first, and draw the first few with their detections above `score`."""
    missed = np.split(mistakes.missed, np.cumsum([len(sample.labels) for sample in truth])[:-1])
    false = np.split(mistakes.false, np.cumsum([len(one) for one in found])[:-1])
    counts = [(int(one.sum()), int(other.sum())) for one, other in zip(missed, false, strict=True)]
    worst = sorted((photo for photo in range(len(truth)) if any(counts[photo])), key=lambda photo: -sum(counts[photo]))
    rows = ((str(truth[photo].image), int((~truth[photo].ignored).sum()), *counts[photo]) for photo in worst)
    write_csv(table, [["image", "boxes", "missed", "false"], *rows])

    def tile(photo: int) -> Tile:
        sample, shown = truth[photo], int((found[photo].confidence > score).sum())
        caption = "{} missed, {} false: {}".format(*counts[photo], sample.image.name)
        return Tile(sample.image, caption, sample, best_of(found[photo], shown), missed[photo], false[photo][:shown])

    # With no mistakes, some photos still show that: a blank sheet would look like a failure.
    drawn = (worst or range(len(truth)))[:SHEET_PHOTOS]
    write_image(sheet, contact_sheet([tile(photo) for photo in drawn]))
