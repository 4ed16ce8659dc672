"""Optional libraries, imported when first needed."""

import importlib
import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Any

from multibox.errors import MissingExtraError


def install_command(extra: str) -> str:
    """An installed copy names the extra's libraries: its source may be gone, and its name on an index is not ours."""
    from importlib.metadata import distributions

    for installed in distributions(name="multibox", path=[str(Path(__file__).parents[1])]):
        lines = [line for line in installed.requires or () if re.search(f"extra == ['\"]{extra}['\"]", line)]
        libraries = " ".join(f'"{line.partition(";")[0].strip()}"' for line in lines)
        return f"pip install {libraries} (the {extra} extra)"
    return f'pip install ".[{extra}]" (in the multibox checkout)'


def is_installed(module: str) -> bool:
    """Whether `module` is there, without the cost of importing it."""
    if module in sys.modules:
        return sys.modules[module] is not None
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:  # its parent package is missing
        return False


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra brings it."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads this once, on import
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise MissingExtraError(f"This needs {module} ({error}). Install it: {install_command(extra)}") from error
