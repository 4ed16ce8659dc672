import hashlib
from unittest.mock import Mock

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from msgspec.structs import replace

from multibox import ModelError, OptionError
from multibox.priors import make_priors
from multibox_train.architectures import ARCHITECTURES
from multibox_train.checkpoints import load_checkpoint, save_checkpoint
from multibox_train.losses.targets import IGNORED, Targets

LABELS = ("a", "b")


def build(name, size=None, backbone=None, pretrained=False):
    return ARCHITECTURES[name].network(ARCHITECTURES[name].make_spec(LABELS, size, backbone), pretrained)


def loss_of(network, device):
    spec, boxes = network.spec, np.array([[9, 9, 50, 60], [30, 5, 60, 30]], np.float32)
    images = torch.zeros(2, spec.height, spec.width, 3, device=device).uniform_(0, 255)
    targets = Targets.padded([boxes, boxes], [np.array([0, 1]), np.array([1, IGNORED])], device)
    priors = torch.from_numpy(make_priors(spec)).to(device, non_blocking=True)
    loss = ARCHITECTURES[spec.architecture].loss
    return sum(loss(*network.predict(network.normalise(images)), targets, priors, spec.variances).values())


@pytest.fixture
def offline(monkeypatch):
    """Fails a test that asks the hub for anything."""
    hub = Mock(side_effect=OSError("offline"))
    for name in ("huggingface_hub.hf_hub_download", "timm.models._hub.hf_hub_download"):
        monkeypatch.setattr(name, hub)
    yield
    hub.assert_not_called()


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("ssd-fast", "a535811867ba2f75"),
        ("ssd300", "06ac2691c5c0dce6"),
        ("ssd512", "340044b1d71600d0"),
        ("ssdlite", "c22adb94a7a8edba"),
        ("grid", "f1b9563f7dbfef48"),
    ],
)
def test_released_checkpoints_keep_their_keys_and_shapes(name, digest):
    tensors = sorted((key, tuple(tensor.shape)) for key, tensor in build(name).state_dict().items())
    assert hashlib.sha256(repr(tensors).encode()).hexdigest().startswith(digest)


def test_ssd512_has_the_papers_priors():
    spec = ARCHITECTURES["ssd512"].make_spec(LABELS)
    assert spec.prior_count == 24_564
    assert [(level.rows, level.step[0]) for level in spec.priors] == [(64 >> n, 8 << n) for n in range(7)]


@pytest.mark.parametrize(
    ("name", "size", "backbone"),
    [
        ("ssd300", (640, 352), None),
        ("ssd300", (268, 301), None),
        ("ssd512", (640, 352), None),
        ("ssd512", (268, 517), None),
        ("ssdlite", (641, 65), None),
        ("ssdlite", (130, 100), "convnext_atto"),
        ("ssd-fast", (96, 160), "inception_v3"),  # unpadded, so no map is twice the next
        ("grid", (160, 96), "hrnet_w18_small"),  # has layers that only its unused maps need
    ],
)
def test_the_priors_are_on_the_networks_maps_and_every_weight_learns(name, size, backbone):
    """On shapes alone, where reading a value, which would make a GPU wait, is an error."""
    network, maps = build(name, size, backbone).to("meta"), []
    for level in range(len(network.spec.priors)):
        network.predictors(level)[0].layer.register_forward_hook(lambda *call: maps.append(call[2].shape[2:]))
    loss_of(network, "meta").backward()
    assert maps == [(level.rows, level.columns) for level in network.spec.priors]
    assert not [key for key, weight in network.named_parameters() if weight.requires_grad and weight.grad is None]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_step_never_waits_for_the_gpu(real_gpu, name):
    network = build(name, (288, 288)).cuda()
    loss_of(network, "cuda").backward()  # the first loads kernels
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss_of(network, "cuda").backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


@pytest.mark.parametrize(
    ("name", "size", "backbone", "message"),
    [
        ("ssd300", (300, 267), None, "from 268"),
        ("ssd512", (256, 512), None, "from 268"),
        ("ssdlite", (4097, 64), None, "to 4096"),
        ("grid", (100, 96), None, "multiples of 32"),
        ("ssd300", None, "resnet18", "VGG-16"),
        ("ssd-fast", None, "resnet_18", "Did you mean resnet18"),
        ("ssd-fast", None, "resnet18.nothing", r"Did you mean resnet18\.a1_in1k"),
        ("ssd-fast", None, "", "plain name"),
        ("ssd-fast", None, "vit_tiny_patch16_224", "transformer"),
        ("ssdlite", None, "mobilevit_xxs", "transformer"),
        ("grid", None, "swin_tiny_patch4_window7_224", "convolutional"),
        ("grid", (64, 64), "inception_v3", "64x64"),
    ],
)
def test_what_cannot_be_built_is_explained(name, size, backbone, message):
    with pytest.raises(OptionError, match=message):
        ARCHITECTURES[name].make_spec(LABELS, size, backbone)


def test_the_spec_has_the_backbones_tag_and_normalisation():
    make_spec = ARCHITECTURES["grid"].make_spec
    spec = make_spec(LABELS, None, "tf_efficientnet_lite0")
    assert (spec.backbone, spec.mean, spec.std) == ("tf_efficientnet_lite0.in1k", (127.5,) * 3, (127.5,) * 3)
    assert make_spec(LABELS, None, "mobilenetv4_conv_small") == make_spec(LABELS)


def test_the_stem_ends_at_stride_4():
    network = build("ssd-fast", (64, 64), "resnet10t")
    stem = set(torch.nn.ModuleList(network.stem_layers()).parameters())
    names = {key.split(".")[0] for key, weight in network.stages.model.named_parameters() if weight in stem}
    assert names == {"conv1", "bn1", "layer1"}


@pytest.mark.parametrize(("name", "backbone"), [("ssdlite", None), ("grid", "resnet10t"), ("grid", "mobilenetv2_050")])
def test_the_backbone_starts_as_the_imagenet_model(name, backbone, offline, tmp_path, monkeypatch, caplog):
    torch.manual_seed(0)
    source = timm.create_model(ARCHITECTURES[name].make_spec(LABELS, (64, 64), backbone).backbone).eval()
    for key, tensor in source.state_dict().items():
        if key.endswith(("bias", "running_var")):
            tensor.uniform_(0.1, 1)
    safetensors.torch.save_file(source.state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: str(tmp_path / "model.safetensors"))
    pixels = torch.randn(1, 3, 64, 64)
    found = build(name, (64, 64), backbone, pretrained=True).eval().backbone_layers()[-1](pixels)[-1]
    wanted = source.forward_intermediates(pixels, intermediates_only=True)[-1]
    torch.testing.assert_close(found, wanted, rtol=0, atol=1e-4 * wanted.abs().max().item())
    assert not caplog.text


@pytest.mark.parametrize("name", ["ssd-fast", "ssdlite", "ssd300"])
@pytest.mark.parametrize(
    "backbone", ["hf-hub:timm/resnet18.a1_in1k", "local-dir:.", "resnet18.x/../y", "timm/resnet18"]
)
def test_a_checkpoint_can_name_only_a_registered_backbone(name, backbone, offline, tmp_path):
    spec = replace(ARCHITECTURES[name].make_spec(LABELS), backbone=backbone)
    safetensors.torch.save_file({}, tmp_path / "model.safetensors", spec.to_metadata())
    with pytest.raises(ModelError, match="no backbone named"):
        load_checkpoint(tmp_path / "model.safetensors")


def test_loading_another_backbone_needs_no_network_and_no_random_numbers(offline, tmp_path):
    network = build("ssdlite", (70, 64), "resnet10t").eval()
    save_checkpoint(network, tmp_path / "model.safetensors")
    images, state = torch.randint(256, (1, 64, 70, 3), dtype=torch.uint8), torch.get_rng_state()
    torch.testing.assert_close(load_checkpoint(tmp_path / "model.safetensors")(images), network(images))
    assert torch.equal(torch.get_rng_state(), state)
