from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from multibox import ImageError, ParityError
from multibox.arrays import Pixels
from multibox.folders import find_images
from multibox.images import read_rgb
from multibox_tools.commands.shared import PATH, Command, backend_options, json_option
from multibox_tools.console import notice, print_json, print_table, working


@click.command(cls=Command)
@click.argument("reference", type=PATH)
@click.argument("candidate", type=PATH)
@click.argument("images", type=PATH, nargs=-1, metavar="[IMAGE_OR_FOLDER]...")
@backend_options()
@json_option
def verify(reference: Path, candidate: Path, images: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Check that two forms of a model give the same answers.

    Each is a checkpoint, an ONNX file or an engine. --backend and --device apply to CANDIDATE; REFERENCE runs on the
    CPU unless it is an engine. With no images, generated ones are used. The exit status is 0 only on parity,
    or, where either model is below FP32, if the detections agree within that precision's tolerance.
    """
    from multibox_export.loading import open_model, open_reference
    from multibox_export.parity import compare
    from multibox_export.tolerances import TOLERANCES

    paths = find_images(images)
    with (
        closing(open_model(candidate, **options)) as second,
        closing(open_reference(reference, options["threads"])) as first,
        working("Comparing"),
    ):
        report = compare(first, second, _readable(paths, images) if paths else None)
    failed = report.first_difference
    if as_json:
        print_json({"equal": not failed, "first_difference": failed and failed.name, **asdict(report)})
    else:
        click.echo(f"{reference} ({first.name}, {first.device}) against {candidate} ({second.name}, {second.device})")
        exact = report.precision == "fp32"
        passed = "equal" if exact else "passes"
        verdict = "Parity" if exact else f"Agrees within {TOLERANCES[report.precision].name}'s tolerance"
        rows = [(stage.name, passed if stage.equal else "DIFFERS", stage.detail) for stage in report.stages]
        print_table(("stage", "result", "detail"), rows, left=3)
        if not failed:
            click.echo(
                f"{verdict} on {report.images} {'' if paths else 'generated '}image(s): {report.detections:,} "
                f"detections compared, with the score threshold down to {report.lowest_score:.2g}."
            )
            if not exact:
                click.echo("That rules out gross damage, not a loss of accuracy: measure that with multibox eval.")
            if any(one.spec.precision == "fp16" and one.device == "cpu" for one in (first, second)):
                click.echo("A CPU computes FP16 in FP32, which hides overflow. Verify on the GPU too.")
    if failed:
        uncalibrated = report.precision.startswith("int8") and failed.name == "detections" and not paths
        hint = " Generated images may lie outside its calibration: name some of your own photos." * uncalibrated
        raise ParityError(f"{candidate} first differs from {reference} at {failed.name}: {failed.detail}.{hint}")


def _readable(paths: list[Path], named: Collection[Path]) -> Iterator[Pixels]:
    """BGR. A folder's damaged photos are left out, as they are from training; one that was named is an error."""
    for path in paths:
        try:
            yield read_rgb(path)[..., ::-1]
        except ImageError as error:
            if path in named:
                raise
            notice(f"Left out: {error}")
