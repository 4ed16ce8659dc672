"""One standard graph from an image of any size to its detections, for any language that ONNX Runtime serves."""

from typing import Any

import numpy as np
import onnx

from multibox import Detections
from multibox.arrays import Pixels
from multibox_export.graph_builder import Builder, integers
from multibox_export.targets.detecting import DetectingTarget
from multibox_export.targets.fitting import fitted
from multibox_export.targets.tail import detections


class Nms(DetectingTarget):
    name = "nms"

    def build(self, network: onnx.ModelProto) -> onnx.ModelProto:
        builder = Builder(network)
        image = builder.input("image", np.uint8, ("height", "width", 3))
        images, placed = fitted(image.op("Unsqueeze", integers(0)), self.spec)
        found = detections(*builder.network(images), self.spec, placed)
        count = found.real.cast(np.int64).op("ReduceSum").reshape(1)
        boxes, scores, class_ids = (one.op("Squeeze", integers(0)).op("Slice", integers(0), count) for one in found[:3])
        return builder.finish(
            {
                "boxes": (boxes, np.float32, ("detections", 4)),
                "scores": (scores, np.float32, ("detections",)),
                "class_ids": (class_ids, np.int64, ("detections",)),
            }
        )

    def feed(self, image: Pixels) -> Pixels:
        return image

    def read(self, outputs: list[Any]) -> list[Detections]:
        boxes, scores, class_ids = outputs
        return [Detections(boxes, scores, class_ids, self.spec.labels)]

    def usage(self) -> str:
        return (
            "Give ONNX Runtime an RGB image of any size, as uint8 [height,width,3]. Boxes are x1, y1, x2, y2 in its\n"
            'pixels, and the metadata key "labels" holds the class names, as JSON. In Python:\n\n'
            f"session = onnxruntime.InferenceSession({str(self.out)!r})\n"
            'boxes, scores, class_ids = session.run(None, {"image": rgb})'
        )
