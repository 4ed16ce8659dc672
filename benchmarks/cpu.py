"""1080p frame to detections on the CPU, beside torchvision's SSDLite320 on ONNX Runtime and OpenVINO, in one run.

    python benchmarks/cpu.py MODEL.onnx SSDLITE.onnx PHOTO... [--yolo YOLO.onnx]

SSDLITE.onnx is the whole torchvision model, exported by torch.onnx.export with a [1,3,320,320] float input and a score
threshold of 0.5. Ours runs at 0.25, in its own precision. YOLO.onnx is YOLO26n as ultralytics exports it at 320.
The peers are FP32 unless marked, and each ratio is to the faster runtime. Needs the openvino extra.
"""

import argparse
import os
from itertools import cycle
from pathlib import Path
from statistics import median

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")

import cv2
import onnxruntime

from multibox import Detector
from multibox.backends.open_vino import import_openvino
from multibox.devices import cpu_count, cpu_name
from multibox_tools.benchmark import load_frames
from multibox_tools.timing import take_turns


def blob(frame):
    return cv2.dnn.blobFromImage(frame, 1 / 255, (320, 320), swapRB=True)


def on_openvino(path, settings):
    compiled = import_openvino().compile_model(path, "CPU", settings)
    return lambda frame: compiled(blob(frame))


def peer_calls(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cpu_count()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return {
        "ONNX Runtime": lambda frame: session.run(None, {name: blob(frame)}),
        "OpenVINO": on_openvino(path, {"INFERENCE_PRECISION_HINT": "f32"}),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("peer", type=Path)
    parser.add_argument("photos", type=Path, nargs="+", help="each is scaled to 1080p; they take turns")
    parser.add_argument("--yolo", type=Path)
    parser.add_argument("--seconds", type=float, default=5, help="for each figure")
    arguments = parser.parse_args()
    frames = [cv2.resize(frame, (1920, 1080)) for path in arguments.photos for frame in load_frames(path)]
    peers = {"SSDLite": peer_calls(arguments.peer), "SSDLite, bfloat16": {"OpenVINO": on_openvino(arguments.peer, {})}}
    if arguments.yolo:
        peers["YOLO26n"] = peer_calls(arguments.yolo)
    supply, stages = cycle(frames), []
    with Detector(arguments.model, device="cpu", score=0.25) as detector:
        calls = {(peer, runtime): call for peer, runtimes in peers.items() for runtime, call in runtimes.items()}
        calls[ours := ("multibox", f"{detector.spec.precision} on {detector.backend.name}")] = detector
        timed = [lambda call=call: call(next(supply)) for call in calls.values()]
        timed.append(lambda: stages.append(detector.time_stages([next(supply)])))
        ms = dict(zip(calls, map(median, take_turns(timed, arguments.seconds)), strict=False))
        found = median(map(len, detector.batch(frames)))
    outside = median(1 - run["network"] / sum(run.values()) for run in stages)
    print(f"{cpu_name()}, {cpu_count()} cores; {len(frames)} frame(s), with a median of {found:g} detections")
    for name, value in ms.items():
        print(f"{', '.join(name):32} {value:6.2f} ms")
    ratios = (f"{min(ms[peer, one] for one in runtimes) / ms[ours]:.2f}x {peer}" for peer, runtimes in peers.items())
    print(f"{'; '.join(ratios)}. {outside:.1%} is outside the network")


if __name__ == "__main__":
    main()
