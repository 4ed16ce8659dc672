"""On a CPU, oneDNN writes past a buffer for the gradient of a strided 1x1 convolution with few input channels.

The result is a wrong gradient or a crash: https://github.com/uxlfoundation/oneDNN/issues/6035
"""

from functools import partial

from torch import Tensor, nn

CHANNEL_BLOCK = 16  # with AVX-512; AVX2's is 8


def stride_before_convolving(network: nn.Module) -> None:
    """Such a layer, as in MobileOne's stem, gives the same answer with no stride on every nth pixel."""
    for layer in network.modules():
        if not isinstance(layer, nn.Conv2d) or layer.in_channels >= CHANNEL_BLOCK:
            continue
        if (layer.kernel_size, layer.padding) == ((1, 1), (0, 0)) and layer.stride != (1, 1):
            layer.register_forward_pre_hook(partial(_every_nth_pixel, layer.stride))
            layer.stride = (1, 1)


def _every_nth_pixel(stride: tuple[int, ...], layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., :: stride[0], :: stride[1]]
