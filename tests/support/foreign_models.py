"""Another project's SSD at its smallest, written with no torch."""

import numpy as np
import onnx.parser
from onnx import numpy_helper

GRAPH = """
<ir_version: 7, opset_import: ["": 13]>
ssd (float[1, 3, 16, 16] input_0) => (float[1, 16, 3] scores, float[1, 16, 4] boxes) {
    features = Conv<strides = [4, 4]>(input_0, weights)
    turned = Transpose<perm = [0, 2, 3, 1]>(features)
    shape = Constant<value = int64[3] {1, -1, 7}>()
    rows = Reshape(turned, shape)
    logits, offsets = Split<axis = 2>(rows, widths)
    scores = Softmax<axis = 2>(logits)
    moves = Mul(offsets, variance)
    boxes = Add(moves, priors)
}
"""


def tiny_detectnet():
    """Two classes, in the form that jetson-inference's detectNet takes."""
    model = onnx.parser.parse_model(GRAPH)
    constants = {
        "weights": np.random.RandomState(0).uniform(-0.5, 0.5, (7, 3, 2, 2)).astype(np.float32),
        "widths": np.int64([3, 4]),
        "variance": np.float32(0.02),
        "priors": np.float32([[(x, y, x + 1, y + 1) for y in range(4) for x in range(4)]]) / 4,
    }
    model.graph.initializer.extend(numpy_helper.from_array(np.array(value), name) for name, value in constants.items())
    return model
