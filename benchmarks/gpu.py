"""Frame to detections on a GPU, beside torchvision's detectors in the same run.

    python benchmarks/gpu.py [CHECKPOINT...] [--image PHOTO]

With no checkpoint, ssd-fast and ssd300 are timed untrained. Each model's score threshold is set so that 200 candidates
reach NMS, about what a crowded photo gives. Where TensorRT is installed, its FP32 engine is timed too.
"""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import cv2
import numpy as np
import torch
import torchvision
from torchvision.models import detection

from multibox import Detector
from multibox.backends.selection import can_run_engines
from multibox.devices import cpu_name, find_gpu
from multibox.frames import HostFrame
from multibox.preprocess import preprocess
from multibox_export.onnx_export import to_onnx
from multibox_tools.benchmark import load_frames
from multibox_tools.timing import take_turns
from multibox_train.architectures import ARCHITECTURES
from multibox_train.checkpoints import load_checkpoint
from multibox_train.torch_backend import TorchBackend
from multibox_train.torch_executor import open_on_gpu

CANDIDATES, BATCH = 200, 32
TIMED = "ssd-fast", "ssd300"
GPU = torch.device("cuda:0")


def busy_threshold(network, frame):
    scores = TorchBackend(network).infer(preprocess(HostFrame(frame, True), network.spec).image[None])[1]
    return float(np.sort(scores.ravel())[-CANDIDATES - 1])


def torchvision_call(make_peer, classes, frame, dtype):
    """Its quickest honest case: on a device frame, with a threshold that leaves NMS next to nothing."""
    model = make_peer(weights=None, weights_backbone=None, num_classes=classes + 1, score_thresh=0.99)
    model = model.to(GPU, dtype, memory_format=torch.channels_last).eval()

    @torch.inference_mode()
    def call():
        found = model([frame.flip(2).permute(2, 0, 1).to(dtype) / 255])[0]
        return [value.cpu() for value in found.values()]

    return call


def open_executors(network, score, stack):
    detectors = {f"torch {name}": Detector(open_on_gpu(network, GPU, name), score=score) for name in ("fp16", "fp32")}
    if can_run_engines():
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "model.onnx"
        path.write_bytes(to_onnx(network).SerializeToString())
        detectors["TensorRT fp32"] = Detector(path, backend="tensorrt", score=score)
    return {name: stack.enter_context(detector) for name, detector in detectors.items()}


def report(network, frame, seconds):
    name, classes = network.spec.architecture, len(network.spec.labels)
    make_peer = detection.ssd300_vgg16 if "vgg" in network.spec.backbone else detection.ssdlite320_mobilenet_v3_large
    on_gpu = torch.from_numpy(frame).to(GPU)
    many = [on_gpu.clone() for _ in range(BATCH)]
    with ExitStack() as stack:
        calls = {dtype: torchvision_call(make_peer, classes, on_gpu, dtype) for dtype in (torch.float16, torch.float32)}
        detectors = open_executors(network, busy_threshold(network, frame), stack)
        for executor, detector in detectors.items():
            calls[executor, "device"] = lambda detector=detector: detector(on_gpu)
            calls[executor, "host"] = lambda detector=detector: detector(frame)
            calls[executor, "upload"] = lambda detector=detector: detector(torch.from_numpy(frame).to(GPU))
            calls[executor, "batch"] = lambda detector=detector: detector.batch(many)
        ms = dict(zip(calls, map(median, take_turns(list(calls.values()), seconds)), strict=True))
        peer = min(ms[torch.float16], ms[torch.float32])
        print(f"\n{name} {network.spec.width}x{network.spec.height}, {classes} classes; {make_peer.__name__}: ", end="")
        print(f"{ms[torch.float16]:.2f} ms in fp16, {ms[torch.float32]:.2f} ms in fp32")
        print("executor       device frame  host frame  whole upload  network  kernels  batch 32/s  speed-up  found")
        for executor, detector in detectors.items():
            runs = [detector.time_stages([on_gpu]) for _ in range(200)]
            network_ms = median(run["network"] for run in runs)
            kernels_ms = median(run["preprocess"] + run["postprocess"] + run["download"] for run in runs)
            device, host, upload, batch = (ms[executor, route] for route in ("device", "host", "upload", "batch"))
            print(
                f"{executor:14} {device:12.3f} {host:11.3f} {upload:13.3f} {network_ms:8.3f} {kernels_ms:8.3f} "
                f"{1000 * BATCH / batch:11,.0f} {peer / device:8.1f}x {len(detector(on_gpu)):6}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoints", type=Path, nargs="*")
    parser.add_argument("--image", type=Path, help="scaled to 1080p; default: a generated scene")
    parser.add_argument("--seconds", type=float, default=1, help="for each figure")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    networks = [load_checkpoint(path) for path in arguments.checkpoints] or [
        model.network(model.make_spec(("a", "b", "c")), False).eval() for model in map(ARCHITECTURES.get, TIMED)
    ]
    frame = cv2.resize(load_frames(*filter(None, [arguments.image]))[0], (1920, 1080))
    print(f"{find_gpu(0)}, {cpu_name()}, torch {torch.__version__}, torchvision {torchvision.__version__}")
    print("Median ms from a 1080p BGR frame to detections on the host")
    for network in networks:
        report(network, frame, arguments.seconds)


if __name__ == "__main__":
    main()
