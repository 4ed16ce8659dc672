"""Frames a second from files to detections on the CPU, beside the usual OpenCV loop around SSDLite320, in one run.

    python benchmarks/video.py MODEL.onnx SSDLITE.onnx VIDEO_OR_FOLDER...

SSDLITE.onnx is as for cpu.py, and the faster of its two runtimes counts. The ceiling is one over the sum of decoding
alone and the network alone, each on all cores. Every figure is the median of whole passes, which take turns.
"""

import argparse
import math
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import av
import cv2
import numpy as np

from cpu import peer_calls
from multibox import Detector
from multibox.devices import cpu_count, cpu_name
from multibox.video.sources import resolve_sources
from multibox_tools.video_benchmark import decoding_fps, streaming_fps


def per_second(items):
    start = time.perf_counter()
    return sum(1 for _ in items) / (time.perf_counter() - start)


def opencv_frames(feed):
    if feed.kind == "images":
        yield from (cv2.imread(str(path)) for path in feed.paths)
        return
    capture = cv2.VideoCapture(str(feed.target))
    while (read := capture.read())[0]:
        yield read[1]


def default_decoding(feed):
    """With the number of threads that FFmpeg picks, which is sometimes faster than one a core."""
    with av.open(feed.target) as container:
        container.streams.video[0].thread_type = "AUTO"
        yield from container.decode(video=0)


def measure(model, detector, peers, source, rounds):
    [feed] = resolve_sources([source])
    image = np.zeros((1, detector.spec.height, detector.spec.width, 3), np.uint8)
    command = [sys.executable, "-m", "multibox_tools", "detect", model, source, "--json", "--device=cpu"]
    with ThreadPoolExecutor(cpu_count()) as pool:
        decoders = [lambda: per_second(pool.map(lambda path: cv2.imread(str(path)).shape, feed.paths))]
        if feed.kind == "video":
            decoders = [partial(decoding_fps, feed, math.inf), lambda: per_second(default_decoding(feed))]
        contenders = {
            "decoding": decoders,
            "network": [lambda: per_second(detector.backend.infer(image) for _ in range(300))],
            "stream": [partial(streaming_fps, detector, feed, math.inf)],
            "command": [lambda: per_second(lines_of(command))],
            "peer": [lambda call=call: per_second(map(call, opencv_frames(feed))) for call in peers.values()],
        }
        passes = [{name: [run() for run in runs] for name, runs in contenders.items()} for _ in range(rounds)]
    return {name: max(map(median, zip(*(one[name] for one in passes), strict=True))) for name in contenders}


def lines_of(command):
    yield from subprocess.run(command, capture_output=True, check=True).stdout.splitlines()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("peer", type=Path)
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    peers = peer_calls(arguments.peer)
    print(f"{cpu_name()}, {cpu_count()} cores. The command's figure includes starting Python and loading the model.")
    with Detector(arguments.model, device="cpu") as detector:
        for source in arguments.sources:
            fps = measure(arguments.model, detector, peers, source, arguments.rounds)
            fps["ceiling"] = 1 / (1 / fps["decoding"] + 1 / fps["network"])
            print(f"{source}: " + ", ".join(f"{name} {value:.1f}" for name, value in fps.items()))
            print(f"  {fps['stream'] / fps['ceiling']:.0%} of the ceiling, {fps['stream'] / fps['peer']:.2f}x the peer")


if __name__ == "__main__":
    main()
