"""Small clips to detect in, and reading back the videos that come out."""

import time
from types import SimpleNamespace

import av
import numpy as np

from support.videos import write_video

PATIENCE_SECONDS = 60


def write_clip(path, milliseconds=range(0, 400, 40), size=(96, 64)):
    pixels = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    return write_video(path, [pixels] * len(milliseconds), milliseconds, preset="ultrafast")


def read_clip(path):
    with av.open(str(path)) as container:
        video = container.streams.video[0]
        frames = list(container.decode(video))
        return SimpleNamespace(
            frames=frames,
            pixels=[frame.to_ndarray(format="bgr24") for frame in frames],
            times=[frame.time for frame in frames],
            seconds=(container.duration or 0) / av.time_base,
            codec=video.codec_context.name,
            rate=video.average_rate,
            aspect=video.sample_aspect_ratio,
        )


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value
