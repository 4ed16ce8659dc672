"""Many photos on one picture, each with its boxes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from multibox.arrays import Floats, Mask, Pixels
from multibox.detections import Detections
from multibox.drawing import class_colour, draw, outline
from multibox.errors import ImageError
from multibox.images import read_rgb
from multibox.lettering import BLACK, Lettering
from multibox_train.data import Sample

PHOTO_WIDTH, PHOTO_HEIGHT = 448, 352
MARGIN, LINE_HEIGHT = 10, 22
MAX_TAGS = 30  # more names than this would hide the photo
PAPER, WHITE, GREY, RED = (232, 232, 232), (255, 255, 255), (170, 170, 170), (0, 0, 255)
DASH = 5
TAGS, CAPTIONS = Lettering(), Lettering(0.5)


@dataclass(frozen=True)
class Tile:
    """One photo of a sheet. The boxes of `truth` and `found` are in the pixels of the upright photo.

    `missed` and `false` mark the true boxes and the detections that are mistakes.
    """

    image: Path
    caption: str
    truth: Sample | None = None
    found: Detections | None = None
    missed: Mask | None = None
    false: Mask | None = None


class Thumbnail(NamedTuple):
    """A photo as BGR at its size on a sheet, which is `scale` times its own. Lines and text are drawn at this size."""

    bgr: Pixels
    scale: float

    @classmethod
    def of(cls, rgb: Pixels) -> "Thumbnail":
        scale = min(PHOTO_WIDTH / rgb.shape[1], PHOTO_HEIGHT / rgb.shape[0])
        size = max(1, round(rgb.shape[1] * scale)), max(1, round(rgb.shape[0] * scale))
        resized = Image.fromarray(rgb).resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
        return cls(np.asarray(resized)[..., ::-1], scale)

    def placed(self, boxes: Floats) -> Floats:
        """[N,4] corners in the photo's pixels, as whole pixels within the thumbnail."""
        height, width = self.bgr.shape[:2]
        return np.asarray((boxes * self.scale).round().clip(0, (width - 1, height - 1) * 2), np.float32)


def contact_sheet(tiles: Sequence[Tile], thumbnails: Mapping[Path, Thumbnail] | None = None) -> Pixels:
    """[H,W,3] BGR. True boxes are white, ignored ones dashed, and detections coloured by class, on a second copy.

    Photos that are not among the `thumbnails` are read. One that cannot be leaves a tile that says so.
    """
    copies = 2 if any(tile.truth is not None and tile.found is not None for tile in tiles) else 1
    columns = max(1, math.ceil(math.sqrt(len(tiles) / copies)))
    width, height = copies * PHOTO_WIDTH + MARGIN, LINE_HEIGHT + PHOTO_HEIGHT + MARGIN
    rows = math.ceil(len(tiles) / columns)
    sheet = np.full((rows * height + LINE_HEIGHT + MARGIN, columns * width + MARGIN, 3), PAPER, np.uint8)
    for index, tile in enumerate(tiles):
        left, top = MARGIN + index % columns * width, LINE_HEIGHT + index // columns * height
        CAPTIONS.tag(sheet, _fitted(tile.caption, width - MARGIN), left, top - 1, PAPER)
        try:
            thumbnail = (thumbnails or {}).get(tile.image) or Thumbnail.of(read_rgb(tile.image))
        except ImageError:
            CAPTIONS.tag(sheet, "(cannot be read)", left, top + LINE_HEIGHT, PAPER)
        else:
            picture = _tile_picture(thumbnail, tile)
            sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    CAPTIONS.tag(sheet, _legend(tiles), MARGIN, sheet.shape[0] - MARGIN, PAPER)
    return sheet


def _legend(tiles: Sequence[Tile]) -> str:
    truths = [tile.truth for tile in tiles if tile.truth is not None]
    shown = {
        "white: labelled": bool(truths),
        "dashed: ignored": any(truth.ignored.any() for truth in truths),
        "coloured: detected": any(tile.found is not None for tile in tiles),
        "red edge: missed or false": any(tile.missed is not None or tile.false is not None for tile in tiles),
    }
    return "    ".join(meaning for meaning, present in shown.items() if present)


def _fitted(caption: str, width: int) -> str:
    """Without its middle where it is too wide: file names differ at either end."""
    text, kept = caption, len(caption) // 2
    while (needed := CAPTIONS.size(text)[0]) > width and kept > 1:
        kept = max(1, min(kept - 1, kept * width // needed + 1))
        text = f"{caption[:kept]}...{caption[-kept:]}"
    return text


def _tile_picture(thumbnail: Thumbnail, tile: Tile) -> Pixels:
    photo, copies = thumbnail.bgr, []
    if tile.truth is not None:
        boxes = thumbnail.placed(tile.truth.boxes)
        copies.append(_with_truth(_with_mistakes(photo, boxes, tile.missed), replace(tile.truth, boxes=boxes)))
    if tile.found is not None:
        boxes = thumbnail.placed(tile.found.xyxy)
        copies.append(_with_detections(_with_mistakes(photo, boxes, tile.false), replace(tile.found, xyxy=boxes)))
    return np.hstack(copies or [photo])


def _with_mistakes(photo: Pixels, boxes: Floats, mistakes: Mask | None) -> Pixels:
    """Always a copy, which the other marks are drawn on."""
    photo = photo.copy()
    if mistakes is not None:
        for box in boxes[mistakes].astype(int).tolist():
            outline(photo, box, RED, 8)
    return photo


def _with_truth(photo: Pixels, truth: Sample) -> Pixels:
    boxes = truth.boxes.astype(int).tolist()
    for box, ignored in zip(boxes, truth.ignored, strict=True):
        if ignored:
            _dashed_outline(photo, box)
        else:
            outline(photo, np.add(box, (-2, -2, 2, 2)).tolist(), BLACK, 1)  # white alone would vanish on a pale photo
            outline(photo, box, WHITE, 2)
    for index, (left, top, _, _) in enumerate(boxes[:MAX_TAGS]):
        kind = " (crowd)" if truth.crowd[index] else " (difficult)" if truth.difficult[index] else ""
        TAGS.tag(photo, truth.labels[index] + kind, left, top, GREY if kind else WHITE)
    return photo


def _with_detections(photo: Pixels, found: Detections) -> Pixels:
    for box, class_id in zip(found.xyxy[MAX_TAGS:].astype(int).tolist(), found.class_id[MAX_TAGS:], strict=True):
        outline(photo, box, class_colour(class_id), 1)
    return draw(photo, best_of(found, MAX_TAGS))


def best_of(found: Detections, count: int) -> Detections:
    return Detections(found.xyxy[:count], found.confidence[:count], found.class_id[:count], found.class_names)


def _dashed_outline(photo: Pixels, box: Sequence[int]) -> None:
    left, top, right, bottom = box
    for edge in (
        *(photo[row, left : right + 1] for row in (top, bottom)),
        *(photo[top : bottom + 1, column] for column in (left, right)),
    ):
        edge[:] = np.where(np.arange(len(edge))[:, None] // DASH % 2, BLACK, WHITE)
