import re
from pathlib import Path
from typing import Any

import click

from multibox_tools.commands.shared import PATH, Command, iou_option, out_option, parse_size, score_option


def _colour(text: str) -> tuple[float, ...]:
    try:
        values = tuple(map(float, re.split(r"[\s,;]+", text.strip("()[] "))))
    except ValueError:
        values = ()
    if len(values) not in (1, 3):
        raise click.BadParameter("write one number, or three for red, green and blue, such as 123,117,104")
    return (values * 3)[:3]


@click.command("import", cls=Command)
@click.argument("file", type=PATH)
@out_option("FILE", "The .safetensors file to write, or the .onnx file if FILE is one.", required=True)
@click.option("--labels", type=PATH, metavar="FILE|coco|voc", help="The classes' names, one on each line.")
@click.option("--size", callback=parse_size, metavar="N|WxH", help="The input size, where FILE does not settle it.")
@click.option("--mean", type=_colour, metavar="M|R,G,B", help="Subtracted from each pixel, in grey levels (0 to 255).")
@click.option("--std", type=_colour, metavar="S|R,G,B", help="What each pixel is then divided by.")
@click.option("--bgr", is_flag=True, help="The ONNX graph takes its channels as BGR.")
@score_option
@iou_option
def import_(file: Path, out: Path, **options: Any) -> None:
    """Bring in an SSD from another project.

    FILE is a checkpoint from torchvision, pytorch-ssd, its Jetson fork or ssd.pytorch, or an ONNX file with
    detectNet's scores and boxes. An ONNX file needs --mean and --std. --score and --iou become the model's defaults.
    """
    from multibox_export.importing import import_model

    source, spec = import_model(file, out, **options)
    mean, std = (",".join(f"{value:g}" for value in colour) for colour in (spec.mean, spec.std))
    click.echo(f"{file} is {source}: {len(spec.labels)} class(es), {spec.width}x{spec.height}, mean {mean}, std {std}.")
    click.echo(f"Wrote {out}. To confirm that it finds what it did, run multibox eval on your labelled photos.")
