"""Optional libraries, imported when first needed."""

import importlib
import importlib.util
import os
import sys
from typing import Any

from multibox.errors import MissingExtraError


def install_command(extra: str) -> str:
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
