"""Our ssd300 against torchvision's, which shares no code with it."""

import numpy as np
import pytest
import timm
import torch
from msgspec.structs import replace
from torch import nn
from torchvision.models.detection import ssd300_vgg16
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import box_convert, box_iou

from multibox import Detections, Detector
from multibox.priors import make_priors
from multibox_export.probe_images import generated_images
from multibox_train.losses.multibox import multibox_loss
from multibox_train.losses.targets import Targets
from multibox_train.models.ssd_vgg import SsdVgg, make_spec
from multibox_train.torch_backend import TorchBackend

LABELS = ("a", "b", "c")


def convolutions(*modules):
    return [layer for module in modules for layer in module.modules() if isinstance(layer, nn.Conv2d)]


@pytest.fixture(scope="module")
def pair():
    torch.manual_seed(0)
    theirs = ssd300_vgg16(weights=None, weights_backbone=None, num_classes=len(LABELS) + 1).eval().requires_grad_(False)
    mean, std = (
        tuple(255 * value for value in values) for values in (theirs.transform.image_mean, theirs.transform.image_std)
    )
    ours = SsdVgg(replace(make_spec("ssd300", LABELS), mean=mean, std=std)).eval().requires_grad_(False)
    sources = convolutions(theirs.backbone, theirs.head.regression_head, theirs.head.classification_head)
    for layer, source in zip(convolutions(ours), sources, strict=True):
        nn.init.normal_(source.bias, std=0.1)
        layer.load_state_dict(source.state_dict())
    ours.conv4_3_norm.scale.copy_(nn.init.uniform_(theirs.backbone.scale_weight, 15, 25)[:, None, None])
    images = torch.from_numpy(np.stack([image[:300, :300] for image in generated_images()][:2]))
    normalised = theirs.transform(list(images.permute(0, 3, 1, 2) / 255))[0]
    features = list(theirs.backbone(normalised.tensors).values())
    anchors = theirs.anchor_generator(ImageList(normalised.tensors, [(300, 300)] * 2), features)
    return ours, theirs, images, theirs.head(features), anchors


def test_the_priors_are_the_same(pair):
    ours, *_, anchors = pair
    assert ours.spec.prior_count == 8732
    np.testing.assert_allclose(make_priors(ours.spec), box_convert(anchors[0], "xyxy", "cxcywh"), atol=1e-4)


def test_logits_and_offsets_are_the_same(pair):
    ours, _, images, outputs, _ = pair
    for found, name in zip(ours.predict(ours.normalise(images)), ("bbox_regression", "cls_logits"), strict=True):
        assert (found - outputs[name]).abs().max() <= 1e-4 * np.ptp(outputs[name].numpy())


def test_the_detections_are_the_same(pair):
    ours, theirs, images, outputs, anchors = pair
    wanted = theirs.postprocess_detections(outputs, anchors, [(300, 300)] * 2)[0]
    found = Detector(TorchBackend(ours), score=theirs.score_thresh, color="rgb")(images[0].numpy())
    expected = Detections(wanted["boxes"].numpy(), wanted["scores"].numpy(), wanted["labels"].numpy() - 1, LABELS)
    assert len(found) == len(expected) == 200
    for box, score, class_id in zip(expected.xyxy, expected.confidence, expected.class_id, strict=True):
        close = (np.abs(found.xyxy - box).max(axis=1) < 0.1) & (np.abs(found.confidence - score) < 1e-4)
        assert (close & (found.class_id == class_id)).any()


def boxes_with_one_best_prior(rng, count, anchors):
    """Where several priors overlap a box equally, rounding picks the best one, in torchvision as here."""
    starts = rng.uniform(0, 200, (count, 2))
    boxes = np.hstack((starts, starts + np.exp(rng.uniform(2.3, 5, (count, 2))))).astype(np.float32)
    best, second = box_iou(torch.tensor(boxes), anchors).topk(2).values.T
    return boxes[(best - second > 1e-5).numpy()]


@pytest.mark.parametrize("seed", range(8))
def test_the_loss_is_the_same(pair, seed):
    ours, theirs, _, _, anchors = pair
    rng, generator = np.random.default_rng(seed), torch.manual_seed(seed)
    corners = [boxes_with_one_best_prior(rng, count, anchors[0]) for count in (40, 4 * (seed % 3))]
    classes = [rng.integers(0, 3, len(boxes)) for boxes in corners]
    assert box_iou(torch.tensor(corners[0]), anchors[0]).amax(dim=1).min() < 0.5  # matched by its best prior alone
    offsets, logits = (torch.randn(2, 8732, 4, generator=generator) for _ in range(2))
    targets = [{"boxes": torch.tensor(b), "labels": torch.tensor(c) + 1} for b, c in zip(corners, classes, strict=True)]
    matches = [
        theirs.proposal_matcher(box_iou(target["boxes"], anchors[0]))
        if len(target["boxes"])
        else torch.full((8732,), -1)
        for target in targets
    ]
    wanted = theirs.compute_loss(targets, {"bbox_regression": offsets, "cls_logits": logits}, anchors, matches)
    priors = box_convert(anchors[0], "xyxy", "cxcywh")
    found = multibox_loss(offsets, logits, Targets.padded(corners, classes, "cpu"), priors, ours.spec.variances)
    torch.testing.assert_close(found["box"], wanted["bbox_regression"], rtol=1e-4, atol=0)
    torch.testing.assert_close(found["class"], wanted["classification"], rtol=1e-4, atol=0)


def test_fc6_and_fc7_are_subsampled_from_vgg():
    with torch.device("meta"):
        vgg = timm.create_model("vgg16.tv_in1k", pretrained=False)
    vgg.to_empty(device="cpu").requires_grad_(False)
    for weight in vgg.parameters():
        weight.view(-1).copy_(torch.arange(weight.numel(), dtype=torch.int32) % 1009)
    ours = SsdVgg(make_spec("ssd300", LABELS))
    ours.load_vgg16(vgg)
    assert ours.conv6[1].weight[5, 7, 1, 2] == vgg.pre_logits.fc1.weight[20, 7, 3, 6] != 0
    assert ours.conv7[0].weight[5, 7] == vgg.pre_logits.fc2.weight[20, 28]
    assert torch.equal(ours.conv5[-2].weight, vgg.features[28].weight)
    assert ours.spec.mean == pytest.approx([255 * value for value in vgg.pretrained_cfg["mean"]])
    assert ours.spec.std == pytest.approx([255 * value for value in vgg.pretrained_cfg["std"]])
