"""What a network costs to run, counted on its graph."""

from __future__ import annotations

from typing import NamedTuple

from slimnet._base import shapes
from slimnet._graph.op_def import OpDef
from slimnet._rewrites.network import Network


class Cost(NamedTuple):
    """The size of a model.

    Attributes
    ----------
    flops : int
        For one example at inference: two for each multiply-add of a convolution or a dense layer.
    params : int
        The count of trainable numbers.
    """

    flops: int
    params: int


def flops_by_op(network: Network) -> dict[str, int]:
    """Return the FLOPs for one example of each op that has any, by its name."""
    counts = {}
    for op in network.at_batch_size(1).per_example:
        if type(op.definition).flops is OpDef.flops:
            continue
        if any(shapes.count(tensor.sizes) is None for tensor in (*op.inputs, *op.outputs)):
            raise ValueError(op.explain("its shapes must follow from the input's shape alone"))
        counts[op.name] = op.definition.flops(op)
    return counts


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
