"""The runtime that applications embed: frames in, detections out. It never imports torch."""

from multibox.backends.protocol import Backend
from multibox.detections import Detections
from multibox.detector import Detector
from multibox.drawing import draw
from multibox.errors import (
    DataError,
    DeviceError,
    ImageError,
    MissingExtraError,
    ModelError,
    MultiboxError,
    OptionError,
    OutputError,
    ParityError,
    SourceError,
)
from multibox.nv12 import Nv12
from multibox.spec import ModelSpec, PriorLevel
from multibox.video.results import Result, SourceStatus
from multibox.video.sources import Source
from multibox.video.stream import Stream
from multibox.video.writer import VideoWriter

__all__ = [
    "Backend",
    "DataError",
    "Detections",
    "Detector",
    "DeviceError",
    "ImageError",
    "MissingExtraError",
    "ModelError",
    "ModelSpec",
    "MultiboxError",
    "Nv12",
    "OptionError",
    "OutputError",
    "ParityError",
    "PriorLevel",
    "Result",
    "Source",
    "SourceError",
    "SourceStatus",
    "Stream",
    "VideoWriter",
    "draw",
]
