import numpy as np
import pytest

from multibox import Detector
from multibox.images import write_image
from multibox_train.ap_change import Judge
from multibox_train.data import Sample
from multibox_train.evaluation import evaluate, evaluate_fully
from support.cases import noise
from support.models import ScriptedBackend, make_spec


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
@pytest.mark.parametrize("scoring", [evaluate, evaluate_fully, Judge])
def test_scoring_gives_the_network_the_pixels_that_detection_does(tmp_path, scoring, resize):
    spec = make_spec(resize=resize)
    write_image(photo := tmp_path / "a.png", noise(90, 200, 3))
    scored, deployed = ScriptedBackend(spec), ScriptedBackend(spec)
    scoring(scored, [Sample.of(photo, [(spec.labels[0], (10, 10, 50, 50))])])
    Detector(deployed)(photo)
    np.testing.assert_array_equal(scored.seen, deployed.seen)
