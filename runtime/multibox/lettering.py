"""Text on a picture. OpenCV draws ASCII, which is all that its version 4 has; Pillow draws the rest."""

import re
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import cv2
import numpy as np

from multibox.arrays import Pixels
from multibox.fonts import escaped, font_for

FONT = cv2.FONT_HERSHEY_SIMPLEX
EM_PIXELS = 32  # the size of an installed font that matches FONT at scale 1
UP_TO_LAST_FOREIGN_WORD = re.compile(r".*[^ -~][^ ]*", re.DOTALL)
MAX_LETTERS = 200  # more would not fit on any picture
BLACK = (0, 0, 0)
Colour = tuple[float, ...]


class _Run(NamedTuple):
    """Letters in one font, measured in pixels from their baseline. With no `shade`, OpenCV draws them.

    `shade` is [ascent+descent,width,3]: 255 beside the letters, and 0 on them.
    """

    text: str
    width: int
    ascent: int
    descent: int
    shade: Pixels | None = None


class Lettering(NamedTuple):
    """Text of one size. `scale` multiplies the font's own size, and `weight` is the stroke in pixels."""

    scale: float = 0.4
    weight: int = 1

    def size(self, text: str) -> tuple[int, int]:
        """The (width, height) in pixels of the tag that holds `text`."""
        return _tag_size(self._runs(text))

    def tag(self, picture: Pixels, text: str, left: int, bottom: int, colour: Colour) -> None:
        """Write black text on a patch of colour, moved as needed to lie within the picture."""
        runs = self._runs(text)
        width, height = _tag_size(runs)
        left, bottom = max(0, min(left, picture.shape[1] - width)), max(min(bottom, picture.shape[0]), height)
        cv2.rectangle(picture, (left, bottom - height), (left + width, bottom), colour, cv2.FILLED)
        left, baseline = left + 2, bottom - max(run.descent for run in runs)
        for run in runs:
            if run.shade is None:
                cv2.putText(picture, run.text, (left, baseline), FONT, self.scale, BLACK, self.weight, cv2.LINE_AA)
            elif (patch := picture[baseline - run.ascent : baseline + run.descent, left : left + run.width]).size:
                patch[:] = cv2.multiply(patch, run.shade[: patch.shape[0], : patch.shape[1]], scale=1 / 255)
            left += run.width

    def _runs(self, text: str) -> list[_Run]:
        """A score, which changes with every frame, stays out of the slow and cached part."""
        text = text[:MAX_LETTERS]
        if not (foreign := UP_TO_LAST_FOREIGN_WORD.match(text)):
            return [_plain_run(text, self)]
        return [*_foreign_runs(foreign[0], self), _plain_run(text[foreign.end() :], self)]


def _tag_size(runs: list[_Run]) -> tuple[int, int]:
    _, widths, ascents, descents, _ = zip(*runs, strict=True)
    return sum(widths) + 4, max(ascents) + max(descents) + 2


def _plain_run(text: str, lettering: Lettering) -> _Run:
    (width, ascent), descent = cv2.getTextSize(text, FONT, lettering.scale, lettering.weight)
    return _Run(text, width, ascent, descent)


@lru_cache(maxsize=1024)
def _foreign_runs(text: str, lettering: Lettering) -> list[_Run]:
    """In one font if any has it all, so that letters join and run in their own direction."""
    whole, runs = font_for(text), []
    for font, letters in groupby(text, lambda letter: whole or (None if letter.isascii() else font_for(letter))):
        if font:
            runs.append(_font_run("".join(letters), font, lettering))
        else:
            runs.append(_plain_run("".join(one if _opencv_has(one) else escaped(one) for one in letters), lettering))
    return runs


def _opencv_has(letter: str) -> bool:
    """Version 5 has several alphabets. For any other letter it draws one "?", and version 4 one a byte."""

    def drawn(text: str) -> bytes:
        return cv2.putText(np.zeros((32, 96), np.uint8), text, (0, 24), FONT, 0.7, (255,)).tobytes()

    if not letter.isprintable():
        return False
    return letter.isascii() or drawn(letter) not in (drawn("?"), drawn("?" * len(letter.encode())))


def _font_run(text: str, font: str, lettering: Lettering) -> _Run:
    from PIL import Image, ImageDraw, ImageFont

    face = ImageFont.FreeTypeFont(font, max(1, round(lettering.scale * EM_PIXELS)))
    left, top, right, bottom = map(round, face.getbbox(text, anchor="ls"))
    ascent, descent = max(-top, 0), max(bottom, 0) + 1
    shade = Image.new("RGB", (right - left, ascent + descent), "white")
    ImageDraw.Draw(shade).text((-left, ascent), text, "black", face, anchor="ls")
    return _Run(text, shade.width, ascent, descent, np.asarray(shade))
