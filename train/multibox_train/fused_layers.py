"""A convolution, its bias and its ReLU in one GPU launch, on channels-last tensors. Inference only."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from multibox.cuda.session import Session

DEPTHWISE_SIGNATURE = "PPPPiiiii"
GROUP, THREADS = 4, 128


def fused_layer(session: Session, dtype: torch.dtype, layer: nn.Conv2d, relu: bool) -> nn.Module:
    """The fastest form of `layer`, followed by a ReLU if asked."""
    side, stride = layer.kernel_size[0], layer.stride[0]
    geometry = layer.kernel_size, layer.stride, layer.padding, layer.dilation
    ordinary = geometry == ((side, side), (stride, stride), (side // 2, side // 2), (1, 1)) and side % 2
    if ordinary and layer.groups == layer.in_channels == layer.out_channels and layer.groups % GROUP == 0:
        return Depthwise(
            layer, relu, session, session.load(depthwise_source(side, dtype), "depthwise", DEPTHWISE_SIGNATURE)
        )
    if ordinary and (side, stride, layer.groups) == (1, 1, 1):
        return Pointwise(layer, relu)
    if relu and dtype == torch.float16:  # in float32, cuDNN's best algorithms are among the unfused
        return CudnnWithRelu(layer)
    return nn.Sequential(layer, nn.ReLU(inplace=True)) if relu else layer


def depthwise_source(side: int, dtype: torch.dtype) -> str:
    half = f"#define HALF {int(dtype == torch.float16)}\n"
    constants = f"constexpr int SIDE = {side}, GROUP = {GROUP}, THREADS = {THREADS};\n"
    return half + constants + Path(__file__).with_name("depthwise.cu").read_text()


class Pointwise(nn.Module):
    """A 1x1 convolution is a matrix product, to which cuBLAS adds the bias and the ReLU for free."""

    def __init__(self, layer: Any, relu: bool) -> None:
        super().__init__()
        self.layer, self._product = layer, torch._addmm_activation if relu else torch.addmm

    def forward(self, features: Tensor) -> Tensor:
        pixels = features.permute(0, 2, 3, 1)
        product = self._product(self.layer.bias, pixels.flatten(0, 2), self.layer.weight.flatten(1).T)
        return product.view(*pixels.shape[:3], -1).permute(0, 3, 1, 2)


class Depthwise(nn.Module):
    """depthwise.cu, on the session's stream, which must be torch's current one."""

    def __init__(self, layer: Any, relu: bool, session: Session, kernel: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(layer.weight[:, 0].permute(1, 2, 0).contiguous(), requires_grad=False)
        self.bias, self._stride, self._relu = layer.bias, layer.stride[0], int(relu)
        self._session, self._kernel = session, kernel

    def forward(self, features: Tensor) -> Tensor:
        pixels = features.permute(0, 2, 3, 1).contiguous()
        batch, height, width, channels = pixels.shape
        output = pixels.new_empty(batch, math.ceil(height / self._stride), math.ceil(width / self._stride), channels)
        addresses = (tensor.data_ptr() for tensor in (pixels, self.weight, self.bias, output))
        sizes = height, width, channels // GROUP, self._stride, self._relu
        grid = math.ceil(output.numel() / batch / GROUP / THREADS), batch
        self._session.launch(self._kernel, grid, THREADS, *addresses, *sizes)
        return output.permute(0, 3, 1, 2)


class CudnnWithRelu(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, features: Tensor) -> Tensor:
        layer = self.layer
        geometry = layer.stride, layer.padding, layer.dilation, layer.groups
        return torch.cudnn_convolution_relu(features, layer.weight, layer.bias, *geometry)
