import numpy as np
import pytest
import torch

from multibox.spec import PriorLevel
from multibox_train.ap_change import Judge, unmeasured_classes
from multibox_train.class_names import HUES, SIDES, spelled_like, told_apart_by
from multibox_train.data import Dataset, Sample
from multibox_train.evaluation import evaluate_fully
from multibox_train.planning import choose_settings
from multibox_train.team import joining_team
from multibox_train.transfer import initialise_from
from support.cases import noise
from support.models import ScriptedBackend, lively_network, make_spec


def test_spelling():
    assert spelled_like(["Dog", "a", "cat", "CAT", "OX", "Ox"], ["dog", "A", "cat", "ox"]) == (
        *("dog", "a", "cat", "CAT", "ox", "Ox"),
    )


def test_a_model_is_judged_on_names_in_another_case(scenes, caplog):
    spec = make_spec(labels=("person",), priors=(PriorLevel(1, 1, (64, 48), ((32, 24),)),))
    backend = ScriptedBackend(spec, scores=np.ones((1, 1), np.float32))
    split = [Sample(next(scenes.rglob("*.jpg")), np.array([[40, 30, 120, 90]], np.float32), ("Person",))]
    assert evaluate_fully(backend, split).ap == Judge(backend, split).original.ap == pytest.approx(1)
    assert not unmeasured_classes(spec.labels, split)
    assert not caplog.text


def test_fine_tuning_keeps_a_class_in_another_case():
    source, network = (lively_network("ssd-fast", labels, (64, 64)) for labels in (("cat", "dog"), ("Dog", "ox")))
    assert initialise_from(network, source) == ("Dog",)
    image = torch.from_numpy(noise(1, 64, 64, 3))
    torch.testing.assert_close(network(image)[1][..., 0], source(image)[1][..., 1])


@pytest.mark.parametrize(
    ("labels", "flip", "hue"),
    [
        (("turn_left", "TurnRight", "stop"), False, True),
        (("LEFT", "RIGHT"), False, True),
        (("red light", "amber light"), True, False),
        (("left hand", "right foot", "bright", "copyright", "orange", "red fox"), True, True),
    ],
)
def test_augmentation_that_would_confuse_two_classes_is_off_unless_asked_for(labels, flip, hue, tmp_path):
    assert (not told_apart_by(labels, SIDES), not told_apart_by(labels, HUES)) == (flip, hue)
    split = [Sample(tmp_path, np.ones((1, 4), np.float32), labels[:1])]
    dataset, network = Dataset(split, split), lively_network("grid", labels, (64, 64))
    with joining_team("cpu") as team:
        usual, asked = (choose_settings(dataset, one, network, team) for one in ({}, {"flip": True, "hue": True}))
    assert (usual.flip, usual.hue, asked.flip, asked.hue) == (flip, hue, True, True)
