from pathlib import Path

import click

from multibox_tools.commands.shared import PATH, Command


@click.command(cls=Command)
@click.option("--out", "-o", type=PATH, default="multibox-demo", show_default=True, help="The folder to work in.")
@click.option("--data", type=PATH, help="Your own data, trained from ImageNet weights. Default: generated scenes.")
@click.option(
    "--time", "seconds", type=click.FloatRange(0, min_open=True), metavar="SECONDS", default=60.0, help="To train."
)
def demo(out: Path, data: Path | None, seconds: float) -> None:
    """Run the whole chain, showing each command."""
    from multibox_tools.demo import run_demo

    run_demo(out, data, seconds)
