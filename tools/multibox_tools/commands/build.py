from pathlib import Path
from typing import Any

import click

from multibox.backends.tensorrt.building import DEFAULT_MAX_BATCH
from multibox_tools.commands.shared import PATH, Command
from multibox_tools.console import console


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.option("--out", "-o", type=PATH, required=True, help="The .engine file to write.")
@click.option("--precision", type=click.Choice(["fp16"]), help="Convert an FP32 file first. Default: the file's own.")
@click.option("--max-batch", metavar="N", default=DEFAULT_MAX_BATCH, show_default=True, help="Most frames in one run.")
@click.option("--arch", metavar="smNN", help="Build for this GPU architecture, with TensorRT-RTX; needs no GPU.")
@click.option("--device", metavar="cuda:N", help="The GPU to build for. Default: the first, or sm89 with none.")
def build(model: Path, out: Path, **options: Any) -> None:
    """Build a TensorRT engine from the ONNX file MODEL."""
    from multibox.backends.tensorrt.engine_file import facts_path
    from multibox_export.engines import build_engine_file

    with console(stderr=True).status("Building the engine"):
        facts = build_engine_file(model, out, **options)
    target = facts.target
    click.echo(
        f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB) for {target.gpu or target.arch} with {target.library} "
        f"{target.version}, in {facts.spec.precision}. Keep {facts_path(out).name} beside it."
    )
