"""Frees a residual width that the outputs hold, by a dense layer that leads back to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from slimnet._base import shapes
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._model.budget import Budget, limits_of
from slimnet._model.predictor import Predictor
from slimnet._model.shrinking.timing import latencies
from slimnet._model.state import State
from slimnet._network.layers import layers_of
from slimnet._network.naming import is_within
from slimnet._network.network import Network
from slimnet._ops.arithmetic import bias_add
from slimnet._ops.layer_norm import LayerNorm
from slimnet._ops.matmul import matmul
from slimnet._ops.state import VariableV2
from slimnet._pruning.blocks import residual_blocks
from slimnet._pruning.channels import Channels
from slimnet._pruning.costs import cost_of
from slimnet._pruning.pricing import Pricing

SCOPE = "output_projection"
# The width is freed if what cannot be cut would otherwise take this share of a limit, or more.
_CROWDED = 0.5


def _end_of_stream(network: Network) -> Operation | None:
    """Return the last layer norm or residual sum, if no layer comes after it."""
    sums = {block.op for block in residual_blocks(network)}
    ends = [op for op in network.per_example if op in sums or isinstance(op.definition, LayerNorm)]
    read = ancestors([layer.op for layer in layers_of(network)], control=False)
    return ends[-1] if ends and ends[-1] not in read and ends[-1].outputs[0].shape[-1] else None


def _projected(state: State, end: Operation) -> State:
    """Return a state that computes the same, with a dense layer after an op."""
    dtype, width = end.outputs[0].dtype, end.outputs[0].shape[-1] or 0
    added = {
        f"{SCOPE}/weights": np.eye(width, dtype=dtype.numpy),
        f"{SCOPE}/biases": np.zeros(width, dtype.numpy),
    }

    def rebuild(op: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if op is not end:
            return None
        y = op.definition.apply(*inputs, name=op.name + "/", **op.attrs)
        weights, biases = (
            VariableV2.apply(name=name + "/", dtype=dtype, shape=shapes.TensorShape(value.shape))
            for name, value in added.items()
        )
        return [
            bias_add(matmul(y, weights, name=f"{SCOPE}/MatMul"), biases, name=f"{SCOPE}/BiasAdd")
        ]

    network = state.network.copied(rebuild)
    network = replace(network, trainable=network.trainable.union(added))
    return replace(state, network=network, values={**state.values, **added})


def with_free_width(
    state: State, budget: Budget, keep: Sequence[str], quantize: bool
) -> tuple[State, Budget]:
    """Return a state with such a layer if the budget calls for one, and the same limits for it.

    The budget's limits on memory are in bytes.
    """
    end = _end_of_stream(state.network)
    if end is None or any(is_within(name, [SCOPE]) for name in state.values):
        return state, budget
    limits = limits_of(budget, whole := cost_of(state.network))
    in_flash = (budget.flash or np.inf) / (1 if quantize else state.dtype.itemsize)
    room = np.minimum(limits, [np.inf, in_flash])

    def least_use(each: State) -> float:
        pricing = Pricing(Channels(each.network, keep, is_exact=False))
        uses = pricing.cost(pricing.least) / np.maximum(room, 1)
        return float(np.max(uses, where=room < whole, initial=0))

    if (before := least_use(state)) < _CROWDED:
        return state, budget
    if least_use(projected := _projected(state, end)) >= before:
        return state, budget
    share = budget.latency
    if share is not None:
        share = min(share * np.divide(*latencies(Predictor(state), Predictor(projected))), 0.999)
    # A count must be above 1, or it would be taken for a fraction.
    flops, params = (max(limit, 2) for limit in limits)
    return projected, replace(budget, flops=flops, params=params, latency=share)
