import ctypes
import shutil
import struct
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from multibox.cuda.compiler import compile_cubin
from multibox_train.checkpoints import load_checkpoint
from multibox_train.fused_layers import Depthwise, Pointwise, depthwise_source, fused_layer
from multibox_train.fusion import fuse
from support.cases import noise
from support.models import lively_network

pytest.importorskip("cuda.bindings")
from standins import host_kernels


@pytest.fixture(scope="module")
def host_session():
    """Launches kernels on the host, where a CPU tensor's address will do."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    libraries = {}

    def load(source, name, signature):
        if source not in libraries:
            libraries[source] = ctypes.CDLL(str(host_kernels.compile_library(source, names=[name])))
        return libraries[source], name, signature

    def launch(kernel, grid, threads, *arguments):
        host_kernels.launch(*kernel[:2], grid, 2, struct.pack(kernel[2], *arguments))

    return SimpleNamespace(load=load, launch=launch)


@pytest.mark.parametrize("arch", ["sm75", "sm87", "sm89", "sm90"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_nvrtc_compiles_the_depthwise_kernel(arch, dtype):
    assert b"depthwise" in compile_cubin(depthwise_source(5, dtype), arch)


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize(("side", "stride", "groups"), [(1, 1, 1), (3, 1, 12), (3, 2, 12), (5, 1, 12), (5, 2, 12)])
def test_fused_layers_equal_torch(host_session, side, stride, groups, relu):
    torch.manual_seed(0)
    layer = nn.Conv2d(12, 12, side, stride, side // 2, groups=groups).requires_grad_(False)
    fused = fused_layer(host_session, torch.float32, layer, relu)
    assert isinstance(fused, Pointwise if side == 1 else Depthwise)
    for features in (torch.randn(2, 12, 7, 10), torch.randn(1, 12, 1, 1)):
        torch.testing.assert_close(fused(features), layer(features).relu() if relu else layer(features))


def test_fusing_keeps_the_outputs_and_the_original(each_model):
    network = load_checkpoint(each_model.checkpoint)
    images = torch.from_numpy(noise(1, network.spec.height, network.spec.width, 3))
    fused = fuse(network, lambda layer, relu: nn.Sequential(layer, nn.Threshold(0, 0)) if relu else layer)
    for found, wanted in zip(fused(images), network(images), strict=True):
        torch.testing.assert_close(found, wanted, rtol=0, atol=1e-4 * float(wanted.max() - wanted.min()))
    assert "batch_norm" not in fused.code
    assert not any(isinstance(layer, nn.BatchNorm2d | nn.ReLU) for layer in fused.modules())
    if network.spec.architecture == "ssd-fast":
        assert fused.half()(images)[0].dtype == torch.float16


@pytest.mark.parametrize(
    ("name", "backbone"),
    [
        ("grid", None),
        ("ssdlite", None),
        ("ssd-fast", "tf_efficientnet_lite0"),
        ("grid", "test_convnext"),
        ("grid", "legacy_xception"),  # its maps come from hooks
    ],
)
def test_other_networks_run_on_the_fused_layers(host_session, name, backbone):
    network = lively_network(name, size=(96, 64), backbone=backbone)
    images = torch.from_numpy(noise(1, 64, 96, 3))
    fused = fuse(network, partial(fused_layer, host_session, torch.float32))
    assert {Pointwise, Depthwise} <= set(map(type, fused.modules()))
    for found, wanted in zip(fused(images), network(images), strict=True):
        torch.testing.assert_close(found, wanted, rtol=0, atol=1e-4 * float(wanted.max() - wanted.min()))


class Awkward(nn.Module):
    """A convolution with no bias, one that is used twice, one that pads by reflection, and a branch on a shape."""

    class Branching(nn.Module):
        def forward(self, features):
            return -features if features.shape[2] > 1 else features

    def __init__(self):
        super().__init__()
        shared, reflecting = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 3, padding=1, groups=4, padding_mode="reflect")
        self.layers = nn.Sequential(
            nn.Conv2d(4, 4, 1, bias=False), self.Branching(), shared, nn.ReLU(), shared, reflecting
        )

    def forward(self, features):
        return self.layers(features)


def test_awkward_layers_keep_their_meaning(host_session):
    torch.manual_seed(0)
    network, features = Awkward().requires_grad_(False), torch.randn(1, 4, 5, 5)
    fused = fuse(network, partial(fused_layer, host_session, torch.float32))
    torch.testing.assert_close(fused(features), network(features))
