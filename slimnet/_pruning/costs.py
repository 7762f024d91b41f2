"""What a network costs to run, counted on its graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from slimnet._base import shapes
from slimnet._graph.operation import Operation
from slimnet._network.layers import Layer
from slimnet._network.network import Network


class Cost(NamedTuple):
    """The size of a model.

    Attributes
    ----------
    flops : int
        For one example at inference: two for each multiply-add of a layer with weights.
    params : int
        The count of trainable numbers.
    """

    flops: int
    params: int


def flops_by_op(network: Network) -> dict[str, int]:
    """Return the FLOPs for one example of each op that has any, by its name."""
    counts = {}
    for op in network.at_batch_size(1).per_example:
        if not op.definition.has_flops:
            continue
        if any(shapes.count(tensor.sizes) is None for tensor in (*op.inputs, *op.outputs)):
            raise ValueError(op.explain("its shapes must follow from the input's shape alone"))
        counts[op.name] = op.definition.flops(op)
    return counts


def flops_by_site(network: Network, sites: Iterable[Layer]) -> dict[Layer | None, int]:
    """Return the FLOPs of each site, and under None those of all other ops.

    An op with several sites, such as an LSTM with a projection, uses each weight equally often.
    """
    flops = flops_by_op(network)
    n_weights = {site: shapes.count(site.weights.sizes) or 1 for site in sites}
    totals: Counter[Operation] = Counter()
    for site, count in n_weights.items():
        totals[site.op] += count
    shares: dict[Layer | None, int] = {
        site: flops.get(site.op.name, 0) * count // totals[site.op]
        for site, count in n_weights.items()
    }
    return shares | {None: sum(flops.values()) - sum(shares.values())}


def params_by_variable(network: Network) -> dict[str, int]:
    """Return the size of each trainable variable."""
    return {
        name: shapes.count(tensor.sizes) or 0
        for name, tensor in network.variables.items()
        if name in network.trainable
    }


def cost_of(network: Network) -> Cost:
    """Count a network's FLOPs and parameters."""
    return Cost(sum(flops_by_op(network).values()), sum(params_by_variable(network).values()))
