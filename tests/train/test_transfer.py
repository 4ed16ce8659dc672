import pytest
import torch

from multibox import OptionError
from multibox_train.architectures import ARCHITECTURES
from multibox_train.transfer import initialise_from
from support.cases import noise
from support.models import lively_network

OLD, SIZE = ("cat", "dog", "bird"), (96, 64)
IMAGE = torch.from_numpy(noise(1, 64, 96, 3))


def fresh(name, labels, size=SIZE, backbone=None):
    model = ARCHITECTURES[name]
    return model.network(model.make_spec(labels, size, backbone), False).eval()


def trained(name, size=SIZE, backbone=None):
    network = lively_network(name, OLD, size, backbone)
    for level in range(len(network.spec.priors)):
        for predictor in network.predictors(level):
            torch.nn.init.normal_(predictor.layer.bias)
    return network


@pytest.mark.parametrize("name", ["ssd-fast", "grid", "ssdlite"])
def test_reordered_classes_keep_their_scores(name):
    source, network = trained(name), fresh(name, ("bird", "cat", "dog"))
    assert initialise_from(network, source) == ("bird", "cat", "dog")
    (offsets, scores), (old_offsets, old_scores) = network(IMAGE), source(IMAGE)
    torch.testing.assert_close(offsets, old_offsets)
    torch.testing.assert_close(scores, old_scores[..., [2, 0, 1]])


@pytest.mark.parametrize(("name", "leading"), [("ssd-fast", []), ("grid", [0]), ("ssdlite", [0])])
@pytest.mark.parametrize("labels", [("fox", "bird", "cat"), ("fox", "bird", "cat", "owl")])
def test_classes_are_added_and_removed(name, leading, labels):
    """A softmax shares its total with the new classes, so there it is the logits that stay, the leading one too."""
    source, network = trained(name), fresh(name, labels)
    untouched = network.predictors(0)[-1].layer.bias.clone()
    assert initialise_from(network, source) == ("bird", "cat")
    logits, old_logits = (each.predict(each.normalise(IMAGE))[1] for each in (network, source))
    shift = len(leading)
    torch.testing.assert_close(
        logits[..., [*leading, shift + 1, shift + 2]], old_logits[..., [*leading, shift + 2, shift]]
    )
    layer, outputs = network.predictors(0)[-1]
    assert layer.bias[outputs.index("fox")] == untouched[outputs.index("fox")]
    if name == "ssd-fast":
        torch.testing.assert_close(network(IMAGE)[1][..., 1:3], source(IMAGE)[1][..., [2, 0]])


def test_another_input_size_takes_every_weight():
    source, network = trained("ssd-fast"), fresh("ssd-fast", OLD, (128, 128))
    initialise_from(network, source)
    torch.testing.assert_close(network.state_dict(), source.state_dict())


def test_ssd512_starts_from_ssd300_with_more_priors_and_levels():
    source, network = trained("ssd300", None), fresh("ssd512", ("dog",), None)
    assert initialise_from(network, source) == ("dog",)
    assert torch.equal(network.conv11[2].weight, source.conv11[2].weight)
    # The fifth level gains priors of 3:1 and 1:3, which start as those of 2:1 and 1:2.
    kept = source.confidence[4].bias.view(4, 4)[[0, 1, 2, 3, 2, 3]][:, [0, 2]]
    assert torch.equal(network.confidence[4].bias.view(6, 2), kept)


@pytest.mark.parametrize(("name", "backbone"), [("grid", None), ("ssdlite", "resnet10t")])
def test_another_kind_of_head_takes_the_backbone(name, backbone):
    source, network = trained("ssd-fast", backbone=backbone), fresh(name, OLD, backbone=backbone)
    assert initialise_from(network, source) == ()
    ours, theirs = (torch.nn.ModuleList(each.backbone_layers()).state_dict().values() for each in (network, source))
    torch.testing.assert_close(list(ours), list(theirs))


def test_another_backbone_is_refused():
    with pytest.raises(OptionError, match=r"resnet10t.* shares no layers .*mobilenetv4"):
        initialise_from(fresh("ssd-fast", OLD, backbone="resnet10t"), fresh("ssd-fast", OLD))
