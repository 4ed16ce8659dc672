"""Decoding a split's photos, which loading has not done."""

import logging
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from multibox.arrays import Pixels
from multibox.errors import DataError, ImageError
from multibox.images import read_rgb
from multibox.preprocess import LETTERBOX_GREY
from multibox_train.data.dataset import Sample, Split
from multibox_train.data.problems import UNREADABLE_IMAGE

log = logging.getLogger("multibox")

BLANK_SIZE = (64, 64)


class PhotoReader:
    """Damage inside a file may first show hours into a run. Such a photo becomes a grey one with no objects."""

    def __init__(self, split: Split) -> None:
        self._total = len(split)
        self._unreadable: set[Path] = set()

    def read(self, sample: Sample) -> tuple[Pixels, Sample]:
        """[H,W,3] RGB, and the sample with its boxes inside that."""
        try:
            pixels = read_rgb(sample.image)
        except ImageError as error:
            self._unreadable.add(sample.image)
            if UNREADABLE_IMAGE.too_common(len(self._unreadable), self._total):
                raise DataError(f"Too many of {self._total} photos are unreadable. {error}") from error
            _warn_once(f"{error} Going on without it.")
            size = sample.size or BLANK_SIZE
            return np.full((*size[::-1], 3), LETTERBOX_GREY, np.uint8), replace(Sample.of(sample.image, []), size=size)
        return pixels, sample.within(pixels.shape[1], pixels.shape[0])


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
