import random
import string

import cv2
import numpy as np
import pytest

from multibox import Detector, OptionError, Source, SourceError
from multibox.video.redaction import redacted
from multibox.video.sources import resolve_sources
from multibox.video.timing import Timeline
from support.models import ScriptedBackend, make_spec


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in [1]").mkdir()
    for number in (1, 2, 10):
        cv2.imwrite(f"in [1]/f{number}.png", np.full((9, 9, 3), number, np.uint8))
    for name in ("7", "photo.dat"):
        (tmp_path / name).write_bytes((tmp_path / "in [1]/f1.png").read_bytes())
    (tmp_path / "clips").mkdir()
    for name in ("a.mp4", "b.MOV", "notes.txt"):
        (tmp_path / "clips" / name).touch()


def streamed(*sources):
    detector = Detector(ScriptedBackend(make_spec()))
    return [(result.source, result.index, int(result.frame[0, 0, 0])) for result in detector.stream(*sources)]


@pytest.mark.parametrize("source", ["in [1]", "in*/*.png", "**/f*", [f"in [1]/f{n}.png" for n in (1, 2, 10)]])
def test_images_come_in_reading_order(folder, source):
    assert streamed(source) == [(f"in [1]/f{number}.png", 0, number) for number in (1, 2, 10)]
    assert streamed({"run": source}) == [("run", 0, 1), ("run", 1, 2), ("run", 2, 10)]


def test_images_keep_the_order_given_whatever_their_names(folder):
    names = ["in [1]/f10.png", "7", "photo.dat", "in [1]/f2.png"] * 10
    assert [source for source, _, _ in streamed(*names)] == names


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (0, [("webcam", "webcam 0", True)]),
        ("2", [("webcam", "webcam 2", True)]),
        ("/dev/video9", [("webcam", "webcam 9", True)]),
        (" RTSP://me:pw@cam/1\n", [("url", "RTSP://***@cam/1", True)]),
        ("https://host/a.MP4?x=1", [("url", "https://host/a.MP4?x=1", False)]),
        ("http://host/a.mjpg", [("url", "http://host/a.mjpg", True)]),
        ("clips", [("video", "clips/a.mp4", False), ("video", "clips/b.MOV", False)]),
        ("clips/*", [("video", "clips/a.mp4", False), ("video", "clips/b.MOV", False)]),
        (["rtsp://a:1@c", "rtsp://b:2@c"], [("url", "rtsp://***@c", True), ("url", "rtsp://***@c (2)", True)]),
        ({"door": Source("clips/a.mp4", live=True)}, [("video", "door", True)]),
        (Source([Source("clips/a.mp4", name="door")], live=True), [("video", "door", True)]),
        (np.zeros((2, 9, 9, 3), np.uint8), [("frames", "frames", False)]),
    ],
)
def test_what_a_source_turns_out_to_be(folder, source, expected):
    assert [(feed.kind, feed.name, feed.live) for feed in resolve_sources([source])] == expected


@pytest.mark.parametrize(
    ("sources", "error", "text"),
    [
        ([], OptionError, "at least one"),
        ([[]], OptionError, "at least one"),
        ([None], OptionError, "not this NoneType"),
        ([np.zeros((9, 9, 3), np.uint8)], OptionError, "call the detector"),
        ([{"a": 0}, {"a": 1}], OptionError, "Several sources are named 'a'"),
        (["gone.mp4"], SourceError, "gone.mp4 does not exist"),
        ([""], SourceError, "does not exist"),
        (["*.avi"], SourceError, "matches no image or video"),
        (["ftp://me:pw@host/a"], SourceError, r"ftp://\*\*\*@host/a: a URL starts with one of rtsp"),
    ],
)
def test_bad_sources_are_refused_before_any_work(folder, sources, error, text):
    with pytest.raises(error, match=text):
        resolve_sources(sources)


@pytest.mark.parametrize("cap", [0, -1, float("nan"), "5"])
def test_a_bad_cap(cap):
    with pytest.raises(OptionError, match="max_fps"):
        Source(0, max_fps=cap)


@pytest.mark.parametrize(
    "form",
    [
        "rtsp://admin:{}@camera:554/1",
        "rtsp:/admin:{}@camera/1",
        "rtsp//admin:{}@camera/1",
        "admin:{}@camera/1",
        "door=rtsp://me@mail.example:{}@camera/1",
        "http://camera/video.cgi?user=admin&pwd={}&rate=5",
        "rtsp://camera/user=admin_password={}_channel=1",
        "https://camera/live.m3u8?access_token={}",
    ],
)
def test_no_part_of_a_password_is_shown(form):
    rng = random.Random(0)
    marks = [*string.punctuation.replace("&", "" if "@" not in form else "&"), " ", "key=", "://"]
    for _ in range(300):
        password = "".join(rng.choice(["Q", "Z", rng.choice(marks)]) for _ in range(rng.randint(1, 12)))
        shown = redacted(form.format(password)) + repr(Source(form.format(password)))
        assert not {"Q", "Z"} & set(shown), password


@pytest.mark.parametrize("plain", ["rtsp://camera:554/live?channel=1", "me@home/a.mp4", r"C:\me@home\a.mp4"])
def test_an_address_with_no_secret_is_shown_whole(plain):
    assert redacted(plain) == plain


def test_a_live_clock_is_believed_until_it_strays():
    timeline = Timeline()
    frames = [(500.0, 10.0), (500.1, 10.3), (500.2, 10.3), (9.0, 10.4), (9.1, 10.6), (None, 10.7), (9.0, 10.8)]
    placed = [timeline.place(stamp, 0.1, arrival) for stamp, arrival in frames]
    assert placed == pytest.approx([0, 0.1, 0.2, 0.4, 0.5, 0.7, 0.701])
    timeline.forget_clock()
    assert timeline.place(9.3, 0.1, 11.5) == pytest.approx(1.5)


def test_a_camera_whose_clock_runs_fast_keeps_its_pace():
    timeline = Timeline()
    steps = np.diff([timeline.place(0.04 * index, 0.04, 0.039 * index) for index in range(9000)])
    assert steps == pytest.approx(0.04)
