"""Any convolutional timm model as a source of feature maps."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from multibox.errors import OptionError
from multibox_train.models.timm_models import timm_model

ATTENTION_FUNCTIONS = {"scaled_dot_product_attention", "matmul", "__matmul__", "bmm", "einsum"}
STEM_END = 6  # the stem is what runs before the map has shrunk this much: strides up to 4
ADVICE = "Choose a convolutional one, such as resnet18, efficientnet_lite0 or convnext_atto."


class Layout(NamedTuple):
    """A backbone's feature maps, each with its index in timm, channels and (rows, columns); and parts of it by name."""

    indices: tuple[int, ...]
    channels: tuple[int, ...]
    shapes: tuple[tuple[int, int], ...]
    stem: tuple[str, ...]
    unused_weights: tuple[str, ...]


class TimmBackbone(nn.Module):
    """Normalised [B,3,H,W] to one feature map for each of `strides`. `size` is (width, height)."""

    def __init__(self, name: str, strides: tuple[int, ...], size: tuple[int, int], pretrained: bool) -> None:
        super().__init__()
        layout = backbone_layout(name, strides, size)
        self.channels, self._stem = layout.channels, layout.stem
        self.model = timm_model(name, pretrained, features_only=True, out_indices=layout.indices)
        for weight in layout.unused_weights:  # distributed training would wait for their gradients
            self.model.get_parameter(weight).requires_grad_(False)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        maps = self.model(pixels)
        # Maps that timm collects with hooks are missing under tracing. This then fails, and fusion leaves us whole.
        return [maps[index] for index in range(len(self.channels))]

    def stem_layers(self) -> list[nn.Module]:
        return [self.model.get_submodule(name) for name in self._stem]


@lru_cache
def backbone_layout(name: str, strides: tuple[int, ...], size: tuple[int, int]) -> Layout:
    """Found by running the model on shapes alone, since padding, and so a map's size, differs between families."""
    try:
        with torch.device("meta"):
            indices = _map_indices(name, strides)
            model = timm_model(name, False, features_only=True, out_indices=indices).eval()
        with torch.inference_mode(False), torch.enable_grad():
            return _run_on_shapes(name, model, indices, size)
    except OptionError:
        raise
    except Exception as error:  # timm's models refuse with assertions, and with errors of every class
        reason = " ".join(str(error).split())[:200]
        raise OptionError(
            f"The backbone {name} gives no feature maps for a {size[0]}x{size[1]} input ({reason}). {ADVICE}"
        ) from error


def _map_indices(name: str, strides: tuple[int, ...]) -> tuple[int, ...]:
    """The deepest map at each stride."""
    maps = timm_model(name, False, features_only=True).feature_info.info
    index_at = {entry["reduction"]: index for index, entry in enumerate(maps)}
    if not index_at.keys() >= set(strides):
        raise OptionError(
            f"The backbone {name} has feature maps at strides {sorted(index_at)}, and this model needs "
            f"{list(strides)}. A plain transformer has only one. {ADVICE}"
        )
    return tuple(index_at[stride] for stride in strides)


def _run_on_shapes(name: str, model: Any, indices: tuple[int, ...], size: tuple[int, int]) -> Layout:
    finished: list[tuple[str, bool]] = []

    def record(layer_name: str, layer: nn.Module, _: object, output: Any) -> None:
        # One row is a squeeze-and-excite branch, at any depth.
        finished.append((layer_name, isinstance(layer, nn.Conv2d) and 1 < output.shape[2] < size[1] / STEM_END))

    for layer_name, layer in model.named_modules():
        layer.register_forward_hook(partial(record, layer_name))
    with _RefusingAttention(name):
        maps = model(torch.empty(1, 3, size[1], size[0], device="meta"))
    channels = tuple(level.shape[1] for level in maps)
    if list(channels) != model.feature_info.channels():
        raise OptionError(f"The backbone {name} does not give its maps with the channels first. {ADVICE}")
    torch.stack([level.sum() for level in maps]).sum().backward()
    layer_names, past_stem = zip(*finished, strict=True)
    return Layout(
        indices,
        channels,
        shapes=tuple((level.shape[2], level.shape[3]) for level in maps),
        stem=layer_names[: past_stem.index(True)],
        unused_weights=tuple(weight_name for weight_name, weight in model.named_parameters() if weight.grad is None),
    )


class _RefusingAttention(TorchFunctionMode):
    """Tells a transformer by what it computes. Its position tables and windows are tied to one input size."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func.__name__ in ATTENTION_FUNCTIONS:
            raise OptionError(f"The backbone {self._name} is a transformer, or has a transformer's attention. {ADVICE}")
        return func(*args, **kwargs or {})
