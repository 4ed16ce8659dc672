from pathlib import Path
from typing import Any

import click

from multibox import Detections, Detector, ImageError, draw
from multibox.images import find_images, read_rgb, write_image
from multibox_tools.commands.shared import PATH, Command, backend_options, json_option, score_option
from multibox_tools.console import notice, print_json, print_table
from multibox_tools.picture_paths import picture_paths


@click.command(cls=Command)
@click.argument("model", type=PATH)
@click.argument("sources", type=PATH, nargs=-1, required=True, metavar="SOURCE...")
@score_option
@click.option("--iou", type=click.FloatRange(0, 1), metavar="T", help="NMS overlap. Default: the model's threshold.")
@click.option("--out", "-o", type=PATH, help="Draw the boxes: into this folder, or for one image this file.")
@backend_options()
@json_option
def detect(
    model: Path,
    sources: tuple[Path, ...],
    score: float | None,
    iou: float | None,
    out: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Find objects in images and folders of images.

    An unreadable image is reported, the rest are still done, and the exit status is 1.
    """
    from multibox_export.loading import open_model

    images, unreadable = find_images(sources), 0
    pictures = picture_paths(images, out) if out else {}
    with Detector(open_model(model, **options), score=score, iou=iou, color="rgb") as detector:
        for image in images:
            try:
                pixels = read_rgb(image)
            except ImageError as error:
                notice(f"Error: {error}")
                unreadable += 1
                continue
            found = detector(pixels)
            if out:
                write_image(pictures[image], draw(pixels[..., ::-1], found))
            if as_json:
                print_json({"source": str(image), "frame": 0, "detections": found.to_records()})
            else:
                _print_detections(image, found)
    if out and len(images) > unreadable:
        notice(f"Drew {len(images) - unreadable} picture(s) to {out}.")
    if unreadable:
        raise click.exceptions.Exit(1)


def _print_detections(image: Path, found: Detections) -> None:
    click.echo(f"{image}: {len(found)} found")
    if len(found):
        rows = zip(found.labels, found.confidence, found.xyxy, strict=True)
        cells = [(label, f"{score:.3f}", *(f"{edge:.1f}" for edge in box)) for label, score, box in rows]
        print_table(("label", "score", "x1", "y1", "x2", "y2"), cells)
