from pathlib import Path
from time import perf_counter
from typing import Any

import click

from multibox_tools.commands.shared import (
    PATH,
    START_AND_EXIT_SECONDS,
    Command,
    Number,
    budget_option,
    device_option,
    images_option,
    json_option,
    out_option,
    threads_option,
    val_option,
)
from multibox_tools.console import notice, print_json, print_table, working


@click.command(cls=Command)
@click.argument("checkpoint", type=PATH)
@click.option("--data", type=PATH, metavar="DATA", required=True, help="The labelled photos that it was trained on.")
@out_option("FILE", "The .onnx file to write.", required=True)
@val_option
@images_option
@budget_option
@click.option(
    "--time",
    "seconds",
    type=Number(0, 10**6, min_open=True),
    metavar="SECONDS",
    default=300.0,
    help="Finish the search within this time. Default: 300.",
)
@click.option(
    "--backend",
    type=click.Choice(["tensorrt", "onnxruntime", "openvino"], case_sensitive=False),
    help="What runs the model. Default: the fastest that works here for each precision.",
)
@device_option
@threads_option
@json_option
def optimize(
    checkpoint: Path, data: Path, out: Path, val: Path | None, images: Path | None, as_json: bool, **options: Any
) -> None:
    """Export the fastest form of CHECKPOINT that keeps its AP.

    Lower precisions and smaller input sizes are timed on this machine, so run it where the model will run.
    """
    started = perf_counter() - START_AND_EXIT_SECONDS
    from multibox_export.loading import require_checkpoint
    from multibox_train.data import load_dataset

    require_checkpoint(checkpoint)
    from multibox_tools.optimization import optimize as search

    with working("Searching"):
        outcome = search(checkpoint, load_dataset(data, val, images), out, started=started, report=notice, **options)
    first, chosen = outcome.rows[0], outcome.chosen
    if outcome.out_of_time:
        notice("The time ran out before the search ended. A longer --time may find a faster model.")
    if as_json:
        files = [str(path) for path in outcome.files]
        print_json({"chosen": chosen, "speedup": first.ms / chosen.ms, "candidates": outcome.rows, "files": files})
        return
    rows = [
        (
            row.candidate,
            row.backend,
            f"{row.ms:.2f}",
            f"{row.accuracy.ap:.3f}",
            *(("", "") if row is first else (f"{row.accuracy.change:+.3f}", row.accuracy.interval)),
            "chosen" if row is chosen else "" if row.within_budget else "rejected",
        )
        for row in outcome.rows
    ]
    print_table(("candidate", "backend", "ms", "AP", "change", "80% interval", ""), rows, left=2)
    if len(rows) == 1:
        click.echo("There was no time to try anything, so the input was exported as it is.")
    elif chosen is first:
        click.echo("Nothing within the budget is faster than the input, so that is what was exported.")
    else:
        click.echo(f"{chosen.candidate} is {first.ms / chosen.ms:.2f}x as fast as the input, at {chosen.accuracy}.")
    click.echo(f"Wrote {', '.join(map(str, outcome.files))}.")
