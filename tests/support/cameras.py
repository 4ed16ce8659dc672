"""Cameras on loopback: ffmpeg feeds mediamtx with pictures that show when they were made.

A frame's number is the count of frame periods on this machine's monotonic clock, drawn as black and white blocks.
"""

import base64
import hashlib
import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np

HOST, FPS, SIZE = "127.0.0.1", 25, (160, 96)
ROWS, COLUMNS = 4, 8
KEYFRAME_SECONDS = 1
PIPE_FRAMES = 5  # the most that can wait between a camera and its ffmpeg
H264 = "-c:v libx264 -preset ultrafast -tune zerolatency"
H265 = "-c:v libx265 -preset ultrafast -tune zerolatency -x265-params log-level=none:pools=none"
B_FRAMES = "-c:v libx264 -preset veryfast -x264-params bframes=2:b-adapt=0:rc-lookahead=0:sync-lookahead=0"
WITH_AUDIO = f"-f lavfi -i sine=sample_rate=8000 -c:a pcm_mulaw -shortest {H264}"
SEARCH_PATH = os.pathsep.join([*os.get_exec_path(), str(Path(__file__).parents[2] / ".tools" / "mediamtx" / "bin")])


def program(name):
    """Its path. Without it a test skips, except under CI."""
    if found := shutil.which(name, path=SEARCH_PATH):
        return found
    problem = f"{name} is not on PATH. .ci/run shows how to install it."
    if os.environ.get("CI") or "PYTEST_CURRENT_TEST" not in os.environ:
        raise FileNotFoundError(problem)
    import pytest

    return pytest.skip(problem)


def draw_number(number, size=SIZE):
    bits = (number >> np.arange(ROWS * COLUMNS, dtype=np.int64) & 1).reshape(ROWS, COLUMNS)
    return cv2.resize(bits.astype(np.uint8) * 255, size, interpolation=cv2.INTER_NEAREST)


def read_number(frame):
    blocks = cv2.resize(frame, (COLUMNS, ROWS), interpolation=cv2.INTER_AREA)[..., 1]
    return sum(1 << int(bit) for bit in np.flatnonzero(blocks > 127))


def free_port():
    """Even, and free for UDP with the next one, as RTP needs. Below the range that the system gives to clients."""
    for port in np.random.default_rng().integers(5_000, 16_000, 100) * 2:
        with suppress(OSError), ExitStack() as held:
            for kind, step in ((socket.SOCK_STREAM, 0), (socket.SOCK_DGRAM, 0), (socket.SOCK_DGRAM, 1)):
                held.enter_context(socket.socket(type=kind)).bind((HOST, port + step))
            return int(port)
    raise OSError("No port is free.")


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {seconds} s.")
        time.sleep(0.02)


def make_certificate(folder, host=HOST):
    """A self-signed certificate and its key."""
    certificate, key = folder / f"{host}.crt", folder / f"{host}.key"
    request = f"req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={host} -addext subjectAltName=IP:{host}"
    command = [program("openssl"), *request.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


def encoder_command(output, codec=H264, size=SIZE):
    """ffmpeg, reading drawn frames from its standard input."""
    source = f"-v fatal -probesize 32 -f rawvideo -pix_fmt gray -s {size[0]}x{size[1]} -r {FPS} -i -"
    encoding = f"-pix_fmt yuv420p -threads 1 -g {FPS * KEYFRAME_SECONDS}"
    return [program("ffmpeg"), *f"{source} {codec} {encoding}".split(), *map(str, output)]


class Camera:
    """Encodes numbered frames in real time. output: ffmpeg's words for where they go."""

    def __init__(self, output, codec=H264, size=SIZE, stdout=None):
        self.size, self._output, self._codec, self._stdout = size, output, codec, stdout
        self.sent = 0  # the last frame's number
        self.start()

    def start(self):
        command = encoder_command(self._output, self._codec, self.size)
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=self._stdout)
        self._drawer = threading.Thread(target=self._draw, args=(self.size,), name="camera", daemon=True)
        self._drawer.start()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._drawer.join()

    def _draw(self, size):
        number = 0
        with suppress(BrokenPipeError), self.process.stdin as pipe:
            while True:
                number = max(number + 1, int(time.monotonic() * FPS) - 2)  # a short delay is made up for
                time.sleep(max(0, number / FPS - time.monotonic()))
                pipe.write(draw_number(number, size).tobytes())
                pipe.flush()
                self.sent = number


class Server:
    """mediamtx, with RTSP alone. A path that starts with _ is for the users in `logins`, a dict of their passwords."""

    def __init__(self, folder, logins=None, certificate=None):
        self.port, self.tls_port, self.cameras = free_port(), free_port(), {}
        self._config, self._log = folder / f"mediamtx-{self.port}.yml", folder / f"mediamtx-{self.port}.log"
        self._config.write_text(json.dumps(self._settings(logins or {}, certificate)))
        self.start()

    def url(self, path, login=None):
        user = ":".join(quote(part, safe="") for part in login) + "@" if login else ""
        return f"rtsp://{user}{HOST}:{self.port}/{path}"

    def log(self):
        return self._log.read_text()

    def add(self, *paths, **settings):
        """Starts a camera at each path, and gives their URLs by path."""
        for path in paths:
            self.cameras[path] = Camera(["-f", "rtsp", "-rtsp_transport", "tcp", self.url(path)], **settings)
        wait_until(lambda: all(f"is publishing to path '{path}'" in self.log() for path in paths))
        settled = time.monotonic() * FPS + PIPE_FRAMES  # frames drawn while ffmpeg was starting are old on arrival
        wait_until(lambda: all(self.cameras[path].sent > settled for path in paths))
        return {path: self.url(path) for path in paths}

    def start(self):
        with self._log.open("w") as log:
            self._process = subprocess.Popen([program("mediamtx"), self._config], stdout=log, stderr=log)
        wait_until(lambda: "listener opened" in self.log() or self._process.poll() is not None)
        assert self._process.poll() is None, self.log()
        for camera in self.cameras.values():
            camera.start()

    def kill(self):
        self._process.kill()
        self._process.wait()
        for camera in self.cameras.values():
            camera.kill()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()

    def _settings(self, logins, certificate):
        anyone = [{"action": "publish"}, {"action": "read", "path": "~^[^_]"}]
        users = [{"user": "any", "permissions": anyone}]
        for user, password in logins.items():  # hashed, since mediamtx allows few signs in a plain one
            digest = base64.b64encode(hashlib.sha256(password.encode()).digest()).decode()
            users.append({"user": user, "pass": f"sha256:{digest}", "permissions": [{"action": "read"}]})
        settings = dict.fromkeys(("api", "metrics", "pprof", "playback", "rtmp", "hls", "webrtc", "srt"), False)
        settings |= {"authInternalUsers": users, "paths": {"all_others": {}}, "readTimeout": "60s"}
        settings |= {"rtspTransports": ["tcp"] if certificate else ["tcp", "udp"]}
        ports = {"rtsp": self.port, "rtp": self.port, "rtcp": self.port + 1, "rtsps": self.tls_port}
        settings |= {f"{name}Address": f"{HOST}:{port}" for name, port in ports.items()}
        if certificate:
            settings |= {"rtspEncryption": "optional"}
            settings |= {"rtspServerCert": str(certificate[0]), "rtspServerKey": str(certificate[1])}
        return settings
