"""Starting a network from another's weights, whatever their classes, input sizes and priors."""

import numpy as np
import torch

from multibox.errors import OptionError
from multibox.spec import PriorLevel
from multibox_train.class_names import spelled_like
from multibox_train.models.network import Network, Predictor, copy_leading_weights
from multibox_train.models.timm_models import family


@torch.no_grad()
def initialise_from(network: Network, source: Network) -> tuple[str, ...]:
    """Copy what fits from `source`, and give the classes whose head weights were kept, in `network`'s order.

    The two must have the same backbone. Between different kinds of head, only the backbone is copied.
    """
    ours, theirs = network.spec, source.spec
    if family(ours.backbone) != family(theirs.backbone):
        raise OptionError(
            f"{ours.architecture} on {ours.backbone} shares no layers with the --init model, which is "
            f"{theirs.architecture} on {theirs.backbone}. Leave out --model and --backbone, or --init."
        )
    if type(network) is not type(source):
        copy_leading_weights(network.backbone_layers(), source.backbone_layers())
        return ()
    _copy_all_but_predictors(network, source)
    names: dict[int | str, str] = dict(zip(theirs.labels, spelled_like(theirs.labels, ours.labels), strict=True))
    for index, (level, source_level) in enumerate(zip(ours.priors, theirs.priors, strict=False)):
        for predictor, source_predictor in zip(network.predictors(index), source.predictors(index), strict=True):
            outputs = tuple(names.get(output, output) for output in source_predictor.outputs)
            _copy_outputs(predictor, source_predictor._replace(outputs=outputs), _counterparts(level, source_level))
    known = set(names.values())
    return tuple(label for label in ours.labels if label in known)


def _copy_all_but_predictors(network: Network, source: Network) -> None:
    layers = [predictor.layer for level in range(len(network.spec.priors)) for predictor in network.predictors(level)]
    by_class = {weight for layer in layers for weight in layer.parameters()}
    weights = source.state_dict()
    for name, tensor in network.state_dict(keep_vars=True).items():
        if tensor not in by_class and name in weights and weights[name].shape == tensor.shape:
            tensor.copy_(weights[name])


def _counterparts(level: PriorLevel, source: PriorLevel) -> list[int]:
    """For each prior of a cell, the source's in the same place or, past its last, the one nearest in aspect ratio."""
    ratios, source_ratios = (np.diff(np.log(each.sizes)) for each in (level, source))
    nearest = np.abs(ratios - source_ratios.T).argmin(axis=1)
    return [index if index < len(source.sizes) else int(other) for index, other in enumerate(nearest)]


def _copy_outputs(predictor: Predictor, source: Predictor, counterparts: list[int]) -> None:
    source_column = {output: column for column, output in enumerate(source.outputs)}
    channels = {
        prior * len(predictor.outputs) + column: source_prior * len(source.outputs) + source_column[output]
        for prior, source_prior in enumerate(counterparts)
        for column, output in enumerate(predictor.outputs)
        if output in source_column
    }
    for weight, source_weight in zip(predictor.layer.parameters(), source.layer.parameters(), strict=True):
        if weight.shape[1:] == source_weight.shape[1:]:
            weight[list(channels)] = source_weight[list(channels.values())].to(weight)
