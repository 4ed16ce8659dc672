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
        if isinstance(layer, nn.Conv2d) and layer.groups > 1:
            layer.forward = partial(_in_float32, layer)  # type: ignore[method-assign]
    return True


def _in_float32(layer: nn.Conv2d, features: Tensor) -> Tensor:
    """On a CPU, a depthwise layer's backward pass is several times slower in bfloat16."""
    with torch.autocast("cpu", enabled=False):
        return type(layer).forward(layer, features.float()).to(features.dtype)
