"""Keeping a pretrained backbone from learning a few photos by heart, and forgetting what it knew."""

import torch
from torch import Tensor, nn
from torchvision.ops import StochasticDepth

from multibox_train.models.network import Network

PULL = 1e-3  # the share of its distance from the start that a weight gives up in each step
DROPPED_SHARE = 0.05  # of the views, by the last residual block; earlier blocks drop fewer
FEW_PHOTOS = 500  # with more, the data can be trusted more, and both fade


class Restraint:
    """Decays the backbone towards its starting weights (Li et al., 2018), and gives it stochastic depth.

    `anchors` are those weights, by name.
    """

    def __init__(self, network: Network, photos: int) -> None:
        strength = min(1, FEW_PHOTOS / photos)
        backbone = nn.ModuleList(network.backbone_layers())
        weights = {name: w for name, w in backbone.named_parameters() if w.requires_grad and w.ndim in (2, 4)}
        self._weights: list[Tensor] = list(weights.values())
        self._pull = PULL * strength
        self.anchors = {f"anchor.{name}": weight.detach().clone() for name, weight in weights.items()}
        # timm's residual blocks keep an empty place for it.
        blocks = [block for block in backbone.modules() if isinstance(getattr(block, "drop_path", None), nn.Identity)]
        for depth, block in enumerate(blocks, start=1):
            block.drop_path = StochasticDepth(strength * DROPPED_SHARE * depth / len(blocks), "row").train(
                block.training
            )

    @torch.no_grad()
    def pull_back(self) -> None:
        torch._foreach_lerp_(self._weights, list(self.anchors.values()), self._pull)
