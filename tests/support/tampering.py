"""Small, deliberate damage to an ONNX file."""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper


def tampered_onnx(source, out, tamper):
    model = onnx.load(source)
    tamper(model)
    onnx.save(model, out)
    return out


def with_scaled_weight(model):
    """One filter of a middle layer, by 2%."""
    name = [node for node in model.graph.node if node.op_type == "Conv"][3].input[1]
    weight = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    values = numpy_helper.to_array(weight).copy()
    values[np.abs(values).sum(axis=(1, 2, 3)).argmax()] *= 1.02
    weight.CopyFrom(numpy_helper.from_array(values, name))


def with_swapped_channels(model):
    cast = next(node for node in model.graph.node if node.op_type == "Cast")
    model.graph.initializer.append(numpy_helper.from_array(np.array([2, 1, 0]), "reversed"))
    cast.input[0] = "swapped"
    model.graph.node.insert(0, helper.make_node("Gather", ["images", "reversed"], ["swapped"], axis=3))


def with_spec(change):
    def tamper(model):
        spec = json.loads(model.metadata_props[0].value)
        change(spec)
        model.metadata_props[0].value = json.dumps(spec)

    return tamper


@with_spec
def with_wider_prior(spec):
    spec["priors"][-1]["sizes"][0][0] += 1
