"""Specs and networks made for tests."""

import msgspec
import numpy as np

from multibox import ModelSpec
from multibox.spec import PriorLevel


def make_spec(classes=3, side=12, **changes):
    """A 64x48 model with 2 * side * side priors."""
    spec = ModelSpec(
        architecture="test",
        backbone="none",
        labels=tuple(f"class {index}" for index in range(classes)),
        width=64,
        height=48,
        mean=(0, 0, 0),
        std=(1, 1, 1),
        priors=(PriorLevel(side, side, (64 / side, 48 / side), ((8, 8), (20, 12))),),
        score_threshold=0.5,
        iou_threshold=0.5,
        top_k=40,
        max_detections=25,
    )
    return msgspec.structs.replace(spec, **changes)


def lively_network(name, labels=("cat", "dog", "bird [red]"), size=None, backbone=None):
    """Untrained, but with batch statistics and predictions that vary with the image, as a trained one's do."""
    import torch

    from multibox.frames import HostFrame
    from multibox.preprocess import preprocess
    from multibox_export.probe_images import generated_images
    from multibox_train.architectures import ARCHITECTURES

    torch.manual_seed(0)
    spec = ARCHITECTURES[name].make_spec(labels, size, backbone)
    network = ARCHITECTURES[name].network(spec, False)
    if name not in ("ssd300", "ssd512"):
        for level in range(len(spec.priors)) if name != "ssdlite" else ():
            torch.nn.init.normal_(network.predictors(level)[0].layer.weight, std=0.25)
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1
                torch.nn.init.uniform_(layer.weight, 0.5, 1)
                torch.nn.init.normal_(layer.bias, 0.3, 0.2)
        images = [preprocess(HostFrame(image, True), spec).image for image in generated_images()]
        network(torch.from_numpy(np.stack(images)))
    return network.eval().requires_grad_(False)


class ScriptedBackend:
    """Gives the same offsets [P,4] and scores [P,C] for every image, and keeps the images."""

    name, device, threads = "scripted", "cpu", 1

    def __init__(self, spec, offsets=None, scores=None):
        self.spec, self.seen, self.closed = spec, [], False
        self.offsets = np.zeros((spec.prior_count, 4), np.float32) if offsets is None else offsets
        self.scores = np.zeros((spec.prior_count, len(spec.labels)), np.float32) if scores is None else scores

    def infer(self, images):
        self.seen += list(images)
        return np.stack([self.offsets] * len(images)), np.stack([self.scores] * len(images))

    def close(self):
        self.closed = True


def box_width(name):
    """How many outputs a prior's box has in this architecture's loss."""
    from multibox_train.edge_bins import BINS

    return 4 * BINS if name == "ssd-fast" else 4
