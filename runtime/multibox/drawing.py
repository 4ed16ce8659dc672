"""Labelled boxes on a picture."""

import colorsys
from typing import Any

import cv2

from multibox.arrays import Pixels
from multibox.detections import Detections
from multibox.frames import as_host_frame

FONT = cv2.FONT_HERSHEY_SIMPLEX
GOLDEN_RATIO = 0.618034  # as a step in hue, it keeps neighbouring classes far apart


def draw(frame: Any, detections: Detections) -> Pixels:
    """A new [H,W,3] BGR picture of a BGR array, a path or a PIL image, with each box, its label and its score."""
    source = as_host_frame(frame)
    picture = (source.pixels if source.bgr else source.pixels[..., ::-1]).copy()
    scale = max(0.4, max(picture.shape[:2]) / 1400)
    weight = max(1, round(scale * 1.5))
    boxes = detections.xyxy.round().astype(int).tolist()
    colours = [_colour(class_id) for class_id in detections.class_id.tolist()]
    for (left, top, right, bottom), colour in zip(boxes, colours, strict=True):
        cv2.rectangle(picture, (left, top), (right, bottom), colour, weight + 1)
    captions = list(zip(boxes, colours, detections.labels, detections.confidence, strict=True))
    for (left, top, _, _), colour, label, score in reversed(captions):  # the best ends on top
        text = f"{label} {score:.2f}"
        (width, height), descent = cv2.getTextSize(text, FONT, scale, weight)
        left, bottom = max(0, min(left, picture.shape[1] - width - 4)), max(top, height + descent + 2)
        cv2.rectangle(picture, (left, bottom - height - descent - 2), (left + width + 4, bottom), colour, cv2.FILLED)
        cv2.putText(picture, text, (left + 2, bottom - descent), FONT, scale, (0, 0, 0), weight, cv2.LINE_AA)
    return picture


def _colour(class_id: int) -> tuple[float, ...]:
    return tuple(255 * part for part in colorsys.hsv_to_rgb((0.3 + class_id * GOLDEN_RATIO) % 1, 0.6, 1))
