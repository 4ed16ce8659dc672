"""The targets whose graph goes from pixels to final detections, and their check against `Detector`'s own steps."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from multibox import Detections, ParityError
from multibox.arrays import Floats, Pixels
from multibox.frames import HostFrame
from multibox.postprocess import Thresholds, postprocess
from multibox.preprocess import Placement, preprocess
from multibox.priors import make_priors
from multibox.spec import INPUT_NAME, OUTPUT_NAMES
from multibox_export.graph_builder import before_network
from multibox_export.pairing import Answer, Pairing, Rules, pair_detections
from multibox_export.probe_images import generated_images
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
        eager = replace(self, spec=self.spec.changed(score_threshold=0.0))
        trials = (self, self.session(built)), (eager, self.session(eager.build(network)))
        front, reference, pairings = self.session(before_network(built)), self.session(network), []
        for fed in map(self.feed, generated_images()):
            inputs = {built.graph.input[0].name: fed}
            placement = self._check_resized(fed, images := front.run(None, inputs)[0])
            raw = reference.run(OUTPUT_NAMES, {INPUT_NAME: images})
            for target, session in trials:
                answers = zip(self.read(session.run(None, inputs)), *raw, strict=True)
                pairings += [target._pair(found, offsets, scores, placement) for found, offsets, scores in answers]
        paired, _, different, _ = map(sum, zip(*pairings, strict=True))
        if different or not paired:
            raise ParityError(f"{paired} detections agree with Detector's, and {different} have no partner")
        return f"It gives Detector's {paired:,} detections on generated images, at its score threshold and at 0."

    def _check_resized(self, fed: Pixels, images: Pixels) -> Placement:
        """OpenCV's builds round differently, so the graph's own `images` then serve both sides of the comparison."""
        wanted = [preprocess(HostFrame(one, bgr=False), self.spec) for one in fed.reshape(-1, *fed.shape[-3:])]
        if (error := np.abs(images.astype(np.int16) - [one.image for one in wanted]).max()) > 1:
            raise ParityError(f"its resized image is off by {error} grey levels")
        return wanted[0].placement

    def _pair(self, found: Detections, offsets: Floats, scores: Floats, placement: Placement) -> Pairing:
        spec, priors = self.spec, make_priors(self.spec)
        rules = Rules(Thresholds(spec.score_threshold, spec.iou_threshold), spec, EXACT)
        expected = postprocess(offsets, scores, priors, spec, placement, rules.thresholds)
        answer = Answer.of(expected, offsets, scores, spec, placement)
        return pair_detections(answer, answer._replace(found=found), rules)
