"""RTSP cameras, served by mediamtx on loopback, and webcams."""

import logging
import socket
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from statistics import median
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from multibox import Source
from support.cameras import B_FRAMES, FPS, H265, HOST, SIZE, WITH_AUDIO, Server, free_port, make_certificate
from support.watching import (
    ages_when_slow,
    failure,
    is_rising,
    rates_around_freeze,
    restart,
    seconds_to_close,
    stream_threads,
    watch,
    watch_each,
    watch_for,
)

pytest.importorskip("av")
SECRET = "hunter"  # on both sides of each sign, so that no part of a password can leak unseen
LOGINS = {"at": "hunter@hunter", "percent": "hunter%hunter", "slash": "hunter/hunter", "hash": "hunter#hunter@hunter"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A server that tests leave running."""
    with Server(tmp_path_factory.mktemp("server"), LOGINS) as server:
        server.add("door", "_locked")
        yield server


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as server:
        yield server


@pytest.mark.parametrize("cameras", [1, 4])
def test_a_slow_consumer_gets_fresh_results(detector, shared, cameras):
    with detector.stream(*[shared.url("door")] * cameras) as stream:
        assert max(ages_when_slow(stream, 3.6)) < 0.5
        assert all(status.results and status.dropped > 3 * status.results for status in stream.status().values())


def test_every_frame_is_counted_and_max_fps_holds(detector, shared):
    with detector.stream(Source(shared.url("door"), name="door", max_fps=5)) as stream:
        seen = watch_each(stream, 6)
        assert (seen[-1].timestamp - seen[0].timestamp) / 5 == pytest.approx(1 / 5, abs=0.05)
        seen += watch_for(stream, 1, pause=0.6) + watch_each(stream, 2)
        status = stream.status()["door"]
    assert status.results == len(seen)
    assert status.skipped > status.dropped > 0
    assert status.results + status.dropped + status.skipped == pytest.approx(seen[-1].index + 1, abs=2)
    assert seen[-1].index - seen[1].index == pytest.approx(seen[-1].number - seen[1].number, abs=3)


def test_results_return_after_a_restart_at_another_size(detector, server):
    with detector.stream(server.add("door")) as stream:
        server.cameras["door"].size = (320, 240)  # from its next start
        seconds, seen = restart(server, stream, down_seconds=1)
        seen += watch_each(stream, 5)
        status = stream.status()["door"]
    assert seconds < 5
    assert (status.state, status.reconnects, status.error) == ("running", 1, None)
    assert (seen[0].size, seen[-1].size) == (SIZE, (320, 240))
    assert is_rising(one.index for one in seen)
    assert is_rising(one.timestamp for one in seen)
    assert seen[-1].timestamp - seen[0].timestamp == pytest.approx((seen[-1].number - seen[0].number) / FPS, abs=0.5)


def test_a_frozen_camera_slows_no_other(detector, server):
    with detector.stream(server.add(*"abcdefgh")) as stream:
        before, during = rates_around_freeze(server, stream, "c", 1.5)
        states = {name: status.state for name, status in stream.status().items()}
        assert seconds_to_close(stream) < 1
    assert not stream_threads()
    assert states == dict.fromkeys(before, "running") | {"c": "stalled"}
    assert min(during.values()) > 0.7 * min(before.values()) > 0


def test_a_silent_camera_is_reconnected(detector, server, monkeypatch):
    monkeypatch.setattr("multibox.video.containers.SILENT_SECONDS", 0.5)
    with detector.stream(server.add("door")) as stream:
        watch_each(stream)
        server.cameras["door"].freeze()
        watch(stream, lambda _: stream.status()["door"].state == "reconnecting", seconds=3)
        server.cameras["door"].kill()
        server.cameras["door"].start()
        watch_each(stream, 3)
        assert stream.status()["door"].reconnects == 1


@pytest.mark.parametrize("scheme", ["rtsp", "rtsps", "http", "https"])
def test_closing_is_prompt_while_a_server_never_answers(detector, scheme):
    with socket.create_server((HOST, 0)) as mute:
        mute.settimeout(20)
        stream = detector.stream(f"{scheme}://{HOST}:{mute.getsockname()[1]}/door")
        with mute.accept()[0]:
            assert stream.poll(0.1) is None
            assert seconds_to_close(stream) < 1
            assert not stream_threads()


def test_a_camera_that_is_down_at_the_start_joins_later(detector, shared, server):
    with detector.stream({"late": server.url("late"), "door": shared.url("door")}) as stream:
        watch_each(stream, 3, ["door"])
        assert stream.status()["late"].state == "reconnecting"
        assert "late" in stream.status()["late"].error
        server.add("late")
        watch_each(stream, 3)
        late = stream.status()["late"]
    assert (late.state, late.reconnects, late.error) == ("running", 0, None)


@pytest.mark.parametrize("codec", [H265, B_FRAMES, WITH_AUDIO], ids=["h265", "b-frames", "audio"])
def test_other_encodings_come_in_order_and_on_time(detector, server, codec):
    with detector.stream(server.add("door", codec=codec)) as stream:
        seen = watch_each(stream, 20)
    assert is_rising(one.number for one in seen)
    assert median(one.age for one in seen) < 0.5
    assert median(b.timestamp - a.timestamp for a, b in pairwise(seen)) == pytest.approx(1 / FPS, abs=0.002)


def test_tcp_is_the_default_and_udp_an_option(detector, server):
    url = server.add("door")["door"]
    for options, transport in (({}, "TCP"), ({"rtsp_transport": "udp", "localaddr": HOST}, "UDP")):
        with detector.stream(Source(url, options=options)) as stream:
            assert watch_each(stream, 3)[-1].age < 1
        assert f"with {transport}" in [line for line in server.log().splitlines() if "is reading" in line][-1]


def test_a_slow_decoder_builds_no_backlog(detector, shared, monkeypatch):
    from multibox.video.frame_decoder import FrameDecoder

    decode = FrameDecoder._frames
    monkeypatch.setattr(FrameDecoder, "_frames", lambda *arguments: time.sleep(4 / FPS) or decode(*arguments))
    with detector.stream({"door": shared.url("door")}) as stream:
        seen = watch_each(stream, 25)  # by the last, a backlog would be 3 s long
        assert stream.status()["door"].dropped > 25
    assert max(one.age for one in seen) < 1.6
    assert is_rising(one.number for one in seen)
    assert seen[-1].index - seen[0].index == pytest.approx(seen[-1].number - seen[0].number, abs=3)


def test_a_lone_camera_that_cannot_be_read_is_an_error(detector, shared):
    url = f"rtsp://{HOST}:{free_port()}/door"
    assert f"{url}: it refused the connection" in str(failure(detector, url))
    assert "yard: the server has nothing at that path" in str(failure(detector, {"yard": shared.url("nowhere")}))
    assert not stream_threads()


def typed_and_escaped(server, suffix=""):
    """Each login in a URL as people type it, and as the standard has it."""
    logins = [(user, password + suffix) for user, password in LOGINS.items()]
    typed = [server.url("_locked").replace("//", f"//{user}:{password}@") for user, password in logins]
    return typed + [server.url("_locked", login) for login in logins]


def whole_story(error):
    """Also what `raise ... from None` would only hide."""
    if error is None:
        return ""
    own = "".join(traceback.format_exception(error)) + repr(error)
    return own + whole_story(error.__context__) + whole_story(error.__cause__)


def test_the_right_password_connects_and_is_never_shown(detector, shared, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    urls = [*typed_and_escaped(shared), shared.url(f"door?user=at&password={SECRET}")]
    down = f"rtsp://at:{SECRET}@{HOST}:{free_port()}/door?token={SECRET}"
    with detector.stream(*urls, down) as stream:
        watch_each(stream, names=list(stream.status())[:-1])
        result = next(stream)
        shown = [result, result.to_record(), stream, stream.status(), *map(Source, urls)]
    assert "refused the connection" in caplog.text
    assert SECRET not in repr([shown, [vars(record) for record in caplog.records], capfd.readouterr()])


def test_a_wrong_password_is_an_error_and_is_never_shown(detector, shared, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    urls = typed_and_escaped(shared, "x")
    with ThreadPoolExecutor(len(urls)) as pool:  # the server makes each wait
        errors = list(pool.map(lambda url: failure(detector, url), urls))
    assert all(f"{HOST}:{shared.port}/_locked: it refused the user and password" in str(error) for error in errors)
    shown = [*map(whole_story, errors), [vars(record) for record in caplog.records], capfd.readouterr()]
    assert SECRET not in repr(shown)


def test_a_password_that_reads_as_an_address_gets_a_hint(detector):
    address = f"{HOST}:{free_port()}"
    error = failure(detector, f"rtsp://at:{SECRET}@{address}/{SECRET}@{address}/door")
    assert "write / as %2F" in str(error)
    assert SECRET not in whole_story(error)


def test_rtsps_needs_a_trusted_certificate(detector, tmp_path):
    certificate = make_certificate(tmp_path)
    with Server(tmp_path, certificate=certificate) as server:
        server.add("door")
        url = f"rtsps://{HOST}:{server.tls_port}/door"
        assert "ca_file" in str(failure(detector, url))
        trusting = [Source(url, options=options) for options in ({"ca_file": certificate[0]}, {"tls_verify": 0})]
        with detector.stream(*trusting) as stream:
            assert watch_each(stream, 3)[-1].age < 1


@pytest.fixture
def webcams(monkeypatch):
    """Stands in for OpenCV. `lives` has how many frames each opening gives; None cannot be opened."""
    rig = SimpleNamespace(lives=[], opened=[])

    class Capture:
        def __init__(self, number):
            self.number, self.settings, self.released = number, {}, False
            self._left = rig.lives.pop(0)
            rig.opened.append(self)

        def isOpened(self):  # noqa: N802
            return self._left is not None

        def set(self, setting, value):
            self.settings[setting] = value
            return True

        def read(self):
            time.sleep(0.01)
            self._left -= 1
            return (True, np.zeros((48, 64, 3), np.uint8)) if self._left >= 0 else (False, None)

        def release(self):
            self.released = True

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    return rig


def test_an_unplugged_webcam_is_opened_again_with_its_options(detector, webcams, caplog):
    webcams.lives += [3, None, 10_000]
    with detector.stream(Source(2, options={"frame_width": 64, "fourcc": "MJPG", "colour": "red"})) as stream:
        seen = watch_each(stream, 8)
        status = stream.status()["webcam 2"]
    assert (status.live, status.reconnects, status.error) == (True, 1, None)
    assert is_rising(one.index for one in seen)
    assert [(camera.number, camera.released) for camera in webcams.opened] == [(2, True)] * 3
    wanted = {cv2.CAP_PROP_FRAME_WIDTH: 64, cv2.CAP_PROP_FOURCC: cv2.VideoWriter.fourcc(*"MJPG")}
    assert webcams.opened[0].settings == webcams.opened[2].settings == wanted
    assert "does not take colour=red" in caplog.text


@pytest.mark.parametrize(("life", "words"), [(None, "Cannot open webcam 0"), (0, "webcam 0 gives no frames")])
def test_a_lone_webcam_that_does_not_work_is_an_error(detector, webcams, life, words):
    webcams.lives.append(life)
    assert words in str(failure(detector, 0))
    assert webcams.opened[0].released
