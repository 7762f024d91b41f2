"""Gives the layers of a network the names that users know them by."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from slimnet._base import shapes
from slimnet._graph.operation import Operation
from slimnet._network.network import Network
from slimnet._pruning.flow import Site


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


def name_layers(network: Network, sites: Sequence[Site]) -> dict[str, list[Site]]:
    """Group sites into layers, each under the scope of its weights.

    Sites that share weights are one layer, and so are the two halves of a separable convolution.
    Where a scope holds several layers, or there is none, the weights' own name serves. A layer's
    last site is the one that makes its output.
    """
    largest = _largest_variables(network)
    weights = [largest.get(site.weights.op, (0, site.op.name))[1] for site in sites]
    mixing = {name for name, site in zip(weights, sites, strict=True) if site.reads is not None}
    n_mixing = Counter(name.rpartition("/")[0] for name in mixing)
    n_depthwise = Counter(name.rpartition("/")[0] for name in set(weights) - mixing)
    layers: dict[str, list[Site]] = {}
    for name, site in zip(weights, sites, strict=True):
        scope = name.rpartition("/")[0]
        is_alone = scope and n_mixing[scope] <= 1 and n_depthwise[scope] <= 1
        layers.setdefault(scope if is_alone else name, []).append(site)
    return layers
