"""ssd-fast's softmax over edge bins, in a form that OpenVINO runs faster.

Its Softmax takes one row of 16 at a time, on one thread, which is a tenth of an INT8 network's time.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

MAX_LOGIT = 80.0  # in place of subtracting each row's largest: the sums of such exponentials still fit FP32
FEW_CLASSES = 16


def replace_edge_softmax(graph: onnx.GraphProto, classes: int) -> None:
    """Reshape, Softmax, Reshape, MatMul become weighted sums of exponentials over plain sums. Other graphs stay."""
    producers = {node.output[0]: node for node in graph.node}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    chain = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in constants][-1:]
    while 0 < len(chain) < 4 and chain[0].input[0] in producers:
        chain.insert(0, producers[chain[0].input[0]])
    if [node.op_type for node in chain] != ["Reshape", "Softmax", "Reshape", "MatMul"]:
        return
    matrix = numpy_helper.to_array(constants[chain[-1].input[1]])  # [4*BINS,4], from `box_matrix`
    own_edge = np.kron(np.eye(4), np.ones((len(matrix) // 4, 4)))  # a column for each edge and output
    source, ignored = producers[chain[0].input[0]], 0
    if source.op_type == "Slice" and classes <= FEW_CLASSES:  # carrying their logits along is cheaper than a copy
        chain.insert(0, source)
        ignored = classes
    values = {
        "low": -MAX_LOGIT,
        "high": MAX_LOGIT,
        "weights": np.pad(own_edge * np.tile(matrix, 4), ((0, ignored), (0, 0))),
        "ones": np.pad(own_edge, ((0, ignored), (0, 0))),
        "over_edges": np.tile(np.eye(4), (4, 1)),
    }
    graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value, np.float32), f"edges.{name}") for name, value in values.items()
    )
    steps = (
        ("Clip", [chain[0].input[0], "edges.low", "edges.high"], "edges.logits"),
        ("Exp", ["edges.logits"], "edges.exp"),
        ("MatMul", ["edges.exp", "edges.weights"], "edges.weighted"),
        ("MatMul", ["edges.exp", "edges.ones"], "edges.sums"),
        ("Div", ["edges.weighted", "edges.sums"], "edges.expected"),
        ("MatMul", ["edges.expected", "edges.over_edges"], chain[-1].output[0]),
    )
    position = list(graph.node).index(chain[0])
    for node in chain:
        graph.node.remove(node)
    for kind, inputs, output in reversed(steps):
        graph.node.insert(position, helper.make_node(kind, inputs, [output], f"{output}.node"))
