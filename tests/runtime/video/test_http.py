"""Recordings and live streams from a web server on loopback."""

import base64
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from statistics import median

import pytest

from multibox import Source
from multibox.errors import SourceError
from support.cameras import (
    FPS,
    H264,
    HOST,
    Camera,
    draw_number,
    encoder_command,
    make_certificate,
    read_number,
    wait_until,
)
from support.watching import ages_when_slow, failure, is_rising, seconds_to_close, stream_threads, watch, watch_each

pytest.importorskip("av")
FRAMES = 100
LIVE = {
    # Half the rate that FFmpeg makes up for motion JPEG, so that made-up times would show.
    "/mjpeg": ("multipart/x-mixed-replace;boundary=ffmpeg", "mpjpeg", "-vf framestep=2 -c:v mjpeg -strict -1"),
    "/ts": ("video/mp2t", "mpegts", H264),
}


class Handler(SimpleHTTPRequestHandler):
    """Serves a folder. A first part of the path picks a manner: /ranges/clip.mp4 is clip.mp4, with Range."""

    def do_GET(self):
        with suppress(ConnectionError, ssl.SSLError):
            manner, _, name = self.path[1:].partition("/")
            if self.path in LIVE:
                self._send_live(*LIVE[self.path])
            elif manner == "locked" and self.headers["Authorization"] != "Basic " + base64.b64encode(b"a:b/c").decode():
                self._begin(401, {"WWW-Authenticate": 'Basic realm="camera"', "Content-Length": 0})
            elif name:
                self._send_file(manner, (self.server.folder / name).read_bytes())
            else:
                super().do_GET()

    def log_message(self, *arguments):
        pass

    def _begin(self, code, headers):
        self.send_response(code)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_live(self, content_type, container, codec):
        self._begin(200, {"Content-Type": content_type})
        camera = Camera(["-flush_packets", 1, "-f", container, "-"], codec, stdout=self.connection)
        self.server.cameras.append(camera)
        camera.process.wait()

    def _send_file(self, manner, content):
        start, size = 0, len(content)
        if manner in ("ranges", "hiccup"):
            start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
            self._begin(206, {"Content-Range": f"bytes {start}-{size - 1}/{size}", "Content-Length": size - start})
        else:
            self._begin(200, {} if manner == "unsized" else {"Content-Length": size})
        breaks = manner == "cut" or (manner == "hiccup" and not start)
        self.wfile.write(content[start : size * 2 // 3 if breaks else size])


@contextmanager
def serve(folder, certificate=None):
    with ThreadingHTTPServer((HOST, 0), partial(Handler, directory=folder)) as server:
        server.folder, server.cameras = folder, []
        server.url = f"http{'s' * bool(certificate)}://{HOST}:{server.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            for camera in server.cameras:
                camera.kill()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    frames = b"".join(draw_number(number).tobytes() for number in range(FRAMES))
    heavy = f"{H264} -vf noise=alls=30:allf=t -crf 10"  # too large for FFmpeg's buffers to hide a seek
    for name, flags in {
        "clip.mp4": "-movflags faststart",
        "index-last.mp4": "",
        "clip.ts": "",
        "finished.m3u8": "-hls_time 1 -hls_playlist_type vod",
    }.items():
        subprocess.run(encoder_command([*flags.split(), folder / name], heavy), input=frames, check=True)
    (folder / "page.html").write_text("<!doctype html><html><body>Log in to your camera</body></html>\n" * 50)
    return folder


@pytest.fixture
def site(folder):
    with serve(folder) as server:
        yield server


def numbers(detector, source):
    """For a consumer that is slow to start with."""
    found = []
    for result in detector.stream(source):
        found.append(read_number(result.frame))
        time.sleep(0.05 * (result.index < 3))
    return found


@pytest.mark.parametrize(
    "path",
    [
        "clip.mp4",
        "ranges/clip.mp4",
        "unsized/clip.mp4",
        "hiccup/clip.mp4",
        "index-last.mp4",
        "unsized/index-last.mp4",
        "ranges/index-last.mp4",
        "clip.ts",
        "finished.m3u8",
    ],
)
def test_a_recording_loses_no_frame(detector, site, path):
    assert numbers(detector, f"{site.url}/{path}") == list(range(FRAMES))


@pytest.mark.parametrize("name", ["clip.mp4", "clip.ts"])
def test_a_download_that_is_cut_off_is_reported(detector, site, name):
    found, start = [], time.monotonic()
    with pytest.raises(SourceError, match=rf"{name} is (cut short|damaged).* frame \d+"):
        found.extend(result.index for result in detector.stream(f"{site.url}/cut/{name}"))
    assert FRAMES / 2 < len(found) < FRAMES
    assert time.monotonic() - start < 10


@pytest.mark.parametrize("path", LIVE)
def test_an_endless_answer_is_live_with_true_timestamps(detector, site, path):
    with detector.stream({"door": site.url + path}) as stream:
        seen = watch_each(stream, 20)[5:]
        assert max(ages_when_slow(stream, 1.2)) < 0.5
        site.cameras[0].kill()
        watch_each(stream, 5)
        status = stream.status()["door"]
        assert seconds_to_close(stream) < 1
    assert not stream_threads()
    assert (status.live, status.reconnects) == (True, 1)
    assert seen[-1].timestamp - seen[0].timestamp == pytest.approx((seen[-1].number - seen[0].number) / FPS, abs=0.2)


def test_live_hls_plays_evenly_from_its_newest_segment_and_ends(detector, site, folder):
    playlist = folder / "live.m3u8"
    site.cameras.append(Camera(["-hls_time", 1, "-hls_flags", "temp_file", playlist]))
    wait_until(lambda: playlist.exists() and playlist.read_text().count("#EXTINF") >= 3)
    with detector.stream({"door": f"{site.url}/live.m3u8"}) as stream:
        seen = watch_each(stream, 2 * FPS)
        assert stream.status()["door"].live
        site.cameras[0].kill()
        playlist.write_text(playlist.read_text() + "#EXT-X-ENDLIST\n")
        watch(stream, lambda _: stream.closed)
        assert stream.status()["door"].reconnects == 0
    assert is_rising(one.number for one in seen)
    assert median(later.number - earlier.number for earlier, later in pairwise(seen)) == 1
    assert median(one.age for one in seen) < 2.8


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("missing.mp4", "nothing at that path"),
        ("locked/clip.mp4", "refused the user and password"),
        ("page.html", "not its web page"),
    ],
)
def test_what_cannot_be_read_is_named(detector, site, path, words):
    message = str(failure(detector, f"{site.url}/{path}".replace("//", "//a:hunter@")))
    assert words in message
    assert f"{site.server_port}/{path}" in message
    assert "hunter" not in message


def test_the_right_password_connects(detector, site):
    assert len(numbers(detector, f"{site.url}/locked/clip.mp4".replace("//", "//a:b/c@"))) == FRAMES


@pytest.mark.parametrize("name", ["ranges/index-last.mp4", "finished.m3u8"])
def test_https_needs_a_trusted_certificate(detector, folder, tmp_path, name):
    certificate = make_certificate(tmp_path)
    with serve(folder, certificate) as site:
        url = f"{site.url}/{name}"
        assert "ca_file" in str(failure(detector, url))
        for options in ({"ca_file": certificate[0]}, {"tls_verify": 0}):
            assert len(numbers(detector, Source(url, options=options))) == FRAMES


@pytest.mark.parametrize("lost", [1, -1])
def test_a_playlist_with_a_missing_segment_is_reported(detector, folder, tmp_path, lost):
    segments = sorted(folder.glob("finished*.ts"))
    for path in {folder / "finished.m3u8", *segments} - {segments[lost]}:
        (tmp_path / path.name).write_bytes(path.read_bytes())
    with pytest.raises(SourceError, match=r"is (damaged|cut short)"):
        list(detector.stream(tmp_path / "finished.m3u8"))
