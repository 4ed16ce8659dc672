from pathlib import Path
from typing import Any

import click

from multibox.backends.tensorrt.building import DEFAULT_MAX_BATCH
from multibox_tools.commands.shared import PATH, Command, out_option
from multibox_tools.console import working


@click.command(cls=Command)
@click.argument("model", type=PATH)
@out_option("FILE", "The .engine file to write.", required=True)
@click.option(
    "--precision",
    type=click.Choice(["fp16"], case_sensitive=False),
    help="Convert an FP32 file first. Default: the file's own.",
)
@click.option(
    "--max-batch", metavar="N", default=DEFAULT_MAX_BATCH, help=f"Most frames in one run. Default: {DEFAULT_MAX_BATCH}."
)
@click.option("--arch", metavar="smNN", help="Build for this GPU architecture, with TensorRT-RTX; needs no GPU.")
@click.option("--device", metavar="cuda:N", help="The GPU to build for. Default: the first, or sm89 with none.")
def build(model: Path, out: Path, **options: Any) -> None:
    """Build a TensorRT engine from the ONNX file MODEL."""
    from multibox.backends.tensorrt.engine_file import facts_path
    from multibox_export.engines import build_engine_file

    with working("Building the engine"):
        facts = build_engine_file(model, out, **options)
    target = facts.target
    click.echo(
        f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB) for {target.gpu or target.arch} with {target.library} "
        f"{target.version}, in {facts.spec.precision}. Keep {facts_path(out).name} beside it."
    )
