"""A model of one convolution, written with no torch, that starts as our exported graphs do."""

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

from multibox.spec import PriorLevel
from support.models import make_spec

GRAPH = """
<ir_version: 8, opset_import: ["": 18]>
tiny (uint8[batch, 48, 64, 3] images) => (float[batch, 1536, 4] offsets, float[batch, 1536, 4] scores) {
    cast = Cast<to = 1>(images)
    planes = Transpose<perm = [0, 3, 1, 2]>(cast)
    centred = Sub(planes, mean)
    normal = Mul(centred, gain)
    %s
    weights = DequantizeLinear(integers, weight_scale)
    features = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(input, weights)
    offsets = Reshape(features, shape)
    scores = Sigmoid(offsets)
}
"""
QUANTISING = "rounded = QuantizeLinear(normal, scale, zero) input = DequantizeLinear(rounded, scale, zero)"


def tiny_onnx(path, precision="fp32", zero_point=None, **changes):
    """`precision` is only what the spec says. With a `zero_point`, the convolution's input is quantised to its type."""
    model = onnx.parser.parse_model(GRAPH % ("input = Identity(normal)" if zero_point is None else QUANTISING))
    constants = {
        "mean": np.float32([124, 116, 104]).reshape(1, 3, 1, 1),
        "gain": np.float32([0.017, 0.018, 0.019]).reshape(1, 3, 1, 1),
        "integers": np.random.default_rng(0).integers(-63, 64, (8, 3, 3, 3), np.int8),
        "weight_scale": np.float32(0.005),
        "shape": np.int64([-1, 1536, 4]),
    }
    if zero_point is not None:
        constants |= {"scale": np.float32(0.0187), "zero": zero_point}
    model.graph.initializer.extend(numpy_helper.from_array(np.array(value), name) for name, value in constants.items())
    spec = make_spec(classes=4, priors=(PriorLevel(24, 32, (2, 2), ((8, 8), (20, 12))),))
    helper.set_model_props(model, spec.changed(precision=precision, **changes).to_metadata())
    onnx.save(model, path)
    return path
