"""Rewriting a trained network to launch fewer GPU kernels, which is what a small network's latency is made of."""

import copy
from collections import Counter
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from torch import fx, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_weights

from multibox_train.models.network import Network


def fuse(network: Network, make_layer: Callable[[nn.Conv2d, bool], nn.Module]) -> fx.GraphModule:
    """A copy with batch norms folded into convolutions, and those replaced by `make_layer(convolution, then_relu)`.

    Each such convolution has a bias and pads with zeros. Layers of any other kind run as they are.
    """
    traced = _trace(copy.deepcopy(network))
    for node in list(traced.graph.nodes):
        if isinstance(_module(traced, node), nn.Identity):
            _bypass(node)
    calls = Counter(node.target for node in traced.graph.nodes)
    for node in list(traced.graph.nodes):
        layer = _module(traced, node)
        if type(layer) is not nn.Conv2d or layer.padding_mode != "zeros" or calls[node.target] > 1:
            continue
        if layer.bias is None:
            layer.bias = nn.Parameter(layer.weight.new_zeros(layer.out_channels), requires_grad=False)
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


class _Tracer(fx.Tracer):
    """Does not look into the `opaque` kinds of module, and notes in `failed` the innermost that it cannot trace."""

    def __init__(self, opaque: set[type]) -> None:
        super().__init__()
        self._opaque = opaque
        self.failed: type | None = None

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return type(module) in self._opaque or super().is_leaf_module(module, name)

    def call_module(self, module: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        try:
            return super().call_module(module, forward, args, kwargs)
        except Exception:
            self.failed = self.failed or type(module)
            raise


def _trace(network: Network) -> fx.GraphModule:
    """Some of timm's layers branch on a tensor's shape, which tracing cannot follow. Those are left whole."""
    opaque: set[type] = set()
    while True:
        tracer = _Tracer(opaque)
        try:
            return fx.GraphModule(network, tracer.trace(network))
        except Exception:
            if tracer.failed is None or tracer.failed in opaque:
                raise
            opaque.add(tracer.failed)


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
