"""The `multibox` and `export-ssd` programs."""

import click

from multibox_tools.commands.bench import bench
from multibox_tools.commands.build import build
from multibox_tools.commands.check import check
from multibox_tools.commands.demo import demo
from multibox_tools.commands.detect import detect
from multibox_tools.commands.doctor import doctor
from multibox_tools.commands.evaluate import evaluate
from multibox_tools.commands.export import export
from multibox_tools.commands.importing import import_
from multibox_tools.commands.inspect import inspect
from multibox_tools.commands.optimize import optimize
from multibox_tools.commands.shared import Group
from multibox_tools.commands.train import train
from multibox_tools.commands.verify import verify

__all__ = ["export", "main"]


@click.group(
    cls=Group,
    commands=[demo, check, train, import_, export, optimize, build, verify, detect, evaluate, bench, inspect, doctor],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="multibox")
def main() -> None:
    """Train an SSD, export it, build an engine, run it, prove parity and time it. Start with: multibox demo"""
