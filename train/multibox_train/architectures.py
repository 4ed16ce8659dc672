"""Each architecture: its network, its objective and how it is trained."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from torch import Tensor

from multibox.errors import OptionError
from multibox.spec import ModelSpec
from multibox_train.augmentation import Augmentation, mosaic_augmentation, paper_augmentation, turning_augmentation
from multibox_train.losses.aligned import aligned_loss
from multibox_train.losses.grid import grid_loss
from multibox_train.losses.multibox import multibox_loss
from multibox_train.losses.targets import Targets
from multibox_train.models import grid, ssd_fast, ssd_mobilenet, ssd_vgg, ssdlite
from multibox_train.models.network import Network


class SpecMaker(Protocol):
    def __call__(
        self, labels: tuple[str, ...], size: tuple[int, int] | None = None, backbone: str | None = None
    ) -> ModelSpec:
        """`size` is (width, height) and `backbone` a timm name. None is the architecture's own."""


@dataclass(frozen=True)
class Architecture:
    """`backbone_rate` is the share of `learning_rate` that pretrained layers get."""

    make_spec: SpecMaker
    network: Callable[[ModelSpec, bool], Network]
    loss: Callable[[Tensor, Tensor, Targets, Tensor, tuple[float, float]], dict[str, Tensor]]
    augment: Augmentation
    batch_size: int
    learning_rate: float
    backbone_rate: float


ARCHITECTURES = {
    "ssd-fast": Architecture(ssd_fast.make_spec, ssd_fast.SsdFast, aligned_loss, turning_augmentation, 8, 5e-3, 0.08),
    **{
        name: Architecture(
            partial(ssd_vgg.make_spec, name), ssd_vgg.SsdVgg, multibox_loss, paper_augmentation, 8, 5e-4, 0.2
        )
        for name in ssd_vgg.VARIANTS
    },
    "ssdlite": Architecture(ssdlite.make_spec, ssdlite.SsdLite, multibox_loss, paper_augmentation, 8, 2e-3, 0.15),
    "grid": Architecture(grid.make_spec, grid.Grid, grid_loss, mosaic_augmentation, 8, 3e-3, 0.15),
    **{
        name: Architecture(
            partial(ssd_mobilenet.make_spec, name), network, multibox_loss, paper_augmentation, 8, 1e-3, 0.15
        )
        for name, network in ssd_mobilenet.NETWORKS.items()
    },
}


def architecture_named(name: str) -> Architecture:
    if name not in ARCHITECTURES:
        raise OptionError(f"The model is one of {', '.join(ARCHITECTURES)}, not {name!r}.")
    return ARCHITECTURES[name]
