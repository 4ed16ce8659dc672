"""Random views of a photo. Each step moves a window over it, and one warp then renders the window."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from multibox.arrays import Floats, Indices, Mask, Pixels
from multibox.boxes import area, iou
from multibox.preprocess import LETTERBOX_GREY
from multibox_train.losses.targets import IGNORED

MIN_OVERLAPS = (None, 0.0, 0.1, 0.3, 0.5, 0.7, 0.9)  # None keeps the whole picture
CROP_TRIALS = 50
MIN_VISIBLE_SHARE = 0.3
FOCUSED_SHARE = 0.8
TURNED_SHARE = 0.15
PATCH_CHANCE = 0.4
MIN_BOX_SIDE = 2  # input pixels


class Example(NamedTuple):
    """RGB [H,W,3], its objects' corners [N,4] in its own pixels, and their classes [N], negative if ignored."""

    pixels: Pixels
    boxes: Floats
    classes: Indices

    @property
    def window(self) -> Floats:
        return np.array([0, 0, self.pixels.shape[1], self.pixels.shape[0]], np.float32)

    def keeping(self, mask: Mask) -> "Example":
        return Example(self.pixels, self.boxes[mask], self.classes[mask])


class ViewRules(NamedTuple):
    """A view's (width, height), and whether it may be mirrored, shifted in hue or turned on its side."""

    size: tuple[int, int]
    flip: bool = True
    hue: bool = True
    turn: bool = False


Augmentation = Callable[[Example, Callable[[], Example], ViewRules, Generator], Example]


def paper_augmentation(example: Example, _another: Callable[[], Example], rules: ViewRules, rng: Generator) -> Example:
    """The SSD paper's sections 2.2 and 3.6: colour, zoom-out, IoU crop and flip."""
    example = example._replace(pixels=distort_colours(example.pixels, rules.hue, rng))
    window = crop_by_iou(zoom_out(example.window, rng), example.boxes[example.classes >= 0], rng)
    kept = example.keeping(_centres_inside(example.boxes, window) | (example.classes < 0))
    return render(kept, window, rules.size, flip=rules.flip and rng.random() < 0.5)


def mosaic_augmentation(example: Example, another: Callable[[], Example], rules: ViewRules, rng: Generator) -> Example:
    """Half of the views are one photo scaled and shifted, and half are a mosaic with three from `another`."""
    if rng.random() < 0.5:
        return cover_patches(mosaic([example, another(), another(), another()], rules, rng), rng)
    return cover_patches(_varied_view(example, jitter(example.window, rng), rules, rng), rng)


def turning_augmentation(example: Example, another: Callable[[], Example], rules: ViewRules, rng: Generator) -> Example:
    """The same with some photos on their side, for a loss that can learn a box without its class."""
    return mosaic_augmentation(example, another, rules._replace(turn=True), rng)


def mosaic(examples: Sequence[Example], rules: ViewRules, rng: Generator) -> Example:
    """Parts of four photos around a random point: more objects a step, in surroundings that say nothing about them."""
    (x, y), (width, height) = (rng.uniform(0.3, 0.7, 2) * rules.size).astype(int).tolist(), rules.size
    tiles = (0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)
    pixels, boxes, classes = np.empty((height, width, 3), np.uint8), [], []
    for example, (left, top, right, bottom) in zip(examples, tiles, strict=True):
        tile = rules._replace(size=(right - left, bottom - top))
        sides = example.window[2:] * tile.size / rules.size * np.exp(rng.uniform(-0.1, 0.6))
        view = _varied_view(example, _somewhere(example.window, sides, rng.random(2)), tile, rng)
        pixels[top:bottom, left:right] = view.pixels
        boxes.append(view.boxes + np.array((left, top, left, top), np.float32))
        classes.append(view.classes)
    return Example(pixels, np.concatenate(boxes), np.concatenate(classes))


def _varied_view(example: Example, window: Floats, rules: ViewRules, rng: Generator) -> Example:
    if rules.turn and rng.random() < TURNED_SHARE:
        size, sides = rules.size[::-1], (window[2:] - window[:2]) / rules.size * rules.size[::-1]
        upright = _varied_view(example, _somewhere(window, sides, 0.5), rules._replace(size=size, turn=False), rng)
        return quarter_turn(upright, clockwise=rng.random() < 0.5)
    window = onto_object(window, example, rng)
    inside = np.clip(example.boxes, np.tile(window[:2], 2), np.tile(window[2:], 2))
    kept = example.keeping((area(inside) >= MIN_VISIBLE_SHARE * area(example.boxes)) | (example.classes < 0))
    view = render(kept, window, rules.size, flip=rules.flip and rng.random() < 0.5)
    pixels = distort_colours(view.pixels, rules.hue, rng) if rng.random() < 0.3 else change_lighting(view.pixels, rng)
    return view._replace(pixels=pixels)


def quarter_turn(view: Example, clockwise: bool) -> Example:
    """Each object also gets an ignored twin, so it teaches only its box: a class may mean upright, or fallen."""
    (height, width), (left, top, right, bottom) = view.pixels.shape[:2], view.boxes.T
    corners = (height - bottom, left, height - top, right) if clockwise else (top, width - right, bottom, width - left)
    boxes, objects = np.column_stack(corners), view.classes >= 0
    pixels = cv2.rotate(view.pixels, cv2.ROTATE_90_CLOCKWISE if clockwise else cv2.ROTATE_90_COUNTERCLOCKWISE)
    classes = np.concatenate((view.classes, np.full(objects.sum(), IGNORED)))
    return Example(np.asarray(pixels), np.concatenate((boxes, boxes[objects])), classes)


def cover_patches(view: Example, rng: Generator) -> Example:
    """Paint up to four grey rectangles over the view, in place. An object that one mostly hides becomes ignored."""
    size, classes = view.window[2:], view.classes.copy()
    for _ in range(rng.binomial(4, PATCH_CHANCE)):
        centre, half = rng.random(2) * size, rng.uniform(0.04, 0.14, 2) * size
        left, top, right, bottom = np.concatenate((centre - half, centre + half)).clip(0).astype(int).tolist()
        view.pixels[top:bottom, left:right] = LETTERBOX_GREY  # a colour could pass for an object
        hidden = area(np.clip(view.boxes, (left, top) * 2, (right, bottom) * 2)) > area(view.boxes) / 2
        classes[hidden & (classes >= 0)] = IGNORED
    return view._replace(classes=classes)


def change_lighting(pixels: Pixels, rng: Generator) -> Pixels:
    """Brightness and contrast."""
    levels = (np.arange(256) - 128) * rng.uniform(0.7, 1.3) + 128 + rng.uniform(-32, 32)
    return np.asarray(cv2.LUT(pixels, levels.clip(0, 255).astype(np.uint8)))


def distort_colours(pixels: Pixels, shift_hue: bool, rng: Generator) -> Pixels:
    """The paper's photometric distortions: brightness, contrast, hue (18 degrees) and saturation."""
    levels = np.arange(256)
    hue, saturation = (levels + shift_hue * rng.integers(-9, 10)) % 180, (levels * rng.uniform(0.5, 1.5)).clip(0, 255)
    table = np.stack((hue, saturation, levels), axis=1).astype(np.uint8)[None]
    shifted = cv2.cvtColor(cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), table), cv2.COLOR_HSV2RGB)
    return change_lighting(np.asarray(shifted), rng)


def zoom_out(window: Floats, rng: Generator) -> Floats:
    """Half of the time, put the picture somewhere on a canvas up to four times as wide and high."""
    if rng.random() < 0.5:
        return window
    return _somewhere(window, window[2:] * rng.uniform(1, 4), rng.random(2))


def crop_by_iou(window: Floats, boxes: Floats, rng: Generator) -> Floats:
    """A patch that overlaps some object by a randomly chosen minimum IoU, and holds an object's centre."""
    while len(boxes) and (minimum := MIN_OVERLAPS[rng.integers(len(MIN_OVERLAPS))]) is not None:
        sides = (window[2:] - window[:2]) * rng.uniform(0.3, 1, (CROP_TRIALS, 2))
        patches = _somewhere(window, sides, rng.random((CROP_TRIALS, 2)))
        aspect = sides[:, 0] / sides[:, 1]
        overlapping = iou(patches[:, None], boxes).max(axis=1) >= minimum
        good = (aspect >= 0.5) & (aspect <= 2) & overlapping & _centres_inside(boxes, patches[:, None]).any(axis=1)
        if good.any():
            return np.asarray(patches[good.argmax()])
    return window


def jitter(window: Floats, rng: Generator) -> Floats:
    """Zoom in or out, stretch a little, and shift."""
    sides = window[2:] * np.exp(rng.uniform(-0.65, 0.6) + rng.uniform(-0.18, 0.18, 2))
    shift = np.tile(window[2:] * rng.uniform(-0.08, 0.08, 2), 2).astype(np.float32)
    return _somewhere(window, sides, rng.random(2)) + shift


def onto_object(window: Floats, example: Example, rng: Generator) -> Floats:
    """Most of the time, move the window and widen it up to twice, to hold one object whole. A cut one teaches less."""
    objects = example.boxes[example.classes >= 0]
    if not len(objects) or rng.random() >= FOCUSED_SHARE:
        return window
    box, sides = objects[rng.integers(len(objects))], window[2:] - window[:2]
    sides = sides * np.clip(((box[2:] - box[:2]) / sides).max() * rng.uniform(1.05, 1.4), 1, 2)
    slack = example.window[2:] - sides
    first, last = np.maximum(box[2:] - sides, np.minimum(slack, 0)), np.minimum(box[:2], np.maximum(slack, 0))
    start = first + (last - first) * rng.random(2)
    return np.concatenate((start, start + sides)).astype(np.float32)


def render(example: Example, window: Floats, size: tuple[int, int], flip: bool) -> Example:
    """What the window shows, at `size`, with the boxes moved along and cut to it."""
    scale = np.array(size) / (window[2:] - window[:2])
    shift = -window[:2] * scale
    if flip:
        scale[0], shift[0] = -scale[0], size[0] - shift[0]
    # Boxes count from a pixel's edge, and OpenCV from its centre.
    matrix = np.column_stack((np.diag(scale), shift + (scale - 1) / 2))
    pixels = cv2.warpAffine(example.pixels, matrix, size, flags=cv2.INTER_LINEAR, borderValue=(LETTERBOX_GREY,) * 3)
    points = np.sort((example.boxes.reshape(-1, 2, 2) * scale + shift).clip(0, size), axis=1)
    view = Example(np.asarray(pixels), points.reshape(-1, 4).astype(np.float32), example.classes)
    return view.keeping((points[:, 1] - points[:, 0] >= MIN_BOX_SIDE).all(axis=1))


def _somewhere(window: Floats, sides: "np.typing.ArrayLike", position: "np.typing.ArrayLike") -> Floats:
    """Windows of these sides, inside or around `window`. `position` is (x, y), from 0 to 1."""
    start = window[:2] + (window[2:] - window[:2] - np.asarray(sides)) * np.asarray(position)
    return np.concatenate((start, start + sides), axis=-1).astype(np.float32)


def _centres_inside(boxes: Floats, windows: Floats) -> Mask:
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return np.asarray(((centres > windows[..., :2]) & (centres < windows[..., 2:])).all(axis=-1))
