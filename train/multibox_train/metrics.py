"""COCO average precision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from multibox.arrays import Floats
from multibox.detections import Detections
from multibox_train.data import Split


@dataclass(frozen=True)
class ClassAccuracy:
    ap: float
    ap50: float
    boxes: int


@dataclass(frozen=True)
class Accuracy:
    """From 0 to 1. `ap` is the mean over IoU 0.5 to 0.95, and all are means over the classes that have true boxes."""

    ap: float
    ap50: float
    ap75: float
    images: int
    per_class: dict[str, ClassAccuracy]


def coco_accuracy(truth: Split, found: Sequence[Detections]) -> Accuracy:
    """Score each photo's detections against its boxes. Classes are matched by name."""
    from faster_coco_eval import COCO, COCOeval_faster

    labels = sorted({label for sample in truth for label in sample.labels})
    ids = {label: index for index, label in enumerate(labels)}

    def records(image: int, names: Sequence[str], boxes: Floats, scores: Sequence[float]) -> list[dict[str, Any]]:
        return [
            {"image_id": image, "category_id": ids[name], "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
            for name, (x1, y1, x2, y2), score in zip(names, boxes.tolist(), scores, strict=True)
            if name in ids
        ]

    def as_coco(annotations: list[dict[str, Any]]) -> Any:
        for number, record in enumerate(annotations, start=1):
            record.update(id=number, area=record["bbox"][2] * record["bbox"][3], iscrowd=0)
        images, categories = [{"id": i} for i in range(len(truth))], [{"id": i} for i in ids.values()]
        return COCO({"images": images, "categories": categories, "annotations": annotations})

    expected, predicted = [], []
    for image, (sample, detections) in enumerate(zip(truth, found, strict=True)):
        expected += records(image, sample.labels, sample.boxes, [1.0] * len(sample.labels))
        predicted += records(image, detections.labels, detections.xyxy, detections.confidence.tolist())
    scorer = COCOeval_faster(as_coco(expected), as_coco(predicted), "bbox", print_function=lambda *_: None)
    scorer.evaluate()
    scorer.accumulate()
    precision = scorer.eval["precision"][:, :, :, 0, -1].mean(axis=1)  # [IoU,class]: any size, 100 detections
    counts = np.bincount([record["category_id"] for record in expected])
    per_class = {
        label: ClassAccuracy(float(precision[:, index].mean()), float(precision[0, index]), int(counts[index]))
        for label, index in ids.items()
    }
    return Accuracy(
        float(precision.mean()), float(precision[0].mean()), float(precision[5].mean()), len(truth), per_class
    )
