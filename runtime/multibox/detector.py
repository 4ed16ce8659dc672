"""The object that applications hold."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal
from weakref import WeakSet

from multibox.backends.protocol import Backend, Pipeline
from multibox.backends.selection import open_backend
from multibox.class_filter import class_mask
from multibox.detections import Detections
from multibox.errors import ModelError, OptionError
from multibox.frames import Frame, as_frame
from multibox.host_pipeline import HostPipeline
from multibox.outputs import StrPath
from multibox.postprocess import Thresholds
from multibox.spec import check_thresholds
from multibox.video.planning import decoding_gpu, plan_stream
from multibox.video.sources import resolve_sources
from multibox.video.stream import Stream


class Detector:
    """Finds objects in frames. Any thread may call it; close it, or use `with`, to release its device.

    model: an ONNX file, an engine, or an object with the `Backend` protocol, which the detector then owns.
    backend: "tensorrt", "onnxruntime" or "openvino". device: "cpu", "cuda" or "cuda:N". Left out, the fastest here.
    threads: CPU threads for the network. score, iou: thresholds; the model's own unless given.
    color: the channel order of array frames. classes: the labels to report; all unless given.
    """

    def __init__(
        self,
        model: StrPath | Backend,
        *,
        backend: str | None = None,
        device: str | None = None,
        threads: int | None = None,
        score: float | None = None,
        iou: float | None = None,
        color: Literal["bgr", "rgb"] = "bgr",
        classes: Iterable[str] | None = None,
    ) -> None:
        if str(color).lower() not in ("bgr", "rgb"):
            raise OptionError(f"color is 'bgr' or 'rgb', not {color!r}.")
        check_thresholds(score=score, iou=iou)
        if isinstance(model, str | os.PathLike):
            model = open_backend(Path(model), backend, device, threads)
        elif not isinstance(model, Backend):
            raise ModelError(f"A model is a path or a backend object, not a {type(model).__name__}.")
        elif (backend, device, threads) != (None, None, None):
            raise OptionError("A backend object has its own device and threads: set them where it is made.")
        self.backend = model
        self.spec = model.spec
        self._bgr = color.lower() == "bgr"
        self._pipeline: Pipeline | None = model if isinstance(model, Pipeline) else HostPipeline(model)
        self._streams: WeakSet[Stream] = WeakSet()
        try:
            self.thresholds = Thresholds(
                float(self.spec.score_threshold if score is None else score),
                float(self.spec.iou_threshold if iou is None else iou),
                None if classes is None else class_mask(classes, self.spec.labels),
            )
        except OptionError:
            self.close()
            raise

    def __call__(self, frame: Any) -> Detections:
        """Detect in an [H,W,3] uint8 array on the host or the GPU, an `Nv12`, a path or a PIL image."""
        return self._detect(self._open_pipeline(), (as_frame(frame, self._bgr),))[0]

    def batch(self, frames: Iterable[Any]) -> list[Detections]:
        """Detect in any number of frames, of any mix of kinds and sizes."""
        if isinstance(frames, str) or not isinstance(frames, Iterable) or getattr(frames, "ndim", 4) != 4:
            raise OptionError("batch takes a list of frames or a [B,H,W,3] array. For one frame, call the detector.")
        return self._detect(self._open_pipeline(), (as_frame(frame, self._bgr) for frame in frames))

    def stream(self, *sources: Any, gpu_decode: bool = False) -> Stream:
        """Detect in videos, images, cameras and iterables of frames, all at once. See `Source` and `Stream`.

        A dict names its sources. gpu_decode: decode video with NVDEC, on the detector's own GPU.
        """
        pipeline, feeds = self._open_pipeline(), resolve_sources(sources)
        gpu = decoding_gpu(self.backend) if gpu_decode else None
        stream = Stream(feeds, plan_stream(feeds, self.backend, pipeline, self._detect), self._bgr, gpu)
        self._streams.add(stream)
        return stream

    def time_stages(self, frames: Iterable[Any]) -> dict[str, float]:
        """Detect once in these frames, and give each stage's milliseconds."""
        return self._open_pipeline().time_stages([as_frame(frame, self._bgr) for frame in frames], self.thresholds)

    def close(self) -> None:
        for stream in list(self._streams):
            stream.close()
        self._pipeline = None
        self.backend.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _detect(self, pipeline: Pipeline, frames: Iterable[Frame]) -> list[Detections]:
        return pipeline.detect(frames, self.thresholds)

    def _open_pipeline(self) -> Pipeline:
        if (pipeline := self._pipeline) is None:
            raise OptionError("This Detector is closed. Make a new one.")
        return pipeline
