"""What ssd-fast and grid share: a backbone, by default a trimmed MobileNetV4, under a light top-down pyramid."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import Conv2dNormActivation

from multibox.errors import OptionError
from multibox.spec import MAX_SIDE, ModelSpec
from multibox_train.models.backbones import TimmBackbone, backbone_layout
from multibox_train.models.network import Network
from multibox_train.models.timm_models import family, timm_model

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
DEFAULT_SIZE = (320, 320)
CHANNELS = 64


def checked_size(architecture: str, size: tuple[int, int] | None) -> tuple[int, int]:
    width, height = size or DEFAULT_SIZE
    if any(side % 32 or not 64 <= side <= MAX_SIDE for side in (width, height)):
        raise OptionError(f"{architecture}'s sides are multiples of 32 from 64 to {MAX_SIDE}, not {width}x{height}.")
    return width, height


def map_shapes(backbone: str, strides: tuple[int, ...], size: tuple[int, int]) -> tuple[tuple[int, int], ...]:
    """The (rows, columns) at each stride."""
    if family(backbone) == family(BACKBONE):
        return tuple((size[1] // stride, size[0] // stride) for stride in strides)
    return backbone_layout(backbone, strides, size).shapes


class MobileNetStages(nn.ModuleList):
    """MobileNetV4 after its stem, giving the maps at `strides`, which are the last of 8, 16 and 32."""

    def __init__(self, blocks: Any, strides: tuple[int, ...]) -> None:
        # The last stage's two final blocks would cost time and add no AP.
        super().__init__((blocks[1], blocks[2], blocks[3][:4]))
        self.channels = (64, 96, 128)[-len(strides) :]

    def forward(self, features: Tensor) -> list[Tensor]:
        maps = []
        for stage in self:
            maps.append(features := stage(features))
        return maps[-len(self.channels) :]


class PyramidNetwork(Network):
    """`strides` are those of the backbone's maps, finest first."""

    stem: nn.Module
    stages: MobileNetStages | TimmBackbone

    def __init__(self, spec: ModelSpec, pretrained: bool, strides: tuple[int, ...]) -> None:
        super().__init__(spec)
        size = spec.width, spec.height
        if family(spec.backbone) == family(BACKBONE):
            source = timm_model(spec.backbone, pretrained)
            self.stem = nn.Sequential(source.conv_stem, source.bn1, source.blocks[0])
            self.stages = MobileNetStages(source.blocks, strides)
        else:
            self.stem, self.stages = nn.Identity(), TimmBackbone(spec.backbone, strides, size, pretrained)
        self.laterals = nn.ModuleList(Conv2dNormActivation(channels, CHANNELS, 1) for channels in self.stages.channels)
        self._shapes = map_shapes(spec.backbone, strides, size)

    def pyramid(self, pixels: Tensor) -> list[Tensor]:
        """One map [B,64,H,W] a stride, each with the coarser ones added in."""
        levels = self.stages(self.stem(pixels))
        maps = [lateral(levels[index]) for index, lateral in enumerate(self.laterals)]  # a traced list has no length
        for finer in reversed(range(len(maps) - 1)):
            maps[finer] = maps[finer] + _enlarge(maps[finer + 1], self._shapes[finer + 1], self._shapes[finer])
        return maps

    def backbone_layers(self) -> list[nn.Module]:
        return [self.stem, self.stages]

    def stem_layers(self) -> list[nn.Module]:
        return self.stages.stem_layers() if isinstance(self.stages, TimmBackbone) else [self.stem]


def separable(kernel: int, stride: int = 1) -> nn.Sequential:
    depthwise = Conv2dNormActivation(CHANNELS, CHANNELS, kernel, stride, groups=CHANNELS)
    return nn.Sequential(depthwise, Conv2dNormActivation(CHANNELS, CHANNELS, 1))


def prediction_layer(initial_outputs: Sequence[float]) -> nn.Conv2d:
    """A 1x1 convolution that starts by giving nearly `initial_outputs` everywhere."""
    layer = nn.Conv2d(CHANNELS, len(initial_outputs), 1)
    nn.init.normal_(layer.weight, std=0.01)
    layer.bias = nn.Parameter(torch.tensor(initial_outputs))
    return layer


def logit(score: float) -> float:
    return math.log(score / (1 - score))


def _enlarge(features: Tensor, shape: tuple[int, int], wanted: tuple[int, int]) -> Tensor:
    # A factor exports as a constant, where a size takes shape arithmetic on the batch axis.
    doubles = wanted == (2 * shape[0], 2 * shape[1])
    enlarged: Tensor = F.interpolate(features, scale_factor=2.0) if doubles else F.interpolate(features, wanted)
    return enlarged
