"""The targets whose graph goes from pixels to final detections, and their check against `Detector`'s own steps."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from multibox import Detections, ParityError
from multibox.arrays import Pixels
from multibox.frames import HostFrame
from multibox.postprocess import Thresholds, placed_boxes, postprocess, to_source
from multibox.preprocess import preprocess
from multibox.priors import make_priors
from multibox.spec import INPUT_NAME, OUTPUT_NAMES
from multibox_export.pairing import Answer, Pairing, Rules, pair_detections
from multibox_export.parity import generated_images
from multibox_export.targets.builder import NETWORK_INPUT, tensor_info
from multibox_export.targets.target import Target
from multibox_export.tolerances import EXACT


class DetectingTarget(Target):
    @abstractmethod
    def feed(self, image: Pixels) -> Pixels:
        """What the consumer would send for an RGB image [h,w,3]."""

    @abstractmethod
    def read(self, outputs: list[Any]) -> list[Detections]:
        """What the consumer would make of the graph's outputs, for each image that it sent."""

    def verify(self, network: onnx.ModelProto, built: onnx.ModelProto) -> str:
        # A trained model finds nothing in generated images, so the graph is also tried with no threshold.
        eager, reference = replace(self, spec=self.spec.changed(score_threshold=0.0)), self.session(network)
        pairings = [*self._pairings(reference, built), *eager._pairings(reference, eager.build(network))]
        paired, _, different, _ = map(sum, zip(*pairings, strict=True))
        if different or not paired:
            raise ParityError(f"{paired} detections agree with Detector's, and {different} have no partner")
        return f"It gives Detector's {paired:,} detections on generated images, at its score threshold and at 0."

    def _pairings(self, reference: Any, built: onnx.ModelProto) -> Iterator[Pairing]:
        spec, priors = self.spec, make_priors(self.spec)
        rules = Rules(Thresholds(spec.score_threshold, spec.iou_threshold), spec, EXACT)
        built.graph.output.append(tensor_info(NETWORK_INPUT, np.uint8, None))
        session = self.session(built)
        del built.graph.output[-1]
        for fed in map(self.feed, generated_images()):
            *outputs, images = session.run(None, {built.graph.input[0].name: fed})
            raw = reference.run(OUTPUT_NAMES, {INPUT_NAME: images})
            sources = fed.reshape(-1, *fed.shape[-3:])
            for found, source, image, offsets, scores in zip(self.read(outputs), sources, images, *raw, strict=True):
                wanted, placement = preprocess(HostFrame(source, bgr=False), spec)
                if (error := np.abs(image.astype(int) - wanted).max()) > 1:  # OpenCV's builds differ by that much
                    raise ParityError(f"its resized image is off by {error} grey levels")
                boxes = to_source(placed_boxes(offsets, priors, spec, placement), placement)
                expected = postprocess(offsets, scores, priors, spec, placement, rules.thresholds)
                yield pair_detections(Answer(expected, boxes, scores), Answer(found, boxes, scores), rules)
