import click

from multibox_tools.commands.shared import Command, json_option
from multibox_tools.console import print_json, print_table


@click.command(cls=Command)
@json_option
def doctor(as_json: bool) -> None:
    """Say which devices and backends work here, and what to install."""
    from multibox_tools.diagnosis import diagnose

    findings = diagnose()
    if as_json:
        print_json({"findings": findings})
    else:
        print_table(("part", "works", ""), [(f.part, "yes" if f.works else "no", f.detail) for f in findings], left=3)
