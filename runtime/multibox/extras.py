"""Optional libraries, imported when first needed."""

import importlib
import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from multibox.errors import MissingExtraError

JETSON_MARK = Path("/etc/nv_tegra_release")
OTHER_RUNTIME = {"cpu": "onnxruntime-gpu", "gpu": "onnxruntime"}


def install_command(extra: str) -> str:
    """An installed copy names the extra's libraries: its source may be gone, and its name on an index is not ours."""
    from importlib.metadata import distributions

    if extra in ("gpu", "rtx") and sys.platform == "darwin":
        return f"the {extra} extra needs Linux or Windows."
    if extra in ("gpu", "rtx") and JETSON_MARK.exists():
        return f'follow "Jetson" in docs/install.md, as the {extra} extra does not suit one.'
    # Both builds write one folder, so removing either afterwards would break the other.
    clashes = extra in OTHER_RUNTIME and any(distributions(name=OTHER_RUNTIME[extra]))
    start = "pip uninstall -y onnxruntime onnxruntime-gpu, then: " * clashes + "pip install"
    start += ' "numpy<2"' * np.__version__.startswith("1.")  # the user's OpenCV may have been built for it
    for installed in distributions(name="multibox", path=[str(Path(__file__).parents[1])]):
        lines = [line for line in installed.requires or () if re.search(f"extra == ['\"]{extra}['\"]", line)]
        libraries = " ".join(f'"{line.partition(";")[0].strip()}"' for line in lines)
        return f"{start} {libraries} (the {extra} extra)"
    return f'{start} ".[{extra}]" (in the multibox checkout)'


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
        found = importlib.import_module(module)
        if getattr(found, "__file__", "") is None:  # Python takes what an uninstall left for a namespace package
            raise ImportError("only its folder is left")
        return found
    except (ImportError, OSError) as error:
        raise MissingExtraError(f"This needs {module} ({error}). Install it: {install_command(extra)}") from error
