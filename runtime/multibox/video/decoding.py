"""From a video file or a URL to pictures."""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from multibox.devices import Gpu
from multibox.errors import SourceError
from multibox.video.containers import explained, interrupt_on, open_video
from multibox.video.frame_decoder import FrameDecoder
from multibox.video.inbox import Captured, Inbox
from multibox.video.live_packets import LivePackets

SEGMENTED_FORMATS = ("hls", "dash")
ONE_THREAD_PIXELS = 1920 * 1088  # each further thread delays a live picture by a frame
MAX_LIVE_THREADS = 3


def decode(inbox: Inbox, threads: int, gpu: Gpu | None) -> Generator[Captured, None, None]:
    """A recording that is damaged gives every frame that decodes, and then a `SourceError`."""
    feed = inbox.feed
    interrupt_on(inbox.stop)
    with open_video(feed, gpu) as (container, video):
        server_decides = feed.is_http and feed.source.live is None
        if server_decides and not inbox.frames_seen:
            inbox.live = _is_endless(container)
        elif server_decides and container.format.name in SEGMENTED_FORMATS and container.duration:
            inbox.live = False  # the broadcast has ended, and what its playlist holds has been played
            return
        if inbox.live:
            threads = 1 if video.width * video.height <= ONE_THREAD_PIXELS else min(threads, MAX_LIVE_THREADS)
        video.thread_type, video.thread_count = "AUTO", 1 if gpu else threads
        decoder = FrameDecoder(container, video, feed.name, gpu)
        if inbox.live:
            yield from _live(container, video, decoder, inbox)
        else:
            inbox.total = video.frames or round((container.duration or 0) / av.time_base / decoder.period) or None
            yield from _recorded(container, decoder, inbox)


def _is_endless(container: InputContainer) -> bool:
    sized = container.format.name not in SEGMENTED_FORMATS and (container.size or 0) > 0
    return not container.duration and not sized


def _live(container: InputContainer, video: VideoStream, decoder: FrameDecoder, inbox: Inbox) -> Iterator[Captured]:
    for other in container.streams:
        if other is not video:
            other.discard = av.stream.Discard.all  # or its packets would hide a frozen picture from the timeout
    paced = inbox.feed.kind == "video" or container.format.name in SEGMENTED_FORMATS or not _is_endless_url(container)
    seen = inbox.frames_seen
    try:
        with closing(iter(LivePackets(container.demux(video), inbox, decoder.period if paced else None))) as packets:
            for packet, arrival in packets:
                yield from decoder.decode(packet, arrival)
    except av.FFmpegError as error:
        raise explained(error, inbox.feed) from error
    if inbox.frames_seen == seen:
        raise SourceError(f"Cannot read {inbox.feed.name}: it sends no frame that decodes.")


def _is_endless_url(container: InputContainer) -> bool:
    return not container.duration or container.format.name == "rtsp"


def _recorded(container: InputContainer, decoder: FrameDecoder, inbox: Inbox) -> Iterator[Captured]:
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
