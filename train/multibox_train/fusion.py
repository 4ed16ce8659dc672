"""Rewriting a trained network to launch fewer GPU kernels, which is what a small network's latency is made of."""

import copy
import operator
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_weights

from multibox_train.models.network import Network


class FusedConvolution(nn.Module):
    """A convolution, its bias and a ReLU as one cuDNN call."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.convolution = convolution

    def forward(self, features: Tensor) -> Tensor:
        layer: Any = self.convolution
        if not features.is_cuda:
            return F.relu(layer(features))
        geometry = layer.stride, layer.padding, layer.dilation, layer.groups
        return torch.cudnn_convolution_relu(features, layer.weight, layer.bias, *geometry)


def fuse(network: Network) -> fx.GraphModule:
    """A copy with each batch norm folded into its convolution, and each ReLU fused with it."""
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
        if (user := _only_user(node)) and isinstance(_module(traced, user), nn.ReLU):
            traced.add_submodule(node.target, FusedConvolution(layer))
            _bypass(user)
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
    values = fx.node.map_arg(
        named.kwargs,
        lambda source: operator.attrgetter(str(source.target))(traced) if source.op == "get_attr" else None,
    )
    return tuple(values[name] for name in ("running_mean", "running_var", "eps", "weight", "bias"))
