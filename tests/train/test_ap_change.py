import tracemalloc

import numpy as np
import pytest

from multibox_train.ap_change import _shifted
from multibox_train.metrics import bootstrap
from multibox_train.metrics.bootstrap import resampling_weights, weighted_ap
from multibox_train.metrics.coco import CocoScorer, coco_accuracy
from multibox_train.metrics.tables import Tables
from support.scoring import cell, detected, labelled


@pytest.mark.parametrize("seed", range(5))
def test_weighted_ap_is_the_ap_of_the_resampled_photos(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(bootstrap, "MAX_CELLS", 1)
    rng, truth, found = np.random.default_rng(seed), [], []
    for _ in range(9):
        kinds = rng.choice(["plain", "crowd", "difficult"], 4, p=(0.8, 0.1, 0.1))
        objects = [(str(rng.choice(["a", "b", "c"], p=(0.6, 0.35, 0.05))), cell(n), kinds[n]) for n in range(4)]
        truth.append(labelled(*objects))
        found.append(detected(*((label, box + rng.normal(0, 1, 4), rng.random()) for label, box, _ in objects * 2)))
    weights = resampling_weights(9)[:12]
    drawn = [np.arange(9).repeat(row) for row in weights]
    expected = [coco_accuracy([truth[n] for n in row], [found[n] for n in row]).ap for row in drawn]
    assert weighted_ap(CocoScorer(Tables.of(truth, found)), weights) == pytest.approx(expected, abs=1e-6)
    assert len(set(expected)) == 12


def test_weighted_ap_never_holds_every_detection_for_every_resample():
    rng, photos = np.random.default_rng(0), 200
    found = [detected(*(("a", cell(n), rng.random()) for n in range(100))) for _ in range(photos)]
    scorer, weights = CocoScorer(Tables.of([labelled(("a", cell(0)))] * photos, found)), resampling_weights(photos)
    tracemalloc.start()
    aps = weighted_ap(scorer, weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert aps[0] == pytest.approx(scorer.accuracy().ap)
    assert peak < 0.5 * len(scorer.tables.found) * len(weights) * 4


def test_a_shifted_view_keeps_each_object_whole_and_under_its_box():
    pixels, rng, shapes = np.zeros((200, 300, 3), np.uint8), np.random.default_rng(0), set()
    pixels[1:50, 2:40] = pixels[150:199, 200:290] = 255
    sample = labelled(("a", (2, 1, 40, 50)), ("a", (200, 150, 290, 199)))
    for _ in range(50):
        view, moved = _shifted(pixels, sample, rng)
        shapes.add(view.shape)
        for left, top, right, bottom in moved.boxes.astype(int):
            assert min(left, top) >= 0
            assert (right <= view.shape[1], bottom <= view.shape[0]) == (True, True)
            assert view[top:bottom, left:right].all()
    assert len(shapes) > 20
