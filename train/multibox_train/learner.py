"""One optimisation step."""

import copy
import math

import numpy as np
import torch

from multibox.errors import ModelError
from multibox.priors import make_priors
from multibox_train.architectures import Architecture
from multibox_train.augmentation import Example
from multibox_train.losses.targets import Targets
from multibox_train.mixed_precision import prepare_bfloat16
from multibox_train.models.network import Network
from multibox_train.schedule import learning_rate_factor

WEIGHT_DECAY = 0.2
MAX_GRADIENT_NORM = 10.0
AVERAGED_SHARE = 0.2  # the running average spans about this share of the steps so far


class Learner:
    """Trains `network`, and keeps in `averaged` the running average of its weights, which is what gets saved."""

    def __init__(self, network: Network, architecture: Architecture, device: torch.device, pretrained: bool) -> None:
        self._network = network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._architecture, self._device, self._steps = architecture, device, 0
        self._priors = torch.from_numpy(make_priors(network.spec)).to(device)
        for layer in network.stem_layers() if pretrained else ():
            layer.eval().requires_grad_(False)
        backbone = {weight for layer in network.backbone_layers() for weight in layer.parameters()}
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]
        groups = [
            {
                "params": [w for w in self._weights if (w in backbone) == in_backbone and (w.ndim == 4) == decays],
                "peak": architecture.learning_rate * (architecture.backbone_rate if in_backbone and pretrained else 1),
                "weight_decay": WEIGHT_DECAY if decays else 0,
            }
            for in_backbone in (True, False)
            for decays in (True, False)
        ]
        self._optimiser = torch.optim.AdamW(groups, fused=True)
        self.averaged = copy.deepcopy(network).eval().requires_grad_(False)
        self._half = prepare_bfloat16(network, device)
        self._state, self._averaged_state = (
            [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
            for model in (network, self.averaged)
        )

    def step(self, batch: list[Example], progress: float) -> float:
        """Learn from one batch, and give its loss. `progress` runs from 0 to 1 over the run."""
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak"] * learning_rate_factor(progress)
        loss = self._loss(batch)
        self._optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._weights, MAX_GRADIENT_NORM, foreach=True)
        self._optimiser.step()
        self._steps += 1
        torch._foreach_lerp_(self._averaged_state, self._state, 1 / (1 + AVERAGED_SHARE * self._steps))
        if not math.isfinite(value := loss.item()):
            raise ModelError(f"The loss became {value} at step {self._steps}. Train again with another --seed.")
        return value

    def _loss(self, batch: list[Example]) -> torch.Tensor:
        pixels, boxes, classes = zip(*batch, strict=True)
        images = torch.from_numpy(np.stack(pixels)).to(self._device)
        targets = Targets.padded(boxes, classes, self._device)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._half):
            offsets, logits = self._network.predict(self._network.normalise(images))
        variances = self._network.spec.variances
        terms = self._architecture.loss(offsets.float(), logits.float(), targets, self._priors, variances)
        return torch.stack(list(terms.values())).sum()
