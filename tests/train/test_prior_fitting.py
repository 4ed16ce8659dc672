import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from multibox.boxes import corners
from multibox.priors import make_priors
from multibox_train.architectures import ARCHITECTURES
from multibox_train.prior_fitting import fit_priors


def sizes_near(width, height, count=500):
    return (np.random.default_rng(1).uniform(0.8, 1.25, (count, 2)) * (width, height)).astype(np.float32)


def share_with_a_match(spec, sizes):
    centres = np.random.default_rng(2).uniform(80, 220, sizes.shape).astype(np.float32)
    boxes, priors = (torch.from_numpy(corners(each)) for each in (np.hstack((centres, sizes)), make_priors(spec)))
    return float((box_iou(boxes, priors).amax(dim=1) >= 0.5).float().mean())


@pytest.mark.parametrize(("name", "shape"), [("ssdlite", (26, 30)), ("ssdlite", (18, 120)), ("ssd300", (90, 12))])
def test_objects_that_had_no_prior_get_one(name, shape):
    spec, sizes, large = ARCHITECTURES[name].make_spec(("a",)), sizes_near(*shape), sizes_near(150, 150)
    fitted = fit_priors(spec, sizes)
    assert share_with_a_match(spec, sizes) < 0.3
    assert share_with_a_match(fitted, sizes) > 0.6
    assert share_with_a_match(fitted, large) > 0.95
    assert fitted.tensor_shapes == spec.tensor_shapes
    assert fitted == fit_priors(spec, sizes)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("ssdlite", sizes_near(130, 150, 860_000)),
        ("ssdlite", sizes_near(0.1, 0.1)),
        ("ssdlite", np.array([[0, 9], [np.nan, 9], [np.inf, 9]], np.float32)),
        ("ssd300", np.zeros((0, 2), np.float32)),
        ("ssd-fast", sizes_near(18, 120)),
        ("grid", sizes_near(18, 120)),
    ],
)
def test_the_spec_stays_unless_fitting_helps(name, sizes):
    spec = ARCHITECTURES[name].make_spec(("a",))
    assert fit_priors(spec, sizes) is spec
