"""The documented install commands, against pyproject.toml."""

import re
from pathlib import Path

import pytest
from hatchling.metadata.core import ProjectMetadata
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "install.md").read_text(encoding="utf-8")
PROJECT = ProjectMetadata(str(ROOT), None).config["project"]
EXTRAS = PROJECT["optional-dependencies"]


def on_linux(lines):
    """Each requirement's versions, by name."""
    wanted = [
        one for one in map(Requirement, lines) if not one.marker or one.marker.evaluate({"sys_platform": "linux"})
    ]
    return {(one.name, one.specifier) for one in wanted}


@pytest.mark.parametrize(
    ("heading", "more"),
    [
        ("Keeping your own OpenCV", []),
        ("Jetson", ["numpy<2", "cuda-python==12.6.*", *(line for line in EXTRAS["gpu"] if line.startswith("pycuda"))]),
    ],
)
def test_an_install_that_keeps_opencv_lists_every_other_dependency(heading, more):
    commands = PAGE.split(f"## {heading}\n")[1].split("```")[1]
    rest = [line for line in PROJECT["dependencies"] if not line.startswith("opencv")]
    assert "pip install --no-deps .\n" in commands
    assert on_linux(re.findall('"(.+?)"', commands)) == on_linux(rest + EXTRAS["cpu"] + EXTRAS["video"] + more)


def test_the_table_lists_every_extra():
    assert set(re.findall(r"^\| `(\w+)` \|", PAGE, re.MULTILINE)) == set(EXTRAS)


def test_commands_name_only_extras_that_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    named = re.findall(r'pip install "(?:\.|multibox[^"\[]*)\[(.+?)\]', text)
    assert set() < set(",".join(named).split(",")) <= set(EXTRAS)
