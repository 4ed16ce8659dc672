"""From an FP32 graph to one whose body is in half precision. Needs ONNX Runtime, and not torch."""

from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from multibox import ImageError, ModelError, ModelSpec
from multibox.arrays import Pixels
from multibox.backends.onnx_runtime import open_session
from multibox.frames import as_host_frame
from multibox.preprocess import preprocess
from multibox.spec import INPUT_NAME
from multibox_export.calibration import body_nodes
from multibox_export.graph_cleaning import drop_unused_weights
from multibox_export.probe_images import generated_shapes

LARGEST = 65504 / 8  # photos have excited a layer up to 4.4 times as much as generated images did
LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
SUFFIX = ".fp16"


def to_half(model: ModelProto, images: Iterable[Pixels] | None = None, origin: Path = Path("The model")) -> ModelProto:
    """A copy in FP16, but for decoding and whatever could overflow. `images` are RGB, at the input size."""
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    spec = ModelSpec.from_metadata(metadata, origin)
    if spec.precision not in ("fp32", "bf16"):
        raise ModelError(f"{origin} is {spec.precision}, and only FP32 converts to fp16. Use the FP32 ONNX file.")
    if images is None:
        images = (preprocess(as_host_frame(image), spec).image for image in generated_shapes(4))
    model = onnx.shape_inference.infer_shapes(model)  # a copy
    graph = model.graph
    large = {name for name, peak in measure_peaks(model, images, origin).items() if not peak <= LARGEST}
    overflowing = {node.output[0] for node in graph.node if large.intersection((*node.input, *node.output))}
    decoding = {node.output[0] for node in graph.node} - {node.output[0] for node in body_nodes(graph)}
    lower_nodes(graph, keep=decoding | _normalising(graph) | overflowing)
    helper.set_model_props(model, metadata | spec.in_precision("fp16").to_metadata())
    return model


def measure_peaks(model: ModelProto, images: Iterable[Pixels], origin: Path) -> dict[str, float]:
    """The largest magnitude in each float weight and activation of a graph whose types are inferred."""
    floats, probe = _float_names(model.graph), deepcopy(model)
    names = [name for node in model.graph.node for name in node.output if name in floats]
    del probe.graph.output[:], probe.graph.node[:]
    for node in model.graph.node:
        probe.graph.node.append(node)
        for name in filter(floats.__contains__, node.output):  # reduced in the graph: VGG's maps take gigabytes
            probe.graph.node.append(helper.make_node("Abs", [name], [f"{name}.abs"]))
            probe.graph.node.append(helper.make_node("ReduceMax", [f"{name}.abs"], [f"{name}.peak"], keepdims=0))
            probe.graph.output.append(helper.make_tensor_value_info(f"{name}.peak", TensorProto.FLOAT, []))
    session = open_session(probe.SerializeToString(), origin, None, None)
    runs = [session.run(None, {INPUT_NAME: image[None]}) for image in images]
    if not runs:
        raise ImageError(f"There are no images to measure {origin} on. Pass some, or None for generated ones.")
    weights = {one.name: numpy_helper.to_array(one) for one in model.graph.initializer if one.name in floats}
    peaks = {name: float(np.abs(weight).max(initial=0)) for name, weight in weights.items()}
    return peaks | dict(zip(names, np.max(runs, axis=0).tolist(), strict=True))


def lower_nodes(graph: GraphProto, keep: set[str]) -> None:
    """Put every node in FP16 but those whose first output is in `keep`, with casts where the two kinds meet."""
    floats, weights = _float_names(graph), {weight.name: weight for weight in graph.initializer}
    nodes: list[NodeProto] = []
    made = {INPUT_NAME, *weights}

    def provide(name: str, half: bool) -> str:
        wanted, other = (name + SUFFIX, name) if half else (name, name + SUFFIX)
        if wanted not in made:
            if name in weights:
                weights[wanted] = numpy_helper.from_array(numpy_helper.to_array(weights[name]).astype("f2"), wanted)
            else:
                to = TensorProto.FLOAT16 if half else TensorProto.FLOAT
                nodes.append(helper.make_node("Cast", [other], [wanted], f"{wanted}.cast", to=to))
            made.add(wanted)
        return wanted

    for node in map(deepcopy, graph.node):
        half = node.output[0] not in keep and _can_be_half(node, floats)
        for index, name in enumerate(node.input):
            if name in floats:  # Resize's scales are FP32 whatever its image is
                node.input[index] = provide(name, half and not (node.op_type == "Resize" and index))
        if half:
            node.output[:] = [name + SUFFIX if name in floats else name for name in node.output]
            for attribute in node.attribute:
                if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
                    attribute.i = TensorProto.FLOAT16
        nodes.append(node)
        made.update(node.output)
    for output in graph.output:
        provide(output.name, half=False)
    kept = deepcopy(list(weights.values()))
    del graph.node[:], graph.initializer[:], graph.value_info[:]
    graph.node.extend(nodes)
    graph.initializer.extend(kept)
    drop_unused_weights(graph)


def _can_be_half(node: NodeProto, floats: set[str]) -> bool:
    """A node that makes floats from none, such as a constant, has its type in an attribute. Range has no FP16."""
    return node.op_type == "Cast" or (node.op_type != "Range" and not floats.isdisjoint(node.input))


def _float_names(graph: GraphProto) -> set[str]:
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    types |= {weight.name: weight.data_type for weight in graph.initializer}
    return {name for name, kind in types.items() if kind == TensorProto.FLOAT}


def _normalising(graph: GraphProto) -> set[str]:
    """Reductions, whose sums overflow unseen, and on to the next layer: their epsilons and reciprocals underflow."""
    found: set[str] = set()
    for node in graph.node:
        reduces = node.op_type.startswith(("Reduce", "Global")) or node.op_type.endswith("Normalization")
        if (reduces and node.op_type != "BatchNormalization") or (
            node.op_type not in (*LAYERS, "Shape") and found.intersection(node.input)
        ):
            found.update(node.output)
    return found
