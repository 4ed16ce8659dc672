"""SSDLite: SSD with depthwise-separable layers (Sandler et al., 2018), tensor for tensor as torchvision has it."""

import math
from functools import partial
from typing import Any

from torch import Tensor, nn
from torchvision.models import mobilenet_v3_large
from torchvision.ops import Conv2dNormActivation

from multibox.spec import ModelSpec, PriorLevel
from multibox_train.models.backbones import TimmBackbone, backbone_layout
from multibox_train.models.network import copy_leading_weights
from multibox_train.models.ssd import Ssd, checked_size, convolutions, default_boxes
from multibox_train.models.timm_models import family, normalisation, tagged_name, timm_model

BACKBONE = "mobilenetv3_large_100.ra_in1k"
# Half the channels in the last stage, as in torchvision's COCO model. The ImageNet weights fit the stages before it.
REDUCED_TAIL = "mobilenetv3_large_100.reduced_tail"
DEFAULT_SIZE = (320, 320)
MIN_SIDE = 64
STRIDES = (16, 32)
EXTRA_CHANNELS = (512, 256, 256, 128)
SCALES = (0.2, 0.35, 0.5, 0.65, 0.8, 0.95, 1.0)  # of the shorter side
ASPECT_RATIOS = (2, 3)
batch_norm = partial(nn.BatchNorm2d, eps=1e-3)
convolution = partial(Conv2dNormActivation, kernel_size=1, norm_layer=batch_norm, activation_layer=nn.ReLU6)


def make_spec(labels: tuple[str, ...], size: tuple[int, int] | None = None, backbone: str | None = None) -> ModelSpec:
    width, height = checked_size("ssdlite", size or DEFAULT_SIZE, MIN_SIDE)
    backbone = REDUCED_TAIL if backbone == REDUCED_TAIL else tagged_name(backbone, BACKBONE)
    mean, std = normalisation(_imagenet_name(backbone))
    return ModelSpec(
        architecture="ssdlite",
        backbone=backbone,
        labels=labels,
        width=width,
        height=height,
        mean=mean,
        std=std,
        priors=_priors(backbone, width, height),
        score_threshold=0.5,
        iou_threshold=0.55,
        top_k=300,
        max_detections=300,
    )


def _priors(backbone: str, width: int, height: int) -> tuple[PriorLevel, ...]:
    size, scales = (width, height), [scale * min(width, height) for scale in SCALES]
    if family(backbone) == family(BACKBONE):
        shapes = [(math.ceil(height / stride), math.ceil(width / stride)) for stride in STRIDES]
    else:
        shapes = list(backbone_layout(backbone, STRIDES, size).shapes)
    for _ in EXTRA_CHANNELS:
        shapes.append((math.ceil(shapes[-1][0] / 2), math.ceil(shapes[-1][1] / 2)))
    return tuple(
        PriorLevel(rows, columns, (width / columns, height / rows), default_boxes(scale, larger, ASPECT_RATIOS, size))
        for (rows, columns), scale, larger in zip(shapes, scales, scales[1:], strict=False)
    )


class MobileNetV3(nn.Module):
    """Its first map is taken inside the last stage's first block, after the expansion (Howard et al., 2019, 6.3)."""

    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__()
        layers = mobilenet_v3_large(norm_layer=batch_norm, reduced_tail=name == REDUCED_TAIL).features
        expansion, rest = layers[13].block[0], layers[13].block[1:]
        self.fine, self.coarse = nn.Sequential(*layers[:13], expansion), nn.Sequential(rest, *layers[14:])
        self.channels = expansion.out_channels, layers[-1].out_channels
        if pretrained:
            self._load(timm_model(_imagenet_name(name), pretrained=True))

    def forward(self, pixels: Tensor) -> list[Tensor]:
        fine = self.fine(pixels)
        return [fine, self.coarse(fine)]

    def stem_layers(self) -> list[nn.Module]:
        return list(self.fine[:4])

    def _load(self, source: Any) -> None:
        """timm's batch norms have a smaller epsilon, which their gains make up for here."""
        copy_leading_weights([self], [source])
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm2d) and (variance := layer.running_var) is not None:
                layer.weight.data *= ((variance + layer.eps) / (variance + source.bn1.eps)).sqrt()


class SsdLite(Ssd):
    backbone: MobileNetV3 | TimmBackbone

    def __init__(self, spec: ModelSpec, pretrained: bool = False) -> None:
        super().__init__(spec)
        if family(spec.backbone) == family(BACKBONE):
            self.backbone = MobileNetV3(spec.backbone, pretrained)
        else:
            self.backbone = TimmBackbone(spec.backbone, STRIDES, (spec.width, spec.height), pretrained)
        channels = *self.backbone.channels, *EXTRA_CHANNELS
        self.extras = nn.ModuleList(map(_extra_block, channels[1:], EXTRA_CHANNELS))
        self.add_head(channels, _prediction_block)
        for layer in convolutions(self.extras, self.localisation, self.confidence):
            nn.init.normal_(layer.weight, std=0.03)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)

    def feature_maps(self, pixels: Tensor) -> list[Tensor]:
        fine, coarse = self.backbone(pixels)
        maps = [fine, coarse]
        for block in self.extras:
            maps.append(block(maps[-1]))
        return maps

    def backbone_layers(self) -> list[nn.Module]:
        return [self.backbone]

    def stem_layers(self) -> list[nn.Module]:
        return self.backbone.stem_layers()


def _imagenet_name(backbone: str) -> str:
    return BACKBONE if backbone == REDUCED_TAIL else backbone


def _extra_block(inputs: int, outputs: int) -> nn.Sequential:
    middle = outputs // 2
    return nn.Sequential(convolution(inputs, middle), _depthwise(middle, stride=2), convolution(middle, outputs))


def _prediction_block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(_depthwise(inputs, stride=1), nn.Conv2d(inputs, outputs, 1))


def _depthwise(channels: int, stride: int) -> Any:
    return convolution(channels, channels, kernel_size=3, stride=stride, groups=channels)
