"""From BGR pictures to an H.264 file that a browser plays."""

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import OutputContainer
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from av.video.stream import VideoStream

from multibox.arrays import Pixels
from multibox.drawing import fitted
from multibox.errors import OutputError
from multibox.outputs import replacing, set_aside, writing
from multibox.video.timing import DEFAULT_FPS

TICKS = 120_000  # a second: every usual frame rate, 23.976 included, is a whole number of them
TICK = Fraction(1, TICKS)
DEFAULT_GAP = TICKS // DEFAULT_FPS
LONGEST_GAP = 3600 * TICKS  # MP4 cannot hold a frame for all of a night that a camera was off
LIVE_KEYFRAME_GAP = 2 * TICKS
BT709 = 1  # as a matrix, as primaries and as a transfer curve
# veryfast made the smallest 1080p file of five presets, in a third of medium's time.
# With no B-frames, packets come in the order shown, so each can be given its length.
X264 = {"preset": "veryfast", "crf": "23", "bf": "0"}
LIVE_X264 = X264 | {"tune": "zerolatency"}  # frames that it held back would be lost to a kill
# No index is kept, so memory stays flat, and each second reaches the disk whole.
LIVE_MP4 = {"movflags": "frag_keyframe+empty_moov+default_base_moof+skip_trailer", "frag_duration": "1000000"}
LIVE_MKV = {"live": "1", "cluster_time_limit": "1000"}


class Shot(NamedTuple):
    pixels: Pixels
    timestamp: float | None
    pixel_aspect: Fraction


def encode(path: Path, shots: Iterable[Shot], live: bool) -> None:
    """A live video is written in place, and any other replaces `path` once it is whole. No shots, no file."""
    timed = _timed(shots)
    if not (opening := deque(islice(timed, 2))):  # the header names a frame rate, and that takes two frames
        return
    if path.suffix.lower() == ".mkv":
        options = LIVE_MKV if live else {}
    else:
        options = LIVE_MP4 if live else {"movflags": "faststart"}
    if live:
        with writing(path):
            set_aside(path)
    try:
        with (
            (writing if live else replacing)(path) as target,
            av.open(f"file:{target}", "w", container_options=options | {"flush_packets": str(int(live))}) as container,
        ):
            video = _add_video(container, opening[0][1], opening[-1][0] or DEFAULT_GAP, live)
            frames = _frames(chain((opening.popleft() for _ in range(len(opening))), timed), video, live)
            for packet in _with_lengths(packet for frame in chain(frames, [None]) for packet in video.encode(frame)):
                container.mux(packet)
    except (av.FFmpegError, av.codec.codec.UnknownCodecError) as error:
        raise OutputError(
            f"Cannot encode {path}: {error}. It takes PyAV with libx264, and frames of up to 16,384 pixels a side."
        ) from error


def _timed(shots: Iterable[Shot]) -> Iterator[tuple[int, Shot]]:
    """Each with its tick. They start at 0, and rise by at least Matroska's millisecond."""
    tick, origin = -DEFAULT_GAP, None
    for shot in shots:
        if shot.timestamp is None:
            tick += DEFAULT_GAP
        else:
            own = round(shot.timestamp * TICKS)
            if origin is None or not 0 < own - origin - tick + TICKS // 100 < LONGEST_GAP:
                origin = own - tick - DEFAULT_GAP
            tick = max(own - origin, tick + TICKS // 1000)
        yield tick, shot


def _add_video(container: OutputContainer, first: Shot, gap: int, live: bool) -> VideoStream:
    rate = Fraction(TICKS, min(max(gap, TICKS // 120), TICKS))
    if rate > 20 and gap % (TICKS // 1000) == 0:  # a source that rounds its times: 33 ms is 30 a second
        rate = Fraction(round(rate))
    video = container.add_stream("libx264", rate, options=dict(LIVE_X264 if live else X264))
    codec = video.codec_context
    codec.height, codec.width = (max(2, side - side % 2) for side in first.pixels.shape[:2])
    video.time_base = codec.time_base = TICK
    codec.pix_fmt, codec.sample_aspect_ratio = "yuv420p", first.pixel_aspect
    codec.colorspace = codec.color_primaries = codec.color_trc = BT709
    codec.color_range = ColorRange.MPEG
    codec.thread_type = "SLICE" if live else "FRAME"
    return video


def _frames(timed: Iterable[tuple[int, Shot]], video: VideoStream, live: bool) -> Iterator[av.VideoFrame]:
    reformatter, keyframe = VideoReformatter(), 0
    for tick, shot in timed:
        frame = reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(_sized(shot, video), format="bgr24"),
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        frame.pts, frame.time_base = tick, TICK
        if live and tick - keyframe >= LIVE_KEYFRAME_GAP:
            frame.pict_type, keyframe = PictureType.I, tick
        yield frame


def _sized(shot: Shot, video: VideoStream) -> Pixels:
    """An odd side loses its last pixel. Any other size is letterboxed."""
    width, height = video.width, video.height
    stretch = shot.pixel_aspect / (video.codec_context.sample_aspect_ratio or 1)
    if stretch == 1 and shot.pixels.shape[0] - height in (0, 1) and shot.pixels.shape[1] - width in (0, 1):
        return shot.pixels[:height, :width]
    inner, boxed = fitted(shot.pixels, width, height, float(stretch)), np.zeros((height, width, 3), np.uint8)
    top, left = (height - inner.shape[0]) // 2, (width - inner.shape[1]) // 2
    boxed[top : top + inner.shape[0], left : left + inner.shape[1]] = inner
    return boxed


def _with_lengths(packets: "Iterator[av.Packet[Any]]") -> "Iterator[av.Packet[Any]]":
    """A frame lasts until the next. The last lasts as long as those before it usually did."""
    held, gaps = next(packets), deque[int](maxlen=5)
    for packet in packets:
        gaps.append((packet.pts or 0) - (held.pts or 0))
        held.duration = gaps[-1]
        yield held
        held = packet
    held.duration = median_low(gaps or [DEFAULT_GAP])
    yield held
