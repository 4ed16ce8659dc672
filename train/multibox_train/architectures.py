"""Each `--model` name: its network, its objective and how it is trained."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from multibox.errors import OptionError
from multibox.spec import ModelSpec
from multibox_train.augmentation import Augmentation, mosaic_augmentation, paper_augmentation
from multibox_train.losses.aligned import aligned_loss
from multibox_train.losses.multibox import multibox_loss
from multibox_train.losses.targets import Targets
from multibox_train.models import ssd300, ssd_fast
from multibox_train.models.network import Network


@dataclass(frozen=True)
class Architecture:
    """`backbone_rate` is the share of `learning_rate` that pretrained layers get."""

    make_spec: Callable[[tuple[str, ...], tuple[int, int] | None], ModelSpec]
    network: Callable[[ModelSpec, bool], Network]
    loss: Callable[[Tensor, Tensor, Targets, Tensor, tuple[float, float]], dict[str, Tensor]]
    augment: Augmentation
    batch_size: int
    learning_rate: float
    backbone_rate: float


ARCHITECTURES = {
    "ssd-fast": Architecture(ssd_fast.make_spec, ssd_fast.SsdFast, aligned_loss, mosaic_augmentation, 8, 3e-3, 0.15),
    "ssd300": Architecture(ssd300.make_spec, ssd300.Ssd300, multibox_loss, paper_augmentation, 8, 5e-4, 0.2),
}


def architecture_named(name: str) -> Architecture:
    if name not in ARCHITECTURES:
        raise OptionError(f"The model is {' or '.join(ARCHITECTURES)}, not {name!r}.")
    return ARCHITECTURES[name]
