"""INT8 graphs from one calibration, made with ONNX Runtime's quantiser."""

import math
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
from onnx import numpy_helper

from multibox import ModelSpec
from multibox.arrays import Floats, Pixels
from multibox.backends.onnx_runtime import open_session
from multibox.extras import require
from multibox.spec import INPUT_NAME, OUTPUT_NAMES
from multibox_export.calibration import body_nodes, by_input_channel, equalise, observe
from multibox_export.edge_softmax import replace_edge_softmax
from multibox_export.graph_cleaning import drop_unused_weights

Form = Literal["int8", "int8-tensorrt"]
SENSITIVITY_IMAGES = 16
PRODUCTS_A_VALUE = 100  # roughly, what a CPU multiplies in the time that it reads or writes one
UNCLIPPED_SHARES = (0.5, 0.85, 1.0)  # of the photos. A narrower range has finer steps, and which wins differs by model


class Quantiser:
    """Calibrated on `images`, RGB at the input size. The heads' outputs stay float, so they share no scale."""

    def __init__(
        self, model: onnx.ModelProto, spec: ModelSpec, images: Sequence[Pixels], threads: int | None = None
    ) -> None:
        self._model = onnx.shape_inference.infer_shapes(model)
        self._spec, self._images, self._threads = spec, images, threads
        body = body_nodes(self._model.graph)
        constants = {tensor.name for tensor in self._model.graph.initializer}
        self._convolutions = {node.name: node for node in body if node.op_type == "Conv"}
        # ONNX Runtime runs a convolution in integers only if its output is quantised, as a sum's terms then are.
        self._sums = [node for node in body if node.op_type == "Add" and constants.isdisjoint(node.input)]
        tensors = [node.input[0] for node in self._convolutions.values()]
        tensors += [name for node in self._sums for name in (*node.input, *node.output)]
        self._activations = observe(self._model, tensors, images, threads)
        equalise(self._model, self._activations)
        self._exact = self._outputs(self._model)
        self._share = min(UNCLIPPED_SHARES, key=partial(self._distortion, list(self._convolutions)))

    def quantise(self, form: Form, in_float: Collection[str] = ()) -> onnx.ModelProto:
        """`in_float` names the convolutions to leave as they are."""
        layers = [name for name in self._convolutions if name not in in_float]
        protected = {self._convolutions[layer].input[0] for layer in in_float}
        sums = [node.name for node in self._sums if form == "int8" and protected.isdisjoint(node.output)]
        model = self._with_integers(layers + sums, form, self._share)
        # They read their inputs unrounded. Between Q/DQ pairs, ONNX Runtime would also quantise them, and coarsely.
        for node in model.graph.node:
            if node.name in in_float:
                node.input[0] = self._convolutions[node.name].input[0]
        if form == "int8" and self._spec.architecture == "ssd-fast":
            replace_edge_softmax(model.graph, len(self._spec.labels))
        drop_unused_weights(model.graph)
        onnx.helper.set_model_props(model, self._spec.in_precision(form).to_metadata())
        return model

    @property
    def layers(self) -> list[str]:
        return list(self._convolutions)

    def best_in_float(self) -> list[int]:
        """Places in `layers`, by how much quantising each alone distorts the outputs, for the time that it saves."""
        graph = self._model.graph
        shapes = {one.name: [axis.dim_value for axis in one.type.tensor_type.shape.dim] for one in graph.value_info}
        shapes |= {tensor.name: list(tensor.dims) for tensor in graph.initializer}
        work = []
        for node in self._convolutions.values():
            inputs, weights, outputs = (math.prod(shapes[name][1:]) for name in (*node.input[:2], node.output[0]))
            work.append(inputs + outputs + outputs * weights / PRODUCTS_A_VALUE)
        distortions = np.array([self._distortion([layer], self._share) for layer in self.layers])
        # With the mean added, a layer is not chosen merely for being tiny.
        return list(np.argsort(-distortions / (np.array(work) + np.mean(work) + 1), kind="stable").tolist())

    def _distortion(self, layers: list[str], share: float) -> float:
        """How far the likely objects' boxes and scores move."""
        offsets, scores = self._exact
        other_offsets, other_scores = self._outputs(self._with_integers(layers, "int8", share))
        shift = scores.max(axis=2, keepdims=True) * self._spec.variances[0] * (other_offsets - offsets)  # in priors
        return float(np.square(shift).sum() + np.square(other_scores - scores).sum())

    def _outputs(self, model: onnx.ModelProto) -> list[Floats]:
        session = open_session(model.SerializeToString(), Path("the model"), None, self._threads)
        images = self._images[:: -(-len(self._images) // SENSITIVITY_IMAGES)]
        return list(session.run(OUTPUT_NAMES, {INPUT_NAME: np.stack(images)}))

    def _with_integers(self, nodes: list[str], form: Form, share: float) -> onnx.ModelProto:
        tools = require("onnxruntime.quantization", "cpu")
        for_cpu, model = form == "int8", onnx.ModelProto()
        model.CopyFrom(self._model)
        tools.quant_utils.add_infer_metadata(model)  # its shapes are known, which saves a trip through a file
        ranges = {name: activations.range(share) for name, activations in self._activations.items()}
        quantiser = tools.QDQQuantizer(
            model,
            per_channel=True,
            reduce_range=for_cpu,  # 7-bit weights: without VNNI, x86 adds pairs of products in 16 bits, and saturates
            weight_qType=tools.QuantType.QInt8,
            activation_qType=tools.QuantType.QUInt8 if for_cpu else tools.QuantType.QInt8,
            tensors_range=tools.calibrate.TensorsData(tools.CalibrationMethod.MinMax, ranges),
            nodes_to_quantize=nodes,
            nodes_to_exclude=[],
            op_types_to_quantize=["Conv", "Add"],
            extra_options={
                "ActivationSymmetric": not for_cpu,  # TensorRT takes no zero point
                "OpTypesToExcludeOutputQuantization": ["Conv"],
                "QuantizeBias": False,
            },
        )
        quantiser.quantize_model()
        quantiser.model.topological_sort()
        self._correct_biases(model.graph)
        return model

    def _correct_biases(self, graph: onnx.GraphProto) -> None:
        """Take out the constant part of each layer's rounding error: Nagel et al., "Data-Free Quantization" (2019)."""
        exact, stored = ({one.name: one for one in source.initializer} for source in (self._model.graph, graph))
        dequantised = {node.output[0]: node for node in graph.node if node.op_type == "DequantizeLinear"}
        for node in graph.node:
            if node.op_type == "Conv" and node.input[1] in dequantised:
                source, weight, *bias = self._convolutions[node.name].input
                integers, steps = (numpy_helper.to_array(stored[name]) for name in dequantised[node.input[1]].input[:2])
                error = (numpy_helper.to_array(exact[weight]) - integers * steps[:, None, None, None]).sum(axis=(2, 3))
                shift = (error * by_input_channel(self._activations[source].mean.mean(axis=0), exact[weight])).sum(1)
                corrected = shift + sum(numpy_helper.to_array(exact[name]) for name in bias)
                graph.initializer.append(
                    numpy_helper.from_array(corrected.astype(np.float32), f"{node.name}.corrected")
                )
                node.input[2:] = [graph.initializer[-1].name]
