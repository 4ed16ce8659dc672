import json

import pytest

from support.videos import picture, write_video


def test_a_video_is_timed_end_to_end_with_decoding_as_a_stage(cli, fast, tmp_path):
    clip = write_video(tmp_path / "a.mp4", map(picture, range(12)))
    timing = json.loads(cli("bench", fast.onnx, "--source", clip, "--time", 0.1, "--device=cpu", "--json").stdout)
    assert list(timing["stages"]) == ["decode", "preprocess", "network", "postprocess"]
    assert min(timing["fps"], timing["p50_ms"], *timing["stages"].values()) > 0
    assert timing["frames"] == "12 frame(s) of 320x180"


@pytest.mark.parametrize(
    ("source", "status", "text"), [("rtsp://me:hunter2@127.0.0.1:1/a", 2, "record a clip"), ("a.mp4", 1, "not a video")]
)
def test_what_cannot_be_timed(cli, fast, tmp_path, monkeypatch, source, status, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.mp4").write_text("not a video")
    result = cli("bench", fast.onnx, "--source", source)
    assert (result.exit_code, result.stderr.count(text), "hunter2" in result.output) == (status, 1, False)
