"""A model in a Triton Inference Server repository, for its ONNX Runtime backend."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from multibox import Detections, OptionError, OutputError
from multibox.arrays import Pixels
from multibox.model_files import KINDS
from multibox_export.graph_builder import Builder, integers
from multibox_export.targets.detecting import DetectingTarget
from multibox_export.targets.fitting import fitted
from multibox_export.targets.tail import detections, row_count
from multibox_export.targets.target import target_of

MAX_BATCH = 16
TYPES: dict[type, str] = {np.float32: "TYPE_FP32", np.int64: "TYPE_INT64"}


@dataclass(frozen=True)
class Triton(DetectingTarget):
    """`out` is the repository, which may hold other models."""

    name = "triton"
    model_name: str = "multibox"

    @property
    def folder(self) -> Path:
        return self.out / self.model_name

    @property
    def model_path(self) -> Path:
        return self.folder / "1" / "model.onnx"

    @property
    def outputs(self) -> dict[str, tuple[type, tuple[int, ...]]]:
        """Without the batch axis. Their shapes are fixed, so that Triton can share a batch out among its requests."""
        rows = row_count(self.spec)
        return {
            "boxes": (np.float32, (rows, 4)),
            "scores": (np.float32, (rows,)),
            "class_ids": (np.int64, (rows,)),
            "count": (np.int64, (1,)),
        }

    def check_fits(self) -> None:
        if not re.fullmatch(r"\w[\w.-]{0,99}", self.model_name, re.ASCII):
            raise OptionError(f"--name goes into URLs, so use letters, digits, _, . and -, not {self.model_name!r}.")
        if self.out.suffix.lower() in KINDS:
            raise OutputError(f"Cannot write {self.out}: a Triton repository is a folder. Name one, such as models.")
        if self.model_path.exists() and target_of(self.model_path) != self.name:
            raise OutputError(f"{self.folder} holds a model that multibox did not write. Choose another --name.")
        if later := [path for path in self.folder.glob("*") if path.name.isdecimal() and int(path.name) > 1]:
            raise OutputError(f"Triton would serve {later[0]}, and not version 1. Move it, or choose another --name.")

    def text_files(self) -> Mapping[Path, str]:
        lines = [
            f'name: "{self.model_name}"',
            'backend: "onnxruntime"',
            f"max_batch_size: {MAX_BATCH}",
            "dynamic_batching {}",
            *["instance_group { kind: KIND_CPU }"] * (self.spec.precision == "int8"),
            'input { name: "images" data_type: TYPE_UINT8 dims: [-1, -1, 3] }',
            *(
                f'output {{ name: "{name}" data_type: {TYPES[dtype]} dims: {list(shape)} }}'
                for name, (dtype, shape) in self.outputs.items()
            ),
            # JSON is plain ASCII, so quoting it again needs only the two escapes that it shares with protobuf's text.
            f'parameters {{ key: "labels" value {{ string_value: {json.dumps(json.dumps(self.spec.labels))} }} }}',
        ]
        return {self.folder / "config.pbtxt": "\n".join(lines) + "\n"}

    def build(self, network: onnx.ModelProto) -> onnx.ModelProto:
        builder = Builder(network)
        images, placed = fitted(builder.input("images", np.uint8, ("batch", "height", "width", 3)), self.spec)
        found = detections(*builder.network(images), self.spec, placed)
        values = *found[:3], found.real.cast(np.int64).op("ReduceSum", integers(1))
        return builder.finish(
            {
                name: (value, dtype, ("batch", *shape))
                for value, (name, (dtype, shape)) in zip(values, self.outputs.items(), strict=True)
            }
        )

    def feed(self, image: Pixels) -> Pixels:
        return np.stack((image, image[::-1]))

    def read(self, outputs: list[Any]) -> list[Detections]:
        return [
            Detections(boxes[:count], scores[:count], class_ids[:count], self.spec.labels)
            for boxes, scores, class_ids, (count,) in zip(*outputs, strict=True)
        ]

    def usage(self) -> str:
        command = shlex.join(["tritonserver", f"--model-repository={self.out.absolute()}"])
        return f'Serve it as "{self.model_name}". docs/deploying.md has a client.\n\n{command}'
