"""Post-processing from torchvision's parts, sharing no code with ours but the priors."""

import numpy as np
import torch
from torchvision import ops
from torchvision.models.detection._utils import BoxCoder

from multibox import Detections
from multibox.priors import make_priors


def torchvision_detections(spec, offsets, scores):
    """For a frame that is already at the input size."""
    priors = ops.box_convert(torch.from_numpy(make_priors(spec)), "cxcywh", "xyxy")
    boxes = BoxCoder((10, 10, 5, 5)).decode_single(torch.from_numpy(offsets), priors)
    if spec.corner_count:
        starts, ends = torch.from_numpy(offsets).split(2, dim=1)
        boxes = torch.cat((starts, starts.maximum(ends)), dim=1)
    clipped, survivors = ops.clip_boxes_to_image(boxes, (spec.height, spec.width)), []
    boxes = clipped if spec.clip_before_nms else boxes
    for class_id, column in enumerate(scores.T):
        ranked = sorted(np.flatnonzero(column > spec.score_threshold), key=lambda prior: -column[prior])[: spec.top_k]
        ranked = torch.tensor(ranked, dtype=torch.long)
        kept = ranked[ops.nms(boxes[ranked], -torch.arange(len(ranked), dtype=torch.float32), spec.iou_threshold)]
        survivors += [(-column[prior], prior, class_id) for prior in kept.tolist()]
    chosen = np.array([item[1:] for item in sorted(survivors)[: spec.max_detections]], np.int64).reshape(-1, 2)
    return Detections(clipped.numpy()[chosen[:, 0]], scores[chosen[:, 0], chosen[:, 1]], chosen[:, 1], spec.labels)
