import json
from dataclasses import replace
from xml.etree import ElementTree

import msgspec
import numpy as np
import pytest

from multibox_train.metrics import Accuracy, coco_accuracy
from multibox_train.metrics.coco import CocoScorer
from multibox_train.metrics.mistakes import find_mistakes
from multibox_train.metrics.summary import full_accuracy
from multibox_train.metrics.tables import Tables
from support.scoring import cell, detected, labelled


def every_figure(truth, found):
    return full_accuracy(CocoScorer(Tables.of(truth, found)))


def from_coco(labels, detections):
    def named_box(record):
        x, y, width, height = record["bbox"]
        return str(record["category_id"]), (x, y, x + width, y + height)

    def marks(record):
        return ["crowd"] * record.get("iscrowd", 0) + ["difficult"] * record.get("difficult", 0)

    truth, found = [], []
    for image in sorted(image["id"] for image in labels["images"]):
        records = [one for one in labels["annotations"] if one["image_id"] == image]
        sample = labelled(*((*named_box(one), *marks(one)) for one in records))
        truth.append(replace(sample, areas=np.array([one["area"] for one in records], np.float32)))
        found.append(detected(*((*named_box(one), one["score"]) for one in detections if one["image_id"] == image)))
    return truth, found


def guesses(annotations, rng):
    """Near misses, parts and wrong classes, with many equal scores."""
    classes, found = sorted({record["category_id"] for record in annotations}), []
    for record in annotations:
        for _ in range(rng.integers(5) + 4 * record["iscrowd"]):
            box = np.array(record["bbox"]) + rng.normal(0, 0.08, 4) * np.tile(record["bbox"][2:], 2)
            box[2:] *= rng.choice((1, 1, 1, 0.4))
            label = record["category_id"] if rng.random() < 0.9 else int(rng.choice(classes))
            guess = {"category_id": label, "bbox": box.round().tolist(), "score": rng.integers(1, 50) / 50}
            found.append(guess | {"image_id": record["image_id"]})
    return found


def assert_equals_pycocotools(labels, found):
    ours = every_figure(*from_coco(labels, found))
    coco = pytest.importorskip("pycocotools.coco").COCO()
    # pycocotools knows no difficult boxes, but ignores those whose area is in none of its ranges.
    annotations = [one | {"area": -1} if one.get("difficult") else one for one in labels["annotations"]]
    coco.dataset = labels | {"info": {}, "annotations": annotations}
    coco.createIndex()
    scorer = pytest.importorskip("pycocotools.cocoeval").COCOeval(coco, coco.loadRes(found), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    figures = ours.ap, ours.ap50, ours.ap75, ours.ap_small, ours.ap_medium, ours.ap_large
    assert figures == pytest.approx(scorer.stats[:6], abs=1e-9)
    by_class = zip(scorer.params.catIds, scorer.eval["precision"][:, :, :, 0, -1].mean(axis=(0, 1)), strict=True)
    expected = {str(label): ap for label, ap in by_class if ap >= 0}
    assert {label: one.ap for label, one in ours.per_class.items()} == pytest.approx(expected, abs=1e-9)


def test_the_published_coco_figures_are_reproduced(real_data):
    folder = real_data("metrics/coco")
    labels, detections = (json.loads((folder / name).read_text()) for name in ("labels.json", "detections.json"))
    accuracy = coco_accuracy(*from_coco(labels, detections["annotations"]))
    assert (accuracy.ap, accuracy.ap50, accuracy.ap75) == pytest.approx((0.503647, 0.696973, 0.571667), abs=1e-6)


def test_it_equals_pycocotools_on_real_crowds(real_data):
    labels = json.loads(next(real_data("coco/annotations").glob("*.json")).read_text())
    assert sum(record["iscrowd"] for record in labels["annotations"]) == 11
    for record in labels["annotations"]:  # quarters, which FP32 holds exactly
        record["bbox"] = [round(4 * value) / 4 for value in record["bbox"]]
    assert_equals_pycocotools(labels, guesses(labels["annotations"], np.random.default_rng(0)))


@pytest.mark.parametrize(("seed", "images"), [(0, 6), (1, 6), (2, 3), (3, 1)])
def test_it_equals_pycocotools_on_generated_scenes(seed, images):
    """Boxes on a coarse grid give equal overlaps, and one image alone has more than 100 detections of a class."""
    rng, truth = np.random.default_rng(seed), []
    for number in range(1, 200):
        box = [*(16 * rng.integers(6, size=2)).tolist(), *rng.choice((16, 32, 48, 96, 128), 2).tolist()]
        record = {"id": number, "image_id": int(rng.integers(images)), "category_id": int(rng.integers(3)), "bbox": box}
        marks = {"iscrowd": int(rng.random() < 0.05), "difficult": int(rng.random() < 0.15)}
        truth.append(record | marks | {"area": box[2] * box[3] * rng.choice((1, 0.5))})
    labels = {"images": [{"id": i} for i in range(8)], "categories": [{"id": i} for i in range(4)]}
    assert_equals_pycocotools(labels | {"annotations": truth}, guesses(truth, rng))


def test_the_published_voc_figures_are_reproduced(real_data):
    folder, truth, found = real_data("metrics/voc"), [], []
    for path in sorted((folder / "labels").iterdir()):
        corners = [f"bndbox/{name}" for name in ("xmin", "ymin", "xmax", "ymax")]
        objects = ElementTree.parse(path).findall("object")
        truth.append(labelled(*((one.findtext("name"), [one.findtext(tag) for tag in corners]) for one in objects)))
        lines = map(str.split, (folder / "detections" / f"{path.stem}.txt").read_text().strip().splitlines())
        found.append(detected(*((label, box, float(score)) for label, score, *box in lines)))
    accuracy = every_figure(truth, found)
    assert (accuracy.voc_ap_11_point, accuracy.voc_ap_all_point) == pytest.approx((0.8864, 0.8958), abs=5e-5)


BOX, NEIGHBOUR, FAR = (0, 0, 100, 100), (10, 0, 110, 100), (500, 0, 600, 100)


@pytest.mark.parametrize(
    ("others", "boxes", "coco", "voc"),
    [
        pytest.param([], [FAR, BOX], 1 / 2, 1 / 2, id="a false detection first"),
        pytest.param([], [(0, 0, 100, 49.6)], 0, 1, id="only VOC counts the last pixel"),
        pytest.param([], [(0, 0, 100, 50)], 1, 1, id="an IoU of exactly a half"),
        pytest.param([("a", NEIGHBOUR)], [BOX, BOX], 1, 1 / 2, id="only COCO offers the second best box"),
        pytest.param([("a", FAR, "difficult")], [BOX], 1, 1, id="a difficult box is no miss"),
        pytest.param([("a", FAR, "difficult")], [FAR, FAR, BOX], 1 / 2, 1, id="and in VOC excuses any number"),
        pytest.param([("a", FAR, "difficult")], [(500, 0, 510, 9), BOX], 1 / 2, 1 / 2, id="but not its parts"),
        pytest.param([("a", NEIGHBOUR, "difficult")], [NEIGHBOUR], 1, 0, id="in VOC it takes its own detection"),
        pytest.param([("a", BOX, "difficult")], [BOX], 1, 1, id="unless an equal box comes first"),
        pytest.param([("a", FAR, "crowd")], [(500, 0, 510, 9)] * 2 + [BOX], 1, 1, id="a crowd excuses its parts"),
        pytest.param([("b", FAR, "crowd")], [FAR, BOX], 1 / 2, 1 / 2, id="of its own class"),
        pytest.param([("a", (0, 0, 300, 300), "crowd")], [NEIGHBOUR], 1, 1, id="and takes no object's detection"),
    ],
)
def test_each_benchmark_keeps_its_own_rules(others, boxes, coco, voc):
    found = detected(*(("a", box, 0.9 - rank / 10) for rank, box in enumerate(boxes)))
    accuracy = every_figure([labelled(("a", BOX), *others)], [found])
    assert (accuracy.ap50, accuracy.voc_ap_all_point) == pytest.approx((coco, voc))


def test_classes_are_matched_by_name_and_nothing_found_scores_zero():
    truth = [labelled(("dog", BOX))]
    assert coco_accuracy(truth, [detected(("cat", FAR, 0.9), ("dog", BOX, 0.8))]).ap == pytest.approx(1)
    assert coco_accuracy(truth, [detected(("cat", BOX, 0.9))]).ap == 0


def test_a_class_with_only_ignored_boxes_has_no_ap():
    truth = labelled(("a", cell(0)), ("a", cell(1), "crowd"), ("b", cell(2), "difficult"), ("c", cell(3), "crowd"))
    accuracy = every_figure([truth], [detected(("a", cell(0), 0.9))])
    assert {label: one.boxes for label, one in accuracy.per_class.items()} == {"a": 1}
    assert (accuracy.ap, accuracy.voc_ap_11_point, accuracy.ap_small, accuracy.ap_large) == (1, 1, 1, None)


@pytest.mark.parametrize("truth", [labelled(("a", BOX)), labelled(("a", BOX, "crowd")), labelled()])
@pytest.mark.parametrize("found", [detected(), detected(("a", BOX, 0.9))])
def test_accuracy_survives_json(truth, found):
    accuracy = coco_accuracy([truth], [found])
    assert msgspec.json.decode(msgspec.json.encode(accuracy), type=Accuracy) == accuracy


@pytest.mark.parametrize(
    ("hits", "false", "objects", "expected"),
    [
        pytest.param([0.9, 0.8], [0.2], 2, (0.499, 1, 1, 1), id="the middle of the gap"),
        pytest.param([0.03], [0.01], 1, (0.019, 1, 1, 1), id="low scores"),
        pytest.param([0.501], [0.5], 1, (0.5, 1, 1, 1), id="a score at the threshold is dropped"),
        pytest.param([0.9] * 3, [0.9, 0.1], 6, (0.499, 0.6, 0.75, 0.5), id="precision and recall"),
        pytest.param([0.9] * 99 + [0.11], [0.1] * 9, 100, (0.499, 198 / 199, 1, 0.99), id="not a lucky peak"),
        pytest.param([0.5], [0.5] * 98, 1, (None, 0.02, 1 / 99, 1), id="nothing useful"),
        pytest.param([], [], 1, (None, 0, 0, 0), id="nothing at all"),
    ],
)
def test_the_best_threshold(hits, false, objects, expected):
    truth = labelled(*(("a", cell(index)) for index in range(objects)))
    right = [("a", cell(index), score) for index, score in enumerate(hits)]
    one = every_figure([truth], [detected(*right, *(("not in the data", FAR, score) for score in false))])
    assert (one.best_score, one.best_f1, one.best_precision, one.best_recall) == pytest.approx(expected)


def test_mistakes_are_counted_by_kind():
    truth = labelled(
        *(("cat", cell(index)) for index in range(3)),
        ("dog", cell(3)),
        ("dog", cell(4), "difficult"),
        ("dog", cell(5), "crowd"),
    )
    found = detected(
        ("dog", cell(0), 0.99),  # false, and does not take the box from the right class
        ("cat", cell(0), 0.9),
        ("dog", cell(1), 0.8),  # the wrong class
        ("dog", cell(3), 0.7),
        ("dog", cell(3), 0.65),  # a duplicate
        ("dog", cell(4), 0.6),  # excused
        ("cat", cell(5), 0.55),  # not excused by another class
        ("cat", cell(2), 0.5),  # not above the threshold
    )
    mistakes = find_mistakes(Tables.of([truth], [found]), score=0.5)
    assert mistakes.confusion.tolist() == [[1, 1, 1], [0, 1, 0], [1, 2, 0]]
    assert (np.flatnonzero(mistakes.missed).tolist(), np.flatnonzero(mistakes.false).tolist()) == ([1, 2], [0, 2, 4, 6])


@pytest.mark.parametrize("kind", ["difficult", "crowd"])
def test_an_ignored_box_does_not_turn_a_hit_into_a_miss(kind):
    truth, found = labelled(("a", BOX), ("a", NEIGHBOUR, kind)), detected(("a", NEIGHBOUR, 0.9))
    assert find_mistakes(Tables.of([truth], [found]), score=0.5).confusion.tolist() == [[1, 0], [0, 0]]
