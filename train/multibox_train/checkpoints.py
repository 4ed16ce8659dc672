"""Checkpoints: weights in safetensors, which holds no code, with the spec in its metadata."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch.overrides import TorchFunctionMode

from multibox.errors import ModelError
from multibox.interruption import deferring_stop
from multibox.model_files import is_pretrained, model_kind, read_checkpoint_spec
from multibox.outputs import StrPath, write_atomically
from multibox.spec import ModelSpec
from multibox_train.architectures import ARCHITECTURES, Architecture
from multibox_train.importers.pretrained import pretrained_network
from multibox_train.models.network import Network


def save_checkpoint(network: Network, path: Path) -> None:
    weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    with deferring_stop():
        write_atomically(path, safetensors.torch.save(weights, network.spec.to_metadata()))


def load_checkpoint(path: StrPath) -> Network:
    """The network on the CPU, in evaluation mode. `path` may also be a name such as "torchvision:ssd300"."""
    model_kind(path := Path(path), "checkpoint")
    if is_pretrained(path):
        return pretrained_network(path)
    spec = read_checkpoint_spec(path)
    architecture = checked_architecture(spec, path)
    try:
        with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random numbers
            network = architecture.network(spec, False)
        network.load_weights(safetensors.torch.load_file(path))
    except (RuntimeError, ValueError, TypeError, SafetensorError) as error:
        raise _misfit(path, " ".join(str(error).split())[:300]) from error
    if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
        raise ModelError(f"{path} holds weights that are NaN or infinite, so it would find nothing. Train it again.")
    return network.eval().requires_grad_(False)


def checked_architecture(spec: ModelSpec, path: Path) -> Architecture:
    """The one that a file's spec names, once we know that the network can be built, in memory of the file's order."""
    if spec.architecture not in ARCHITECTURES:
        raise ModelError(f"{path} holds a {spec.architecture!r} model, which this multibox lacks. Upgrade multibox.")
    architecture = ARCHITECTURES[spec.architecture]
    try:
        expected = architecture.make_spec(spec.labels, (spec.width, spec.height), spec.backbone)
        if _grids(spec) != _grids(expected):
            raise ValueError(f"its priors are not on the maps of {spec.architecture} at {spec.width}x{spec.height}.")
        with torch.random.fork_rng(devices=[]), _WithoutWeights():
            count = sum(weight.numel() for weight in architecture.network(spec, False).parameters())
    except ValueError as error:
        raise ModelError(f"{path} describes a model that cannot be built here: {error}") from error
    if count > (size := path.stat().st_size):
        raise _misfit(path, f"that has {count:,} weights, and the file only {size:,} bytes")
    return architecture


def _grids(spec: ModelSpec) -> list[tuple[int, int, int]]:
    return [(level.rows, level.columns, len(level.sizes)) for level in spec.priors]


def _misfit(path: Path, reason: str) -> ModelError:
    return ModelError(f"The weights in {path} do not fit its spec ({reason}). Write it again.")


class _WithoutWeights(TorchFunctionMode):
    """Layers make their weights with `torch.empty`, and get only shapes. Constants that a network reads stay real."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return func(*args, **(kwargs or {}) | ({"device": "meta"} if func is torch.empty else {}))
