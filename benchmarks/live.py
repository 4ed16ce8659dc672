"""Live cameras on loopback: how old results are, how soon they return, and what a frozen camera costs the others.

Usage: python benchmarks/live.py MODEL.onnx [--seconds 10]. Needs ffmpeg and mediamtx.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import mean, median

from multibox import Detector

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.cameras import FPS, KEYFRAME_SECONDS, SIZE, Server
from support.watching import TOO_SLOW, ages_when_slow, rates_around_freeze, restart

DOWN_SECONDS = (1, 3, 6)  # the longer the server is down, the longer the pauses between attempts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--seconds", type=float, default=10, help="for each measurement")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, Detector(arguments.model) as detector:
        print(f"Cameras: H.264, {SIZE[0]}x{SIZE[1]}, {FPS} frames a second, a keyframe every {KEYFRAME_SECONDS} s")
        cameras = server.add("a")
        print_ages(detector, cameras, arguments.seconds)
        with detector.stream(cameras) as stream:
            for down in DOWN_SECONDS:
                print(f"Server down for {down} s: results return {restart(server, stream, down)[0]:.2f} s after it")
        cameras |= server.add(*"bcdefgh")
        print_ages(detector, cameras, arguments.seconds)
        with detector.stream(cameras) as stream:
            rates = rates_around_freeze(server, stream, "c", arguments.seconds)
        for when, each in zip(("before", "during"), rates, strict=True):
            print(
                f"Seven other cameras {when} a freeze: {mean(each.values()):.1f} frames a second each, "
                f"the slowest {min(each.values()):.1f}"
            )


def print_ages(detector, cameras, seconds):
    with detector.stream(cameras) as stream:
        ages = ages_when_slow(stream, seconds)
    print(
        f"{len(cameras)} camera(s), {TOO_SLOW} s spent on each result: "
        f"median age {median(ages):.3f} s, greatest {max(ages):.3f} s, of {len(ages)}"
    )


if __name__ == "__main__":
    main()
