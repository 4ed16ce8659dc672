"""Bringing in a model that another project trained. Only a checkpoint needs torch."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from multibox import ModelError, ModelSpec, OptionError
from multibox.model_files import check_is_file, check_output_name, is_pretrained, read_checkpoint_spec
from multibox.outputs import StrPath, check_writable
from multibox.spec import check_thresholds
from multibox_export.loading import require_training
from multibox_export.onnx_import import import_onnx
from multibox_export.onnx_import.options import Rgb, check_normalisation


class Imported(NamedTuple):
    """`source` says what the file was recognised as."""

    source: str
    spec: ModelSpec


def import_model(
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
) -> Imported:
    """Write another project's checkpoint as one of ours, or its ONNX file as one of ours.

    `size` is (width, height). `mean` and `std` are RGB, in grey levels. `score` and `iou` become the model's defaults.
    """
    file, out = Path(file), Path(out)
    if not is_pretrained(file):
        check_is_file(file, "a PyTorch checkpoint or an ONNX file")
    if file.suffix.lower() == ".onnx":
        spec = import_onnx(file, out, labels=labels, size=size, mean=mean, std=std, bgr=bgr, score=score, iou=iou)
        return Imported("an ONNX file with detectNet's outputs", spec)
    check_output_name(out, "checkpoint")
    check_writable(out, [file])
    if bgr:
        raise OptionError("--bgr is for ONNX files. The projects whose checkpoints can be imported all train on RGB.")
    if (mean is None) != (std is None):
        raise OptionError("Give both --mean and --std, or neither for those of the checkpoint's own project.")
    if mean and std:
        check_normalisation(mean, std)
    check_thresholds(score=score, iou=iou)
    if _is_ours(file):
        raise ModelError(f"{file} is a multibox checkpoint already. Use it as it is.")
    require_training()
    from multibox_train.checkpoints import save_checkpoint
    from multibox_train.importers.conversion import convert
    from multibox_train.importers.pretrained import pretrained_weights

    if is_pretrained(file):
        file, labels = pretrained_weights(file), labels or "coco"
    given = {"mean": mean, "std": std, "score_threshold": score, "iou_threshold": iou}
    source, network = convert(file, labels, size, **{name: value for name, value in given.items() if value is not None})
    save_checkpoint(network, out)
    return Imported(source, network.spec)


def _is_ours(file: Path) -> bool:
    with suppress(ModelError):
        return bool(read_checkpoint_spec(file))
    return False
