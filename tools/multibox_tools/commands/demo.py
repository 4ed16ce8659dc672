from pathlib import Path

import click

from multibox_tools.commands.shared import PATH, Command, Number, out_option


@click.command(cls=Command)
@out_option("DIR", "The folder to work in. Default: multibox-demo.", default="multibox-demo")
@click.option(
    "--data", type=PATH, metavar="DATA", help="Your own data, trained from ImageNet weights. Default: generated scenes."
)
@click.option(
    "--time",
    "seconds",
    type=Number(0, min_open=True),
    metavar="SECONDS",
    default=60.0,
    help="How long to train. Default: 60.",
)
def demo(out: Path, data: Path | None, seconds: float) -> None:
    """Run the whole chain, showing each command."""
    from multibox_tools.demo import run_demo

    run_demo(out, data, seconds)
