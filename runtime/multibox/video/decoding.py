"""From a video file or a URL to pictures."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from fractions import Fraction

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from multibox.devices import Gpu
from multibox.errors import DeviceError, SourceError
from multibox.video.containers import Packet, explained, interrupt_on, open_video
from multibox.video.damage import Damage
from multibox.video.inbox import Captured, Inbox
from multibox.video.live_packets import LivePackets
from multibox.video.orientation import Orientation
from multibox.video.yuv import VideoPicture

DEFAULT_FPS = 25
NO_TIMESTAMPS = 0x80  # AVFMT_NOTIMESTAMPS
SEGMENTED_FORMATS = ("hls", "dash")
ONE_THREAD_PIXELS = 1920 * 1088  # each further thread delays a live picture by a frame
MAX_LIVE_THREADS = 3


def decode(inbox: Inbox, threads: int, gpu: Gpu | None) -> Generator[Captured, None, None]:
    """A recording that is damaged gives every frame that decodes, and then a `SourceError`."""
    feed = inbox.feed
    interrupt_on(inbox.stop)
    with open_video(feed, gpu) as (container, video):
        if feed.is_http and feed.source.live is None and not inbox.frames_seen:
            inbox.live = _is_endless(container)
        if inbox.live:
            threads = 1 if video.width * video.height <= ONE_THREAD_PIXELS else min(threads, MAX_LIVE_THREADS)
        video.thread_type, video.thread_count = "AUTO", 1 if gpu else threads
        decoder = _Decoder(container, video, feed.name, gpu)
        if inbox.live:
            yield from _live(container, video, decoder, inbox)
        else:
            inbox.total = video.frames or round((container.duration or 0) / av.time_base / decoder.period) or None
            yield from _recorded(container, decoder, inbox)


def _is_endless(container: InputContainer) -> bool:
    sized = container.format.name not in SEGMENTED_FORMATS and (container.size or 0) > 0
    return not container.duration and not sized


def _live(container: InputContainer, video: VideoStream, decoder: "_Decoder", inbox: Inbox) -> Iterator[Captured]:
    for other in container.streams:
        if other is not video:
            other.discard = av.stream.Discard.all  # or its packets would hide a frozen picture from the timeout
    paced = inbox.feed.kind == "video" or container.format.name in SEGMENTED_FORMATS or not _is_endless_url(container)
    seen = inbox.frames_seen
    try:
        with closing(iter(LivePackets(container.demux(video), inbox, paced))) as packets:
            for packet, arrival in packets:
                yield from decoder.decode(packet, arrival)
    except av.FFmpegError as error:
        raise explained(error, inbox.feed) from error
    if inbox.frames_seen == seen:
        raise SourceError(f"Cannot read {inbox.feed.name}: it sends no frame that decodes.")


def _is_endless_url(container: InputContainer) -> bool:
    return not container.duration or container.format.name == "rtsp"


def _recorded(container: InputContainer, decoder: "_Decoder", inbox: Inbox) -> Iterator[Captured]:
    damage = decoder.damage
    try:
        for packet in container.demux():
            damage.see_packet(packet)
            if packet.size and packet.stream_index == decoder.video.index:
                yield from decoder.decode(packet)
            if inbox.stop.is_set():
                return
    except av.FFmpegError:
        damage.see_error()
    yield from decoder.decode(None)
    damage.check()


class _Decoder:
    def __init__(self, container: InputContainer, video: VideoStream, name: str, gpu: Gpu | None) -> None:
        self.video, self.damage = video, Damage(container, video, name)
        self.period = float(1 / (video.average_rate or video.guessed_rate or Fraction(DEFAULT_FPS)))
        self._name, self._gpu = name, gpu
        # Without times of their own, as in motion JPEG, frames get made-up ones from FFmpeg.
        self._tick = None if container.format.flags & NO_TIMESTAMPS else video.time_base
        self._by_decoding_time = container.format.name == "avi"  # which stores no other
        self._aspect = Fraction(video.sample_aspect_ratio or 1)
        self._orientation: Orientation | None = None
        self._picture = VideoPicture
        if gpu:
            from multibox.video.nvdec import SurfacePicture

            self._picture = SurfacePicture

    def decode(self, packet: "Packet | None", arrival: float | None = None) -> Iterator[Captured]:
        """None asks for the frames that the decoder still holds."""
        for frame in self._frames(packet):
            if self._orientation is None:
                self._orientation = Orientation.of(frame)
            ticks = frame.dts if self._by_decoding_time else frame.pts
            stamp = None if ticks is None or self._tick is None else float(ticks * self._tick)
            self.damage.see_frame(frame, stamp)
            yield Captured(self._picture(frame, self._orientation, self._aspect), stamp, self.period, arrival)

    def _frames(self, packet: "Packet | None") -> Iterable[av.VideoFrame]:
        try:
            return self.video.codec_context.decode(packet)
        except av.FFmpegError as error:
            if self._gpu and not isinstance(error, av.error.InvalidDataError):
                raise DeviceError(f"Cannot decode {self._name} on {self._gpu}: {error.strerror}.") from error
            self.damage.see_error()
            return ()
