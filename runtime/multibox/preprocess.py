"""From a frame of any size to the network's input."""

from typing import NamedTuple

import cv2
import numpy as np

from multibox.arrays import Pixels
from multibox.frames import HostFrame
from multibox.spec import ModelSpec

LETTERBOX_GREY = 114


class Placement(NamedTuple):
    """The rectangle of the network's input that a source picture fills, in pixels."""

    left: int
    top: int
    width: int
    height: int
    source_width: int
    source_height: int


class Prepared(NamedTuple):
    """A frame as the network takes it, [height,width,3] RGB, and where the picture lies in it."""

    image: Pixels
    placement: Placement


def place(source_width: int, source_height: int, spec: ModelSpec) -> Placement:
    if spec.resize == "stretch":
        return Placement(0, 0, spec.width, spec.height, source_width, source_height)
    scale = min(spec.width / source_width, spec.height / source_height)
    width, height = max(1, round(source_width * scale)), max(1, round(source_height * scale))
    return Placement((spec.width - width) // 2, (spec.height - height) // 2, width, height, source_width, source_height)


def preprocess(frame: HostFrame, spec: ModelSpec) -> Prepared:
    source_width, source_height = frame.full_size or frame.pixels.shape[1::-1]
    placement = place(source_width, source_height, spec)
    left, top, width, height = placement[:4]
    pixels = frame.pixels if frame.pixels.size > 3 else frame.pixels.repeat(2, 1)  # OpenCV 4.5.4 refuses a lone pixel
    image = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)
    if frame.bgr:
        image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
    if (width, height) != (spec.width, spec.height):
        borders = top, spec.height - top - height, left, spec.width - left - width
        image = cv2.copyMakeBorder(image, *borders, cv2.BORDER_CONSTANT, value=(LETTERBOX_GREY,) * 3)
    return Prepared(np.asarray(image), placement)
