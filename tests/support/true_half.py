"""A backend that rounds every FP16 tensor to half precision. ONNX Runtime's CPU provider computes them in FP32."""

from pathlib import Path

import numpy as np
import torch
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from torch.nn import functional as F

from multibox.model_files import parse_onnx


def _through_torch(function, *arrays):
    """Sums in FP32 and rounds the result, as tensor cores do."""
    tensors = [None if array is None else torch.from_numpy(array.astype(np.float32)) for array in arrays]
    return (function(*tensors).numpy().astype(arrays[0].dtype),)


class Conv(OpRun):
    def _run(self, x, w, b=None, *, strides, pads, dilations, group, **_):
        assert pads[:2] == pads[2:]
        return _through_torch(lambda *tensors: F.conv2d(*tensors, strides, pads[:2], dilations, group), x, w, b)


class MaxPool(OpRun):
    def _run(self, x, *, kernel_shape, strides, pads, ceil_mode, **_):
        return _through_torch(lambda x: F.max_pool2d(x, kernel_shape, strides, pads[:2], ceil_mode=bool(ceil_mode)), x)


class Resize(OpRun):
    def _run(self, x, roi, scales, sizes=None, *, mode, **_):
        assert mode == "nearest"
        size = (x.shape[2:] * scales[2:] if sizes is None else sizes[2:]).astype(int).tolist()
        return _through_torch(lambda x: F.interpolate(x, size), x)


class ReduceL2(OpRun):
    """As ONNX's function body defines it, with the squares and their sum in the input's type."""

    def _run(self, x, axes, *, keepdims, **_):
        return (np.sqrt(np.square(x).sum(tuple(axes), np.float32, keepdims=bool(keepdims)).astype(x.dtype)),)


class TrueHalfBackend:
    name, device, threads = "true half", "cpu", 1

    def __init__(self, model):
        self.spec = parse_onnx(model.SerializeToString(), Path("model.onnx"))[1]
        self._evaluator = ReferenceEvaluator(model, new_ops=[Conv, MaxPool, ReduceL2, Resize])

    def infer(self, images):
        with np.errstate(all="ignore"):
            return tuple(self._evaluator.run(None, {"images": images}))

    def close(self):
        pass
