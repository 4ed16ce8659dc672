from pathlib import Path

import click

from multibox_tools.commands.shared import PATH, Command


@click.command(cls=Command, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("checkpoint", type=PATH)
@click.option("--out", "-o", type=PATH, required=True, help="The .onnx file to write.")
def export(checkpoint: Path, out: Path) -> None:
    """Export CHECKPOINT to one ONNX file, checked against PyTorch."""
    from multibox.model_files import model_kind, read_checkpoint_spec
    from multibox_export.loading import require_training

    model_kind(checkpoint, "checkpoint")
    read_checkpoint_spec(checkpoint)  # a bad file is refused before torch's slow import
    require_training()
    from multibox_export.onnx_export import export_onnx

    report = export_onnx(checkpoint, out)
    click.echo(
        f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB). It gives PyTorch's tensors, and the same "
        f"{report.detections} detections on {report.images} generated images."
    )
