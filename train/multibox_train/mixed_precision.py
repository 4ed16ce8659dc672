"""Training in bfloat16 where the hardware is faster with it. The weights and the loss stay in float32."""

from functools import partial

import torch
from torch import Tensor, nn


def prepare_bfloat16(network: nn.Module, device: torch.device) -> bool:
    """Whether to run `network` under autocast, for which it is made ready."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if not torch.cpu.get_capabilities().get("avx512_bf16"):
        return False
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and (layer.groups > 1 or layer.stride != (1, 1)):
            layer.forward = partial(_in_suitable_precision, layer)  # type: ignore[method-assign]
    return True


def _in_suitable_precision(layer: nn.Conv2d, features: Tensor) -> Tensor:
    """On a CPU, a depthwise layer's backward pass is several times slower in bfloat16.

    A strided layer's gradient is garbage there, in torch 2.14, when its input is one column wide.
    """
    if layer.groups == 1 and features.shape[-1] > 1:
        return type(layer).forward(layer, features)
    with torch.autocast("cpu", enabled=False):
        return type(layer).forward(layer, features.float()).to(features.dtype)
