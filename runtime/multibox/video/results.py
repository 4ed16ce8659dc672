"""What a stream gives: a result a frame, and each source's status."""

from dataclasses import dataclass, field
from datetime import datetime, timezone
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from multibox.arrays import Pixels
from multibox.detections import Detections
from multibox.video.pictures import Picture

State = Literal["connecting", "running", "stalled", "reconnecting", "ended", "failed"]


@dataclass(frozen=True, eq=False)
class Result:
    """One frame's detections. It holds the decoded frame, so keep its parts, not the result, for a long history.

    index: the frame's number in its source, from 0; frames that were dropped or skipped leave gaps.
    timestamp: seconds since the source's first frame; None for images and iterables that are not live.
    received: for a live source, the Unix time at which the frame arrived. path: for an image, its file.
    """

    source: str
    index: int
    timestamp: float | None
    received: float | None
    path: Path | None
    detections: Detections
    picture: Picture = field(repr=False)
    inputs: tuple[Path, ...] = field(default=(), repr=False)  # every file that its stream reads

    @cached_property
    def frame(self) -> Pixels:
        """The upright [H,W,3] BGR picture, made on first use. It belongs to the caller."""
        return self.picture.to_bgr()

    @property
    def pixel_aspect(self) -> Fraction:
        """A pixel's width over its height, as players show it."""
        return self.picture.pixel_aspect

    def to_record(self) -> dict[str, Any]:
        """JSON-ready: `source`, `frame`, `timestamp`, `detections` and, if live, `received` in ISO 8601."""
        timestamp = None if self.timestamp is None else round(self.timestamp, 6)
        record = {"source": self.source, "frame": self.index, "timestamp": timestamp}
        if self.received is not None:
            record["received"] = datetime.fromtimestamp(self.received, timezone.utc).isoformat(timespec="milliseconds")
        return record | {"detections": self.detections.to_records()}


@dataclass(frozen=True)
class SourceStatus:
    """results: how many were yielded. total: how many frames there are, where a file says so.

    dropped: live frames that a newer one replaced. skipped: frames left out to keep to `max_fps`.
    lag: seconds from the arrival of the last live frame to its result. error: what is wrong now, if anything.
    """

    state: State
    live: bool
    results: int
    total: int | None
    dropped: int
    skipped: int
    reconnects: int
    lag: float | None
    error: str | None
