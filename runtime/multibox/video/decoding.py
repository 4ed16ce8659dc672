"""From a video file or a URL to pictures."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from typing import cast

import av
from av.container import InputContainer
from av.video.codeccontext import VideoCodecContext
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
        elif feed.source.live is None and container.format.name in SEGMENTED_FORMATS and container.duration:
            inbox.live = False  # the broadcast has ended, and what its playlist holds has been played
            return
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
        if not inbox.feed.is_http or (container.size or 0) > 0:  # a server that states no length ends by hanging up
            damage.see_error()
    yield from decoder.decode(None)
    if decoder.lost_its_tail:
        damage.see_error()
        with suppress(av.FFmpegError):  # it may not be seekable
            yield from decoder.decode_tail_again(container)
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
        self._codec = video.codec_context
        self._latest_sent: int | None = None  # presentation times, in the stream's ticks
        self._latest_decoded: int | None = None
        self._picture = VideoPicture
        if gpu:
            from multibox.video.nvdec import SurfacePicture

            self._picture = SurfacePicture

    def decode(self, packet: "Packet | None", arrival: float | None = None) -> Iterator[Captured]:
        """None asks for the frames that the decoder still holds."""
        if packet is not None and packet.pts is not None and not packet.is_discard:
            fresh = packet.is_keyframe or self._latest_sent is None
            self._latest_sent = packet.pts if fresh else max(packet.pts, self._latest_sent or 0)
        return self._captured(self._frames(packet), arrival)

    @property
    def lost_its_tail(self) -> bool:
        if None in (self._latest_sent, self._latest_decoded, self._tick) or self._by_decoding_time:
            return False
        missing = float((self._latest_sent - self._latest_decoded) * self._tick)  # type: ignore[operator]
        return missing > 0.75 * self.period  # an interlaced frame's second field comes half a frame later

    def decode_tail_again(self, container: InputContainer) -> Iterator[Captured]:
        """A bad packet that a decoder's threads still hold at the end takes the good frames around it along."""
        if self._gpu or (reached := self._latest_decoded) is None:
            return
        container.seek(reached, stream=self.video)
        self._codec = cast(VideoCodecContext, av.CodecContext.create(self._codec.name, "r"))
        self._codec.extradata, self._codec.thread_count = self.video.codec_context.extradata, 1
        for packet in container.demux(self.video):
            frames = self._frames(packet)
            yield from self._captured((one for one in frames if one.pts is not None and one.pts > reached), None)

    def _captured(self, frames: Iterable[av.VideoFrame], arrival: float | None) -> Iterator[Captured]:
        for frame in frames:
            self._latest_decoded = frame.pts
            if self._orientation is None:
                self._orientation = Orientation.of(frame)
            ticks = frame.dts if self._by_decoding_time else frame.pts
            stamp = None if ticks is None or self._tick is None else float(ticks * self._tick)
            self.damage.see_frame(frame, stamp)
            yield Captured(self._picture(frame, self._orientation, self._aspect), stamp, self.period, arrival)

    def _frames(self, packet: "Packet | None") -> Iterable[av.VideoFrame]:
        try:
            return self._codec.decode(packet)
        except av.FFmpegError as error:
            if self._gpu and not isinstance(error, av.error.InvalidDataError):
                raise DeviceError(f"Cannot decode {self._name} on {self._gpu}: {error.strerror}.") from error
            self.damage.see_error()
            return ()
