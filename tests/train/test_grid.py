"""The grid head's loss, worked by hand on 5x5 cells of 20 px. Cells are (row, column), counted from 1."""

import math

import numpy as np
import pytest
import torch

from multibox.priors import make_priors
from multibox.spec import PriorLevel
from multibox_train.architectures import ARCHITECTURES
from multibox_train.losses.grid import grid_loss, match_by_centre
from multibox_train.losses.targets import Targets
from support.models import lively_network, make_spec

CELLS = torch.from_numpy(make_priors(make_spec(priors=(PriorLevel(5, 5, (20, 20), ((20, 20),)),))))
DOG, CAT = 0, 1
DOG_BOX, CAT_BOX = [50, 30, 90, 70], [20, 60, 50, 80]  # centres (70, 50) and (35, 70)


def cell(row, column):
    return (row - 1) * 5 + column - 1


def targets(boxes, classes):
    return Targets.padded([np.array(boxes, np.float32)], [np.array(classes)], "cpu")


DOG_CELL, CAT_CELL = cell(3, 4), cell(4, 2)
OTHERS = [index for index in range(25) if index not in (DOG_CELL, CAT_CELL)]


def outputs():
    """Logits are objectness, dog, cat."""
    offsets, logits = torch.zeros(1, 25, 4), torch.zeros(1, 25, 3)
    logits[0, :, 0] = math.log(0.1 / 0.9)
    # The dog's cell: the box (60, 40, 80, 60), which is the cell itself; objectness 0.8; dog 0.75.
    logits[0, DOG_CELL] = torch.tensor([math.log(0.8 / 0.2), math.log(3), 0])
    # The cat's cell: the box (25, 60, 45, 80), moved right by 2.5 x 0.1 x 20 px; objectness 0.6; cat 0.9.
    offsets[0, CAT_CELL, 0] = 2.5
    logits[0, CAT_CELL] = torch.tensor([math.log(0.6 / 0.4), 0, math.log(9)])
    return offsets, logits


def terms_and_gradients(offsets, logits):
    leaves = offsets.requires_grad_(), logits.requires_grad_()
    terms = grid_loss(*leaves, targets([DOG_BOX, CAT_BOX], [DOG, CAT]), CELLS, (0.1, 0.2))
    gradients = torch.autograd.grad(sum(terms.values()), leaves)
    return {name: term.item() for name, term in terms.items()}, torch.cat(gradients, dim=-1)[0]


def test_the_worked_example():
    terms, gradients = terms_and_gradients(*outputs())
    assert terms == pytest.approx(
        {
            "box": 0.541667,  # ((1 - 400/1600) + (1 - 400/600)) / 2: each box lies within its object
            "object": 0.1,  # ((1 - 0.8)^2 + (1 - 0.6)^2) / 2
            "no object": 0.0115,  # 0.1 x 23 x 0.1^2 / 2
            "class": 0.196521,  # (-ln 0.75 - ln 0.9) / 2
        },
        rel=1e-5,
    )
    # The only gradient of another cell is its objectness's: 0.1 x (2 x 0.1) x (0.1 x 0.9) / 2.
    torch.testing.assert_close(gradients[OTHERS], torch.tensor([0, 0, 0, 0, 0.0009, 0, 0]).expand(23, -1))
    torch.testing.assert_close(gradients[DOG_CELL, 4:], torch.tensor([-0.032, -0.125, 0.125]))
    torch.testing.assert_close(gradients[CAT_CELL, 4:], torch.tensor([-0.096, 0.05, -0.05]))


@pytest.mark.parametrize("spread", [1, 1e4, math.inf])
def test_the_other_23_cells_boxes_and_classes_change_nothing(spread):
    terms, gradients = terms_and_gradients(*outputs())
    (offsets, logits), generator = outputs(), torch.manual_seed(0)
    offsets[0, OTHERS] = spread * torch.randn(23, 4, generator=generator)
    logits[0, OTHERS, 1:] = spread * torch.randn(23, 2, generator=generator)
    changed_terms, changed_gradients = terms_and_gradients(offsets, logits)
    assert changed_terms == terms
    assert torch.equal(changed_gradients, gradients)


@pytest.mark.parametrize(
    ("boxes", "answers"),
    [
        ([DOG_BOX, [65, 45, 71, 51]], {DOG_CELL: 1}),  # of two centres in a cell, the smaller object's
        ([[65, 45, 71, 51], DOG_BOX], {DOG_CELL: 0}),
        ([[30, 10, 50, 30]], {cell(2, 3): 0}),  # on a corner
        ([[90, 90, 110, 110], [-9, -9, 5, 5]], {cell(5, 5): 0, cell(1, 1): 1}),  # on and past the picture's edge
    ],
)
def test_which_cell_answers(boxes, answers):
    matches = match_by_centre(targets(boxes, [DOG] * len(boxes)), CELLS)[0].tolist()
    assert {index: match for index, match in enumerate(matches) if match >= 0} == answers


def test_the_priors_are_the_cells():
    priors = make_priors(ARCHITECTURES["grid"].make_spec(("a",), (96, 64)))
    assert priors.tolist() == [[x, y, 16, 16] for y in range(8, 64, 16) for x in range(8, 96, 16)]


def test_a_score_is_objectness_times_class():
    scores = lively_network("grid", ("dog", "cat"), (64, 64)).activate(outputs()[1])[0]
    torch.testing.assert_close(scores[[DOG_CELL, CAT_CELL]], torch.tensor([[0.6, 0.2], [0.06, 0.54]]))
