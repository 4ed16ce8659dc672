"""docs/api.md against the code, and against what the other pages import."""

import importlib
import re
from pathlib import Path

import multibox

ROOT = Path(__file__).parents[2]
ROWS = re.findall(r"^\| `([\w.]+)` \|([^|]+)\|", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
LISTED = {(module, name) for module, names in ROWS for name in re.findall(r"`(\w+)`", names)}


def test_each_listed_name_exists():
    assert not [pair for pair in LISTED if not hasattr(importlib.import_module(pair[0]), pair[1])]
    assert {name for module, name in LISTED if module == "multibox"} == set(multibox.__all__)


def test_the_docs_use_only_listed_names():
    text = "\n".join(page.read_text() for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")))
    imports = re.findall(r"^from (multibox[\w.]*) import (.+)", text, re.MULTILINE)
    used = {(module, name) for module, names in imports for name in names.split(", ")}
    used |= set(re.findall(r"`(multibox_[\w.]+)\.(\w+)`", text))
    modules = {module for module, _ in LISTED}
    assert len(used) > 10
    assert not {pair for pair in used - LISTED if ".".join(pair) not in modules}
