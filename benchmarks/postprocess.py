"""Decoding and NMS beside torchvision's SSD.postprocess_detections: 80 classes, 8,732 priors, score threshold 0.01.

    python benchmarks/postprocess.py

Both sides threshold, keep each class's best 400, decode, clip, suppress and keep the best 200, on the same threads.
torchvision's function also takes the softmax, which our networks do in the graph. So its softmax is timed alone, and
is taken off its time before the ratio. Neither side's time includes making the priors. Needs the train extra.
"""

import argparse
from statistics import median

import cv2
import numpy as np
import torch
from torchvision.models.detection import ssd300_vgg16

from multibox.boxes import corners, encode, iou
from multibox.devices import cpu_name
from multibox.postprocess import Thresholds, postprocess
from multibox.preprocess import place
from multibox.priors import make_priors
from multibox_tools.timing import take_turns
from multibox_train.architectures import ARCHITECTURES

CLASSES = 80
THRESHOLDS = Thresholds(score=0.01, iou=0.45)
SCENES = {  # objects, and how far the background's logit stands above the classes'
    "sparse": (7, 9.0),
    "busy": (40, 7.5),
    "crowded": (40, 0.0),  # as from an untrained network: every class fills its 400
}


def make_outputs(priors, objects, background, rng):
    """Offsets [P,4] and logits [P,1+C]. The priors near an object agree on its box, and favour its class."""
    offsets, logits = rng.normal(0, 1, (len(priors), 4)), rng.normal(0, 1.3, (len(priors), 1 + CLASSES))
    logits[:, 0] = background
    for _ in range(objects):
        box = corners(np.concatenate((rng.uniform(40, 260, 2), rng.uniform(25, 150, 2))))
        overlap = iou(box, corners(priors))
        near = overlap > 0.2
        offsets[near] = encode(box, priors[near], (0.1, 0.2)) + offsets[near] * 0.5
        logits[near, rng.integers(1, 1 + CLASSES)] += 16 * overlap[near]
    return offsets.astype(np.float32), logits.astype(np.float32)


def compare(peer, spec, scene, seconds):
    priors, placement = make_priors(spec), place(spec.width, spec.height, spec)
    offsets, logits = make_outputs(priors, *SCENES[scene], np.random.default_rng(0))
    heads = {"bbox_regression": torch.from_numpy(offsets)[None], "cls_logits": torch.from_numpy(logits)[None]}
    anchors = [torch.from_numpy(corners(priors))]

    def softmax():
        return heads["cls_logits"].softmax(dim=-1)

    def theirs():
        return peer.postprocess_detections(heads, anchors, [(spec.height, spec.width)])[0]

    def ours():
        return postprocess(offsets, scores, priors, spec, placement, THRESHOLDS)

    scores = softmax()[0, :, 1:].contiguous().numpy()
    expected, found = theirs(), ours()
    np.testing.assert_array_equal(found.class_id + 1, expected["labels"])
    np.testing.assert_array_equal(found.confidence, expected["scores"])
    np.testing.assert_allclose(found.xyxy, expected["boxes"], atol=1e-3)
    whole, activation, our_ms = map(median, take_turns([theirs, softmax, ours], seconds))
    print(
        f"{scene:8} {np.count_nonzero(scores > THRESHOLDS.score):7,} scores pass, the same {len(found)} detections: "
        f"torchvision {whole:.2f} ms ({activation:.2f} of it softmax), multibox {our_ms:.2f} ms, "
        f"{(whole - activation) / our_ms:.1f}x"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2, help="for each figure")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    cv2.setNumThreads(arguments.threads)
    spec = ARCHITECTURES["ssd300"].make_spec(tuple(map(str, range(CLASSES))), None, None)
    peer = ssd300_vgg16(
        weights_backbone=None,
        num_classes=1 + CLASSES,
        score_thresh=THRESHOLDS.score,
        nms_thresh=THRESHOLDS.iou,
        topk_candidates=spec.top_k,
        detections_per_img=spec.max_detections,
    )
    print(f"{cpu_name()}, {arguments.threads} thread(s); {spec.prior_count:,} priors, {spec.top_k} a class")
    with torch.inference_mode():
        for scene in SCENES:
            compare(peer, spec, scene, arguments.seconds)


if __name__ == "__main__":
    main()
