"""What a network's activations look like on real photos, and evening them out so that 8 bits can hold them."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from multibox.arrays import Floats, Pixels
from multibox.backends.onnx_runtime import open_session
from multibox.spec import INPUT_NAME

# These commute with scaling each channel by a positive number.
SCALE_PASSES_THROUGH = ("Add", "MaxPool", "Relu", "Resize")
MAX_GAIN = 4.0  # a channel that these photos leave nearly silent may not be so on others


class Activations(NamedTuple):
    """One tensor's, for each photo and channel: [N,C]."""

    lowest: Floats
    highest: Floats
    mean: Floats

    def range(self, share: float) -> tuple[np.float32, np.float32]:
        """What holds every value of this share of the photos."""
        extremes = np.quantile(self.lowest.min(axis=1), 1 - share), np.quantile(self.highest.max(axis=1), share)
        return np.float32(extremes[0]), np.float32(extremes[1])


def body_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The convolutions, and whatever leads to one. The rest decodes boxes and scores."""
    needed, body = set[str](), []
    for node in reversed(graph.node):
        if node.op_type == "Conv" or needed.intersection(node.output):
            needed.update(node.input)
            body.append(node)
    return body[::-1]


def observe(
    model: onnx.ModelProto, tensors: Iterable[str], images: Iterable[Pixels], threads: int | None
) -> dict[str, Activations]:
    """`tensors` name feature maps, and `images` are RGB at the input size."""
    probe, names = onnx.ModelProto(), sorted(set(tensors))
    probe.CopyFrom(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = open_session(probe.SerializeToString(), Path("the model"), None, threads)
    seen: dict[str, list[Floats]] = {name: [] for name in names}
    for image in images:
        for name, values in zip(names, session.run(names, {INPUT_NAME: image[None]}), strict=True):
            channels = values.reshape(values.shape[1], -1)
            seen[name].append(np.stack((channels.min(axis=1), channels.max(axis=1), channels.mean(axis=1))))
    return {name: Activations(*np.stack(rows, axis=1)) for name, rows in seen.items()}


def equalise(model: onnx.ModelProto, activations: dict[str, Activations]) -> None:
    """Raise quiet channels towards the loud ones that set a tensor's scale. The network's function stays the same.

    The convolutions that write a channel multiply it, and those that read it divide. Half of the difference moves to
    their weights, as in Xiao et al., "SmoothQuant" (2023). Both arguments are changed.
    """
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}

    def scale(name: str, gains: Floats) -> None:
        weights[name].CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights[name]) * gains, name))

    for tensors, writers, readers in _rescalable_groups(graph):
        if not (observed := [activations[name] for name in tensors if name in activations]):
            continue
        peaks = np.max([np.maximum(one.highest, -one.lowest).max(axis=0) for one in observed], axis=0)
        gains = np.sqrt(max(peaks.max(), 1e-12) / np.maximum(peaks, 1e-12)).clip(1, MAX_GAIN).astype(np.float32)
        for node in writers:
            scale(node.input[1], gains[:, None, None, None])
            for bias in node.input[2:]:
                scale(bias, gains)
        for node in readers:
            scale(node.input[1], by_input_channel(np.reciprocal(gains), weights[node.input[1]])[..., None, None])
        for name in tensors & activations.keys():
            activations[name] = Activations(*(part * gains for part in activations[name]))


def by_input_channel(values: Floats, weight: onnx.TensorProto) -> Floats:
    """[C] values of a convolution's input, laid out as its weight's first two axes, whatever its groups."""
    by_group = values.reshape(-1, weight.dims[1])
    return by_group.repeat(weight.dims[0] // len(by_group), axis=0)


def _rescalable_groups(
    graph: onnx.GraphProto,
) -> Iterable[tuple[set[str], list[onnx.NodeProto], list[onnx.NodeProto]]]:
    """Tensors that must share their gains, with the convolutions that write and read them, where nothing else does."""
    groups: dict[str, set[str]] = {}
    for node in graph.node:
        joined = {node.output[0]}
        if node.op_type in SCALE_PASSES_THROUGH:
            joined.update(node.input[: 2 if node.op_type == "Add" else 1])
        group = set[str]().union(*(groups.get(name, {name}) for name in joined))
        groups.update(dict.fromkeys(group, group))
    uses = [name for node in graph.node for name in node.input]
    own_weights = {tensor.name for tensor in graph.initializer if uses.count(tensor.name) == 1}
    for group in {id(group): group for group in groups.values()}.values():
        writers = [node for node in graph.node if node.output[0] in group]
        readers = [node for node in graph.node if group.intersection(node.input)]
        convolutions = [[node for node in nodes if node.op_type == "Conv"] for nodes in (writers, readers)]
        if (
            len(writers) == len(group)
            and all(node.op_type in ("Conv", *SCALE_PASSES_THROUGH) for node in writers + readers)
            and all(own_weights.issuperset(node.input[1:]) for nodes in convolutions for node in nodes)
        ):
            yield group, convolutions[0], convolutions[1]
