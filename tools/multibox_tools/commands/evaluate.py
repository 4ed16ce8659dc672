from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from multibox_tools.commands.shared import PATH, Command, backend_options, images_option, json_option, out_option
from multibox_tools.console import notice, print_json, print_table, working

if TYPE_CHECKING:
    from multibox_train.metrics.summary import FullAccuracy, FullClassAccuracy


@click.command("eval", cls=Command)
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@out_option("DIR", "Write curves, a confusion matrix and the worst images here.")
@images_option
@click.option("--all", "every_photo", is_flag=True, help="With no validation split, score the training photos too.")
@backend_options()
@json_option
def evaluate(
    model: Path, data: Path, out: Path | None, images: Path | None, every_photo: bool, as_json: bool, **options: Any
) -> None:
    """Measure COCO and VOC AP on labelled photos.

    MODEL is a checkpoint, an ONNX file or an engine. It runs on DATA's validation split or, if there is none, on the
    photos that it was not trained on.
    """
    from multibox_export.loading import open_model
    from multibox_train.data import load_evaluation_split
    from multibox_train.evaluation import evaluate_fully

    with closing(open_model(model, **options)) as backend:
        split = load_evaluation_split(data, images, None if every_photo else backend.spec)
        with working(f"Scoring {len(split)} images"):
            accuracy = evaluate_fully(backend, split, out, inputs=(model, data))
    if as_json:
        print_json(accuracy)
    else:
        click.echo(f"{model} ({backend.name}, {backend.device}) on {accuracy.images} images")
        _print_figures(accuracy, backend.spec.score_threshold)
    if out is not None:
        notice(f"Wrote the curves, the confusion matrix and the worst images to {out}")


def _print_figures(accuracy: "FullAccuracy", model_score: float) -> None:
    def row(name: str, boxes: int, one: "FullAccuracy | FullClassAccuracy") -> tuple[object, ...]:
        return name, boxes, *map(_figure, (one.ap, one.ap50, one.voc_ap_11_point, one.voc_ap_all_point))

    rows = [row(label, one.boxes, one) for label, one in accuracy.per_class.items()]
    overall = row("(all)", sum(one.boxes for one in accuracy.per_class.values()), accuracy)
    print_table(("class", "boxes", "AP", "AP50", "VOC 11-point", "VOC all-point"), [*rows, overall])
    small, medium, large = map(_figure, (accuracy.ap_small, accuracy.ap_medium, accuracy.ap_large))
    click.echo(f"AP by object size: small {small}, medium {medium}, large {large}")
    if accuracy.best_score is None:
        click.echo(f"No score threshold is useful: the best F1 is {accuracy.best_f1:.3f}")
    else:
        click.echo(
            f"Best F1 {accuracy.best_f1:.3f} at --score {accuracy.best_score:g} (the model's is {model_score:g}): "
            f"precision {accuracy.best_precision:.3f}, recall {accuracy.best_recall:.3f}"
        )


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
