"""jetson-inference's detectNet, which takes every prior's box and scores, and merges them itself."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx

from multibox import ModelError, OutputError, ParityError
from multibox.frames import HostFrame
from multibox.postprocess import nms_margin, placed_boxes
from multibox.preprocess import preprocess
from multibox.priors import make_priors
from multibox.spec import INPUT_NAME, OUTPUT_NAMES
from multibox_export.graph_builder import Builder, integers
from multibox_export.probe_images import generated_images
from multibox_export.targets.tail import decoded
from multibox_export.targets.target import Target
from multibox_export.targets.tensorrt_8 import for_tensorrt_8
from multibox_export.tolerances import EXACT

HALF_RANGE = 127.5  # detectNet always gives pixels from -1 to 1
MAX_LINE_BYTES = 510  # what its buffer holds, before the line's end
SYNSET = re.compile(rb"n.{8} ")  # it cuts such a start off a line, taking it for an ImageNet id


class Jetson(Target):
    name = "jetson"
    precisions = ("fp32", "bf16")  # both are the FP32 graph. detectNet chooses FP16 by itself

    def check_fits(self) -> None:
        super().check_fits()
        if self.spec.resize != "stretch":
            raise ModelError(
                "detectNet stretches every frame, and this model was trained on letterboxed ones, so its detections "
                "would be wrong. Train it on stretched frames, or run it on the Jetson with multibox itself."
            )
        if not re.fullmatch(r"\w[\w.+-]*", self.out.name):
            raise OutputError(
                f"Cannot write {self.out}: detectNet hands its name to a shell unquoted. Use letters, digits, _ and -."
            )
        for label in self.spec.labels:
            self.check_one_line(label)
            if label == "void":
                raise self.refuse_label(label, "detectNet never reports a class of that name")
            if len(_line(label).encode()) > MAX_LINE_BYTES:
                raise self.refuse_label(label, f"detectNet reads lines of up to {MAX_LINE_BYTES} bytes")

    def text_files(self) -> Mapping[Path, str]:
        lines = "BACKGROUND", *map(_line, self.spec.labels)
        return {self.out.with_name("labels.txt"): "".join(f"{line}\n" for line in lines)}

    def build(self, network: onnx.ModelProto) -> onnx.ModelProto:
        builder, spec = Builder(network), self.spec
        planes = builder.input("input_0", np.float32, (1, 3, spec.height, spec.width))
        offsets, scores = builder.network((planes * HALF_RANGE + HALF_RANGE).op("Transpose", perm=(0, 2, 3, 1)))
        boxes = decoded(offsets, spec) / [[(spec.width, spec.height) * 2]]
        background = (builder.value(1) - scores.op("ReduceSum", integers(2))).op("Relu")
        model = builder.finish(
            {
                "scores": (background.join(scores, axis=2), np.float32, (1, spec.prior_count, len(spec.labels) + 1)),
                "boxes": (boxes if nms_margin(spec) else boxes.op("Clip", 0, 1), np.float32, (1, spec.prior_count, 4)),
            }
        )
        return for_tensorrt_8(model, self.out)

    def verify(self, network: onnx.ModelProto, built: onnx.ModelProto) -> str:
        spec, reference, session, errors = self.spec, self.session(network), self.session(built), []
        for source in generated_images():
            image, placement = preprocess(HostFrame(source, bgr=False), spec)
            offsets, wanted_scores = reference.run(OUTPUT_NAMES, {INPUT_NAME: image[None]})
            wanted_boxes = placed_boxes(offsets[0], make_priors(spec), spec, placement, nms_margin(spec))
            wanted_boxes /= (spec.width, spec.height) * 2
            planes = image.transpose(2, 0, 1)[None].astype(np.float32) / HALF_RANGE - 1
            scores, boxes = session.run(None, {"input_0": planes})
            box_errors = np.abs(boxes - wanted_boxes) / np.abs(wanted_boxes).max(axis=1, keepdims=True).clip(1)
            errors += [np.abs(scores[..., 1:] - wanted_scores).max(), box_errors.max()]
        if not (error := np.max(errors)) <= EXACT.score:
            raise ParityError(f"its scores or boxes are off by {error:.1e}")
        return f"It gives the network's scores and boxes on generated images, to {EXACT.score:.0e}."

    def usage(self) -> str:
        threshold = max(self.spec.score_threshold, 1e-6)  # detectNet takes 0 for its default
        words = f"--model={self.out.name}", "--labels=labels.txt", f"--threshold={threshold:g}"
        blobs = "--input-blob=input_0", "--output-cvg=scores", "--output-bbox=boxes"
        command = shlex.join(["detectnet", *words, *blobs, "/dev/video0"])
        return f"Copy both files to the Jetson, and run in their folder:\n\n{command}"


def _line(label: str) -> str:
    return f"n00000000 {label}" if SYNSET.match(label.encode()) else label
