"""What the classic models share: the default boxes, extra layers and head of Liu et al., "SSD" (2016)."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F

from multibox.errors import OptionError
from multibox.spec import MAX_SIDE
from multibox_train.models.network import OFFSETS, Network, Predictor, rows_by_prior

BACKGROUND = 0


class Auxiliary(NamedTuple):
    """One of figure 2's extra feature layers: a 1x1 convolution to half of `channels`, then the one described."""

    channels: int
    kernel: int
    stride: int
    padding: int

    def output_side(self, side: int) -> int:
        return (side + 2 * self.padding - self.kernel) // self.stride + 1

    def block(self, inputs: int) -> nn.Sequential:
        return nn.Sequential(
            nn.Conv2d(inputs, self.channels // 2, 1),
            nn.ReLU(True),
            nn.Conv2d(self.channels // 2, self.channels, self.kernel, self.stride, self.padding),
            nn.ReLU(True),
        )


def checked_size(architecture: str, size: tuple[int, int], least: int) -> tuple[int, int]:
    if not least <= min(size) <= max(size) <= MAX_SIDE:
        raise OptionError(f"{architecture}'s sides are from {least} to {MAX_SIDE}, not {size[0]}x{size[1]}.")
    return size


def default_boxes(
    scale: float, next_scale: float, aspect_ratios: Sequence[float], size: tuple[int, int]
) -> tuple[tuple[float, float], ...]:
    """Section 2.2, "Choosing scales and aspect ratios for default boxes": one cell's (width, height), in pixels."""
    between = math.sqrt(scale * next_scale)
    boxes = [(scale, scale), (between, between)]
    for stretch in map(math.sqrt, aspect_ratios):
        boxes += [(scale * stretch, scale / stretch), (scale / stretch, scale * stretch)]
    return tuple((min(width, size[0]), min(height, size[1])) for width, height in boxes)


class Ssd(Network):
    """Subclasses give `feature_maps`, and call `add_head`. Logits are the background's, then one a class."""

    def add_head(self, channels: Sequence[int], make_layer: Callable[[int, int], nn.Module]) -> None:
        """Section 2.1, "Convolutional predictors for detection". `make_layer` takes input and output channels."""
        levels = list(zip(channels, self.spec.priors, strict=True))
        self.localisation, self.confidence = (
            nn.ModuleList(make_layer(inputs, len(level.sizes) * outputs) for inputs, level in levels)
            for outputs in (4, 1 + len(self.spec.labels))
        )

    def feature_maps(self, pixels: Tensor) -> list[Tensor]:
        """Normalised [B,3,H,W] to one map for each level of priors."""
        raise NotImplementedError

    def predict(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.feature_maps(pixels)
        offsets = [predictor(level) for predictor, level in zip(self.localisation, maps, strict=True)]
        logits = [predictor(level) for predictor, level in zip(self.confidence, maps, strict=True)]
        return rows_by_prior(offsets, 4), rows_by_prior(logits, 1 + len(self.spec.labels))

    def activate(self, logits: Tensor) -> Tensor:
        return F.softmax(logits, dim=-1)[..., 1:]

    def predictors(self, level: int) -> list[Predictor]:
        return [
            Predictor(convolutions(self.localisation[level])[-1], OFFSETS),
            Predictor(convolutions(self.confidence[level])[-1], (BACKGROUND, *self.spec.labels)),
        ]


def convolutions(*modules: nn.Module) -> list[Any]:
    return [layer for module in modules for layer in module.modules() if isinstance(layer, nn.Conv2d)]
