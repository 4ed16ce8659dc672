"""Every backend against PyTorch on the CPU. With no GPU, TensorRT and the driver are stand-ins."""

from contextlib import closing

import cv2
import numpy as np
import pytest
import torch

from multibox import Detector
from multibox.backends.onnx_runtime import has_cuda_provider
from multibox_export.engines import build_engine_file
from multibox_export.loading import open_model, open_reference
from multibox_export.parity import compare
from multibox_export.probe_images import generated_images
from multibox_train.checkpoints import load_checkpoint
from multibox_train.torch_backend import TorchBackend
from multibox_train.torch_executor import open_on_gpu
from support.cases import assert_same_detections


def assert_parity(checkpoint, candidate):
    with closing(candidate):
        report = compare(open_reference(checkpoint), candidate)
    assert report.first_difference is None
    assert report.detections >= 8


def test_onnx_runtime(each_model):
    assert_parity(each_model.checkpoint, open_model(each_model.onnx, device="cpu"))


def test_a_tensorrt_engine(tensorrt, each_model, tmp_path):
    build_engine_file(each_model.onnx, tmp_path / "model.engine", max_batch=2)
    assert_parity(each_model.checkpoint, open_model(tmp_path / "model.engine"))


def test_an_onnx_file_goes_to_tensorrt_and_takes_device_frames(tensorrt, fast):
    frames = list(generated_images())
    expected = Detector(open_reference(fast.checkpoint), score=0.2).batch(frames)
    with Detector(fast.onnx, score=0.2) as detector:
        assert detector.backend.name == "tensorrt"
        for found, wanted in zip(detector.batch(map(tensorrt.put, frames)), expected, strict=True):
            assert_same_detections(found, wanted, pixels=0.1, score=1e-4)
    assert sum(map(len, expected))


def test_the_torch_executor(real_gpu, each_model):
    assert_parity(each_model.checkpoint, open_model(each_model.checkpoint, device="cuda"))


def test_torch_on_cuda_with_host_arrays(real_gpu, each_model):
    assert_parity(each_model.checkpoint, TorchBackend(load_checkpoint(each_model.checkpoint).cuda()))


def test_onnx_runtime_on_cuda(real_gpu, each_model):
    if not has_cuda_provider():
        pytest.skip("needs onnxruntime-gpu")
    assert_parity(each_model.checkpoint, open_model(each_model.onnx, "onnxruntime", "cuda"))


def batch_for(spec):
    return np.stack([cv2.resize(image, (spec.width, spec.height)) for image in generated_images()][:2])


def test_the_torch_executor_in_half_precision(real_gpu, each_model):
    network = load_checkpoint(each_model.checkpoint)
    images = batch_for(network.spec)
    with closing(open_on_gpu(network, torch.device("cuda:0"), "fp16")) as half:
        for found, wanted in zip(half.infer(images), TorchBackend(network).infer(images), strict=True):
            assert 0 < np.abs(found - wanted).max() < 0.05 * np.ptp(wanted)
