"""Reshaping the priors of a model that matches by overlap, where many objects overlap none of them well."""

import numpy as np
from msgspec.structs import replace

from multibox.arrays import Floats
from multibox.boxes import corners, iou
from multibox.spec import ModelSpec, PriorLevel
from multibox_train.architectures import architecture_named
from multibox_train.losses.multibox import MATCH_IOU, multibox_loss

OBJECTS = 4000  # drawn from the data set, however large or small it is
CANDIDATES = 200
ZOOM = 2.0  # augmentation shows objects at other sizes, and the priors must serve those too
MIN_SIDE = 2.0
MIN_STEP_GAIN = 0.01  # a default shape gives way only for this much more merit
MIN_GAIN = 0.03  # in the share of objects that have a prior to match


def fit_priors(spec: ModelSpec, sizes: Floats) -> ModelSpec:
    """`spec` with priors that suit `sizes` [N,2], the objects' (width, height) in input pixels, or else `spec` itself.

    Each cell keeps its number of priors, so the network's layers stay as they are.
    """
    sizes = sizes[(np.isfinite(sizes) & (sizes > 0)).all(axis=1)]
    if architecture_named(spec.architecture).loss is not multibox_loss or not len(sizes):
        return spec
    objects = _draw_objects(sizes, zoom=ZOOM)
    fitted = replace(spec, priors=_swap_shapes(spec.priors, objects))
    return fitted if matched_share(fitted, sizes) >= matched_share(spec, sizes) + MIN_GAIN else spec


def matched_share(spec: ModelSpec, sizes: Floats) -> float:
    """The share of objects of `sizes` [N,2], placed at random, that some prior overlaps well enough to match."""
    return float((_prior_overlaps(spec.priors, _draw_objects(sizes, zoom=1)).max(axis=0) >= MATCH_IOU).mean())


def _draw_objects(sizes: Floats, zoom: float) -> Floats:
    """[OBJECTS,4]: the centre's distance from the nearest cell's, in steps, then the width and height in pixels."""
    rng = np.random.default_rng(0)
    zoomed = sizes[rng.integers(len(sizes), size=OBJECTS)] * zoom ** rng.uniform(-1, 1, (OBJECTS, 1))
    return np.hstack((rng.uniform(-0.5, 0.5, (OBJECTS, 2)), zoomed)).astype(np.float32)


def _swap_shapes(levels: tuple[PriorLevel, ...], objects: Floats) -> tuple[PriorLevel, ...]:
    """Level by level, swap a prior's shape for an object's, always the best swap first, until none is worth it."""
    candidates = objects[:CANDIDATES, 2:].round(1).clip(MIN_SIDE)
    fitted = list(levels)
    for index, level in enumerate(levels):
        # The finest level overlaps everything best, but it does not see enough of a large object.
        allowed = candidates[candidates.prod(axis=1) <= np.prod(level.sizes, axis=1).max()]
        offered = _merit(_overlaps(allowed, level.step, objects))
        first = sum(len(finer.sizes) for finer in levels[:index])
        while len(allowed):
            merits, shapes = _merit(_prior_overlaps(tuple(fitted), objects)), list(fitted[index].sizes)
            without = (np.delete(merits, first + place, axis=0).max(axis=0) for place in range(len(shapes)))
            outcomes = np.stack([np.maximum(rest, offered).mean(axis=1) for rest in without])
            if outcomes.max() < merits.max(axis=0).mean() + MIN_STEP_GAIN:
                break
            place, choice = np.unravel_index(outcomes.argmax(), outcomes.shape)
            width, height = allowed[choice].tolist()
            shapes[place] = round(width, 1), round(height, 1)
            fitted[index] = replace(level, sizes=tuple(shapes))
    return tuple(fitted)


def _merit(overlaps: Floats) -> Floats:
    """Having a match counts most, and then how close it is."""
    return overlaps + (overlaps >= MATCH_IOU)


def _prior_overlaps(levels: tuple[PriorLevel, ...], objects: Floats) -> Floats:
    return np.concatenate([_overlaps(np.array(level.sizes, np.float32), level.step, objects) for level in levels])


def _overlaps(shapes: Floats, step: tuple[float, float], objects: Floats) -> Floats:
    """[K,N]: each object's IoU with the nearest prior of each of `shapes` [K,2], on a level with this step."""
    boxes = corners(objects * np.array((*step, 1, 1), np.float32))
    return iou(corners(np.hstack((np.zeros_like(shapes), shapes)))[:, None], boxes)
