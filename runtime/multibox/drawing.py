"""Labelled boxes on a picture."""

import colorsys
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from multibox.arrays import Pixels
from multibox.detections import Detections
from multibox.frames import as_host_frame
from multibox.lettering import Colour, Lettering

GOLDEN_RATIO = 0.618034  # as a step in hue, it keeps neighbouring classes far apart


def draw(frame: Any, detections: Detections) -> Pixels:
    """A new [H,W,3] BGR picture of a BGR array, a path or a PIL image, with each box, its label and its score."""
    source = as_host_frame(frame)
    picture = (source.pixels if source.bgr else source.pixels[..., ::-1]).copy()
    draw_onto(picture, detections)
    return picture


def draw_onto(picture: Pixels, detections: Detections) -> None:
    scale = max(0.4, max(picture.shape[:2]) / 1400)
    lettering = Lettering(scale, max(1, round(scale * 1.5)))
    boxes = detections.xyxy.round().astype(int).tolist()
    colours = [class_colour(class_id) for class_id in detections.class_id.tolist()]
    for box, colour in zip(boxes, colours, strict=True):
        outline(picture, box, colour, lettering.weight + 1)
    captions = list(zip(boxes, colours, detections.labels, detections.confidence, strict=True))
    for (left, top, _, _), colour, label, score in reversed(captions):  # the best ends on top
        lettering.tag(picture, f"{label} {score:.2f}", left, top, colour)


def fitted(picture: Pixels, width: int, height: int, stretch: float = 1) -> Pixels:
    """As large as fits in width x height, in its own shape once that is made `stretch` times as wide."""
    rows, columns = picture.shape[0], picture.shape[1] * stretch
    scale = min(width / columns, height / rows)
    size = max(1, round(columns * scale)), max(1, round(rows * scale))
    return np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR))


def outline(picture: Pixels, box: Sequence[int], colour: Colour, thickness: int) -> None:
    left, top, right, bottom = box
    cv2.rectangle(picture, (left, top), (right, bottom), colour, thickness)


def class_colour(class_id: int) -> Colour:
    """BGR, light enough for black text."""
    return tuple(255 * part for part in colorsys.hsv_to_rgb((0.3 + class_id * GOLDEN_RATIO) % 1, 0.6, 1))
