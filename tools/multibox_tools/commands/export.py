from pathlib import Path
from typing import Any

import click

from multibox import OptionError
from multibox_tools.commands.shared import (
    HELP_SETTINGS,
    PATH,
    Command,
    budget_option,
    images_option,
    out_option,
    score_option,
    val_option,
)
from multibox_tools.console import working


@click.command(cls=Command, context_settings=HELP_SETTINGS)
@click.argument("checkpoint", type=PATH)
@out_option("PATH", "The .onnx file to write, or Triton's repository.", required=True)
@click.option(
    "--precision",
    type=click.Choice(["fp32", "fp16", "bf16", "int8"], case_sensitive=False),
    default="fp32",
    help="fp16 is for GPUs, and bf16 for CPUs that have it. int8 writes a file for CPUs and one for TensorRT. "
    "Default: fp32.",
)
@click.option(
    "--data",
    type=PATH,
    metavar="DATA",
    help="Labelled photos, to calibrate int8 and to measure a lower precision's AP.",
)
@val_option
@images_option
@budget_option
@click.option(
    "--target",
    type=click.Choice(["nms", "jetson", "frigate", "triton"], case_sensitive=False),
    help="Write what another program loads. nms is one graph from an image to its boxes.",
)
@score_option
@click.option("--name", metavar="NAME", help="The model's name in Triton's repository. Default: multibox.")
def export(
    checkpoint: Path,
    out: Path,
    precision: Any,
    data: Path | None,
    val: Path | None,
    images: Path | None,
    max_ap_drop: float,
    target: str | None,
    score: float | None,
    name: str | None,
) -> None:
    """Export CHECKPOINT to an ONNX file, checked against PyTorch.

    With --target, CHECKPOINT may also be an ONNX file from export, optimize or import, and --score is fixed
    in the result.
    """
    from multibox_export.loading import require_checkpoint

    budgeted = click.get_current_context().get_parameter_source("max_ap_drop") != click.core.ParameterSource.DEFAULT
    if target:
        if precision != "fp32" or data or val or images or budgeted:
            raise OptionError(
                "--target keeps its source's precision. Export with --precision and --data first, then give that "
                "ONNX file to export-ssd --target."
            )
        _deploy(checkpoint, out, target, score, name)
        return
    if score is not None or name is not None:
        raise OptionError("--score and --name go with --target. Name that too.")
    if data is None and (val or images or budgeted):
        raise OptionError("--val, --images and --max-ap-drop go with --data. Name that too.")
    if data and precision == "fp32":
        raise OptionError(
            "An fp32 export equals PyTorch, and needs no data. Choose a --precision, or leave out --data."
        )
    require_checkpoint(checkpoint)
    from multibox_export.lossy_export import export_lossy
    from multibox_export.onnx_export import export_onnx
    from multibox_train.data import load_dataset

    if precision == "fp32":
        with working("Exporting"):
            report = export_onnx(checkpoint, out)
        click.echo(
            f"{_wrote(out)} It gives PyTorch's tensors, and the same "
            f"{report.detections} detections on {report.images} generated images."
        )
        return
    dataset = load_dataset(data, val, images) if data else None
    with working("Exporting"):
        written = export_lossy(checkpoint, out, precision, dataset, max_ap_drop)
    for path, graph, accuracy in written:
        verdict = accuracy or "it agrees with FP32 on generated images; --data would measure its AP"
        click.echo(f"{_wrote(path)} In {graph.description}, {verdict}.")
    if precision == "fp16":
        click.echo("That is on a CPU, which computes FP16 in FP32. Run verify or eval on the GPU too.")


def _deploy(model: Path, out: Path, target: str, score: float | None, name: str | None) -> None:
    from multibox_export.targets.exporting import export_target

    with working("Exporting"):
        (path, *others), verdict, usage = export_target(model, out, target, score=score, name=name)
    click.echo(f"{_wrote(path)} {verdict}")
    for other in others:
        click.echo(f"Wrote {other}.")
    click.echo(usage)


def _wrote(path: Path) -> str:
    return f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB)."
