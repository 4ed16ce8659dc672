from contextlib import closing
from pathlib import Path
from typing import Any

import click

from multibox_tools.commands.shared import PATH, Command, backend_options, images_option, json_option
from multibox_tools.console import console, print_json, print_table


@click.command("eval", cls=Command)
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@images_option
@backend_options()
@json_option
def evaluate(model: Path, data: Path, images: Path | None, as_json: bool, **options: Any) -> None:
    """Measure COCO AP on DATA: on its validation split, where it has one."""
    from multibox_export.loading import open_model
    from multibox_train import evaluation
    from multibox_train.data import load_evaluation_split

    split = load_evaluation_split(data, images)
    with closing(open_model(model, **options)) as backend:
        evaluation.check_labels(backend.spec.labels, split)
        with console(stderr=True).status(f"Detecting in {len(split)} images"):
            accuracy = evaluation.evaluate(backend, split)
    if as_json:
        print_json(accuracy)
        return
    click.echo(f"{model} ({backend.name}, {backend.device}) on {accuracy.images} images")
    rows = [(label, one.boxes, f"{one.ap:.3f}", f"{one.ap50:.3f}") for label, one in accuracy.per_class.items()]
    overall = "(all)", sum(row[1] for row in rows), f"{accuracy.ap:.3f}", f"{accuracy.ap50:.3f}"
    print_table(("class", "boxes", "AP", "AP50"), [*rows, overall])
