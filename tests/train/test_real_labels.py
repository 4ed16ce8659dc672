"""Public data sets give the boxes and the problems that their notes list."""

from collections import Counter

import numpy as np
import pytest

from multibox_train.data import load_evaluation_split
from multibox_train.data.report import check_dataset


@pytest.mark.parametrize("name", ["coco-v1", "coco-v2", "cvat", "darknet", "openimages"])
def test_voc100_is_the_same_in_each_format(real_data, name):
    def objects(labels):
        split = load_evaluation_split(real_data("voc100") / "labels" / labels, real_data("voc100") / "images")
        return sorted(
            (sample.image.name, label, box.round(1).tolist())
            for sample in split
            for label, box in zip(sample.labels, sample.boxes.astype(float), strict=True)
        )

    expected, found = objects("voc"), objects(name)
    assert len(found) == 273
    assert [item[:2] for item in found] == [item[:2] for item in expected]
    np.testing.assert_allclose([item[2] for item in found], [item[2] for item in expected], atol=0.11)


@pytest.mark.parametrize(
    ("name", "counts", "kinds"),
    [
        ("voc100", {"images": 100, "boxes": 273, "difficult": 38}, {}),
        ("coco", {"images": 80, "boxes": 815, "crowd": 11}, {}),
        ("yolo", {"images": 40, "background": 2}, {"missing_image": 2, "no_label_file": 2, "in_both_splits": 40}),
        ("bccd", {"images": 292}, {"empty_box": 2}),
        ("raccoon", {"images": 200}, {}),
    ],
)
def test_real_data_is_as_its_notes_say(real_data, name, counts, kinds):
    report = check_dataset(real_data(name))
    assert {key: getattr(report.total, key) for key in counts} == counts
    assert Counter(problem.kind.name for problem in report.problems) == kinds
    assert not report.refusals
