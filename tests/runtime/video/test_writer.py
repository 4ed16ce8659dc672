import csv
import json
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from multibox import Detections, ImageError, OutputError, Result, VideoWriter, draw
from multibox.frames import HostFrame
from multibox.video.pictures import ArrayPicture
from multibox.video.records import CsvWriter, JsonLinesWriter
from support.detect_clips import PATIENCE_SECONDS, read_clip, write_clip

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
GREY = np.full((64, 96, 3), 128, np.uint8)


def result(timestamp=None, pixels=GREY, source="clip", live=False, labels=(), path=None, picture=None):
    boxes = np.tile(np.float32([10, 30, 60, 55]), (len(labels), 1))
    found = Detections(boxes, np.full(len(labels), 0.5, np.float32), np.arange(len(labels)), list(labels))
    picture = picture or ArrayPicture(HostFrame(pixels, bgr=True))
    return Result(source, 0, timestamp, 1e9 if live else None, path, found, picture)


def written(path, results):
    with VideoWriter(path) as writer:
        for one in results:
            writer.write(one)
    return read_clip(path)


def run_python(body, *arguments):
    """In a process of its own, with this file's names."""
    code = f"import os, sys; sys.path[:0] = {[str(Path(__file__).parents[n]) for n in (0, 2)]}\n"
    command = [sys.executable, "-c", f"{code}from test_writer import *\n{body}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".MKV"])
@pytest.mark.parametrize(
    ("stamps", "times", "seconds"),
    [
        ([5, 5.1, 5.2, 6.5, 6.52, 6.62], [0, 0.1, 0.2, 1.5, 1.52, 1.62], 1.72),
        ([None] * 3, [0, 0.04, 0.08], 0.12),
        ([3], [0], 0.04),
        ([0, 0.04, 40000, 40000.04], [0, 0.04, 0.08, 0.12], 0.16),
    ],
)
def test_timing_is_kept(tmp_path, suffix, stamps, times, seconds):
    clip = written(tmp_path / f"out{suffix}", map(result, stamps))
    assert clip.times == pytest.approx(times, abs=1e-3)
    assert clip.seconds == pytest.approx(seconds, abs=1e-3)


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_the_frame_rate_is_named(tmp_path, name):
    clip = written(tmp_path / name, [result(index * 1001 / 30000) for index in range(30)])
    assert float(clip.rate) == pytest.approx(29.97, abs=0.01)


@pytest.mark.parametrize("colour", [(0, 0, 255), (0, 255, 0), (200, 40, 90), (10, 10, 10), (245, 245, 245)])
def test_a_browser_gets_the_right_colours(tmp_path, colour):
    clip = written(tmp_path / "out.mp4", [result(pixels=np.full((65, 97, 3), colour, np.uint8))])
    frame, content = clip.frames[0], (tmp_path / "out.mp4").read_bytes()
    assert (clip.codec, frame.format.name, frame.width, frame.height) == ("h264", "yuv420p", 96, 64)
    assert (frame.colorspace, frame.color_range) == (1, 1)  # BT.709, limited
    luma = 16 + np.dot(colour, (0.0722, 0.7152, 0.2126)) * 219 / 255
    assert frame.to_ndarray()[:64].mean() == pytest.approx(luma, abs=1.5)
    np.testing.assert_allclose(clip.pixels[0].mean((0, 1)), colour, atol=4)
    assert content.index(b"moov") < content.index(b"mdat")


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_pixel_aspect_is_kept(tmp_path, name):
    wide = result()
    wide.picture.pixel_aspect = Fraction(4, 3)
    assert written(tmp_path / name, [wide]).aspect == Fraction(4, 3)


def test_a_new_size_is_letterboxed(tmp_path):
    boxed = written(tmp_path / "out.mp4", [result(), result(pixels=np.full((200, 100, 3), 255, np.uint8))]).pixels[1]
    assert boxed.shape == GREY.shape
    assert np.flatnonzero(boxed.mean((0, 2)) > 128).tolist() == list(range(32, 64))


def test_boxes_are_drawn_and_the_callers_arrays_stay_the_callers(tmp_path):
    one, own = result(labels=["cat"]), np.full_like(GREY, 200)
    frame = one.frame
    with VideoWriter(tmp_path / "out.mp4") as writer:
        writer.write(one)
        writer.write(one, own)
        own[:] = 0
    drawn, mine = (pixels.astype(int) for pixels in read_clip(tmp_path / "out.mp4").pixels)
    assert np.abs(drawn - draw(GREY, one.detections)).mean() < np.abs(drawn - GREY).mean() / 2
    assert mine.mean() == pytest.approx(200, abs=4)
    assert (frame == GREY).all()


def test_one_writer_takes_one_source_or_a_run_of_images(tmp_path):
    with pytest.raises(OutputError, match="a writer for each source"):
        written(tmp_path / "out.mp4", [result(source="a"), result(source="b")])
    assert len(read_clip(tmp_path / "out.mp4").frames) == 1
    stills = [result(source=name, path=Path(name)) for name in ("a.jpg", "b.jpg")]
    assert len(written(tmp_path / "out.mp4", stills).frames) == 2


@pytest.mark.parametrize("earlier", [0, 3])
def test_an_input_is_never_replaced(tmp_path, earlier):
    before = write_clip(tmp_path / "in.mp4").read_bytes()
    with pytest.raises(OutputError, match="would replace an input"):
        written(tmp_path / "in.mp4", [*[result()] * earlier, result(source=f"{tmp_path}/./in.mp4")])
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize("kind", [VideoWriter, JsonLinesWriter, CsvWriter])
def test_with_no_results_an_earlier_file_stays(tmp_path, kind):
    (tmp_path / "out.mp4").write_text("precious")
    with kind(tmp_path / "out.mp4"), kind(tmp_path / "new.mp4"):
        pass
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_misuse_is_refused(tmp_path):
    with pytest.raises(OutputError, match=r"\.mp4, \.mov, \.mkv"):
        VideoWriter(tmp_path / "out.avi")
    with VideoWriter(tmp_path / "out.mp4") as writer, pytest.raises(ImageError):
        writer.write(result(), GREY.astype(float))
    with pytest.raises(OutputError, match="closed"):
        writer.write(result())
    with pytest.raises(OutputError, match="Cannot encode"):
        written(tmp_path / "out.mp4", [result(pixels=np.zeros((2, 20000, 3), np.uint8))])
    assert not list(tmp_path.iterdir())


def test_writers_close_in_any_order_and_leave_nothing_behind(tmp_path):
    threads, first, second = set(threading.enumerate()), *(VideoWriter(tmp_path / f"{name}.mp4") for name in "ab")
    second.write(result())
    first.close()
    assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
    del second
    assert (signal.getsignal(signal.SIGTERM), set(threading.enumerate()) - threads) == (signal.SIG_DFL, set())
    assert len(read_clip(tmp_path / "b.mp4").frames) == 1


@posix
@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGINT", -signal.SIGINT)])
def test_a_signal_finishes_the_file(tmp_path, name, status):
    body = f"""
signal.signal(signal.SIGINT, signal.default_int_handler)
with VideoWriter(sys.argv[1]) as writer:
    for _ in range(20):
        writer.write(result())
    signal.raise_signal(signal.{name})"""
    assert run_python(body, tmp_path / "out.mp4").returncode == status
    assert len(read_clip(tmp_path / "out.mp4").frames) == 20


@posix
@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_a_live_video_survives_a_kill(tmp_path, name):
    body = """
import time
with VideoWriter(sys.argv[1]) as writer:
    for index in range(100_000):
        writer.write(result(index / 10, live=True))
        time.sleep(0.005)
        if index > 150 and os.path.exists(sys.argv[1]) and os.path.getsize(sys.argv[1]) > 3500:
            os.kill(os.getpid(), signal.SIGKILL)"""
    assert run_python(body, tmp_path / name).returncode == -signal.SIGKILL
    assert sum(frame.key_frame for frame in read_clip(tmp_path / name).frames) >= 3


def test_a_slow_encoder_drops_live_frames_instead_of_waiting(tmp_path):
    go = threading.Event()

    class Slow(ArrayPicture):
        def to_bgr(self):
            go.wait(PATIENCE_SECONDS)
            return super().to_bgr()

    with VideoWriter(tmp_path / "out.mp4") as writer:
        for index in range(50):
            writer.write(result(index / 10, live=True, picture=Slow(HostFrame(GREY, bgr=True))))
        go.set()
    assert 4 <= len(read_clip(tmp_path / "out.mp4").frames) <= 5


@posix
def test_a_full_disk_is_an_output_error_and_keeps_the_earlier_file(tmp_path):
    (tmp_path / "out.mp4").write_text("precious")
    body = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
noise = np.random.default_rng(0).integers(0, 256, (400, 128, 128, 3), np.uint8)
try:
    written(sys.argv[1], (result(pixels=pixels) for pixels in noise))
except OutputError as error:
    print(error)"""
    done = run_python(body, tmp_path / "out.mp4")
    assert (done.stdout.startswith(f"Cannot write {tmp_path / 'out.mp4'}: File too large"), done.stderr) == (True, "")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_json_lines_can_be_read_as_they_come(tmp_path):
    one = result(1.5, live=True, labels=["cat"])
    with JsonLinesWriter(tmp_path / "new" / "out.jsonl") as writer:
        writer.write(one)
        assert json.loads(writer.path.read_text()) == one.to_record()


def test_csv_keeps_names_as_text(tmp_path):
    one = result(1.5, source="@door", labels=['a,"b"\nc', "=1+1", " -2", "gat\u00f3"])
    with CsvWriter(tmp_path / "out.csv") as writer:
        writer.write(result())
        writer.write(replace(one, index=7))
    with writer.path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows] == ['a,"b"\nc', "'=1+1", "' -2", "gat\u00f3"]
    assert list(rows[1].values()) == ["'@door", "7", "1.5", "", "'=1+1", "0.5", "10.0", "30.0", "60.0", "55.0"]
