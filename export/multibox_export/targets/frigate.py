"""Frigate's ONNX detector, as its `yolonas` type: the one that takes finished detections."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import yaml

from multibox import Detections
from multibox.arrays import Pixels
from multibox.preprocess import LETTERBOX_GREY, place
from multibox_export.graph_builder import Builder, integers
from multibox_export.targets.detecting import DetectingTarget
from multibox_export.targets.fitting import Placed
from multibox_export.targets.tail import detections, row_count
from multibox_train.class_names import used

ROWS = 20  # Frigate reads no more
FOLDER = "/config/model_cache"  # inside Frigate's container
# By default, Frigate takes these only for parts of a person or a vehicle, and does not track them.
ATTRIBUTES = {
    *("amazon", "an_post", "canada_post", "dhl", "dpd", "face", "fedex", "gls", "license_plate", "nzpost", "postnl"),
    *("postnord", "purolator", "royal_mail", "ups", "usps"),
}


class Frigate(DetectingTarget):
    name = "frigate"

    @property
    def size(self) -> tuple[int, int]:
        """The (width, height) to which Frigate stretches its square regions. A letterboxed model gets a square."""
        placement = place(1, 1, self.spec)
        return placement.width, placement.height

    @property
    def label_path(self) -> Path:
        return self.out.with_suffix(".labelmap.txt")

    def check_fits(self) -> None:
        super().check_fits()
        for label in self.spec.labels:
            self.check_one_line(label)
            if label != label.strip():
                raise self.refuse_label(label, "Frigate strips the spaces around it")

    def text_files(self) -> Mapping[Path, str]:
        # Without numbers, a first label such as "7 up" would make Frigate look for one on every line.
        return {self.label_path: "".join(f"{index} {label}\n" for index, label in enumerate(self.spec.labels))}

    def build(self, network: onnx.ModelProto) -> onnx.ModelProto:
        builder, spec = Builder(network), self._capped().spec
        left, top, width, height = place(1, 1, spec)[:4]
        images = builder.input("images", np.uint8, (1, height, width, 3))
        if (width, height) != (spec.width, spec.height):
            borders = integers(0, top, left, 0, 0, spec.height - top - height, spec.width - left - width, 0)
            images = images.op("Pad", borders, np.uint8(LETTERBOX_GREY))
        origin, size = builder.value((left, top) * 2), builder.value((width, height) * 2)
        found = detections(*builder.network(images), spec, Placed(origin, size, size))
        columns = found.boxes.reshape(-1, 4), *(one.cast(np.float32).reshape(-1, 1) for one in found[1:3])
        rows = builder.value(np.zeros((row_count(spec), 1), np.float32)).join(*columns, axis=1)
        return builder.finish({"detections": (rows, np.float32, (row_count(spec), 7))})

    def verify(self, network: onnx.ModelProto, built: onnx.ModelProto) -> str:
        return DetectingTarget.verify(self._capped(), network, built)

    def feed(self, image: Pixels) -> Pixels:
        return np.asarray(cv2.resize(image, self.size), np.uint8)[None]

    def read(self, outputs: list[Any]) -> list[Detections]:
        rows = outputs[0][outputs[0][:, 6] >= 0]
        return [Detections(rows[:, 1:5], rows[:, 5], rows[:, 6].astype(np.int64), self.spec.labels)]

    def usage(self) -> str:
        lines = [
            f"Copy both files to Frigate's {FOLDER}, and add to its configuration:\n",
            "detectors:",
            "  onnx:",
            "    type: onnx",
            *["    device: CPU"] * (self.spec.precision == "int8"),
            "model:",
            "  model_type: yolonas",
            f"  path: {_quoted(f'{FOLDER}/{self.out.name}')}",
            f"  labelmap_path: {_quoted(f'{FOLDER}/{self.label_path.name}')}",
            f"  width: {self.size[0]}",
            f"  height: {self.size[1]}",
            "  input_tensor: nhwc",
            "  input_pixel_format: rgb",
            "  input_dtype: int",
            *["  attributes_map: {}"] * bool(ATTRIBUTES.intersection(self.spec.labels)),
            "objects:",
            "  track:",
            *(f"    - {_quoted(label)}" for label in used(self.spec.labels)),
            *["mqtt:", "  enabled: false  # a topic cannot hold a label's + or #"]
            * bool(set("+#") & set("".join(self.spec.labels))),
        ]
        return "\n".join(lines)

    def _capped(self) -> "Frigate":
        return replace(self, spec=self.spec.changed(max_detections=min(self.spec.max_detections, ROWS)))


def _quoted(text: str) -> str:
    """Always in quotes: Frigate reads YAML 1.2, where 1e3 is a number, and PyYAML would leave that bare."""
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=math.inf).strip()
