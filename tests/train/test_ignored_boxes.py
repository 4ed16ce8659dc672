"""Crowds and difficult objects, in each of the three losses."""

import numpy as np
import pytest
import torch

from multibox.boxes import corners, iou
from multibox.priors import make_priors
from multibox_train.architectures import ARCHITECTURES
from multibox_train.losses.targets import CROWD, IGNORED, Targets
from support.models import box_width

OBJECT, REGION, SPECK = [20, 20, 90, 100], [160, 160, 320, 320], [197, 197, 203, 203]
each_loss = pytest.mark.parametrize("name", ["ssd-fast", "ssdlite", "grid"])


def priors_of(name):
    return torch.from_numpy(make_priors(ARCHITECTURES[name].make_spec(("a", "b"))))


def gradients(name, objects, confident):
    """[P,4] for the box and the logits. `objects` pair a box and a class, and the `confident` priors see one."""
    priors = priors_of(name)
    width = box_width(name)
    offsets, logits = torch.zeros(len(priors), width), torch.full((len(priors), 3), -2.0)
    logits[confident, 1] = 2
    if width > 4:  # each edge lies on its prior's
        offsets[:, 5 :: width // 4] = 12
    outputs = torch.cat((offsets, logits), dim=1).expand(2, -1, -1).clone().requires_grad_()
    boxes, classes = np.array([box for box, _ in objects], np.float32), np.array([kind for _, kind in objects])
    targets = Targets.padded([boxes, boxes[:0]], [classes, classes[:0]], "cpu")  # the second image is all padding
    sum(
        ARCHITECTURES[name].loss(outputs[..., :width], outputs[..., width:], targets, priors, (0.1, 0.2)).values()
    ).backward()
    return torch.column_stack((outputs.grad[0, :, :width].abs().sum(dim=1), outputs.grad[0, :, width:]))


def nearest_prior(name, box):
    return int(iou(torch.tensor(box), corners(priors_of(name), torch), torch).argmax())


@each_loss
@pytest.mark.parametrize("box", [[170, 170, 240, 250], SPECK])
def test_a_difficult_object_is_neither_a_positive_nor_background(name, box):
    on_it, elsewhere = nearest_prior(name, box), nearest_prior(name, [250, 20, 310, 80])
    if name == "grid":  # the cell with its centre
        on_it = (box[1] + box[3]) // 32 * 20 + (box[0] + box[2]) // 32
    assert gradients(name, [(OBJECT, 0)], [on_it])[on_it].any()
    found = gradients(name, [(OBJECT, 0), (box, IGNORED)], [on_it, elsewhere])
    assert not found[on_it].any()
    assert found[elsewhere].any()
    assert (priors_of(name)[found[:, 0].bool(), :2] < 130).all()


@each_loss
def test_what_lies_mostly_inside_a_crowd_is_not_background(name):
    inside, outside = nearest_prior(name, [200, 200, 232, 232]), nearest_prior(name, [130, 200, 162, 232])
    found = gradients(name, [(OBJECT, 0), (REGION, CROWD)], [inside, outside])
    assert not found[inside].any()
    assert found[outside].any()


@each_loss
def test_an_object_within_a_crowd_is_still_learnt(name):
    person = [200, 200, 260, 280]
    alone, in_crowd = (gradients(name, [*crowd, (person, 1)], []) for crowd in ([], [(REGION, CROWD)]))
    positive = alone[:, 0].bool()
    assert positive.any()
    torch.testing.assert_close(in_crowd[positive], alone[positive])


@each_loss
def test_a_small_false_alarm_within_a_difficult_object_is_background(name):
    inside = nearest_prior(name, [200, 200, 232, 232])
    assert gradients(name, [(OBJECT, 0), (REGION, IGNORED)], [inside])[inside].any()
