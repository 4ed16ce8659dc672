"""Noticing that a recording is cut short or damaged, which FFmpeg mostly passes over in silence."""

import math

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from multibox.errors import SourceError
from multibox.video.containers import Packet

STATED_LENGTH_FORMATS = ("matroska", "flv", "hls")  # others' lengths may be guesses from the bit rate
SHORT_SECONDS = 0.5


class Damage:
    """Watches a recording's packets and frames go by."""

    def __init__(self, container: InputContainer, video: VideoStream, name: str, period: float) -> None:
        self._container, self._video, self._name, self._period = container, video, name, period
        self._kind = container.format.name.split(",")[0]
        self._started = False  # a recording may begin between keyframes, with packets that nothing can decode
        self._read_until = 0.0
        self._packets = self._frames = 0
        self._first_stamp: float | None = None
        self._seconds = 0.0
        self._first_damage: str | None = None
        self._last_was_partial = False
        self._decoding_time: float | None = None
        self._corrupt_at, self._gap_at = -math.inf, math.inf  # numbers of video packets

    def see_packet(self, packet: Packet) -> None:
        """Of any stream: the stated length is that of the longest."""
        if not packet.size:
            return
        if packet.pts is not None and packet.time_base:
            self._read_until = max(self._read_until, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
        self._last_was_partial = packet.is_corrupt
        if packet.stream_index == self._video.index:
            self._packets += 1
            self._started |= packet.is_keyframe
            self._look_for_hole(packet)

    def see_frame(self, frame: av.VideoFrame, stamp: float | None) -> None:
        if stamp is not None:
            self._first_stamp = stamp if self._first_stamp is None else self._first_stamp
            self._seconds = stamp - self._first_stamp
        if frame.is_corrupt:
            self.see_error()
        self._frames += 1

    def see_error(self) -> None:
        if self._started and not self._first_damage:
            self._first_damage = self._place()

    def check(self) -> None:
        """At the end."""
        if not self._frames:
            raise SourceError(f"Cannot read {self._name}: none of its frames decodes. Use a whole copy of it.")
        if self._is_cut_short():
            raise SourceError(f"{self._name} is cut short: it breaks off at {self._place()}. Use a whole copy of it.")
        if self._kind == "avi" and (lost := len(self._video.index_entries) - self._packets) > 0:
            raise SourceError(f"{self._name} is damaged: {lost:,} of the frames in its index are missing from it.")
        if self._first_damage:
            raise SourceError(
                f"{self._name} is damaged, first near {self._first_damage}. "
                f"The {self._frames:,} frames that decode were read, and some may be garbled."
            )

    def _look_for_hole(self, packet: Packet) -> None:
        """A gap in time may be a variable frame rate, and a corrupt packet a join, but both together are a loss."""
        if packet.dts is not None and packet.time_base:
            before, self._decoding_time = self._decoding_time, packet.dts * float(packet.time_base)
            gap = 0 if before is None else self._decoding_time - before
            if gap > 1.5 * self._period:
                self._gap_at = self._packets
            if self._kind == "hls" and gap > max(SHORT_SECONDS, 3 * self._period):  # FFmpeg skips a missing segment
                self.see_error()
        if packet.is_corrupt:
            self._corrupt_at = self._packets
        if abs(self._corrupt_at - self._gap_at) <= 2:
            self.see_error()

    def _place(self) -> str:
        return f"frame {self._frames:,} ({self._seconds:.1f} s)"

    def _is_cut_short(self) -> bool:
        container, kind = self._container, self._kind
        allowance = SHORT_SECONDS + self._period  # the last packet may state no length
        if self._last_was_partial:
            return True
        if kind == "mov":
            return self._packets < len(self._video.index_entries)
        if kind == "avi":
            return self._read_until < self._video.frames * float(self._video.time_base or 0) - allowance
        stated = ((container.duration or 0) + (container.start_time or 0) * (kind == "hls")) / av.time_base
        return kind in STATED_LENGTH_FORMATS and self._read_until < stated - allowance
