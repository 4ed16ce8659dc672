from pathlib import Path

import click

from multibox.spec import FINGERPRINT_LENGTH
from multibox_tools.commands.shared import PATH, Command, json_option
from multibox_tools.console import print_json, print_table


@click.command(cls=Command)
@click.argument("file", type=PATH)
@json_option
def inspect(file: Path, as_json: bool) -> None:
    """Show the spec of a checkpoint, an ONNX file or an engine."""
    from multibox_tools.inspection import inspect_file

    facts = inspect_file(file)
    if as_json:
        print_json(facts)
        return
    levels = (f"{level['columns']}x{level['rows']}x{len(level['sizes'])}" for level in facts["spec"]["priors"])
    rows = {"kind": f"{facts['kind']}, {facts['bytes'] / 1e6:.1f} MB", **facts["spec"]}
    rows["priors"] = f"{facts['tensors']['offsets'][1]:,} ({', '.join(levels) or 'decoded in the graph'})"
    del rows["corner_count"]  # the row above has it
    for side in ("trained_on", "held_out"):
        rows[side] = f"{len(rows[side]) // FINGERPRINT_LENGTH:,} photos" if rows[side] else None
    if not facts["spec"]["priors"]:
        del rows["variances"], rows["clip_priors"]
    rows |= facts["tensors"] | facts["details"]
    shown = {key: ", ".join(map(str, item)) if isinstance(item, list | tuple) else item for key, item in rows.items()}
    print_table(("", ""), [row for row in shown.items() if row[1] is not None], left=2)
