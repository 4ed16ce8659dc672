"""Running another project's graph, and telling from its answers whether they mean what we take them to."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from multibox import ModelError
from multibox.arrays import Floats
from multibox.backends.onnx_runtime import open_session
from multibox_export.onnx_import.reading import Source, unsupported

SUM_TOLERANCE = 1e-3
ORDERED_SHARE = 0.99  # a network that predicts its corners directly may get a few the wrong way round
BACKGROUND_SHARE = 0.75  # of all the probability, on images with no objects: only a background gets this much


class Answers(NamedTuple):
    """`boxes` [N,P,4] and `scores` [N,P,1+C], and the names of the outputs that gave them."""

    boxes: Floats
    scores: Floats
    names: tuple[str, str]


def probe(source: Source, images: Floats) -> Answers:
    """The graph's answers to normalised [N,3,H,W] images. Its outputs are told apart by their values, not by name."""
    outputs = _run(source, images)
    if not all(np.isfinite(values).all() for values in outputs.values()):
        raise ModelError(f"Cannot import {source.path}: it gives NaN or infinity. Check --mean, --std and its weights.")
    shapes = [values.shape for values in outputs.values()]
    if shapes[0][1] != shapes[1][1] or 4 not in (shapes[0][2], shapes[1][2]):
        raise unsupported(source.path, f"its outputs have the shapes {shapes[0][1:]} and {shapes[1][1:]} for an image")
    names = sorted(
        outputs, key=lambda name: (outputs[name].shape[2] != 4, _is_softmax(outputs[name]), not _ordered(outputs[name]))
    )
    answers = Answers(outputs[names[0]], outputs[names[1]], (names[0], names[1]))
    _check_scores(answers.scores, source.path)
    _check_boxes(answers.boxes, source.path)
    return answers


def _run(source: Source, images: Floats) -> dict[str, Floats]:
    try:
        session = open_session(source.model.SerializeToString(), source.path, None, None)
    except ModelError as error:
        raise ModelError(f"Cannot import {source.path}: ONNX Runtime cannot load it ({error.__cause__}).") from error
    names, batch, runs = [output.name for output in source.model.graph.output], source.batch, []
    for start in range(0, len(images), batch):
        try:
            runs.append(
                session.run(names, {source.input_name: images.take(range(start, start + batch), 0, mode="wrap")})
            )
        except Exception as error:  # ONNX Runtime's errors share no base class
            advice = "" if all(source.shape[2:]) else " Give the --size that it was trained at."
            size = f"{images.shape[3]}x{images.shape[2]}"
            raise ModelError(f"Cannot import {source.path}: it does not run at {size} ({error}).{advice}") from error
        for name, values, first in zip(names, runs[-1], runs[0], strict=True):
            if not isinstance(values, np.ndarray) or values.dtype != np.float32:
                raise unsupported(source.path, f"its output {name!r} is not float32")
            if values.ndim != 3 or len(values) != batch or not values.size:
                raise unsupported(source.path, f"its output {name!r} has the shape {values.shape}")
            if values.shape != first.shape:
                raise unsupported(source.path, "it filters its boxes. Export it without its post-processing")
    return {name: np.concatenate(parts)[: len(images)] for name, *parts in zip(names, *runs, strict=True)}


def _is_softmax(scores: Floats) -> bool:
    return bool(scores.min() >= 0 and np.abs(scores.sum(axis=2) - 1).max() <= SUM_TOLERANCE)


def _ordered(boxes: Floats) -> bool:
    return boxes.shape[2] == 4 and bool((boxes[..., 2:] >= boxes[..., :2]).mean() >= ORDERED_SHARE)


def _check_scores(scores: Floats, path: Path) -> None:
    if scores.min() < 0 or scores.max() > 1 + SUM_TOLERANCE:
        raise unsupported(path, "its scores are logits. Export it with its softmax (is_test=True in pytorch-ssd)")
    if scores.shape[2] == 1 or not _is_softmax(scores):
        raise unsupported(path, "its scores have no background column, or do not come from a softmax")
    shares = scores.mean(axis=(0, 1), dtype=np.float64)
    if shares[1:].max() > BACKGROUND_SHARE:
        raise unsupported(path, f"its background seems to be column {shares.argmax()} of the scores, not column 0")


def _check_boxes(boxes: Floats, path: Path) -> None:
    if not _ordered(boxes):
        if (boxes[..., 2:] >= 0).all():
            raise unsupported(path, "its boxes are centres or corners with sizes, not two corners")
        raise unsupported(path, "its boxes are offsets from priors that it does not hold. Export it with its decoding")
    centres = (boxes[..., :2] + boxes[..., 2:]).mean(axis=0) / 2
    if (middle := np.median(centres, axis=0)).max() > 1:
        raise unsupported(path, "its boxes are in pixels")
    if middle.min() < 0.1:  # priors cover the image, so this is near 0.5
        raise unsupported(path, "its boxes do not cover 0..1")
    # Priors run row by row, so through the first map y rises steadily, while x keeps starting again.
    (early_x, early_y), (x, y) = _rise(centres[: len(centres) // 2 + 1]), _rise(centres)
    if early_x > 0.8 and early_y < 0.5 and x > y:
        raise unsupported(path, "its boxes seem to have y before x, as TensorFlow's do")


def _rise(centres: Floats) -> tuple[float, float]:
    """The correlation of x, and of y, with the place in the list. NaN where there is none."""
    places, moves = np.arange(len(centres)) - (len(centres) - 1) / 2, centres - centres.mean(axis=0)
    with np.errstate(all="ignore"):
        x, y = places @ moves / (np.linalg.norm(places) * np.linalg.norm(moves, axis=0))
    return x, y
