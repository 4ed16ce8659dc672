import re
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

import click

from multibox_tools.commands.shared import PATH, Command, device_option, images_option, threads_option
from multibox_tools.console import console, notice

if TYPE_CHECKING:
    from multibox_train.training import Status

START_AND_EXIT_SECONDS = 1.5  # the interpreter's own, which --time covers too


def parse_size(_context: click.Context, _parameter: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+)(?:\s*[xX\u00d7]\s*(\d+))?", text.strip())):
        raise click.BadParameter("write a side such as 320, or a width and height such as 640x352")
    return int(match[1]), int(match[2] or match[1])


@click.command(cls=Command)
@click.argument("data", type=PATH)
@click.option("--out", "-o", type=PATH, required=True, help="The folder for best.safetensors and last.safetensors.")
@click.option("--model", type=click.Choice(["ssd-fast", "ssd300"]), default="ssd-fast", show_default=True)
@click.option("--size", callback=parse_size, metavar="N|WxH", help="The input size. Default: 320; 300 for ssd300.")
@click.option("--val", type=PATH, help="Validation data. Default: DATA's own split, or a fifth held out.")
@images_option
@click.option("--epochs", type=click.IntRange(min=1), metavar="N", help="Default: enough for the data set's size.")
@click.option(
    "--time", "seconds", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="Fit the run in this."
)
@click.option("--pretrained/--no-pretrained", default=True, help="Start from ImageNet weights, a download (default).")
@click.option("--seed", type=click.IntRange(0, 2**32), metavar="N", default=0, help="Seeds weights and augmentation.")
@device_option
@threads_option
def train(data: Path, out: Path, val: Path | None, images: Path | None, seconds: float | None, **options: Any) -> None:
    """Train a detector on DATA: a VOC folder, a CSV file, or a folder of CSV files."""
    started = perf_counter()
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    from multibox_export.loading import require_training
    from multibox_train.data import load_dataset

    dataset = load_dataset(data, val, images)
    require_training()
    from multibox_train.training import train as run

    notice(f"{len(dataset.train)} training and {len(dataset.val)} validation photos of {_listed(dataset.labels)}.")
    terminal = console(stderr=True)
    columns = BarColumn(20), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=terminal, transient=True, disable=not terminal.is_terminal) as progress:
        task, shown = progress.add_task("loading", total=1), None

        def report(status: "Status") -> None:
            nonlocal shown
            line = f"epoch {status.epoch:5.1f}  loss {status.loss:6.3f}"
            progress.update(task, completed=status.progress, description=f"{line}  on {status.device}")
            if status.last and status.last is not shown:
                shown = status.last
                terminal.print(f"{status.progress:4.0%}  {line}  AP {shown.ap:.3f}  AP50 {shown.ap50:.3f}")

        left = None if seconds is None else seconds - (perf_counter() - started) - START_AND_EXIT_SECONDS
        try:
            final = run(dataset, out, seconds=left, report=report, **options)
        except KeyboardInterrupt:
            terminal.print(f"{out} keeps the checkpoints of the validations above." if shown else "Nothing was saved.")
            raise
    for name, accuracy in (("best", final.best), ("last", final.last)):
        if accuracy:
            click.echo(f"{out / f'{name}.safetensors'}  AP {accuracy.ap:.3f}  AP50 {accuracy.ap50:.3f}")


def _listed(labels: tuple[str, ...]) -> str:
    return ", ".join(labels) if len(labels) <= 10 else f"{len(labels)} classes"
