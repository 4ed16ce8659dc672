"""The other heads, other backbones and fitted priors, from a checkpoint to each form that runs."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from multibox_export.engines import build_engine_file
from multibox_export.loading import open_model, open_reference
from multibox_export.onnx_export import export_onnx
from multibox_export.parity import compare
from multibox_train.checkpoints import load_checkpoint, save_checkpoint
from multibox_train.prior_fitting import fit_priors
from multibox_train.torch_backend import TorchBackend
from multibox_train.torch_executor import open_on_gpu
from support.cases import noise
from support.models import lively_network

VARIANTS = {
    "grid": ("grid", (160, 96), None),
    "ssdlite with fitted priors": ("ssdlite", (200, 130), None),
    "ssd512": ("ssd512", (300, 268), None),
    "same padding": ("ssd-fast", (160, 96), "tf_mobilenetv3_small_minimal_100"),
    "layer norm": ("grid", (160, 96), "test_convnext"),
}


@pytest.fixture(scope="module", params=VARIANTS)
def variant(request, tmp_path_factory):
    name, size, backbone = VARIANTS[request.param]
    folder, network = tmp_path_factory.mktemp(name), lively_network(name, size=size, backbone=backbone)
    if name == "ssdlite":
        default, network.spec = network.spec, fit_priors(network.spec, np.array([[15, 15]], np.float32))
        assert network.spec != default
    files = SimpleNamespace(checkpoint=folder / "model.safetensors", onnx=folder / "model.onnx", spec=network.spec)
    save_checkpoint(network, files.checkpoint)
    export_onnx(files.checkpoint, files.onnx)
    return files


def assert_parity(variant, model, device=None):
    with closing(open_model(model, device=device)) as candidate:
        assert candidate.spec == variant.spec
        report = compare(open_reference(variant.checkpoint), candidate)
    assert report.first_difference is None
    assert report.detections >= 8


def test_onnx_runtime(variant):
    assert_parity(variant, variant.onnx, "cpu")


def test_tensorrt_rtx_builds_it(rtx, variant, tmp_path):
    build_engine_file(variant.onnx, tmp_path / "model.engine", arch="sm86")
    assert (tmp_path / "model.engine").stat().st_size > variant.onnx.stat().st_size / 2


def test_a_tensorrt_engine(real_gpu, tensorrt, variant, tmp_path):
    build_engine_file(variant.onnx, tmp_path / "model.engine")
    assert_parity(variant, tmp_path / "model.engine")


def test_the_torch_executor(real_gpu, variant):
    assert_parity(variant, variant.checkpoint, "cuda")


def test_the_torch_executor_in_half_precision(real_gpu, variant):
    network, images = load_checkpoint(variant.checkpoint), noise(2, variant.spec.height, variant.spec.width, 3)
    with closing(open_on_gpu(network, torch.device("cuda:0"), "fp16")) as half:
        for found, wanted in zip(half.infer(images), TorchBackend(network).infer(images), strict=True):
            assert 0 < np.abs(found - wanted).mean() < 0.01 * np.ptp(wanted)
