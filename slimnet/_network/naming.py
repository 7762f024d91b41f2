"""The names by which users know a network's layers, and what counts in the width of each."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from slimnet._base import shapes
from slimnet._graph.operation import Operation, Tensor
from slimnet._network.layers import Layer, is_view, layers_of
from slimnet._network.network import Network

# What `multi_head_attention` calls its three matrices, and `GRUCell` the larger of its two.
_PROJECTION = re.compile(r"(.+)/(?:query|key|value)_weights")
_GATES = re.compile(r"/gates(?=/kernel$)")


def is_within(name: str, scopes: Iterable[str]) -> bool:
    """Tell whether a name is one of these scopes, or lies inside one."""
    return any(f"{name}/".startswith(scope.rstrip("/") + "/") for scope in scopes)


def _largest_variables(network: Network) -> dict[Operation, tuple[int, str]]:
    """Return the size and the name of the largest variable that each op depends on."""
    largest: dict[Operation, tuple[int, str]] = {}
    for op in network.operations:
        if op.type == "VariableV2":
            largest[op] = shapes.count(op.outputs[0].sizes) or 0, re.sub(r"/part_\d+$", "", op.name)
        elif found := [largest[tensor.op] for tensor in op.inputs if tensor.op in largest]:
            largest[op] = max(found)
    return largest


def first_use(layers: Sequence[Layer]) -> Layer:
    """Return, of the layers under one name, the one that makes its channels.

    Later uses of the same weights may be transposed, as in a derivative or a tied decoder.
    """
    firsts: dict[Tensor, Layer] = {}
    for layer in layers:
        weights = layer.weights
        while is_view(weights.op) or weights.op.type == "Transpose":
            weights = weights.op.inputs[0]
        firsts.setdefault(weights, layer)
    return list(firsts.values())[-1]


def by_scope(network: Network) -> dict[str, list[Layer]]:
    """Group a network's layers as users name them, each under the scope of its weights.

    Layers that share weights have one name, and so have the two halves of a separable convolution,
    of which the last makes the output, and the three projections of `multi_head_attention`. Where
    a scope holds several other layers, or there is none, the weights' own name serves. A look-up in
    a constant table is left out.
    """
    largest = _largest_variables(network)
    layers = [x for x in layers_of(network) if x.kind != "embedding" or x.weights.op in largest]
    weights = [largest.get(layer.weights.op, (0, layer.op.name))[1] for layer in layers]
    pairs = [
        (_GATES.sub("", name) if layer.kind == "recurrent" else name, layer)
        for name, layer in zip(weights, layers, strict=True)
    ]
    mixing = {name for name, layer in pairs if layer.kind != "depthwise"}
    n_mixing = Counter(name.rpartition("/")[0] for name in mixing)
    n_depthwise = Counter(name.rpartition("/")[0] for name in dict(pairs).keys() - mixing)
    named: dict[str, list[Layer]] = {}
    for name, layer in pairs:
        scope = name.rpartition("/")[0]
        is_alone = scope and n_mixing[scope] <= 1 and n_depthwise[scope] <= 1
        is_projection = layer.head_size and _PROJECTION.fullmatch(name)
        named.setdefault(scope if is_alone or is_projection else name, []).append(layer)
    return named


def unit_size(layers: Sequence[Layer]) -> int:
    """Return how many channels count as one in the width of a name's layers: a head, or 1."""
    is_attention = len({layer.weights for layer in layers if layer.head_size}) >= 3
    return (is_attention and layers[-1].head_size) or 1
