import json
from pathlib import Path

import numpy as np
import pytest

from multibox import Detections
from multibox_train.data import Sample
from multibox_train.metrics import coco_accuracy


def from_coco(labels, detections):
    def of(records, image):
        records = [record for record in records if record["image_id"] == image["id"]]
        boxes = np.array([record["bbox"] for record in records], np.float32).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        return records, boxes, np.array([record["category_id"] for record in records], np.int64)

    names, truth, found = tuple(map(str, range(100))), [], []
    for image in sorted(labels["images"], key=lambda image: image["id"]):
        _, boxes, classes = of(labels["annotations"], image)
        truth.append(Sample(Path(), boxes, tuple(map(str, classes))))
        records, boxes, classes = of(detections, image)
        found.append(Detections(boxes, np.array([record["score"] for record in records]), classes, names))
    return truth, found


def test_the_published_figures_are_reproduced(real_data):
    folder = real_data("metrics/coco")
    labels, detections = (json.loads((folder / name).read_text()) for name in ("labels.json", "detections.json"))
    accuracy = coco_accuracy(*from_coco(labels, detections["annotations"]))
    assert (accuracy.ap, accuracy.ap50, accuracy.ap75) == pytest.approx((0.503647, 0.696973, 0.571667), abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_it_equals_pycocotools(seed):
    rng = np.random.default_rng(seed)
    truth = [
        {
            "id": index + 1,
            "image_id": int(rng.integers(6)),
            "category_id": int(rng.integers(3)),
            "iscrowd": 0,
            "area": 1,
        }
        | {"bbox": rng.integers(10, 99, 4).tolist()}
        for index in range(40)
    ]
    found = [
        box | {"bbox": (box["bbox"] + rng.integers(-6, 7, 4)).tolist(), "score": rng.random()} for box in truth[5:] * 3
    ]
    labels = {"info": {}, "images": [{"id": i} for i in range(8)], "categories": [{"id": i} for i in range(4)]}
    coco = pytest.importorskip("pycocotools.coco").COCO()
    coco.dataset = labels = labels | {"annotations": truth}
    coco.createIndex()
    ours = coco_accuracy(*from_coco(labels, found))
    scorer = pytest.importorskip("pycocotools.cocoeval").COCOeval(coco, coco.loadRes(found), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert (ours.ap, ours.ap50, ours.ap75) == pytest.approx(scorer.stats[:3])
    assert ours.per_class["1"].ap == pytest.approx(scorer.eval["precision"][:, :, 1, 0, -1].mean())


def test_classes_are_matched_by_name_and_nothing_found_scores_zero():
    box = np.array([[0, 0, 9, 9]], np.float32)
    truth = [Sample(Path(), box, ("dog",))]
    assert coco_accuracy(truth, [Detections(box, np.ones(1), np.array([1]), ("cat", "dog"))]).ap == pytest.approx(1)
    assert coco_accuracy(truth, [Detections(box, np.ones(1), np.array([0]), ("cat", "dog"))]).ap == 0
