"""The examples of docs/embedding.md, as written. A file played live stands in for each camera."""

import json
import re
import socket
import threading
import time
from pathlib import Path

import av
import cv2
import pytest

from multibox import Detector, Source
from support.tampering import tampered_onnx, with_spec
from support.videos import picture, write_video

PAGE = (Path(__file__).parents[3] / "docs" / "embedding.md").read_text()
OPENCV_LOOP, STREAM, CAMERAS, SERVICE, TRACKING = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
FRAMES = 40


@pytest.fixture
def run(fast, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tampered_onnx(fast.onnx, "model.onnx", with_spec(lambda spec: spec.update(score_threshold=0.1)))
    write_video(tmp_path / "clip.mp4", [picture()] * FRAMES, crf=1)

    def run_example(code):
        code = re.sub(r'Source\("rtsp://[^"]*"', 'Source("clip.mp4", live=True', code)
        exec(re.sub(r'"rtsp://[^"]*"', 'Source("clip.mp4", live=True)', code), {"Source": Source})
        return capsys.readouterr().out.splitlines()

    return run_example


def test_the_opencv_loop(run):
    lines = run(OPENCV_LOOP)
    assert len(lines) == FRAMES
    assert (
        set(re.findall("'(.*?)'", lines[0]))
        == set(Detector("model.onnx")(cv2.VideoCapture("clip.mp4").read()[1]).labels)
        != set()
    )


def test_streaming_to_a_video(run):
    assert run(STREAM)[-1].startswith("39 1.56 [")
    with av.open("boxes.mp4") as written:
        assert sum(1 for _ in written.decode(video=0)) == FRAMES


def test_several_cameras(run):
    sources = [line.split()[0] for line in run(CAMERAS)]
    assert 0 < sources.count("yard") <= 9 < sources.count("door")


def test_the_asyncio_service(run):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    received = []

    def listen():
        for _ in range(2000):
            with socket.socket() as client:
                if not client.connect_ex(("127.0.0.1", port)):
                    with client.makefile() as lines:
                        received.extend(json.loads(lines.readline()) for _ in range(3))
                    return
            time.sleep(0.01)

    (client := threading.Thread(target=listen, daemon=True)).start()
    run(SERVICE.replace("8765", str(port)))
    client.join(20)
    assert received[0]["frame"] < received[1]["frame"] < received[2]["frame"]
    assert received[0]["detections"]


def test_tracking(run):
    pytest.importorskip("trackers")
    tracks = [set(json.loads(line)) for line in run(TRACKING)]
    assert len(tracks) == FRAMES
    assert tracks[5] & tracks[-1]
