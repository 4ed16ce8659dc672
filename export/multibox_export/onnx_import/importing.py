"""The steps of an import, and the proof that its result gives the original's answers."""

from pathlib import Path

import cv2
import numpy as np
from onnx import ModelProto

from multibox import ModelError, ModelSpec, ParityError
from multibox.arrays import Pixels
from multibox.backends.onnx_runtime import open_session
from multibox.interruption import deferring_stop
from multibox.model_files import check_output_name, model_kind
from multibox.outputs import StrPath, check_writable, write_atomically
from multibox.spec import (
    INPUT_NAME,
    MAX_CANDIDATES,
    MAX_CLASSES,
    MAX_PRIORS,
    MAX_SCORES,
    OUTPUT_NAMES,
    check_thresholds,
)
from multibox_export.onnx_import import options
from multibox_export.onnx_import.options import Rgb
from multibox_export.onnx_import.probing import Answers, probe
from multibox_export.onnx_import.reading import Source, element_count, read_source, tensor_shapes, unsupported
from multibox_export.onnx_import.rewriting import in_our_opset, wrapped
from multibox_export.probe_images import generated_shapes
from multibox_train.importers.labels import read_labels

SCORE, IOU, TOP_K = 0.5, 0.45, 200
TOLERANCE = 1e-4  # for scores, and for boxes in 0..1
IMAGES = 3
MAX_ELEMENTS = 2**30  # in one tensor: VGG's first map at the largest input


def import_onnx(
    file: StrPath,
    out: StrPath,
    *,
    labels: StrPath | None = None,
    size: tuple[int, int] | None = None,
    mean: Rgb | None = None,
    std: Rgb | None = None,
    bgr: bool = False,
    score: float | None = None,
    iou: float | None = None,
) -> ModelSpec:
    """Write `out`, but only if it gives the answers that `file` does.

    size: (width, height), needed only where the graph leaves it open. mean, std: RGB, in grey levels (0 to 255).
    bgr: the graph takes its channels as BGR. score, iou: the thresholds that the model will have by default.
    """
    file, out = Path(file), Path(out)
    score, iou = SCORE if score is None else score, IOU if iou is None else iou
    model_kind(file, "onnx")
    check_output_name(out, "onnx")
    check_thresholds(score=score, iou=iou)
    source = read_source(file)
    check_writable(out, [*source.files, labels or file])
    size = options.input_size(source, size)
    if labels is None or mean is None or std is None or size is None:
        raise options.missing_options(source, {"--labels": labels, "--mean": mean, "--std": std, "--size": size})
    options.check_normalisation(mean, std)
    model = in_our_opset(source)
    _check_limits(model, source, size)
    images = np.stack([cv2.resize(image, size) for image in generated_shapes(IMAGES)], dtype=np.uint8)
    normalised = ((images - np.array(mean)) / std).astype(np.float32).transpose(0, 3, 1, 2)
    answers = probe(source, normalised[:, ::-1] if bgr else normalised)
    _, count, columns = answers.scores.shape
    _check_counts(file, count, columns)
    spec = ModelSpec(
        architecture="imported",
        backbone="onnx",
        labels=read_labels(labels, columns - 1, file),
        width=int(size[0]),
        height=int(size[1]),
        mean=(float(mean[0]), float(mean[1]), float(mean[2])),
        std=(float(std[0]), float(std[1]), float(std[2])),
        priors=(),
        corner_count=count,
        clip_before_nms=False,
        score_threshold=float(score),
        iou_threshold=float(iou),
        top_k=TOP_K,
        max_detections=MAX_CANDIDATES,
    ).changed()
    content = wrapped(model, source, answers.names, spec, bgr).SerializeToString()
    _verify(content, images, answers, file)
    with deferring_stop():
        write_atomically(out, content)
    return spec


def _check_limits(model: ModelProto, source: Source, size: tuple[int, int]) -> None:
    """From the shapes alone, before anything runs."""
    shapes = tensor_shapes(model, source, size)
    if element_count(largest := max(shapes.values(), key=element_count)) > MAX_ELEMENTS:
        raise ModelError(
            f"Cannot import {source.path}: it makes a tensor of {largest}, and the limit is {MAX_ELEMENTS:,} numbers. "
            "Export it with a smaller batch or input."
        )
    for output in model.graph.output:
        if len(shape := shapes[output.name]) == 3:
            _check_counts(source.path, shape[1] or 1, shape[2] or 1)


def _check_counts(file: Path, boxes: int, columns: int) -> None:
    classes = columns - 1
    counts = ("classes", classes, MAX_CLASSES), ("boxes", boxes, MAX_PRIORS), ("scores", boxes * classes, MAX_SCORES)
    for name, count, limit in counts:
        if count > limit:
            raise ModelError(f"Cannot import {file}: it has {count:,} {name} an image, and the limit is {limit:,}.")


def _verify(content: bytes, images: Pixels, answers: Answers, file: Path) -> None:
    """One image alone, then several: a graph may hold its batch size in places that we do not know."""
    fixed = "its batch size is built into its operators. Export it with a dynamic batch axis"
    sides = np.array(images.shape[2:0:-1] * 2, np.float32)
    for count in (1, len(images)):
        try:
            corners, scores = open_session(content, file, None, None).run(OUTPUT_NAMES, {INPUT_NAME: images[:count]})
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise unsupported(file, f"{fixed} ({error.__cause__ or error})") from error
        for ours, theirs in ((corners / sides, answers.boxes[:count]), (scores, answers.scores[:count, :, 1:])):
            if ours.shape != theirs.shape:
                raise unsupported(file, fixed)
            difference = (np.abs(ours - theirs) / np.maximum(np.abs(theirs), 1)).max()
            if not difference <= TOLERANCE:
                raise ParityError(
                    f"In a batch of {count}, the import of {file} differs from it by {difference:.1e}, and the limit "
                    f"is {TOLERANCE:.0e}, so nothing was written. Check --mean and --std, and export it in eval mode "
                    "with a dynamic batch axis."
                )
