"""A trained network at a smaller input size, and the short training that gets it used to that size."""

from contextlib import closing, suppress
from time import perf_counter

from msgspec.structs import replace

from multibox import ModelSpec, OptionError
from multibox_train.architectures import architecture_named
from multibox_train.batches import TrainingPhotos, stream_batches
from multibox_train.data import Dataset
from multibox_train.data.trained_on import with_record
from multibox_train.learner import Learner
from multibox_train.memory import cache_bytes
from multibox_train.models.network import Network
from multibox_train.planning import choose_settings
from multibox_train.settings import Options
from multibox_train.team import joining_team
from multibox_train.torch_backend import explaining_out_of_memory

SIZE_SHARES = (0.9, 0.8, 0.7, 0.6, 0.5)
RATE_SHARE = 0.1  # of training's learning rate


def smaller_specs(spec: ModelSpec) -> list[ModelSpec]:
    """At each size down to half that the architecture allows, largest first."""
    found: dict[tuple[int, int], ModelSpec] = {}
    for share in SIZE_SHARES:
        width, height = (side - 32 * round(side * (1 - share) / 32) for side in (spec.width, spec.height))
        with suppress(OptionError):
            grids = architecture_named(spec.architecture).make_spec(spec.labels, (width, height), spec.backbone).priors
            # The heads have learnt their offsets against priors of these sizes and steps, in pixels.
            levels = zip(spec.priors, grids, strict=True)
            priors = tuple(replace(own, rows=grid.rows, columns=grid.columns) for own, grid in levels)
            found[width, height] = replace(spec, width=width, height=height, priors=priors)
    found.pop((spec.width, spec.height), None)
    return list(found.values())


def resized(network: Network, spec: ModelSpec) -> Network:
    """The same weights, under one of `smaller_specs`."""
    smaller = architecture_named(spec.architecture).network(spec, False)
    smaller.load_weights(network.state_dict())
    return smaller.eval().requires_grad_(False)


@explaining_out_of_memory()
def fine_tuned(network: Network, dataset: Dataset, seconds: float, device: str | None = None) -> Network:
    """A copy, on the CPU, after `seconds` on the training photos. It never looks at the validation photos.

    A checkpoint does not say whether its classes survive mirroring or a shift in hue, so there is neither.
    """
    deadline = perf_counter() + seconds
    learning = resized(network, with_record(network.spec, dataset, network.spec)).requires_grad_(True)
    with joining_team(device) as team:
        settings = choose_settings(dataset, Options(seconds=seconds, flip=False, hue=False), learning, team)
        learner = Learner(learning, settings, team, RATE_SHARE)
        photos = TrainingPhotos(dataset.train, network.spec, cache_bytes(team))
        with closing(stream_batches(photos, settings)) as batches:
            while (left := deadline - perf_counter()) > 0:
                learner.step(next(batches), 1 - left / seconds)
    return learner.averaged.cpu()
