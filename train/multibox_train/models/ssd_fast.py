"""ssd-fast: a MobileNetV4 backbone, a light top-down pyramid, and one square prior a cell."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from multibox.errors import OptionError
from multibox.spec import MAX_SIDE, ModelSpec, PriorLevel
from multibox_train.models.network import Network, rows_by_prior, timm_model

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
DEFAULT_SIZE = (320, 320)
STRIDES = (8, 16, 32, 64)
BACKBONE_CHANNELS = (64, 96, 128)
CHANNELS = 64
PRIOR_STRIDES = 4
INITIAL_SCORE = 0.01  # nearly every prior is background, and starting there keeps the first gradients sane


def make_spec(labels: tuple[str, ...], size: tuple[int, int] | None = None) -> ModelSpec:
    width, height = size or DEFAULT_SIZE
    if any(side % 32 or not 64 <= side <= MAX_SIDE for side in (width, height)):
        raise OptionError(f"ssd-fast's sides are multiples of 32 from 64 to {MAX_SIDE}, not {width}x{height}.")
    return ModelSpec(
        architecture="ssd-fast",
        backbone=BACKBONE,
        labels=labels,
        width=width,
        height=height,
        mean=(123.675, 116.28, 103.53),
        std=(58.395, 57.12, 57.375),
        priors=square_priors(width, height),
        score_threshold=0.4,
        iou_threshold=0.55,
        top_k=1000,
        max_detections=300,
    )


def square_priors(width: int, height: int) -> tuple[PriorLevel, ...]:
    """One square a cell, four strides wide."""
    levels = []
    for stride in STRIDES:
        rows, columns, side = math.ceil(height / stride), math.ceil(width / stride), PRIOR_STRIDES * stride
        levels.append(PriorLevel(rows, columns, (width / columns, height / rows), ((side, side),)))
    return tuple(levels)


class SsdFast(Network):
    def __init__(self, spec: ModelSpec, pretrained: bool = False) -> None:
        super().__init__(spec)
        source: Any = timm_model(BACKBONE, pretrained)
        self.stem = nn.Sequential(source.conv_stem, source.bn1, source.blocks[0])
        # Strides 8, 16 and 32. The last stage's two final blocks would cost time and add no AP.
        self.stages = nn.ModuleList((source.blocks[1], source.blocks[2], source.blocks[3][:4]))
        self.laterals = nn.ModuleList(_convolution(channels, CHANNELS) for channels in BACKBONE_CHANNELS)
        self.coarsest = _separable(3, stride=2)
        self.heads = nn.ModuleList(nn.Sequential(_separable(5), self._predictor()) for _ in STRIDES)

    def predict(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features, maps = self.stem(pixels), []
        for stage, lateral in zip(self.stages, self.laterals, strict=True):
            features = stage(features)
            maps.append(lateral(features))
        for finer in (1, 0):
            maps[finer] = maps[finer] + F.interpolate(maps[finer + 1], scale_factor=2.0)
        maps.append(self.coarsest(maps[-1]))
        predictions = [head(level) for head, level in zip(self.heads, maps, strict=True)]
        rows = rows_by_prior(predictions, 4 + len(self.spec.labels))
        return rows[..., :4], rows[..., 4:]

    def activate(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def backbone_layers(self) -> list[nn.Module]:
        return [self.stem, self.stages]

    def stem_layers(self) -> list[nn.Module]:
        return [self.stem]

    def _predictor(self) -> nn.Conv2d:
        """Four offsets, then one logit a class."""
        layer = nn.Conv2d(CHANNELS, 4 + len(self.spec.labels), 1)
        logit = math.log(INITIAL_SCORE / (1 - INITIAL_SCORE))
        nn.init.normal_(layer.weight, std=0.01)
        layer.bias = nn.Parameter(torch.tensor([0.0] * 4 + [logit] * len(self.spec.labels)))
        return layer


def _convolution(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(True),
    )


def _separable(kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(_convolution(CHANNELS, CHANNELS, kernel, stride, CHANNELS), _convolution(CHANNELS, CHANNELS))
