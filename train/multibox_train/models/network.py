"""What every network has in common: its input, its normalisation and its outputs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from multibox.spec import ModelSpec

OFFSETS = (0, 1, 2, 3)


class Predictor(NamedTuple):
    """A head's last convolution, whose channels are `outputs` for each prior of a cell in turn.

    An output is a class's name, or a number for one that belongs to no class: an offset, objectness, the background.
    """

    layer: nn.Conv2d
    outputs: tuple[int | str, ...]


class Network(nn.Module):
    """Subclasses give `predict` and `activate`, and name their predictors and their pretrained layers."""

    mean: Tensor
    gain: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("mean", torch.tensor(spec.mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("gain", 1 / torch.tensor(spec.std).view(1, 3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """uint8 RGB [B,H,W,3] to offsets [B,P,4] and foreground scores [B,P,C]."""
        boxes, logits = self.predict(self.normalise(images))
        return self.as_offsets(boxes), self.activate(logits.float())

    def normalise(self, images: Tensor) -> Tensor:
        # The cast comes first: TensorRT cannot transpose uint8.
        return (images.type_as(self.mean).permute(0, 3, 1, 2) - self.mean) * self.gain

    def predict(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Normalised [B,3,H,W] to what the loss takes: each prior's box, by default as offsets [B,P,4], and logits."""
        raise NotImplementedError

    def as_offsets(self, boxes: Tensor) -> Tensor:
        return boxes

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        self.load_state_dict(weights)

    def activate(self, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def predictors(self, level: int) -> list[Predictor]:
        """The layers that give the outputs for one of the spec's levels of priors."""
        raise NotImplementedError

    def backbone_layers(self) -> list[nn.Module]:
        """The layers that start from ImageNet weights."""
        raise NotImplementedError

    def stem_layers(self) -> list[nn.Module]:
        """The first of those: general enough to leave as they are, and the costliest to train."""
        raise NotImplementedError


def rows_by_prior(maps: Sequence[Tensor], width: int) -> Tensor:
    """Prediction maps [B,A*width,H,W] to [B,P,width], in the priors' order."""
    return torch.unflatten(torch.cat([level.permute(0, 2, 3, 1).flatten(1) for level in maps], dim=1), 1, (-1, width))


def copy_leading_weights(layers: Iterable[nn.Module], sources: Iterable[nn.Module]) -> None:
    """Copy tensors in order for as long as their shapes agree: between two layouts, or two cuts, of one backbone."""
    ours, theirs = (nn.ModuleList(group).state_dict().values() for group in (layers, sources))
    for tensor, source in zip(ours, theirs, strict=False):
        if tensor.shape != source.shape:
            return
        tensor.copy_(source)
