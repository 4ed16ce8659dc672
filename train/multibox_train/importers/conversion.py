"""From another project's state dict to one of our networks."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from multibox.errors import ModelError, OptionError
from multibox.ordering import natural_order
from multibox.outputs import StrPath
from multibox.spec import MAX_CLASSES, ModelSpec
from multibox_train.architectures import ARCHITECTURES
from multibox_train.importers.labels import read_labels
from multibox_train.importers.sources import SOURCES, Source
from multibox_train.importers.state_dicts import SAVE_LINE, read_tensors
from multibox_train.models.network import Network

COUNTERS = ("num_batches_tracked", "total_ops", "total_params")  # batch normalisation's and a profiler's
SUPPORTED = f"multibox imports {', '.join(one.name for one in SOURCES)}, and ONNX files with detectNet's outputs."


class Converted(NamedTuple):
    source: str
    network: Network


def convert(path: Path, labels: StrPath | None, size: tuple[int, int] | None = None, **changes: object) -> Converted:
    """The network on the CPU, in evaluation mode. `changes` replace fields of the spec that its source implies."""
    source, tensors = _recognise(read_tensors(path), path)
    count = _class_count(source, tensors, path)
    usual, names = _fit(source, tensors, count, path)
    if sum(tensor.numel() for tensor in tensors.values()) > path.stat().st_size:  # views can repeat one number
        raise _altered(source, path, "its tensors have more numbers than the file has bytes")
    if size is None and source.any_size:
        raise OptionError(
            f"{path} is {source.name}, which does not record its input size. Give --size: 300, unless it was trained "
            f"with another --resolution.{' Give --labels too.' * (labels is None)}"
        )
    if size and (size[0] != size[1] if source.any_size else size != (usual.width, usual.height)):
        sizes = "square inputs" if source.any_size else f"{usual.width}x{usual.height}"
        raise OptionError(f"{path} is {source.name}, which trains only on {sizes}, not {size[0]}x{size[1]}.")
    architecture = ARCHITECTURES[source.architecture]
    spec = source.adjust(architecture.make_spec(read_labels(labels, count, path), size, usual.backbone))
    with torch.random.fork_rng(devices=[]):
        network = architecture.network(spec.changed(**changes), False).eval().requires_grad_(False)
    ours = network.state_dict()
    for name, their_name in names.items():
        if not ours[name].copy_(tensors[their_name].reshape(ours[name].shape)).isfinite().all():
            raise ModelError(f"{their_name} in {path} is NaN or infinite: its training diverged. Use an earlier epoch.")
    return Converted(source.name, network)


def _recognise(tensors: Mapping[str, Tensor], path: Path) -> tuple[Source, dict[str, Tensor]]:
    """Whatever stands before a marker is a wrapper's: a training checkpoint's key, DataParallel's "module."."""
    found = [
        (source, key.removesuffix(source.marker))
        for source in SOURCES
        for key in tensors
        if f".{key}".endswith(f".{source.marker}")
    ]
    if not found:
        raise ModelError(f"{path} holds no SSD that multibox knows. {SUPPORTED}")
    if len(found) > 1:
        places = " and ".join(ascii(prefix.rstrip(".")) for _, prefix in found[:3])
        raise ModelError(f"{path} holds several models, under {places}. Save the one that you want: {SAVE_LINE}")
    source, prefix = found[0]
    own = {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
    own = {key: tensor for key, tensor in own.items() if not key.endswith(COUNTERS)}
    for key, tensor in own.items():
        plain = (
            tensor.is_floating_point() and tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_nested)
        )
        if not (plain and tensor.ndim and key.startswith(tuple(source.layers))):
            raise _altered(source, path, f"it has no place for {key!a}")
    return source, own


def _class_count(source: Source, tensors: Mapping[str, Tensor], path: Path) -> int:
    """A cell's prior has four offsets, and a logit for each class and for the background."""
    groups = _grouped(tensors, source.layers)
    offsets, logits = (
        len(tensors[groups[head][-1]]) if groups[head] else 0 for head in ("localisation.", "confidence.")
    )
    if not 1 <= (count := 4 * logits // max(offsets, 1) - 1) <= MAX_CLASSES:
        raise _altered(source, path, f"its head does not have from 1 to {MAX_CLASSES:,} classes")
    return count


def _fit(source: Source, tensors: Mapping[str, Tensor], count: int, path: Path) -> tuple[ModelSpec, dict[str, str]]:
    """The spec, at the usual size, of the backbone whose shapes all agree, and their key for each of ours."""
    architecture, theirs, misfits = ARCHITECTURES[source.architecture], _grouped(tensors, source.layers), []
    for backbone in source.backbones:
        spec = architecture.make_spec(("",) * count, None, backbone)
        with torch.device("meta"):
            wanted = architecture.network(spec, False).state_dict()
        keys = (key for key in wanted if not key.endswith(COUNTERS))
        ours = _grouped(keys, {group: group for group in theirs})
        if uneven := [group for group in ours if len(ours[group]) != len(theirs[group])]:
            starts = " and ".join(start for start, group in source.layers.items() if group == uneven[0])
            raise _altered(
                source, path, f"it has {len(theirs[uneven[0]])} tensors in {starts}, not {len(ours[uneven[0]])}"
            )
        names = {key: other for group in ours for key, other in zip(ours[group], theirs[group], strict=True)}
        misfits.append([other for key, other in names.items() if _sides(wanted[key]) != _sides(tensors[other])])
        if not misfits[-1]:
            return spec, names
    key = min(misfits, key=len)[0]
    raise _altered(source, path, f"{key!a} has the shape {list(tensors[key].shape)}")


def _grouped(keys: Iterable[str], groups: Mapping[str, str]) -> dict[str, list[str]]:
    """Keys by the group of the first entry that they start with, in the entries' order and then the layers'."""
    left, grouped = sorted(keys, key=natural_order), {group: list[str]() for group in groups.values()}
    for start, group in groups.items():
        grouped[group] += [key for key in left if key.startswith(start)]
        left = [key for key in left if not key.startswith(start)]
    return grouped


def _sides(tensor: Tensor) -> list[int]:
    return [side for side in tensor.shape if side != 1]


def _altered(source: Source, path: Path, reason: str) -> ModelError:
    return ModelError(f"{path} resembles {source.name}, but {reason}. {SUPPORTED}")
