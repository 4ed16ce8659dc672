"""From a checkpoint or one of our ONNX files to a target's files, checked before any is written."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import onnx

from multibox import ModelError, ModelSpec, OptionError, OutputError, ParityError
from multibox.backends.onnx_runtime import open_session
from multibox.extras import require
from multibox.int8_forms import other_form_hint
from multibox.interruption import deferring_stop
from multibox.model_files import model_kind, parse_onnx, read_model_bytes
from multibox.outputs import StrPath, check_writable, together, write_atomically
from multibox.spec import TARGET_KEY, check_thresholds
from multibox_export.loading import require_checkpoint
from multibox_export.targets.frigate import Frigate
from multibox_export.targets.jetson import Jetson
from multibox_export.targets.nms import Nms
from multibox_export.targets.target import Target
from multibox_export.targets.triton import Triton

TARGETS: dict[str, type[Target]] = {kind.name: kind for kind in (Nms, Jetson, Frigate, Triton)}


class Deployment(NamedTuple):
    """`paths` start with the ONNX file. `verdict` says what was checked, and `usage` how to use the files."""

    paths: list[Path]
    verdict: str
    usage: str


def export_target(
    model: StrPath, out: StrPath, target: str, *, score: float | None = None, name: str | None = None
) -> Deployment:
    """`out` is an ONNX file or, for "triton", the repository in which the model is called `name`.

    score: the threshold, in place of the model's own.
    """
    if target not in TARGETS:
        raise OptionError(f"A target is one of {', '.join(TARGETS)}, not {target!r}.")
    if name is not None and target != Triton.name:
        raise OptionError("--name goes with --target triton. Other targets are named by --out.")
    check_thresholds(score=score)
    require("onnxruntime", "cpu")
    spec, make_network = _open(source := Path(model))
    spec = spec if score is None else spec.changed(score_threshold=float(score))
    chosen = TARGETS[target](spec, Path(out)) if name is None else Triton(spec, Path(out), name)
    _check_precision(chosen, source)
    chosen.check_fits()
    _check_paths(chosen, source)
    built = chosen.build(network := make_network())
    try:
        verdict = chosen.verify(network, built)
    except ParityError as error:
        raise ParityError(
            f"For {target}, {source} differs: {error}. Nothing was written. Upgrade onnxruntime."
        ) from error
    onnx.helper.set_model_props(built, {TARGET_KEY: target, "labels": json.dumps(spec.labels)})
    files = {chosen.model_path: built.SerializeToString()}
    files |= {path: text.encode() for path, text in chosen.text_files().items()}
    with deferring_stop(), together():
        for path, content in reversed(files.items()):  # the model last, as a server may be watching for it
            write_atomically(path, content)
    return Deployment(list(files), verdict, chosen.usage())


def _open(source: Path) -> tuple[ModelSpec, Callable[[], onnx.ModelProto]]:
    """The spec, and the slow step that gives the network's graph."""
    if model_kind(source, "checkpoint", "onnx") == "onnx":
        graph, spec = parse_onnx(content := read_model_bytes(source), source)
        open_session(content, source, None, 1)  # a damaged graph is refused here, by its own name
        return spec, lambda: graph
    require_checkpoint(source)
    from multibox_export.onnx_export import verified_graph
    from multibox_train.checkpoints import load_checkpoint

    network = load_checkpoint(source)
    return network.spec, lambda: onnx.load_model_from_string(verified_graph(network, source)[0].content)


def _check_precision(target: Target, source: Path) -> None:
    if (precision := target.spec.precision) in target.precisions:
        return
    fix = other_form_hint(target.spec, source) if "int8" in target.precisions else "Name its FP32 source."
    raise ModelError(f"{source} is in {precision}, which --target {target.name} cannot use. {fix}")


def _check_paths(target: Target, source: Path) -> None:
    texts = target.text_files()
    for path in (target.model_path, *texts):
        check_writable(path, [source])
    for path, text in texts.items():
        # Nobody named this file, and it may be another model's, or hold the user's changes.
        if path.exists() and path.read_bytes().strip().splitlines() != text.encode().strip().splitlines():
            raise OutputError(f"{path} exists, and is not what this model needs. Move it, or export somewhere else.")
