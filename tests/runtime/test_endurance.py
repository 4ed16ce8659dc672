"""What a service relies on: many threads, many calls, and no network."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from multibox import Detector
from multibox_export.loading import open_model
from support.cases import assert_same_detections
from support.formats import FOLDER, unpacked

TINY = FOLDER / "v1" / "tiny.onnx"
QUIETING = ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_OFFLINE", "CI")
DETECTING = """
import socket, sys
from multibox_tools.cli import main
for model, backend in zip(sys.argv[1::2], sys.argv[2::2]):
    main(["detect", model, "photo.png", "--backend", backend, "--device", "cpu"], standalone_mode=False)
socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_UDP).close()  # shows that the trace sees one
"""


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino", "torch", "tensorrt"])
def test_eight_threads_get_the_single_threaded_answers(request, tmp_path, backend):
    model = unpacked(FOLDER / "v1" / "grid.safetensors.xz", tmp_path) if backend == "torch" else TINY
    if backend == "tensorrt":
        request.getfixturevalue("tensorrt")
        model = FOLDER / "v3" / "tiny.onnx"  # the stand-in's kernels are slow
    rng = np.random.default_rng(0)
    frames = [rng.integers(0, 256, (40 + index, 90 - index, 3), np.uint8) for index in range(16)]
    device = None if backend == "tensorrt" else "cpu"
    with Detector(open_model(model, backend, device), score=0.3) as detector, ThreadPoolExecutor(8) as pool:
        found = list(pool.map(detector, frames * 3))  # first, so that the threads meet whatever is made on first use
        expected = [detector(frame) for frame in frames]
    assert len({one.confidence[0] for one in expected}) == len(frames)
    for one, other in zip(found, expected * 3, strict=True):
        assert_same_detections(one, other, score=0)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_many_calls_leave_memory_flat(backend):
    script = Path(__file__).parents[2] / "benchmarks" / "million_calls.py"
    subprocess.run([sys.executable, script, "--backend", backend, "--calls", "10000"], check=True)


def test_detecting_opens_no_socket(tmp_path):
    """strace sees native code too. The program has no network, so even a failure sends nothing."""
    offline = ["unshare", "--net", "--map-root-user", "strace", "-f", "--seccomp-bpf", "--trace=socket", "-o", "trace"]
    if not shutil.which("unshare") or subprocess.run([*offline, "true"], cwd=tmp_path).returncode:
        pytest.skip("needs strace, and the right to make a network namespace")
    Image.new("RGB", (40, 30)).save(tmp_path / "photo.png")
    checkpoint = unpacked(FOLDER / "v1" / "grid.safetensors.xz", tmp_path)
    program = [sys.executable, "-c", DETECTING, TINY, "onnxruntime", TINY, "openvino", checkpoint, "torch"]
    environment = {name: value for name, value in os.environ.items() if name not in QUIETING}
    output = subprocess.check_output([*offline, *program], cwd=tmp_path, env=environment | {"HOME": str(tmp_path)})
    assert output.count(b"photo.png") == 3
    assert re.findall(r"socket\(AF_INET.*, (\w+)", (tmp_path / "trace").read_text()) == ["IPPROTO_UDP"]
