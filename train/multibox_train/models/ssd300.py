"""SSD300, layer for layer as in Liu et al., "SSD: Single Shot MultiBox Detector" (2016), figure 2."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from multibox.errors import OptionError
from multibox.spec import ModelSpec, PriorLevel
from multibox_train.models.network import Network, rows_by_prior, timm_model

BACKBONE = "vgg16.tv_in1k"
SIZE = 300
MAP_SIDES = (38, 19, 10, 5, 3, 1)
MAP_CHANNELS = (512, 1024, 512, 256, 256, 256)
STEPS = (8, 16, 32, 64, 100, 300)
SCALES = (21, 45, 99, 153, 207, 261, 315)
ASPECT_RATIOS = ((2,), (2, 3), (2, 3), (2, 3), (2,), (2,))


def make_spec(labels: tuple[str, ...], size: tuple[int, int] | None = None) -> ModelSpec:
    if size not in (None, (SIZE, SIZE)):
        raise OptionError("ssd300 takes 300x300 only. Leave out --size, or use ssd-fast.")
    return ModelSpec(
        architecture="ssd300",
        backbone=BACKBONE,
        labels=labels,
        width=SIZE,
        height=SIZE,
        mean=(123.675, 116.28, 103.53),
        std=(58.395, 57.12, 57.375),
        priors=default_boxes(),
        score_threshold=0.5,
        iou_threshold=0.45,
        top_k=400,
        max_detections=200,
    )


def default_boxes() -> tuple[PriorLevel, ...]:
    """Section 2.2, "Choosing scales and aspect ratios for default boxes": 8,732 in all."""
    levels = []
    for index, (side, step, ratios) in enumerate(zip(MAP_SIDES, STEPS, ASPECT_RATIOS, strict=True)):
        scale, between = SCALES[index], math.sqrt(SCALES[index] * SCALES[index + 1])
        sizes: list[tuple[float, float]] = [(scale, scale), (between, between)]
        for stretch in map(math.sqrt, ratios):
            sizes += [(scale * stretch, scale / stretch), (scale / stretch, scale * stretch)]
        clipped = tuple((min(width, SIZE), min(height, SIZE)) for width, height in sizes)
        levels.append(PriorLevel(side, side, (step, step), clipped))
    return tuple(levels)


class L2Norm(nn.Module):
    """Section 3.1: conv4_3's features are scaled to a learnt norm, 20 at first, at each location."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((channels, 1, 1), 20.0))

    def forward(self, features: Tensor) -> Tensor:
        # The sum of squares overflows half precision.
        norm: Tensor = torch.linalg.vector_norm(features, dim=1, keepdim=True, dtype=torch.float32)
        return features * norm.clamp(min=1e-4).reciprocal().to(self.scale.dtype) * self.scale


class Ssd300(Network):
    def __init__(self, spec: ModelSpec, pretrained: bool = False) -> None:
        super().__init__(spec)
        self.conv1 = _vgg_stage(None, 3, 64, depth=2)
        self.conv2 = _vgg_stage(nn.MaxPool2d(2), 64, 128, depth=2)
        self.conv3 = _vgg_stage(nn.MaxPool2d(2), 128, 256, depth=3)
        self.conv4 = _vgg_stage(nn.MaxPool2d(2, ceil_mode=True), 256, 512, depth=3)  # 75 to 38
        self.conv4_3_norm = L2Norm(512)
        self.conv5 = _vgg_stage(nn.MaxPool2d(2), 512, 512, depth=3)
        # Section 3, "Base network": pool5 becomes 3x3 with stride 1, and fc6 is dilated (a trous) to fill the holes.
        self.conv6 = nn.Sequential(nn.MaxPool2d(3, 1, 1), nn.Conv2d(512, 1024, 3, padding=6, dilation=6), nn.ReLU(True))
        self.conv7 = nn.Sequential(nn.Conv2d(1024, 1024, 1), nn.ReLU(True))
        self.conv8 = _auxiliary_block(1024, 256, 512, stride=2)
        self.conv9 = _auxiliary_block(512, 128, 256, stride=2)
        self.conv10 = _auxiliary_block(256, 128, 256, stride=1)
        self.conv11 = _auxiliary_block(256, 128, 256, stride=1)
        self.class_count = len(spec.labels) + 1  # the background is class 0
        self.localisation = self._predictors(4)
        self.confidence = self._predictors(self.class_count)
        base = _convolutions(*self.backbone_layers())
        for layer in _convolutions(self):
            (nn.init.kaiming_normal_ if layer in base else nn.init.xavier_uniform_)(layer.weight)
            nn.init.zeros_(layer.bias)
        if pretrained:
            self.load_vgg16(timm_model(BACKBONE, pretrained=True))

    def predict(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        conv4_3 = self.conv4(self.conv3(self.conv2(self.conv1(pixels))))
        maps = [self.conv4_3_norm(conv4_3), self.conv7(self.conv6(self.conv5(conv4_3)))]
        for block in (self.conv8, self.conv9, self.conv10, self.conv11):
            maps.append(block(maps[-1]))
        offsets = [predictor(level) for predictor, level in zip(self.localisation, maps, strict=True)]
        logits = [predictor(level) for predictor, level in zip(self.confidence, maps, strict=True)]
        return rows_by_prior(offsets, 4), rows_by_prior(logits, self.class_count)

    def activate(self, logits: Tensor) -> Tensor:
        return F.softmax(logits, dim=-1)[..., 1:]

    def backbone_layers(self) -> list[nn.Module]:
        return [self.conv1, self.conv2, self.conv3, self.conv4, self.conv5, self.conv6, self.conv7]

    def stem_layers(self) -> list[nn.Module]:
        return [self.conv1, self.conv2]

    def load_vgg16(self, vgg: nn.Module) -> None:
        """Take a VGG-16's 13 convolutions as they are, and fc6 and fc7 subsampled: every 4th channel, every 3rd tap."""
        *features, fc6, fc7 = ((layer.weight, layer.bias) for layer in _convolutions(vgg))
        conv6 = fc6[0][::4, :, ::3, ::3], fc6[1][::4]
        conv7 = fc7[0][::4, ::4], fc7[1][::4]
        for layer, (weight, bias) in zip(
            _convolutions(*self.backbone_layers()), (*features, conv6, conv7), strict=True
        ):
            layer.load_state_dict({"weight": weight, "bias": bias})

    def _predictors(self, outputs: int) -> nn.ModuleList:
        """Section 2.1, "Convolutional predictors for detection": one 3x3 convolution a feature map."""
        return nn.ModuleList(
            nn.Conv2d(channels, len(level.sizes) * outputs, 3, padding=1)
            for channels, level in zip(MAP_CHANNELS, self.spec.priors, strict=True)
        )


def _vgg_stage(pool: nn.Module | None, inputs: int, outputs: int, depth: int) -> nn.Sequential:
    layers = [pool] if pool else []
    for index in range(depth):
        layers += [nn.Conv2d(outputs if index else inputs, outputs, 3, padding=1), nn.ReLU(True)]
    return nn.Sequential(*layers)


def _auxiliary_block(inputs: int, middle: int, outputs: int, stride: int) -> nn.Sequential:
    """Figure 2's extra feature layers. The last two are unpadded, and shrink the map by 2."""
    return nn.Sequential(
        nn.Conv2d(inputs, middle, 1),
        nn.ReLU(True),
        nn.Conv2d(middle, outputs, 3, stride, padding=stride - 1),
        nn.ReLU(True),
    )


def _convolutions(*modules: nn.Module) -> list[Any]:
    return [layer for module in modules for layer in module.modules() if isinstance(layer, nn.Conv2d)]
