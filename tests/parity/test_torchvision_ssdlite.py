"""Our ssdlite against torchvision's, with its weights renamed by a table."""

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from torchvision.models import MobileNet_V3_Large_Weights, mobilenet_v3_large
from torchvision.models.detection import ssdlite320_mobilenet_v3_large
from torchvision.ops import box_convert

from multibox.priors import make_priors
from multibox_export.parity import generated_images
from multibox_train.models.ssdlite import BACKBONE, REDUCED_TAIL, SsdLite, make_spec

PREFIXES = {
    "backbone.features.0.": "backbone.fine.",
    "backbone.features.1.": "backbone.coarse.",
    "backbone.extra.": "extras.",
    "head.regression_head.module_list.": "localisation.",
    "head.classification_head.module_list.": "confidence.",
}


def renamed(key):
    (prefix,) = (prefix for prefix in PREFIXES if key.startswith(prefix))
    return PREFIXES[prefix] + key.removeprefix(prefix)


@pytest.mark.parametrize("backbone", [BACKBONE, REDUCED_TAIL])
@torch.no_grad()
def test_priors_and_outputs_are_the_same(backbone, monkeypatch):
    torch.manual_seed(0)
    # torchvision keeps the full tail only under ImageNet weights, for which random ones stand in.
    imagenet = MobileNet_V3_Large_Weights.DEFAULT if backbone == BACKBONE else None
    monkeypatch.setattr(
        MobileNet_V3_Large_Weights, "get_state_dict", lambda *_, **__: mobilenet_v3_large().state_dict()
    )
    theirs = ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=imagenet, num_classes=4).eval()
    images = torch.from_numpy(np.stack([image[:320, :320] for image in generated_images()][:2]))
    normalised = theirs.transform(list(images.permute(0, 3, 1, 2) / 255))[0]
    for layer in theirs.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1
    theirs.head(list(theirs.backbone(normalised.tensors).values()))  # statistics under which the signal survives
    features = list(theirs.eval().backbone(normalised.tensors).values())

    ours = SsdLite(replace(make_spec(("a", "b", "c"), None, backbone), mean=(127.5,) * 3, std=(127.5,) * 3)).eval()
    ours.load_state_dict({renamed(key): tensor for key, tensor in theirs.state_dict().items()})
    anchors = theirs.anchor_generator(normalised, features)[0]
    assert ours.spec.prior_count == 3234
    np.testing.assert_allclose(make_priors(ours.spec), box_convert(anchors, "xyxy", "cxcywh"), atol=1e-4)
    wanted = theirs.head(features)
    for found, name in zip(ours.predict(ours.normalise(images)), ("bbox_regression", "cls_logits"), strict=True):
        assert (found - wanted[name]).abs().max() <= 1e-4 * np.ptp(wanted[name].numpy())
