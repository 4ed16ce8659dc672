import pytest
import torch
from torchvision.ops import StochasticDepth

from multibox_train.models.ssd_fast import SsdFast, make_spec
from multibox_train.restraint import Restraint


@pytest.mark.parametrize(("photos", "strength"), [(20, 1), (500, 1), (5000, 0.1)])
def test_only_the_backbone_is_restrained_and_less_so_with_more_photos(photos, strength):
    network = SsdFast(make_spec(("a",), (64, 64))).train()
    restraint = Restraint(network, photos)
    weights = network.stages[1][1].pw_exp.conv.weight, network.laterals[0][0].weight
    starts = [weight.detach().clone() for weight in weights]
    for weight in weights:
        weight.data += 1
    restraint.pull_back()
    moved = [(weight - start).mean().item() for weight, start in zip(weights, starts, strict=True)]
    assert moved == pytest.approx([1 - 0.001 * strength, 1], abs=1e-6)
    shares = [layer.p for layer in network.modules() if isinstance(layer, StochasticDepth)]
    assert (shares == sorted(shares), max(shares)) == (True, pytest.approx(0.05 * strength))
    images = torch.randint(256, (64, 64, 64, 3), dtype=torch.uint8, generator=torch.manual_seed(0))
    assert not torch.equal(network(images)[1], network(images)[1])
