"""Four cameras that keep dropping out. Fails unless memory, threads and file descriptors stay flat, and all return.

Usage: python benchmarks/soak.py [MODEL.onnx] [--minutes 30]. Needs ffmpeg and mediamtx.
"""

import argparse
import logging
import multiprocessing
import sys
import tempfile
import time
from itertools import count
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from multibox import Detector, VideoWriter

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.cameras import B_FRAMES, FPS, H264, H265, WITH_AUDIO, Server, read_number

CAMERAS = {"h264": H264, "h265": H265, "b-frames": B_FRAMES, "audio": WITH_AUDIO}
RECORDED, SIZE = "h264", (640, 360)
RETURN_SECONDS = 20
WARM_UP_SHARE, LEAST_SAMPLES, ROWS = 1 / 3, 9, 12
# Growth that counts as flat. The allocator's pools wander by a few megabytes.
ALLOWED = {"megabytes": 8, "threads": 0, "descriptors": 0}


class Sample(NamedTuple):
    minutes: float
    megabytes: float
    threads: int
    descriptors: int
    results: int
    reconnects: int


def make_model(folder):
    from multibox_export.onnx_export import export_onnx
    from multibox_train.checkpoints import save_checkpoint
    from support.models import lively_network

    save_checkpoint(lively_network("ssd-fast", size=(160, 96)), folder / "model.safetensors")
    export_onnx(folder / "model.safetensors", folder / "model.onnx")


class Soak:
    def __init__(self, server, stream, writer):
        self._server, self._stream, self._writer = server, stream, writer
        self._start, self._newest = time.monotonic(), dict.fromkeys(CAMERAS, 0.0)

    def run(self, minutes):
        """A sample after each outage, once every camera is back, so that samples compare like with like."""
        outages, names = (self._kill_camera, self._kill_server, self._freeze_camera), list(CAMERAS)
        for turn in count():
            self._await_all()
            self._consume(2)
            yield self._sample()
            if time.monotonic() > self._start + 60 * minutes and turn + 1 >= LEAST_SAMPLES:
                return
            outages[turn % len(outages)](self._server.cameras[names[turn % len(names)]])

    def _kill_camera(self, camera):
        camera.kill()
        self._consume(1)
        camera.start()

    def _kill_server(self, _):
        self._server.kill()
        self._consume(2)
        self._server.start()

    def _freeze_camera(self, camera):
        camera.freeze()
        self._consume(7)  # long enough to count as lost
        self._kill_camera(camera)

    def _consume(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            if result := self._stream.poll(0.1):
                self._newest[result.source] = read_number(result.frame) / FPS
                if result.source == RECORDED:
                    self._writer.write(result)

    def _await_all(self):
        start = time.monotonic()
        while away := [name for name, made in self._newest.items() if made < start]:
            if time.monotonic() > start + RETURN_SECONDS:
                sys.exit(f"Failed: {', '.join(away)} did not return in {RETURN_SECONDS} s. {self._stream.status()}")
            self._consume(0.1)

    def _sample(self):
        process, statuses = psutil.Process(), self._stream.status().values()
        used = process.memory_info().rss / 1e6, process.num_threads(), process.num_fds()
        counts = sum(status.results for status in statuses), sum(status.reconnects for status in statuses)
        return Sample((time.monotonic() - self._start) / 60, *used, *counts)


def growth(samples):
    """From the first third of the samples after warm-up to their last third, by medians."""
    settled = samples[int(len(samples) * WARM_UP_SHARE) :]
    third = len(settled) // 3

    def level(part, name):
        return median(getattr(sample, name) for sample in part)

    return {name: level(settled[-third:], name) - level(settled[:third], name) for name in ALLOWED}


def print_row(values):
    print("".join(f"{value:>13.1f}" if isinstance(value, float) else f"{value:>13}" for value in values), flush=True)


def measure(model, minutes, folder):
    samples, rows = [], 0
    with Server(folder) as server, Detector(model) as detector, VideoWriter(folder / "recorded.mp4") as writer:
        for name, codec in CAMERAS.items():
            server.add(name, codec=codec, size=SIZE)
        with detector.stream({name: server.url(name) for name in CAMERAS}) as stream:
            print_row(Sample._fields)
            for sample in Soak(server, stream, writer).run(minutes):
                samples.append(sample)
                if sample.minutes >= rows * minutes / ROWS:
                    print_row(sample)
                    rows += 1
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, nargs="?", help="left out, a small untrained one is made")
    parser.add_argument("--minutes", type=float, default=30)
    arguments = parser.parse_args()
    logging.getLogger("multibox").setLevel(logging.ERROR)  # each outage is a warning
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not arguments.model:
            with multiprocessing.get_context("spawn").Pool(1) as pool:  # torch stays out of the measured process
                pool.apply(make_model, [folder])
        samples = measure(arguments.model or folder / "model.onnx", arguments.minutes, folder)
    grown = growth(samples)
    print(f"Every camera returned after each of {len(samples) - 1} outages.")
    print("Growth after warm-up:", ", ".join(f"{amount:+.1f} {name}" for name, amount in grown.items()))
    if leaks := [f"{name} (at most {ALLOWED[name]})" for name in ALLOWED if grown[name] > ALLOWED[name]]:
        sys.exit(f"Failed: too much growth in {', '.join(leaks)}.")
    print("Flat.")


if __name__ == "__main__":
    main()
