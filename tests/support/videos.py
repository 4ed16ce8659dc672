"""Small videos made for tests, and what FFmpeg's own program makes of them."""

import shutil
import subprocess
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest


def picture(index=0, width=320, height=180):
    """Smooth, colourful, unlike under any turn or mirroring, and different for each index. BGR."""
    coarse = np.random.default_rng(index).integers(30, 226, (4, 6, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_LINEAR)


def write_video(path, pictures, milliseconds=None, codec="libx264", container_options=None, **options):
    """At 25 frames a second, or at the given times."""
    pictures = list(pictures)
    with av.open(f"file:{path}", "w", options=container_options) as container:
        stream = container.add_stream(codec, 25, {name: str(value) for name, value in options.items()})
        stream.height, stream.width = pictures[0].shape[:2]
        if milliseconds:
            stream.codec_context.time_base = Fraction(1, 1000)
        for index, pixels in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(pixels, "bgr24")
            frame.pts = milliseconds[index] if milliseconds else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def ffmpeg(*arguments):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs the ffmpeg program")
    command = ["ffmpeg", "-v", "quiet", "-y", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=True, stdin=subprocess.DEVNULL).stdout


def shown_by_ffmpeg(path):
    """The first frame as a player shows it, BGR."""
    png = ffmpeg("-i", path, "-frames:v", 1, "-pix_fmt", "rgb24", "-c:v", "png", "-f", "image2pipe", "-")
    return cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR)


def difference(first, second):
    """Mean, in grey levels."""
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second).mean()
