"""One optimisation step."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn

from multibox.errors import ModelError
from multibox.priors import make_priors
from multibox_train.architectures import architecture_named
from multibox_train.batches import Batch
from multibox_train.losses.targets import Targets
from multibox_train.mixed_precision import prepare_bfloat16
from multibox_train.models.network import Network
from multibox_train.narrow_convolutions import stride_before_convolving
from multibox_train.restraint import Restraint
from multibox_train.schedule import learning_rate_factor
from multibox_train.settings import RESTART_ADVICE, Settings
from multibox_train.team import Team

WEIGHT_DECAY = 0.2
MAX_GRADIENT_NORM = 10.0
AVERAGED_SHARE = 0.2  # the running average spans about this share of the steps so far
MAX_RATE_GAIN = 2.0  # from a large batch


class Learner:
    """Trains `network`, and keeps in `averaged` the running average of its weights, which is what gets saved.

    `tensors` are all that a step needs or changes, by name.
    """

    def __init__(self, network: Network, settings: Settings, team: Team, rate_share: float = 1) -> None:
        network.to(team.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._architecture, self._device, self._steps = architecture_named(settings.model), team.device, 0
        self._priors = torch.from_numpy(make_priors(network.spec)).to(team.device)
        trained = settings.pretrained or settings.init is not None
        for layer in network.stem_layers() if trained else ():
            layer.eval().requires_grad_(False)
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]
        gain = min(MAX_RATE_GAIN, math.sqrt(settings.views_per_step / self._architecture.batch_size))
        rate = self._architecture.learning_rate * gain * rate_share
        self._optimiser = _adamw(network, rate, rate * (self._architecture.backbone_rate if trained else 1))
        self.averaged = copy.deepcopy(network).eval().requires_grad_(False)
        self._restraint = Restraint(network, settings.train_photos) if trained else None
        self._seed = settings.seed, 2, team.rank
        if team.device.type == "cpu":
            stride_before_convolving(network)
        self._predict = team.sharing_gradients(_Predicting(network, prepare_bfloat16(network, team.device)))
        # The parameters themselves, and not aliases of their data, which a later `to` may swap.
        self.tensors, averaged = (
            model.state_dict(prefix=prefix, keep_vars=True)
            for prefix, model in (("network.", network), ("averaged.", self.averaged))
        )
        self._state, self._averaged_state = (
            [tensor for tensor in tensors.values() if tensor.is_floating_point()]
            for tensors in (self.tensors, averaged)
        )
        self.tensors |= averaged | (self._restraint.anchors if self._restraint else {})
        for name, weight in network.named_parameters():
            self.tensors |= {f"{kind}.{name}": value for kind, value in self._optimiser.state.get(weight, {}).items()}

    @torch.no_grad()
    def restore(self, tensors: dict[str, Tensor], steps: int) -> None:
        shapes = ({name: tensor.shape for name, tensor in group.items()} for group in (tensors, self.tensors))
        if next(shapes) != next(shapes):
            raise ModelError(f"The run's saved state does not fit its model. {RESTART_ADVICE}")
        self._steps = steps
        for name, tensor in self.tensors.items():
            tensor.copy_(tensors[name])

    def step(self, batch: Batch, progress: float) -> dict[str, float]:
        """Learn from one batch, and give its loss terms. `progress` runs from 0 to 1 over the run."""
        self._steps += 1
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak"] * learning_rate_factor(progress, self._steps)
        terms = self._loss_terms(batch)
        losses = torch.stack(list(terms.values()))
        self._optimiser.zero_grad()
        losses.sum().backward()
        norm = nn.utils.clip_grad_norm_(self._weights, MAX_GRADIENT_NORM, foreach=True)
        self._optimiser.step()
        if self._restraint:
            self._restraint.pull_back()
        with torch.no_grad():
            torch._foreach_lerp_(self._averaged_state, self._state, 1 / (1 + AVERAGED_SHARE * self._steps))
        *values, gradient = torch.cat((losses.detach(), norm[None])).tolist()
        if not math.isfinite(sum(values) + gradient):
            raise ModelError(
                f"At step {self._steps} the loss is {sum(values):g} and its gradient {gradient:g}, on a batch of "
                f"{', '.join(map(str, batch.files))}. Look at these with multibox check. {RESTART_ADVICE}"
            )
        return dict(zip(terms, values, strict=True))

    def _loss_terms(self, batch: Batch) -> dict[str, Tensor]:
        torch.manual_seed(np.random.default_rng((*self._seed, self._steps)).integers(2**63))  # the same after a resume
        pixels, boxes, classes = zip(*batch.views, strict=True)
        predicted, logits = self._predict(torch.from_numpy(np.stack(pixels)).to(self._device))
        targets = Targets.padded(boxes, classes, self._device)
        return self._architecture.loss(predicted, logits, targets, self._priors, self.averaged.spec.variances)


class _Predicting(nn.Module):
    """A network's boxes and logits as a `forward`, which is where distributed training hooks in."""

    def __init__(self, network: Network, bfloat16: bool) -> None:
        super().__init__()
        self.network, self._bfloat16 = network, bfloat16

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self._bfloat16):
            predicted, logits = self.network.predict(self.network.normalise(images))
        return predicted.float(), logits.float()


def _adamw(network: Network, rate: float, backbone_rate: float) -> torch.optim.AdamW:
    """Each group's `peak` is its rate after the warm-up. The moments exist at once, so a resume can fill them."""
    backbone = {weight for layer in network.backbone_layers() for weight in layer.parameters()}
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    groups = [
        {
            "params": [w for w in weights if (w in backbone) == in_backbone and (w.ndim in (2, 4)) == decays],
            "peak": backbone_rate if in_backbone else rate,
            "weight_decay": WEIGHT_DECAY if decays else 0,
        }
        for in_backbone in (True, False)
        for decays in (True, False)
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    for weight in weights:
        moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
        optimiser.state[weight] = {"step": weight.new_zeros(()), **moments}
    return optimiser
