"""What a `Detector` needs of whatever runs its model."""

from collections.abc import Iterable, Sequence
from typing import Protocol, runtime_checkable

from multibox.arrays import Floats, Pixels
from multibox.detections import Detections
from multibox.frames import Frame
from multibox.postprocess import Thresholds
from multibox.spec import ModelSpec


@runtime_checkable
class Backend(Protocol):
    """Runs a network. `name`, `device` and `threads` say what is really in use; `threads` is None on a GPU."""

    spec: ModelSpec
    name: str
    device: str
    threads: int | None

    def infer(self, images: Pixels) -> tuple[Floats, Floats]:
        """RGB [B,H,W,3] at the input size to offsets [B,P,4] and scores [B,P,C], which belong to the caller."""

    def close(self) -> None: ...


@runtime_checkable
class Divisible(Protocol):
    """A CPU backend that can give each core a frame of its own, where it otherwise puts all on one."""

    def single_threaded(self) -> Backend:
        """The same network, running on whichever threads call it. It is closed with this backend."""


@runtime_checkable
class Pipeline(Protocol):
    """Takes frames all the way to detections. A backend that is also one does its own pre- and post-processing."""

    def detect(self, frames: Iterable[Frame], thresholds: Thresholds) -> list[Detections]: ...

    def time_stages(self, frames: Sequence[Frame], thresholds: Thresholds) -> dict[str, float]:
        """Detect once, and give each stage's milliseconds."""
