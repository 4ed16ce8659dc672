"""Calls one Detector many times, on a tiny model and frames of many sizes. Fails unless memory stays flat.

Usage: python benchmarks/million_calls.py [--backend onnxruntime] [--calls 1000000]
"""

import argparse
import sys
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil

from multibox import Detector

MODEL = Path(__file__).parents[1] / "tests" / "fixtures" / "formats" / "v3" / "tiny.onnx"
SIZES, PARTS = 101, 10  # more sizes than any cache of ours holds
ALLOWED_MEGABYTES = 1.0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="onnxruntime")
    parser.add_argument("--calls", type=int, default=1_000_000)
    arguments = parser.parse_args()
    rng, part = np.random.default_rng(0), arguments.calls // PARTS
    frames = cycle([rng.integers(0, 256, (20 + index, 140 - index, 3), np.uint8) for index in range(SIZES)])
    megabytes, boxes = [], 0
    with Detector(MODEL, backend=arguments.backend, device="cpu", threads=1) as detector:
        for number in range(1, PARTS + 1):
            boxes += sum(len(detector(frame).labels) for frame in islice(frames, part))
            megabytes.append(psutil.Process().memory_info().rss / 1e6)
            print(f"{number * part:>9,} calls  {boxes:>11,} boxes  {megabytes[-1]:.2f} MB", flush=True)
    growth = megabytes[-1] - megabytes[0]
    print(f"After the first {part:,} calls, memory grew by {growth:.2f} MB.")
    return int(growth > ALLOWED_MEGABYTES or not boxes)


if __name__ == "__main__":
    sys.exit(main())
