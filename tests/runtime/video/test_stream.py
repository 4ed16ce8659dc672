"""Sharing a model, keeping order, and stopping. The sources are iterables, which tests can hold up at will."""

import asyncio
import gc
import itertools
import subprocess
import sys
import threading
import time
from collections import Counter

import numpy as np
import pytest

from multibox import Detector, DeviceError, MissingExtraError, OptionError, Source, SourceError
from support.cases import assert_same_detections, noise, random_outputs, scripted_pipeline
from support.detect_clips import wait_for
from support.models import ScriptedBackend, make_spec
from support.videos import picture, write_video


@pytest.fixture(autouse=True)
def _no_thread_is_left():
    yield
    assert not [thread.name for thread in threading.enumerate() if thread.name.startswith("multibox")]


@pytest.fixture
def detector():
    with Detector(ScriptedBackend(make_spec())) as opened:
        yield opened


def numbered(count=None, pause=0.0, made=None):
    """One buffer, filled again for each frame with its number."""
    buffer = np.empty((48, 64, 3), np.uint8)
    for number in itertools.islice(itertools.count(), count):
        buffer[:] = number % 256
        if made is not None:
            made.append(number)
        yield buffer
        time.sleep(pause)


def test_a_reused_buffer_loses_no_frame(detector):
    results = list(detector.stream(numbered(50)))
    assert [(one.source, one.index, one.timestamp, one.frame[0, 0, 0]) for one in results] == [
        ("frames", number, None, number) for number in range(50)
    ]
    assert [image[0, 0, 0] for image in detector.backend.seen] == list(range(50))


def test_frames_come_back_as_bgr_whatever_went_in():
    frame = noise(30, 40, 3)
    [result] = Detector(ScriptedBackend(make_spec()), color="rgb").stream([frame])
    np.testing.assert_array_equal(result.frame, frame[..., ::-1])


def test_reading_ahead_is_bounded(detector):
    made = []
    with detector.stream(numbered(made=made)) as stream:
        next(stream)
        wait_for(lambda: len(made) > 4)
        time.sleep(0.2)
        assert len(made) <= 8


def test_a_slow_consumer_of_live_sources_gets_the_newest_frames_in_turn(detector):
    made = {name: [] for name in "abcdef"}
    stream = detector.stream({name: Source(numbered(None, 0.01, made[name]), live=True) for name in made})
    served, newest = [], dict.fromkeys(made, 0)
    for result in itertools.islice(stream, 12):
        served.append(result.source)
        assert result.index >= newest[result.source] - 2
        assert result.frame[0, 0, 0] == result.index % 256
        assert abs(result.received - time.time()) < 5
        time.sleep(0.25)
        newest = {name: len(numbers) for name, numbers in made.items()}
    assert Counter(served) == dict.fromkeys(made, 2)
    assert all(status.dropped > 20 and status.lag is not None for status in stream.status().values())


def test_every_live_frame_is_accounted_for(detector):
    stream = detector.stream(Source(numbered(300, 0.001), live=True, max_fps=200))
    indices = [(result.index, time.sleep(0.02))[0] for result in stream]
    status = stream.status()["frames"]
    assert indices == sorted(set(indices))
    assert min(status.dropped, status.skipped) > 0
    assert (status.results, status.results + status.dropped + status.skipped) == (len(indices), 300)


def test_sources_that_are_all_ready_take_turns(detector):
    made = {name: [] for name in "abc"}
    with detector.stream({name: numbered(made=numbers) for name, numbers in made.items()}) as stream:
        wait_for(lambda: min(map(len, made.values())) > 4)
        served = Counter((result.source, time.sleep(0.01))[0] for result in itertools.islice(stream, 60))
    assert max(served.values()) - min(served.values()) <= 3


def test_one_that_hangs_or_raises_holds_up_no_other(detector, caplog, monkeypatch):
    monkeypatch.setattr("multibox.video.inbox.STALLED_SECONDS", 0)
    release = threading.Event()

    def hanging():
        yield noise(9, 9, 3)
        release.wait()

    def raising():
        yield noise(9, 9, 3)
        raise KeyError("rtsp://me:hunter2@camera/1")

    stream = detector.stream({"hangs": hanging(), "raises": raising(), "bad": [None], "good": numbered(30)})
    assert Counter(next(stream).source for _ in range(32)) == {"good": 30, "hangs": 1, "raises": 1}
    expected = {"hangs": "stalled", "raises": "failed", "bad": "failed", "good": "ended"}
    wait_for(lambda: {name: status.state for name, status in stream.status().items()} == expected)
    assert (stream.poll(0.01), stream.closed) == (None, False)
    assert "raises raised KeyError" in caplog.text
    assert "hunter2" not in caplog.text
    release.set()
    with pytest.raises(SourceError, match=r"Cannot use frame 0 of bad. The frame is None"):
        next(stream)
    assert list(stream) == []


def test_a_failing_backend_ends_the_stream_with_its_own_error(detector):
    def fail(_):
        raise DeviceError("The GPU fell off the bus.")

    detector.backend.infer = fail
    with pytest.raises(DeviceError, match="bus"):
        list(detector.stream(numbered(), numbered()))


@pytest.mark.parametrize("way", ["break", "raise", "drop", "close the detector", "close from a thread", "cancel"])
def test_each_way_of_leaving_stops_the_threads(detector, tmp_path, way):
    clip = write_video(tmp_path / "a.mp4", [picture()] * 200)
    stream = detector.stream(clip, Source(clip, live=True), numbered())
    assert next(stream).index == 0
    if way == "break":
        for _ in stream:
            break
    elif way == "raise":
        with pytest.raises(ZeroDivisionError):
            [1 / 0 for _ in stream]
    elif way == "drop":
        del stream
        gc.collect()
    elif way == "close the detector":
        detector.close()
    elif way == "close from a thread":
        (closer := threading.Timer(0.05, stream.close)).start()
        list(stream)
        closer.join()
    else:

        async def consume():
            async for _ in stream:
                await asyncio.sleep(0.001)

        with pytest.raises(asyncio.TimeoutError):
            asyncio.run(asyncio.wait_for(consume(), 0.1))
    assert not any("multibox" in thread.name for thread in threading.enumerate())


def test_more_files_than_are_opened_at_once(detector, tmp_path):
    clip = write_video(tmp_path / "a.mp4", [picture(0, 64, 48)] * 20)
    with detector.stream(*[clip] * 40) as stream:
        assert sum(thread.name == "multibox-read" for thread in threading.enumerate()) == 16
        assert list(Counter(result.source for result in stream).values()) == [20] * 40


def test_the_class_filter_applies_to_calls_and_streams():
    outputs, frame = random_outputs("many survivors", 0), noise(40, 50, 3)
    everything = Detector(ScriptedBackend(*outputs))(frame)
    detector = Detector(ScriptedBackend(*outputs), classes=["CLASS 2", "class 5"])
    for found in (detector(frame), detector.batch([frame])[0], next(iter(detector.stream([frame]))).detections):
        assert set(found.labels) == {"class 2", "class 5"}
        best = everything.xyxy[np.isin(everything.class_id, (2, 5))]
        np.testing.assert_array_equal(found.xyxy[: len(best)], best)
    with pytest.raises(OptionError, match=r"no class 'cow'. Its classes are: class 0, "):
        Detector(ScriptedBackend(*outputs), classes="cow")


def test_a_gpu_takes_frames_of_several_sources_in_one_batch(gpu, monkeypatch):
    outputs, sizes = random_outputs("sparse", 0), []
    with Detector(scripted_pipeline(*outputs)) as detector:
        detect = detector.backend.detect

        def slowly(frames, thresholds):
            sizes.append(len(frames))
            time.sleep(0.05)
            return detect(frames, thresholds)

        monkeypatch.setattr(detector.backend, "detect", slowly)
        results = list(detector.stream(*([noise(20 + 9 * source, 30, 3)] * 6 for source in range(5))))
    assert (len(results), sum(sizes)) == (30, 30)
    assert max(sizes) > 1
    for result in results:
        assert_same_detections(result.detections, Detector(ScriptedBackend(*outputs))(result.frame))


def test_only_a_video_needs_pyav(fast, scenes, detector, tmp_path, monkeypatch):
    program = (
        "import sys, multibox; list(multibox.Detector(sys.argv[1]).stream(sys.argv[2])); print('av' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, fast.onnx, scenes / "val"], text=True) == "False\n"
    (tmp_path / "a.mp4").touch()
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(MissingExtraError, match=r"\[video\]"):
        detector.stream(tmp_path / "a.mp4")
