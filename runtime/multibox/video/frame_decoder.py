"""From one video track's packets to pictures, each with its time."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import cast

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import Type
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from multibox.devices import Gpu
from multibox.errors import DeviceError
from multibox.orientation import Orientation
from multibox.video.containers import Packet
from multibox.video.damage import Damage
from multibox.video.inbox import Captured
from multibox.video.timing import DEFAULT_FPS
from multibox.video.yuv import VideoPicture

NO_TIMESTAMPS = 0x80  # AVFMT_NOTIMESTAMPS


class FrameDecoder:
    """`period` is a frame's usual length, in seconds."""

    def __init__(self, container: InputContainer, video: VideoStream, name: str, gpu: Gpu | None) -> None:
        # Where a format has no times, as in a raw stream or motion JPEG, FFmpeg makes up both them and their average.
        timed = not container.format.flags & NO_TIMESTAMPS
        self._tick = video.time_base if timed else None
        self.period = float(1 / ((timed and video.average_rate) or video.guessed_rate or DEFAULT_FPS))
        self.video, self.damage = video, Damage(container, video, name, self.period)
        self._codec, self._name, self._gpu = video.codec_context, name, gpu
        self._by_decoding_time = container.format.name == "avi"  # which stores no other
        self._aspect = Fraction(video.sample_aspect_ratio or 1)
        self._orientation: Orientation | None = None
        self._latest_sent = self._latest_decoded = -math.inf  # presentation times since a keyframe, in ticks
        self._picture = VideoPicture
        if gpu:
            from multibox.video.nvdec import SurfacePicture

            self._picture = SurfacePicture

    def decode(self, packet: "Packet | None", arrival: float | None = None) -> Iterator[Captured]:
        """None asks for the frames that the decoder still holds."""
        if packet is not None and packet.pts is not None and not packet.is_discard:
            self._latest_sent = packet.pts if packet.is_keyframe else max(packet.pts, self._latest_sent)
        return self._captured(self._frames(packet), arrival)

    @property
    def lost_its_tail(self) -> bool:
        if self._tick is None or self._by_decoding_time or math.isinf(self._latest_decoded):
            return False
        missing = (self._latest_sent - self._latest_decoded) * float(self._tick)
        return missing > 0.75 * self.period  # an interlaced frame's second field comes half a frame later

    def decode_tail_again(self, container: InputContainer) -> Iterator[Captured]:
        """A bad packet that a decoder's threads still hold at the end takes the good frames around it along."""
        if self._gpu:
            return
        container.seek(reached := int(self._latest_decoded), stream=self.video)
        self._codec = cast(VideoCodecContext, av.CodecContext.create(self._codec.name, "r"))
        self._codec.extradata, self._codec.thread_count = self.video.codec_context.extradata, 1
        for packet in container.demux(self.video):
            frames = self._frames(packet)
            yield from self._captured((one for one in frames if one.pts is not None and one.pts > reached), None)

    def _captured(self, frames: Iterable[av.VideoFrame], arrival: float | None) -> Iterator[Captured]:
        for frame in frames:
            if frame.pts is not None:
                self._latest_decoded = frame.pts if frame.key_frame else max(frame.pts, self._latest_decoded)
            if self._orientation is None:
                self._orientation = _orientation(frame)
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


def _orientation(frame: av.VideoFrame) -> Orientation:
    """From FFmpeg's display matrix, which shows the stored point (x, y) at (ax + cy, bx + dy)."""
    if (matrix := frame.side_data.get(Type.DISPLAYMATRIX)) is None:
        return Orientation()
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    return Orientation(True, b < 0, c < 0) if abs(b) > abs(a) else Orientation(False, d < 0, a < 0)
