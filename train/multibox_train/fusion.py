"""Rewriting a trained network to launch fewer GPU kernels, which is what a small network's latency is made of."""

import copy
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from torch import fx, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_weights

from multibox_train.models.network import Network


def fuse(network: Network, make_layer: Callable[[nn.Conv2d, bool], nn.Module]) -> fx.GraphModule:
    """A copy with batch norms folded into convolutions, and those replaced by `make_layer(convolution, then_relu)`."""
    traced = fx.symbolic_trace(copy.deepcopy(network))
    for node in list(traced.graph.nodes):
        if isinstance(_module(traced, node), nn.Identity):
            _bypass(node)
    for node in list(traced.graph.nodes):
        layer = _module(traced, node)
        if not isinstance(layer, nn.Conv2d):
            continue
        if (user := _only_user(node)) and (statistics := _batch_norm_statistics(traced, user)):
            layer.weight, layer.bias = fuse_conv_bn_weights(layer.weight, layer.bias, *statistics)
            _bypass(user)
        relu = False
        if (user := _only_user(node)) and (relu := isinstance(_module(traced, user), nn.ReLU)):
            _bypass(user)
        traced.add_submodule(node.target, make_layer(layer, relu))
    traced.graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output"))  # timm's shape assertions
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced


def _module(traced: fx.GraphModule, node: fx.Node) -> nn.Module | None:
    return traced.get_submodule(str(node.target)) if node.op == "call_module" else None


def _only_user(node: fx.Node) -> fx.Node | None:
    users = [user for user in node.users if user.target is not getattr]  # reading a shape is no use of the values
    return users[0] if len(users) == 1 else None


def _bypass(node: fx.Node) -> None:
    node.replace_all_uses_with(node.all_input_nodes[0])
    node.graph.erase_node(node)


def _batch_norm_statistics(traced: fx.GraphModule, node: fx.Node) -> tuple[Any, ...] | None:
    """(mean, variance, epsilon, weight, bias), from torch's module or from the function that timm's calls."""
    if isinstance(norm := _module(traced, node), nn.BatchNorm2d):
        return norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    if node.target is not F.batch_norm:
        return None
    named: Any = node.normalized_arguments(traced, normalize_to_only_use_kwargs=True)
    values = (named.kwargs[name] for name in ("running_mean", "running_var", "eps", "weight", "bias"))
    return tuple(attrgetter(str(value.target))(traced) if isinstance(value, fx.Node) else value for value in values)
