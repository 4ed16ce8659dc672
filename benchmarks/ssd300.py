"""ssd300 from a 1080p frame to detections: lowered files beside FP32 on each CPU runtime, in one run.

    python benchmarks/ssd300.py PHOTO FP32.onnx LOWERED.onnx... [--ncnn SSD300.ncnn.param]

The ncnn model is the same network's convolutions, converted by pnnx. It runs in FP32 with Winograd convolutions, and is
timed without resizing, decoding or NMS. Needs the openvino extra and, for --ncnn, the ncnn package.
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import median

import cv2
import numpy as np

from multibox import Detector
from multibox.devices import cpu_count, cpu_name
from multibox_tools.benchmark import load_frames
from multibox_tools.timing import take_turns


def on_ncnn(path):
    import ncnn

    network = ncnn.Net()
    network.opt.num_threads = cpu_count()
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(network.opt, f"use_{option}", False)
    network.load_param(str(path))
    network.load_model(str(path.with_suffix(".bin")))
    pixels = np.random.default_rng(0).normal(size=(3, 300, 300)).astype(np.float32)

    def run():
        with network.create_extractor() as extractor:
            extractor.input(network.input_names()[0], ncnn.Mat(pixels).clone())
            return [extractor.extract(name) for name in network.output_names()]

    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo", type=Path)
    parser.add_argument("fp32", type=Path)
    parser.add_argument("lowered", type=Path, nargs="+")
    parser.add_argument("--ncnn", type=Path)
    parser.add_argument("--seconds", type=float, default=5, help="for each figure")
    arguments = parser.parse_args()
    frame = cv2.resize(load_frames(arguments.photo)[0], (1920, 1080))
    calls = {
        (path, backend): partial(Detector(path, backend=backend, device="cpu"), frame)
        for path in (arguments.fp32, *arguments.lowered)
        for backend in ("onnxruntime", "openvino")
    }
    if arguments.ncnn:
        calls[arguments.fp32, "ncnn"] = on_ncnn(arguments.ncnn)
    ms = dict(zip(calls, map(median, take_turns(list(calls.values()), arguments.seconds)), strict=True))
    fastest = min(value for (path, _), value in ms.items() if path == arguments.fp32)
    print(f"{cpu_name()}, {cpu_count()} cores")
    for (path, backend), value in ms.items():
        own = ms[arguments.fp32, backend] / value
        print(f"{path.name}, {backend}: {value:.1f} ms; {own:.2f}x its FP32, {fastest / value:.2f}x the fastest FP32")


if __name__ == "__main__":
    main()
