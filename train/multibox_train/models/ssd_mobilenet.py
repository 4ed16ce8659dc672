"""SSD on MobileNet V1 and SSDLite on V2, as pytorch-ssd and its Jetson fork train them. They come by import."""

import math
from functools import partial
from itertools import pairwise

from torch import Tensor, nn
from torchvision.models.mobilenetv2 import InvertedResidual
from torchvision.ops import Conv2dNormActivation

from multibox.errors import OptionError
from multibox.spec import ModelSpec, PriorLevel
from multibox_train.models.ssd import Auxiliary, Ssd, checked_size, default_boxes

V2_WIDTHS = {f"mobilenet_v2_{percent:03}": percent / 100 for percent in (100, 75, 50, 25)}
BACKBONES = {"mb1-ssd": ("mobilenet_v1",), "mb2-ssd-lite": tuple(V2_WIDTHS)}
DEFAULT_SIZE = (300, 300)
MIN_SIDE = 64
STRIDES = (16, 32, 64, 128, 256, 512)
ASPECT_RATIOS = (2, 3)
STEPS_AT_300, SCALES_AT_300 = (16, 32, 64, 100, 150, 300), (60, 105, 150, 195, 240, 285, 330)
SCALES = (0.1, 0.2, 0.37, 0.54, 0.71, 0.88, 1.05)  # of the shorter side, at any other size


def make_spec(
    architecture: str, labels: tuple[str, ...], size: tuple[int, int] | None = None, backbone: str | None = None
) -> ModelSpec:
    width, height = checked_size(architecture, size or DEFAULT_SIZE, MIN_SIDE)
    if backbone not in (None, *BACKBONES[architecture]):
        raise OptionError(f"{architecture} is built on {BACKBONES[architecture][0]}. Leave out --backbone.")
    return ModelSpec(
        architecture=architecture,
        backbone=backbone or BACKBONES[architecture][0],
        labels=labels,
        width=width,
        height=height,
        mean=(127.0, 127.0, 127.0),
        std=(128.0, 128.0, 128.0),
        priors=_priors(width, height),
        score_threshold=0.5,
        iou_threshold=0.45,
        top_k=200,
        max_detections=200,
    )


def _priors(width: int, height: int) -> tuple[PriorLevel, ...]:
    size = width, height
    shapes = [(math.ceil(height / stride), math.ceil(width / stride)) for stride in STRIDES]
    steps = [(math.ceil(width / columns), math.ceil(height / rows)) for rows, columns in shapes]
    scales = [scale * min(size) for scale in SCALES]
    if size == DEFAULT_SIZE:
        steps, scales = [(step, step) for step in STEPS_AT_300], list(SCALES_AT_300)
    boxes = (default_boxes(scale, larger, ASPECT_RATIOS, size) for scale, larger in pairwise(scales))
    return tuple(PriorLevel(*shape, step, sizes) for shape, step, sizes in zip(shapes, steps, boxes, strict=True))


class _MobileSsd(Ssd):
    """Each of `stages` ends in a feature map. The first two are the backbone."""

    stages: nn.ModuleList

    def __init__(self, spec: ModelSpec, pretrained: bool) -> None:
        if pretrained:
            raise OptionError(
                f"{spec.architecture} has no ImageNet weights. Start from an imported model, with --init."
            )
        super().__init__(spec)

    def feature_maps(self, pixels: Tensor) -> list[Tensor]:
        maps = [pixels]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]

    def backbone_layers(self) -> list[nn.Module]:
        return list(self.stages[:2])

    def stem_layers(self) -> list[nn.Module]:
        return list(self.stages[0].children())[:4]


class MobileNetV1Ssd(_MobileSsd):
    """Howard et al., "MobileNets" (2017), table 1, under the paper's extra layers and head."""

    def __init__(self, spec: ModelSpec, pretrained: bool = False) -> None:
        super().__init__(spec, pretrained)
        widths = 32, 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024
        layers = [Conv2dNormActivation(3, widths[0], stride=2)]
        for inputs, outputs in pairwise(widths):
            stride = 2 if outputs > inputs > widths[0] else 1
            depthwise = Conv2dNormActivation(inputs, inputs, stride=stride, groups=inputs)
            layers.append(nn.Sequential(depthwise, Conv2dNormActivation(inputs, outputs, 1)))
        channels = 512, 1024, 512, 256, 256, 256
        extras = (Auxiliary(outputs, 3, 2, 1).block(inputs) for inputs, outputs in pairwise(channels[1:]))
        self.stages = nn.ModuleList([nn.Sequential(*layers[:-2]), nn.Sequential(*layers[-2:]), *extras])
        self.add_head(channels, partial(nn.Conv2d, kernel_size=3, padding=1))


class MobileNetV2SsdLite(_MobileSsd):
    """Sandler et al., "MobileNetV2" (2018), table 2. Its first map is the expansion inside the last strided block."""

    GROUPS = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)  # c, n and s
    EXTRAS = (512, 0.2), (256, 0.25), (256, 0.5), (64, 0.25)  # channels, and the expansion

    def __init__(self, spec: ModelSpec, pretrained: bool = False) -> None:
        super().__init__(spec, pretrained)
        width, convolution = V2_WIDTHS[spec.backbone], partial(Conv2dNormActivation, activation_layer=nn.ReLU6)
        layers = [convolution(3, int(32 * width), stride=2)]
        for group, (outputs, repeats, first_stride) in enumerate(self.GROUPS):
            for stride in (first_stride, *[1] * (repeats - 1)):
                layers.append(
                    InvertedResidual(layers[-1].out_channels, int(outputs * width), stride, 6 if group else 1)
                )
        layers.append(convolution(layers[-1].out_channels, 1280, 1))
        expansion, rest = layers[14].conv[0], layers[14].conv[1:]
        self.stages = nn.ModuleList([nn.Sequential(*layers[:14], expansion), nn.Sequential(rest, *layers[15:])])
        channels = [expansion.out_channels, 1280]
        for outputs, ratio in self.EXTRAS:
            self.stages.append(InvertedResidual(channels[-1], outputs, 2, ratio))
            channels.append(outputs)

        def predictor(inputs: int, outputs: int) -> nn.Module:
            depthwise = [] if inputs == channels[-1] else [convolution(inputs, inputs, groups=inputs, bias=True)]
            return nn.Sequential(*depthwise, nn.Conv2d(inputs, outputs, 1))

        self.add_head(channels, predictor)


NETWORKS = {"mb1-ssd": MobileNetV1Ssd, "mb2-ssd-lite": MobileNetV2SsdLite}
