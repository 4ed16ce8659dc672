"""Many photos on one picture, each with its boxes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from multibox.arrays import Floats, Pixels
from multibox.detections import Detections
from multibox.drawing import BLACK, Lettering, class_colour, draw, outline
from multibox.errors import ImageError
from multibox.images import read_rgb
from multibox_train.data import Sample

PHOTO_WIDTH, PHOTO_HEIGHT = 480, 400
MARGIN, LINE_HEIGHT = 6, 22
MAX_TAGS = 30  # more than this many names would hide the photo
PAPER, WHITE, GREY = (232, 232, 232), (255, 255, 255), (170, 170, 170)
DASH = 5
TAGS, CAPTIONS = Lettering(), Lettering(0.5)


@dataclass(frozen=True)
class Tile:
    """One photo of a sheet. The boxes of `truth` and `found` are in the pixels of the upright photo."""

    image: Path
    caption: str
    truth: Sample | None = None
    found: Detections | None = None


def contact_sheet(tiles: Sequence[Tile], read: Callable[[Path], Pixels] = read_rgb) -> Pixels:
    """[H,W,3] BGR. True boxes are white, ignored ones dashed, and detections coloured by class.

    `read` gives each photo as RGB. One that it cannot read leaves a tile that says so.
    """
    columns = max(1, math.ceil(math.sqrt(len(tiles))))
    width, height = PHOTO_WIDTH + MARGIN, LINE_HEIGHT + PHOTO_HEIGHT + MARGIN
    rows = math.ceil(len(tiles) / columns)
    sheet = np.full((rows * height + LINE_HEIGHT + MARGIN, columns * width + MARGIN, 3), PAPER, np.uint8)
    for index, tile in enumerate(tiles):
        left, top = MARGIN + index % columns * width, LINE_HEIGHT + index // columns * height
        CAPTIONS.tag(sheet, _shortened(tile.caption), left, top - 1, PAPER)
        try:
            photo = _marked_photo(read(tile.image), tile)
        except ImageError:
            CAPTIONS.tag(sheet, "(cannot be read)", left, top + LINE_HEIGHT, PAPER)
        else:
            sheet[top : top + photo.shape[0], left : left + photo.shape[1]] = photo
    CAPTIONS.tag(sheet, _legend(tiles), MARGIN, sheet.shape[0] - MARGIN, PAPER)
    return sheet


def _legend(tiles: Sequence[Tile]) -> str:
    truths = [tile.truth for tile in tiles if tile.truth is not None]
    shown = {
        "white: labelled": bool(truths),
        "dashed: ignored": any(truth.ignored.any() for truth in truths),
        "coloured: detected": any(tile.found is not None for tile in tiles),
    }
    return "    ".join(meaning for meaning, present in shown.items() if present)


def _shortened(caption: str) -> str:
    """Without its middle where it is too wide: file names differ at either end."""
    text, kept = caption, len(caption) // 2
    while CAPTIONS.size(text)[0] > PHOTO_WIDTH:
        kept -= 1
        text = f"{caption[:kept]}...{caption[-kept:]}"
    return text


def _marked_photo(rgb: Pixels, tile: Tile) -> Pixels:
    """BGR, resized before anything is drawn, so that lines and text have one size on every photo."""
    scale = min(PHOTO_WIDTH / rgb.shape[1], PHOTO_HEIGHT / rgb.shape[0])
    size = max(1, round(rgb.shape[1] * scale)), max(1, round(rgb.shape[0] * scale))
    resized = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR)
    photo = np.ascontiguousarray(resized[..., ::-1], np.uint8)

    def placed(boxes: Floats) -> Floats:
        return (boxes * scale).round().clip(0, np.array(size * 2, np.float32) - 1)

    if tile.truth is not None:
        _mark_truth(photo, tile.truth, placed(tile.truth.boxes).astype(int).tolist())
    if tile.found is None:
        return photo
    found = replace(tile.found, xyxy=placed(tile.found.xyxy))
    for box, class_id in zip(found.xyxy[MAX_TAGS:].astype(int).tolist(), found.class_id[MAX_TAGS:], strict=True):
        outline(photo, box, class_colour(class_id), 1)
    best = slice(MAX_TAGS)
    return draw(photo, Detections(found.xyxy[best], found.confidence[best], found.class_id[best], found.class_names))


def _mark_truth(photo: Pixels, truth: Sample, boxes: list[list[int]]) -> None:
    for box, ignored in zip(boxes, truth.ignored, strict=True):
        if ignored:
            _dashed_outline(photo, box)
        else:
            outline(photo, box, BLACK, 2)  # white alone would vanish on a pale photo
            outline(photo, box, WHITE, 1)
    for index, (left, _, _, bottom) in enumerate(boxes[:MAX_TAGS]):  # at the foot, as detections are named at the top
        kind = " (crowd)" if truth.crowd[index] else " (difficult)" if truth.difficult[index] else ""
        text = truth.labels[index] + kind
        TAGS.tag(photo, text, left, bottom + TAGS.size(text)[1], GREY if kind else WHITE)


def _dashed_outline(photo: Pixels, box: Sequence[int]) -> None:
    left, top, right, bottom = box
    for edge in (
        *(photo[row, left : right + 1] for row in (top, bottom)),
        *(photo[top : bottom + 1, column] for column in (left, right)),
    ):
        edge[:] = np.where(np.arange(len(edge))[:, None] // DASH % 2, BLACK, WHITE)
