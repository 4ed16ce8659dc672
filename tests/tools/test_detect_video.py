import csv
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pytest

from multibox.video.sources import resolve_sources
from multibox_tools.picture_paths import video_paths
from support.detect_clips import PATIENCE_SECONDS, read_clip, wait_for, write_clip

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals, links and terminals")


@pytest.fixture(autouse=True)
def _inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip("a.mp4")
    write_clip("b.mkv", [0, 100, 150, 700])
    cv2.imwrite("p.png", np.zeros((40, 60, 3), np.uint8))


@pytest.fixture
def detect(cli, fast):
    return lambda *arguments: cli("detect", fast.onnx, "--device=cpu", "--threads=1", "--score=0.02", *arguments)


@pytest.fixture
def launch(fast):
    started = []

    def launch(*arguments, **options):
        command = [sys.executable, "-m", "multibox_tools", "detect", fast.onnx, "--device=cpu", "--threads=1"]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job hands down "ignore"
        started.append(subprocess.Popen([*command, *arguments], **options))
        signal.signal(signal.SIGINT, usual)
        return started[-1]

    yield launch
    for process in started:
        with process:
            process.kill()


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("long") / "long.mp4", range(0, 120_000, 40), (32, 32))


@pytest.fixture(scope="module")
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    pytest.importorskip("tkinter")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "640x480x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}"}
        server.terminate()


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def test_every_output_holds_the_same_frames(detect):
    run = detect("b.mkv", "--json", "--class", "dog", *(f"--out=o/x.{end}" for end in ("jsonl", "csv", "mp4")))
    lines = records(run.stdout)
    assert (run.exit_code, [line["timestamp"] for line in lines]) == (0, [0, 0.1, 0.15, 0.7])
    assert Path("o/x.jsonl").read_text() == run.stdout
    labels = [row["label"] for row in csv.DictReader(Path("o/x.csv").read_text().splitlines())]
    assert labels == ["dog"] * sum(len(line["detections"]) for line in lines) != []
    assert read_clip("o/x.mp4").times == pytest.approx([0, 0.1, 0.15, 0.7])
    assert "b.mkv: 4 frame(s)" in run.stderr
    assert "\x1b" not in run.output


def test_plain_output_is_a_line_a_frame_unless_they_go_elsewhere(detect):
    lines = detect("door=a.mp4", "--max-fps", 5).stdout.splitlines()
    assert [line.partition(":")[0] for line in lines] == ["door frame 0 at 0.00 s", "door frame 5 at 0.20 s"]
    assert detect("a.mp4", "--out", "x.csv").stdout == ""


def test_a_path_with_an_equals_sign_is_not_split(detect):
    shutil.copy("a.mp4", "day=a.mp4")
    assert {line["source"] for line in records(detect("day=a.mp4", "--json").stdout)} == {"day=a.mp4"}


def test_a_folder_takes_a_file_for_each_source(detect):
    assert detect("a.mp4", "A=b.mkv", "p.png", "--out", "o").exit_code == 0
    assert sorted(path.name for path in Path("o").iterdir()) == ["A-2.mp4", "a.mp4", "p.png"]
    assert [len(read_clip(f"o/{name}.mp4").frames) for name in ("a", "A-2")] == [10, 4]


def test_videos_get_safe_names():
    feeds = resolve_sources(["rtsp://me:hunter2@cam:554/1?x=hunter2", 0, {"../..": 1, "nul": 2, "x" * 300: 3}])
    names = [path.name for path in video_paths(feeds, Path("o")).values()]
    assert names == ["cam-554-1.mp4", "webcam-0.mp4", "video.mp4", "_nul.mp4", f"{'x' * 60}.mp4"]


def test_images_make_one_video(detect):
    assert detect("p.png", shutil.copy("p.png", "q.png"), "--out", "x.mp4").exit_code == 0
    assert read_clip("x.mp4").times == [0, 0.04]


@posix
@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("a.mp4 -o a.mp4", "would replace an input"),
        ("named=a.mp4 -o soft.mp4", "would replace an input"),
        ("a.mp4 -o hard.csv", "would replace an input"),
        ("a.mp4 -o model.jsonl", "would replace an input"),
        ("a.mp4 -o .", "would replace an input"),
        ("a.mp4 -o x.csv -o ./X.CSV", "would both be written"),
        ("a.mp4 -o o -o o/a.mp4", "would both be written"),
        ("a.mp4 b.mkv -o x.mp4", "Name a folder"),
        ("a.mp4 -o x.jpg", "is a video"),
        ("a.mp4 -o x.avi", ".mp4"),
        ("a.mp4 -o a.mp4/x.csv", "Cannot write"),
    ],
)
def test_a_bad_output_is_refused_before_any_work(detect, fast, arguments, text):
    Path("soft.mp4").symlink_to("a.mp4")
    Path("hard.csv").hardlink_to("a.mp4")
    Path("model.jsonl").symlink_to(fast.onnx)
    before = {path: path.lstat().st_mtime_ns for path in Path().iterdir()}
    run = detect(*arguments.split())
    assert (run.exit_code, run.stdout, run.stderr.count("\n"), text in run.stderr) == (1, "", 1, True)
    assert {path: path.lstat().st_mtime_ns for path in Path().iterdir()} == before


def test_a_failure_is_reported_once_and_the_rest_are_done(detect):
    Path("junk.mp4").write_text("not a video")
    run = detect("junk.mp4", "a.mp4", "--json")
    assert (run.exit_code, len(records(run.stdout)), run.stderr.count("junk.mp4")) == (1, 10, 1)
    assert run.stderr.startswith("Error: Cannot read junk.mp4")


@pytest.mark.parametrize(
    "arguments",
    [
        "MODEL URL",
        "MODEL door=URL -o o",
        "MODEL xURL",
        "URL a.mp4",
        "MODEL a.mp4 -o URL",
        "MODEL a.mp4 --score URL",
        "MODEL a.mp4 --backend=URL",
        "MODEL a.mp4 --device URL",
        "MODEL a.mp4 --class URL",
        "MODEL a.mp4 --URL",
    ],
)
@pytest.mark.parametrize("address", ["me:Hunter2\\'@{}/1", "{}/1?password=Hunter2"])
def test_no_password_is_repeated(cli, fast, arguments, address):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = "rtsp://" + address.format(f"127.0.0.1:{refusing.getsockname()[1]}")
        run = cli("detect", *(fast.onnx if word == "MODEL" else word.replace("URL", url) for word in arguments.split()))
    assert run.exit_code in (1, 2)
    assert "Error: " in run.stderr
    assert "hunter2" not in f"{run.output} {list(Path().rglob('*'))}".lower()


def test_one_image_imports_nothing_for_video(launch):
    stdout, stderr = launch("p.png", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).communicate()
    assert stdout.startswith("p.png: ")
    assert not {"av", "tkinter", "torch"} & set(stderr.split())


@posix
@pytest.mark.parametrize(("stop", "status", "more"), [(signal.SIGINT, 130, []), (signal.SIGTERM, 143, ["--live"])])
def test_a_signal_finishes_every_output(launch, long_clip, stop, status, more):
    process = launch(long_clip, "--json", "-o", "x.mp4", "-o", "x.jsonl", *more)
    assert process.stdout.readline()
    process.send_signal(stop)
    stderr = process.communicate(timeout=PATIENCE_SECONDS)[1]
    assert (process.returncode, "Traceback" in stderr, "Wrote x.mp4." in stderr) == (status, False, True)
    frames, lines = len(read_clip("x.mp4").frames), len(records(Path("x.jsonl").read_text()))
    assert 0 < frames <= lines < 3000 if more else frames == lines


@posix
def test_a_closed_pipe_ends_quietly(launch, long_clip):
    process = launch(long_clip, "--json", "-o", "x.mp4")
    process.stdout.readline()
    process.stdout.close()
    assert process.stderr.read() == ""
    assert read_clip("x.mp4").frames


@posix
def test_progress_stays_below_the_results_on_a_terminal(launch):
    ours, theirs = os.openpty()
    write_clip("c.mp4", range(0, 2000, 40))
    process = launch("c.mp4", "--live", "--json", stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with suppress(OSError), os.fdopen(ours, "rb", 0) as terminal:  # on Linux, its end is an error
        while more := terminal.read(65536):
            shown += more
    assert re.search(rb"running .* fps, lag \d+ ms, \d+ dropped, 0 reconnect", shown)
    *lines, source, total = (line.rpartition("\x1b[J")[2] for line in shown.decode().split("\r\n")[:-1])
    assert source.startswith(f"c.mp4: {len(records(chr(10).join(lines)))} frame(s)")
    assert (process.wait(), "a second" in total) == (0, True)


def xdotool(display, *arguments):
    return subprocess.run(["xdotool", *arguments], env=display, capture_output=True, text=True).stdout


@pytest.mark.parametrize(("kind", "key"), [("videos", "q"), ("image", "Escape")])
def test_the_window_fits_the_screen_and_stays_until_a_key(launch, display, long_clip, kind, key):
    sources = [long_clip, write_clip("big.mp4", size=(800, 600)), "a.mp4"] if kind == "videos" else ["p.png"]
    process = launch(*sources, "--show", "--json", "-o", "o", env=display)
    for _ in range(30 if kind == "videos" else 1):
        assert process.stdout.readline()
    window = wait_for(lambda: xdotool(display, "search", "--onlyvisible", "--name", "^multibox$").strip())
    width, height = map(int, xdotool(display, "getwindowgeometry", window).split()[-1].split("x"))
    assert (width <= 640, height <= 480, process.poll()) == (True, True, None)
    xdotool(display, "windowfocus", "--sync", window, "key", key)
    stderr = process.communicate(timeout=PATIENCE_SECONDS)[1]
    assert (process.returncode, "Traceback" in stderr, len(list(Path("o").iterdir()))) == (0, False, len(sources))


def test_the_window_plays_no_faster_than_the_file(launch, display):
    start = time.monotonic()
    assert launch(write_clip("slow.mp4", [0, 2000]), "--show", env=display).wait(PATIENCE_SECONDS) == 0
    assert time.monotonic() - start >= 2  # a slow machine only makes it longer


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_show_says_what_it_lacks(detect, monkeypatch):
    pytest.importorskip("tkinter")
    monkeypatch.delenv("DISPLAY", raising=False)
    assert detect("a.mp4", "--show").stderr.startswith("Error: --show needs a display")
    monkeypatch.setitem(sys.modules, "tkinter", None)
    assert "python3-tk" in detect("a.mp4", "--show").stderr


@pytest.mark.parametrize("name", ["a.mp4", "a.jsonl", "a.csv"])
def test_a_restart_keeps_what_was_recorded_live(cli, fast, tmp_path, name):
    clip, written = write_clip(tmp_path / "clip.mkv"), []
    for _ in range(3):
        assert cli("detect", fast.onnx, clip, "--live", "--out", tmp_path / "out" / name).exit_code == 0
        written.append((tmp_path / "out" / name).read_bytes())
    assert sorted(path.read_bytes() for path in (tmp_path / "out").iterdir()) == sorted(written)


def test_a_url_in_the_commands_place_shows_no_password(cli):
    assert "No such command 'rtsp://***@camera'" in cli("rtsp://me:hunter2@camera").stderr
