import numpy as np
import pytest
import torch
from torchvision.ops import generalized_box_iou_loss

from multibox.boxes import corners
from multibox.priors import make_priors
from multibox_train.architectures import ARCHITECTURES
from multibox_train.augmentation import (
    FOCUSED_SHARE,
    Example,
    ViewRules,
    cover_patches,
    onto_object,
    quarter_turn,
    render,
)
from multibox_train.losses.aligned import aligned_loss, match_by_alignment
from multibox_train.losses.generalized_iou import generalized_iou_loss
from multibox_train.losses.targets import IGNORED, Targets
from support.models import box_width

PRIORS = torch.from_numpy(make_priors(ARCHITECTURES["ssd-fast"].make_spec(("a", "b"), None)))


def targets(*images):
    boxes = [np.array(image, np.float32).reshape(-1, 4) for image in images]
    return Targets.padded(boxes, [np.arange(len(image)) % 2 for image in images], "cpu")


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize(
    "images",
    [([], []), ([[5, 5, 5, 5], [9, 9, 90, 9]], []), ([[0, 0, 1e-3, 1e-3], [9, 9, 90, 99]], [[0, 0, 300, 300]])],
)
@pytest.mark.parametrize("spread", [1, 300])
def test_losses_and_gradients_are_finite(name, images, spread):
    torch.manual_seed(0)
    offsets, logits = ((spread * torch.randn(2, len(PRIORS), width)).requires_grad_() for width in (box_width(name), 3))
    loss = sum(ARCHITECTURES[name].loss(offsets, logits, targets(*images), PRIORS, (0.1, 0.2)).values())
    loss.backward()
    assert all(tensor.isfinite().all() for tensor in (loss, offsets.grad, logits.grad))


def test_a_photo_with_no_objects_pushes_every_score_down():
    logits = torch.zeros(1, len(PRIORS), 2, requires_grad=True)
    aligned_loss(torch.zeros(1, len(PRIORS), 64), logits, targets([]), PRIORS, (0.1, 0.2))["class"].backward()
    assert (logits.grad > 0).all()


def test_each_object_takes_six_priors_that_lie_on_it():
    wanted = targets([[20, 20, 60, 60], [150, 100, 300, 310]], [[200, 10, 206, 16]])
    matches = match_by_alignment(
        corners(PRIORS, torch).expand(2, -1, -1), torch.ones(2, len(PRIORS), 2), wanted, PRIORS
    )
    for image, index in ((0, 0), (0, 1), (1, 0)):
        centres = PRIORS[matches[image] == index, :2]
        assert len(centres) == 6
        assert ((centres > wanted.boxes[image, index, :2] - 16) & (centres < wanted.boxes[image, index, 2:] + 16)).all()
    assert (matches[1] <= 0).all()


def test_an_object_takes_the_priors_that_score_its_own_class():
    wanted, scores = targets([[20, 20, 120, 120], [180, 180, 280, 280]]), torch.zeros(1, len(PRIORS), 2)
    scores[0, 0::2, 0] = scores[0, 1::2, 1] = 1
    matches = match_by_alignment(corners(PRIORS, torch)[None], scores, wanted, PRIORS)[0]
    assert (matches[0::2].unique().tolist(), matches[1::2].unique().tolist()) == ([-1, 0], [-1, 1])


def test_perfect_boxes_have_no_box_loss():
    wanted = targets([[20, 30, 90, 140]])
    box, centres = wanted.boxes[0, 0], PRIORS[:, :2]
    place = torch.cat((centres - box[:2], box[2:] - centres), dim=1) / PRIORS[:, 2:3] * 8 + 1
    edges = (1 - (place[..., None] - torch.arange(16)).abs()).clamp(min=1e-12).log().view(1, -1, 64)
    assert aligned_loss(edges, torch.zeros(1, len(PRIORS), 2), wanted, PRIORS, (0.1, 0.2))["box"] < 1e-4


def test_generalized_iou_equals_torchvision():
    first, second = torch.rand(2, 99, 2, 2, generator=torch.manual_seed(0)).sort(dim=2).values.flatten(2) * 99
    torch.testing.assert_close(generalized_iou_loss(first, second), generalized_box_iou_loss(first, second))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_augmented_boxes_stay_on_their_objects(name, monkeypatch):
    monkeypatch.setattr("multibox_train.augmentation.PATCH_CHANCE", 0)
    pixels, checked = np.zeros((150, 200, 3), np.uint8), 0
    pixels[30:90, 40:130] = 255
    photo = Example(pixels, np.array([[40, 30, 130, 90]], np.float32), np.array([1]))
    empty = Example(np.zeros((50, 70, 3), np.uint8), np.zeros((0, 4), np.float32), np.zeros(0, np.int64))
    for seed in range(60):
        view = ARCHITECTURES[name].augment(photo, lambda: empty, ViewRules((160, 128)), np.random.default_rng(seed))
        assert view.pixels.shape == (128, 160, 3)
        for box in view.boxes:
            rows, columns = np.nonzero(view.pixels.min(axis=2) > 175)
            np.testing.assert_allclose(box, (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1), atol=2.5)
            checked += 1
        assert not len(
            ARCHITECTURES[name].augment(empty, lambda: empty, ViewRules((160, 128)), np.random.default_rng(seed)).boxes
        )
    assert checked > 40


def test_a_whole_view_is_the_resize_that_deployment_uses():
    import cv2

    photo = Example(np.random.default_rng(0).integers(0, 256, (90, 130, 3), np.uint8), np.zeros((0, 4)), np.zeros(0))
    for flip in (False, True):
        view = render(photo, photo.window, (64, 48), flip).pixels[:, :: -1 if flip else 1]
        assert np.abs(view.astype(int) - cv2.resize(photo.pixels, (64, 48))).mean() < 1


def test_most_windows_are_moved_to_hold_an_object_whole():
    box, rng = np.array([[150, 10, 190, 70]], np.float32), np.random.default_rng(0)
    photo = Example(np.zeros((150, 200, 3), np.uint8), box, np.array([0]))
    windows = np.array([onto_object(np.array([0, 90, 50, 140], np.float32), photo, rng) for _ in range(200)])
    holding = (windows[:, :2] <= box[:, :2]).all(axis=1) & (windows[:, 2:] >= box[:, 2:]).all(axis=1)
    assert holding.mean() == pytest.approx(FOCUSED_SHARE, abs=0.1)
    assert (windows > -1e-3).all()
    assert (windows[:, 2:] < (200.001, 150.001)).all()


@pytest.mark.parametrize(("clockwise", "box"), [(True, [40, 10, 90, 40]), (False, [10, 120, 60, 150])])
def test_a_turned_object_teaches_its_box_but_no_class(clockwise, box):
    photo = Example(np.zeros((100, 160, 3), np.uint8), np.array([[10, 10, 40, 60]], np.float32), np.array([1]))
    photo.pixels[10:60, 10:40] = 255
    view = quarter_turn(photo, clockwise)
    assert (view.boxes.tolist(), view.classes.tolist()) == ([box, box], [1, IGNORED])
    assert view.pixels[box[1] : box[3], box[0] : box[2]].all()
    for count, class_is_taught in ((1, True), (2, False)):
        edges, logits = (torch.zeros(1, len(PRIORS), width, requires_grad=True) for width in (64, 2))
        wanted = Targets.padded([view.boxes[:count]], [view.classes[:count]], "cpu")
        sum(aligned_loss(edges, logits, wanted, PRIORS, (0.1, 0.2)).values()).backward()
        matched = edges.grad[0].any(dim=1)
        assert (matched.sum(), logits.grad[0, matched].any()) == (6, class_is_taught)


def test_an_object_that_a_patch_hides_is_ignored():
    boxes = np.array([[x, y, x + 8, y + 8] for x in range(0, 96, 8) for y in range(0, 96, 8)])
    photo = Example(np.zeros((96, 96, 3), np.uint8), boxes.astype(np.float32), np.zeros(len(boxes), int))
    view = cover_patches(photo, np.random.default_rng(0))
    covered = np.array([view.pixels[top:bottom, left:right].astype(bool).mean() for left, top, right, bottom in boxes])
    assert (view.classes[covered == 1] == IGNORED).all()
    assert (view.classes[covered <= 0.5] == 0).all()
    assert (covered == 1).any()
