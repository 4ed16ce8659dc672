"""Start-up time and peak memory, which only a fresh process can show."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from multibox import Detector, DeviceError
from multibox_export.loading import open_model


def measure_cold_start(model: Path, options: dict[str, Any], shape: tuple[int, ...], batch: int) -> tuple[float, float]:
    """(ms from launching Python to the first detections, the process's peak resident MB) for frames of `shape`."""
    request = json.dumps([str(model), options, shape, batch])
    launched = time.time()
    child = subprocess.run([sys.executable, "-m", __name__, request], capture_output=True, text=True, check=False)
    if child.returncode:
        raise DeviceError(f"A second process could not run {model}: {child.stderr.strip().rpartition(chr(10))[2]}")
    ready, peak_bytes = json.loads(child.stdout.splitlines()[-1])
    return (ready - launched) * 1000, peak_bytes / 1e6


def _peak_bytes() -> int:
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    # On Linux, getrusage would count the parent's peak too.
    status = Path("/proc/self/status")
    if status.exists() and (match := re.search(r"VmHWM:\s*(\d+) kB", status.read_text())):
        return int(match[1]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _first_detections(model: str, options: dict[str, Any], shape: list[int], batch: int) -> None:
    import numpy as np

    with Detector(open_model(model, **options)) as detector:
        detector.batch([np.full(shape, 128, np.uint8)] * batch)
        print(json.dumps([time.time(), _peak_bytes()]))


if __name__ == "__main__":
    _first_detections(*json.loads(sys.argv[1]))
