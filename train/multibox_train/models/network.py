"""What every network has in common: its input, its normalisation and its outputs."""

import os
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from multibox.errors import ModelError
from multibox.spec import ModelSpec


class Network(nn.Module):
    """Subclasses give `predict` and `activate`, and name their pretrained layers and the earliest of those."""

    mean: Tensor
    gain: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("mean", torch.tensor(spec.mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("gain", 1 / torch.tensor(spec.std).view(1, 3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """uint8 RGB [B,H,W,3] to offsets [B,P,4] and foreground scores [B,P,C]."""
        offsets, logits = self.predict(self.normalise(images))
        return offsets, self.activate(logits.float())

    def normalise(self, images: Tensor) -> Tensor:
        # The cast comes first: TensorRT cannot transpose uint8.
        return (images.type_as(self.mean).permute(0, 3, 1, 2) - self.mean) * self.gain

    def predict(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Normalised [B,3,H,W] to offsets [B,P,4] and logits."""
        raise NotImplementedError

    def activate(self, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def backbone_layers(self) -> list[nn.Module]:
        """The layers that start from ImageNet weights."""
        raise NotImplementedError

    def stem_layers(self) -> list[nn.Module]:
        """The first of those: general enough to leave as they are, and the costliest to train."""
        raise NotImplementedError


def rows_by_prior(maps: Sequence[Tensor], width: int) -> Tensor:
    """Prediction maps [B,A*width,H,W] to [B,P,width], in the priors' order."""
    return torch.unflatten(torch.cat([level.permute(0, 2, 3, 1).flatten(1) for level in maps], dim=1), 1, (-1, width))


def timm_model(name: str, pretrained: bool) -> nn.Module:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read on import
    import timm

    source = {"file": imagenet_weights(name)} if pretrained else None
    model: nn.Module = timm.create_model(name, pretrained=pretrained, pretrained_cfg_overlay=source)
    return model


def imagenet_weights(name: str) -> str:
    """The path of a timm model's weights. Once they are cached, the network is left alone."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    place = f"timm/{name}", "model.safetensors"
    if isinstance(cached := try_to_load_from_cache(*place), str):
        return cached
    try:
        return hf_hub_download(*place)
    except Exception as error:  # the hub's and its HTTP client's errors share no base class
        raise ModelError(
            f"Cannot get the ImageNet weights {name} from huggingface.co ({error}). "
            "Connect once to cache them, or pass --no-pretrained."
        ) from error
