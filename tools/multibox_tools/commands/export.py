from pathlib import Path
from typing import Any

import click

from multibox import OptionError
from multibox_tools.commands.shared import PATH, Command, budget_option, images_option, val_option


@click.command(cls=Command, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("checkpoint", type=PATH)
@click.option("--out", "-o", type=PATH, required=True, help="The .onnx file to write.")
@click.option(
    "--precision",
    type=click.Choice(["fp32", "fp16", "bf16", "int8"], case_sensitive=False),
    default="fp32",
    help="fp16 is for GPUs, and bf16 for CPUs that have it. int8 writes a file for CPUs and one for TensorRT.",
)
@click.option("--data", type=PATH, help="Labelled photos, to calibrate int8 and to measure a lower precision's AP.")
@val_option
@images_option
@budget_option
def export(
    checkpoint: Path,
    out: Path,
    precision: Any,
    data: Path | None,
    val: Path | None,
    images: Path | None,
    max_ap_drop: float,
) -> None:
    """Export CHECKPOINT to an ONNX file, checked against PyTorch."""
    from multibox_export.loading import require_checkpoint

    budgeted = click.get_current_context().get_parameter_source("max_ap_drop") != click.core.ParameterSource.DEFAULT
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
        report = export_onnx(checkpoint, out)
        click.echo(
            f"{_wrote(out)} It gives PyTorch's tensors, and the same "
            f"{report.detections} detections on {report.images} generated images."
        )
        return
    dataset = load_dataset(data, val, images) if data else None
    for path, graph, accuracy in export_lossy(checkpoint, out, precision, dataset, max_ap_drop):
        verdict = accuracy or "it agrees with FP32 on generated images; --data would measure its AP"
        click.echo(f"{_wrote(path)} In {graph.description}, {verdict}.")
    if precision == "fp16":
        click.echo("That is on a CPU, which computes FP16 in FP32. Run verify or eval on the GPU too.")


def _wrote(path: Path) -> str:
    return f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB)."
