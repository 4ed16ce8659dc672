"""Checkpoints: weights in safetensors, which holds no code, with the spec in its metadata."""

from pathlib import Path

import safetensors.torch
import torch

from multibox.errors import ModelError
from multibox.model_files import is_pretrained, model_kind, read_checkpoint_spec
from multibox.outputs import StrPath, write_atomically
from multibox_train.architectures import ARCHITECTURES
from multibox_train.importers.pretrained import pretrained_network
from multibox_train.models.network import Network


def save_checkpoint(network: Network, path: Path) -> None:
    weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    write_atomically(path, safetensors.torch.save(weights, network.spec.to_metadata()))


def load_checkpoint(path: StrPath) -> Network:
    """The network on the CPU, in evaluation mode. `path` may also be a name such as "torchvision:ssd300"."""
    model_kind(path := Path(path), "checkpoint")
    if is_pretrained(path):
        return pretrained_network(path)
    spec = read_checkpoint_spec(path)
    if spec.architecture not in ARCHITECTURES:
        raise ModelError(f"{path} holds a {spec.architecture!r} model, which this multibox lacks. Upgrade multibox.")
    architecture = ARCHITECTURES[spec.architecture]
    try:
        expected = architecture.make_spec(spec.labels, (spec.width, spec.height), spec.backbone)
    except ValueError as error:
        raise ModelError(f"{path} describes a model that cannot be built here: {error}") from error
    spec.check_tensors(expected.tensor_shapes, path)
    try:
        with torch.random.fork_rng(devices=[]):  # loading must not move the caller's random numbers
            network = architecture.network(spec, False)
        network.load_weights(safetensors.torch.load_file(path))
    except (RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split())[:300]
        raise ModelError(f"The weights in {path} do not fit its spec ({reason}). Write it again.") from error
    if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
        raise ModelError(f"{path} holds weights that are NaN or infinite, so it would find nothing. Train it again.")
    return network.eval().requires_grad_(False)
