from pathlib import Path

import click

from multibox.backends.tensorrt.building import DEFAULT_MAX_BATCH
from multibox_tools.commands.shared import PATH, Command
from multibox_tools.console import console


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.option("--out", "-o", type=PATH, required=True, help="The .engine file to write.")
@click.option("--max-batch", metavar="N", default=DEFAULT_MAX_BATCH, show_default=True, help="Most frames in one run.")
@click.option("--arch", metavar="smNN", help="Build for this GPU architecture, with TensorRT-RTX; needs no GPU.")
@click.option("--device", metavar="cuda:N", help="The GPU to build for. Default: the first, or sm89 with none.")
def build(model: Path, out: Path, max_batch: int, arch: str | None, device: str | None) -> None:
    """Build a TensorRT engine from the ONNX file MODEL."""
    from multibox.backends.tensorrt.engine_file import facts_path
    from multibox_export.engines import build_engine_file

    with console(stderr=True).status("Building the engine"):
        target = build_engine_file(model, out, max_batch=max_batch, arch=arch, device=device).target
    click.echo(
        f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB) for {target.gpu or target.arch} with {target.library} "
        f"{target.version}. Keep {facts_path(out).name} beside it."
    )
