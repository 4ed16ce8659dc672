import logging
import os
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

import click

from multibox_tools.commands.shared import (
    PATH,
    START_AND_EXIT_SECONDS,
    Command,
    Number,
    device_option,
    images_option,
    out_option,
    parse_size,
    threads_option,
    val_option,
)
from multibox_tools.console import console

if TYPE_CHECKING:
    from multibox_train.training import Status

log = logging.getLogger("multibox")

MODELS = ("ssd-fast", "ssd300", "ssd512", "ssdlite", "grid")
COUNT = click.IntRange(min=1)


@click.command(cls=Command)
@click.argument("data", type=PATH)
@out_option("DIR", "The run's folder: checkpoints, history and pictures.", required=True)
@val_option
@images_option
@click.option("--model", type=click.Choice(MODELS, case_sensitive=False), help="The architecture. Default: ssd-fast.")
@click.option("--backbone", metavar="TIMM_NAME", help="A convolutional timm model, such as resnet18.")
@click.option("--size", callback=parse_size, metavar="N|WxH", help="The input size. Default: the model's own.")
@click.option("--letterbox/--stretch", default=None, help="Pad photos to keep their shape, or stretch them (default).")
@click.option("--init", type=PATH, metavar="CHECKPOINT", help="Fine-tune this model, keeping the classes it knows.")
@click.option("--pretrained/--no-pretrained", default=None, help="Start from ImageNet weights, a download (default).")
@click.option(
    "--epochs", type=COUNT, metavar="N", help="Passes over the photos. Default: enough for the data set's size."
)
@click.option(
    "--time",
    "seconds",
    type=Number(0, min_open=True),
    metavar="SECONDS",
    help="Finish within this time, in place of --epochs.",
)
@click.option("--resume", is_flag=True, help="Go on with the interrupted run in --out, with its settings.")
@click.option("--flip/--no-flip", default=None, help="Mirror photos. Default: unless classes are left and right.")
@click.option("--hue/--no-hue", default=None, help="Shift hues. Default: unless classes are named by colour.")
@click.option("--batch", type=COUNT, metavar="N", help="Photos a step and process. Default: 8, or what fits in memory.")
@click.option(
    "--workers",
    type=click.IntRange(0, 256),
    metavar="N",
    help="Threads that make batches. Default: 4 on a GPU, else 0.",
)
@click.option("--seed", type=click.IntRange(0, 2**32), metavar="N", help="Seeds weights and augmentation. Default: 0.")
@device_option
@threads_option
def train(data: Path, out: Path, val: Path | None, images: Path | None, **options: Any) -> None:
    """Train a detector on labelled photos.

    DATA is a folder or a label file in VOC, COCO, YOLO, CVAT, Label Studio or CSV format.
    """
    started = perf_counter() - START_AND_EXIT_SECONDS
    from multibox_export.loading import require_training
    from multibox_train.data import load_dataset

    # Under torchrun, one process speaks for all.
    speaks = "LOCAL_RANK" not in os.environ or os.environ.get("RANK", "0") == "0"
    log.disabled = not speaks
    dataset = load_dataset(data, val, images)
    require_training()
    from multibox_train.training import train as run

    log.warning(
        "%d training and %d validation photos of %s.", len(dataset.train), len(dataset.val), _listed(dataset.labels)
    )
    if not speaks:
        run(dataset, out, started=started, **options)
        return
    try:
        with _Display() as display:
            final = run(dataset, out, started=started, report=display.show, **options)
    except KeyboardInterrupt:
        log.warning("Stopped. To go on, give the same command with --resume.")
        raise
    for name, accuracy in (("best", final.best), ("last", final.last)):
        if accuracy:
            click.echo(f"{out / f'{name}.safetensors'}  AP {accuracy.ap:.3f}  AP50 {accuracy.ap50:.3f}")


class _Display:
    """A progress bar on a terminal, and a line for each validation."""

    def __init__(self) -> None:
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

        self._terminal = console(stderr=True)
        text = TextColumn("{task.description}", markup=False)
        columns = BarColumn(20), TaskProgressColumn(), TimeRemainingColumn(), text
        self._bar = Progress(*columns, console=self._terminal, transient=True, disable=not self._terminal.is_terminal)
        self._task = self._bar.add_task("loading", total=1)

    def __enter__(self) -> "_Display":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.__exit__(None, None, None)

    def show(self, status: "Status") -> None:
        line = f"epoch {status.epoch:5.1f}  loss {status.loss:6.3f}"
        self._bar.update(self._task, completed=status.progress, description=f"{line}  on {status.device}")
        if status.validated and status.last:
            self._terminal.print(
                f"{status.progress:4.0%}  {line}  AP {status.last.ap:.3f}  AP50 {status.last.ap50:.3f}"
            )


def _listed(labels: tuple[str, ...]) -> str:
    return ", ".join(labels) if len(labels) <= 10 else f"{len(labels)} classes"
