import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from multibox_tools.commands.shared import PATH, Command, images_option, json_option, out_option, parse_size, val_option
from multibox_tools.console import print_json, print_table, working

if TYPE_CHECKING:
    from multibox_train.data.box_sizes import BoxSizes
    from multibox_train.data.report import Report

LISTED_OF_A_KIND = 10


@click.command(cls=Command)
@click.argument("data", type=PATH)
@val_option
@images_option
@click.option("--size", callback=parse_size, metavar="N|WxH", help="The model's input size. Default: 320.")
@out_option("FILE", "The contact sheet, a .jpg or .png file. Default: one in the cache.")
@click.option("--labels-only", is_flag=True, help="Open no image, and draw no sheet.")
@json_option
def check(
    data: Path,
    val: Path | None,
    images: Path | None,
    size: tuple[int, int] | None,
    out: Path | None,
    labels_only: bool,
    as_json: bool,
) -> None:
    """Count DATA's boxes, draw some, and list its problems.

    DATA is a folder or a label file. The exit status is 1 if train would refuse it.
    """
    from multibox.images import check_image_output
    from multibox_tools.data_sheet import write_data_sheet
    from multibox_train.data.report import DEFAULT_INPUT_SIZE, check_dataset

    if out and labels_only:
        raise click.UsageError("--labels-only draws no sheet. Leave out it or --out.")
    if out:
        check_image_output(out)
    with working("Checking"):
        report = check_dataset(data, val, images, size or DEFAULT_INPUT_SIZE, labels_only)
        sheet = write_data_sheet(report, out) if report.images_read and report.samples else None
    if as_json:
        _print_as_json(report, sheet)
    else:
        _print_counts(report, data)
        if report.box_sizes:
            _print_sizes(report.box_sizes)
        _print_problems(report, data)
        click.echo(f"\nContact sheet: {sheet}" if sheet else "\nThere is no contact sheet, as no image was read.")
    if report.refusals:
        raise click.ClickException("\n".join(report.refusals))


def _print_as_json(report: "Report", sheet: Path | None) -> None:
    problems = [
        {
            "kind": problem.kind.name,
            "file": str(problem.file),
            "image": problem.image and str(problem.image),
            "detail": problem.detail,
            "repair": problem.kind.repair,
        }
        for problem in report.problems
    ]
    print_json(
        {
            "format": report.format,
            "images": report.total.images,
            "boxes": report.total.boxes,
            "labels": list(report.total.per_class),
            "splits": report.splits,
            "box_sizes": report.box_sizes,
            "problems": problems,
            "refusals": report.refusals,
            "sheet": sheet and str(sheet),
        }
    )


def _print_counts(report: "Report", data: Path) -> None:
    total = report.total
    click.echo(f"{data} ({report.format}): {total.images:,} images, {total.boxes:,} boxes\n")
    columns = {**report.splits, "all": total} if len(report.splits) > 1 else {"all": total}
    rows = {label: [counts.per_class.get(label, 0) for counts in columns.values()] for label in total.per_class}
    for title, key in (
        ("all boxes", "boxes"),
        ("crowd boxes", "crowd"),
        ("difficult boxes", "difficult"),
        ("images", "images"),
        ("images with no objects", "background"),
    ):
        if getattr(total, key):
            rows[f"({title})"] = [getattr(counts, key) for counts in columns.values()]
    print_table(("class", *columns), [(name, *(f"{count:,}" for count in counts)) for name, counts in rows.items()])


def _print_sizes(sizes: "BoxSizes") -> None:
    from multibox_train.data.box_sizes import FINEST_STRIDE, LARGEST_SIDE, TOLERATED_SHARE

    model = "{}x{}".format(*sizes.input_size)
    headers = [{0: "least", 50: "median", 100: "most"}.get(share, f"{share}%") for share in sizes.percentiles]
    rows = {"in the image": sizes.in_image, f"at {model}": sizes.at_input}
    cells = [(name, *(f"{side:.0f}" for side in sides)) for name, sides in rows.items() if sides]
    click.echo()
    print_table(("box size, px", *headers), cells)
    share, most = sizes.too_small / sizes.measured, f"{1 - TOLERATED_SHARE:.0%}"
    if sizes.serving_size == sizes.input_size:
        advice = "This size serves."
    elif sizes.serving_size:
        advice = "--size {}x{} would serve {} of the objects.".format(*sizes.serving_size, most)
    else:
        advice = f"No --size up to {LARGEST_SIDE} serves {most} of the objects: cut the photos into tiles."
    click.echo(f"\nToo small at {model} (under {FINEST_STRIDE} px): {sizes.too_small:,} ({share:.1%}). {advice}")


def _print_problems(report: "Report", data: Path) -> None:
    from multibox_train.data.problems import by_kind

    folder = f"{(data if data.is_dir() else data.parent).resolve()}{os.sep}"
    if not report.problems:
        click.echo("\nNo problems.")
    for kind, found in by_kind(report.problems).items():
        click.echo(f"\n{kind.title} ({len(found):,}): {kind.repair}")
        for problem in found[:LISTED_OF_A_KIND]:
            click.echo(f"  {str(problem).replace(folder, '')}")
        if len(found) > LISTED_OF_A_KIND:
            click.echo(f"  and {len(found) - LISTED_OF_A_KIND:,} more, which --json lists")
