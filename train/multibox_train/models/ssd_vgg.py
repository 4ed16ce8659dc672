"""SSD300 and SSD512, layer for layer as in Liu et al., "SSD: Single Shot MultiBox Detector" (2016), figure 2."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from multibox.errors import OptionError
from multibox.spec import ModelSpec, PriorLevel
from multibox_train.models.ssd import Auxiliary, Ssd, checked_size, convolutions, default_boxes
from multibox_train.models.timm_models import normalisation, tagged_name, timm_model

BACKBONE = "vgg16.tv_in1k"
MIN_SIDE = 268  # below it, the last feature map has no cells
STEPS = (8, 16, 32, 64)  # the coarser maps' cells divide the input evenly


class Variant(NamedTuple):
    """`scales` are in pixels, at an input of `side`. They are those that the authors chose for COCO."""

    side: int
    scales: tuple[float, ...]
    aspect_ratios: tuple[tuple[int, ...], ...]
    auxiliaries: tuple[Auxiliary, ...]
    batch_norm: bool = False  # in place of L2Norm


VARIANTS = {
    "ssd300": Variant(  # 8,732 priors
        side=300,
        scales=(21, 45, 99, 153, 207, 261, 315),
        aspect_ratios=((2,), (2, 3), (2, 3), (2, 3), (2,), (2,)),
        auxiliaries=(Auxiliary(512, 3, 2, 1), Auxiliary(256, 3, 2, 1), *[Auxiliary(256, 3, 1, 0)] * 2),
    ),
    "ssd512": Variant(  # 24,564 priors
        side=512,
        scales=(20.48, 51.2, 133.12, 215.04, 296.96, 378.88, 460.8, 542.72),
        aspect_ratios=((2,), (2, 3), (2, 3), (2, 3), (2, 3), (2,), (2,)),
        auxiliaries=(Auxiliary(512, 3, 2, 1), *[Auxiliary(256, 3, 2, 1)] * 3, Auxiliary(256, 4, 1, 1)),
    ),
}
# pytorch-ssd's, which comes by import. Its scales are the authors' for VOC.
VARIANTS["vgg16-ssd"] = VARIANTS["ssd300"]._replace(scales=(30, 60, 111, 162, 213, 264, 315), batch_norm=True)


def make_spec(
    architecture: str, labels: tuple[str, ...], size: tuple[int, int] | None = None, backbone: str | None = None
) -> ModelSpec:
    variant = VARIANTS[architecture]
    width, height = checked_size(architecture, size or (variant.side, variant.side), MIN_SIDE)
    if tagged_name(backbone, BACKBONE) != BACKBONE:
        raise OptionError(f"{architecture} is built on VGG-16. Leave out --backbone, or use ssd-fast, ssdlite or grid.")
    mean, std = normalisation(BACKBONE)
    return ModelSpec(
        architecture=architecture,
        backbone=BACKBONE,
        labels=labels,
        width=width,
        height=height,
        mean=mean,
        std=std,
        priors=_priors(variant, width, height),
        score_threshold=0.5,
        iou_threshold=0.45,
        top_k=400,
        max_detections=200,
    )


def _priors(variant: Variant, width: int, height: int) -> tuple[PriorLevel, ...]:
    """At another size, the scales follow the shorter side."""
    scales = [scale * min(width, height) / variant.side for scale in variant.scales]
    shapes, levels = zip(_map_sides(variant, height), _map_sides(variant, width), strict=True), []
    for index, (rows, columns) in enumerate(shapes):
        step = (STEPS[index], STEPS[index]) if index < len(STEPS) else (width / columns, height / rows)
        boxes = default_boxes(scales[index], scales[index + 1], variant.aspect_ratios[index], (width, height))
        levels.append(PriorLevel(rows, columns, step, boxes))
    return tuple(levels)


def _map_sides(variant: Variant, input_side: int) -> list[int]:
    conv4_3 = math.ceil(input_side // 4 / 2)
    sides = [conv4_3, conv4_3 // 2]
    for auxiliary in variant.auxiliaries:
        sides.append(auxiliary.output_side(sides[-1]))
    return sides


class L2Norm(nn.Module):
    """Section 3.1: conv4_3's features are scaled to a learnt norm, 20 at first, at each location."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((channels, 1, 1), 20.0))

    def forward(self, features: Tensor) -> Tensor:
        # The sum of squares overflows half precision.
        norm: Tensor = torch.linalg.vector_norm(features, dim=1, keepdim=True, dtype=torch.float32)
        return features * norm.clamp(min=1e-4).reciprocal().to(self.scale.dtype) * self.scale


class SsdVgg(Ssd):
    def __init__(self, spec: ModelSpec, pretrained: bool = False) -> None:
        super().__init__(spec)
        self.conv1 = _vgg_stage(None, 3, 64, depth=2)
        self.conv2 = _vgg_stage(nn.MaxPool2d(2), 64, 128, depth=2)
        self.conv3 = _vgg_stage(nn.MaxPool2d(2), 128, 256, depth=3)
        self.conv4 = _vgg_stage(nn.MaxPool2d(2, ceil_mode=True), 256, 512, depth=3)  # 75 to 38
        self.conv4_3_norm = nn.BatchNorm2d(512) if VARIANTS[spec.architecture].batch_norm else L2Norm(512)
        self.conv5 = _vgg_stage(nn.MaxPool2d(2), 512, 512, depth=3)
        # Section 3, "Base network": pool5 becomes 3x3 with stride 1, and fc6 is dilated (a trous) to fill the holes.
        self.conv6 = nn.Sequential(nn.MaxPool2d(3, 1, 1), nn.Conv2d(512, 1024, 3, padding=6, dilation=6), nn.ReLU(True))
        self.conv7 = nn.Sequential(nn.Conv2d(1024, 1024, 1), nn.ReLU(True))
        channels = [512, 1024]
        auxiliaries = VARIANTS[spec.architecture].auxiliaries
        self._auxiliary_names = [f"conv{8 + index}" for index in range(len(auxiliaries))]
        for name, auxiliary in zip(self._auxiliary_names, auxiliaries, strict=True):
            self.add_module(name, auxiliary.block(channels[-1]))
            channels.append(auxiliary.channels)
        self.add_head(channels, lambda inputs, outputs: nn.Conv2d(inputs, outputs, 3, padding=1))
        base = convolutions(*self.backbone_layers())
        for layer in convolutions(self):
            (nn.init.kaiming_normal_ if layer in base else nn.init.xavier_uniform_)(layer.weight)
            nn.init.zeros_(layer.bias)
        if pretrained:
            self.load_vgg16(timm_model(BACKBONE, pretrained=True))

    def feature_maps(self, pixels: Tensor) -> list[Tensor]:
        conv4_3 = self.conv4(self.conv3(self.conv2(self.conv1(pixels))))
        maps = [self.conv4_3_norm(conv4_3), self.conv7(self.conv6(self.conv5(conv4_3)))]
        for name in self._auxiliary_names:
            maps.append(self.get_submodule(name)(maps[-1]))
        return maps

    def backbone_layers(self) -> list[nn.Module]:
        return [self.conv1, self.conv2, self.conv3, self.conv4, self.conv5, self.conv6, self.conv7]

    def stem_layers(self) -> list[nn.Module]:
        return [self.conv1, self.conv2]

    def load_vgg16(self, vgg: nn.Module) -> None:
        """Take a VGG-16's 13 convolutions as they are, and fc6 and fc7 subsampled: every 4th channel, every 3rd tap."""
        *features, fc6, fc7 = ((layer.weight, layer.bias) for layer in convolutions(vgg))
        conv6 = fc6[0][::4, :, ::3, ::3], fc6[1][::4]
        conv7 = fc7[0][::4, ::4], fc7[1][::4]
        for layer, (weight, bias) in zip(convolutions(*self.backbone_layers()), (*features, conv6, conv7), strict=True):
            layer.load_state_dict({"weight": weight, "bias": bias})


def _vgg_stage(pool: nn.Module | None, inputs: int, outputs: int, depth: int) -> nn.Sequential:
    layers = [pool] if pool else []
    for index in range(depth):
        layers += [nn.Conv2d(outputs if index else inputs, outputs, 3, padding=1), nn.ReLU(True)]
    return nn.Sequential(*layers)
