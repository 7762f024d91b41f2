"""Makes up, in a layer norm's scale and offset, for the channels that leave its statistics."""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Operation
from slimnet._model.shrinking.pending_cut import PendingCut
from slimnet._network.layers import own_variable, readers_of
from slimnet._ops.layer_norm import LayerNorm

_N_EXAMPLES = 64


def _sums(op: Operation, x: Array, epsilon: Array, stays: Array) -> Array:
    """Return what a line through each channel's old and new normalized values is fitted from."""

    def normalized(part: Array) -> Array:
        neutral = [1, 0][: len(op.inputs) - 2]
        y: Array = op.definition.compute(np, op, part, *neutral, epsilon)
        return y.reshape(-1, part.shape[-1])

    old, new = normalized(x)[:, stays], normalized(x[..., stays])
    return np.stack([each.sum(0) for each in (np.ones_like(new), new, old, new * new, new * old)])


def renormalized(cut: PendingCut) -> dict[str, Array]:
    """Return new values, in their present shapes, for the norms that lose channels by a cut."""
    network, earlier, later = cut.network, cut.earlier, cut.later
    norms = {
        network.graph.get_operation_by_name(op.name): stays
        for op in later.channels.network.per_example
        if isinstance(op.definition, LayerNorm) and later.has(op)
        and not (stays := later.mask(op.inputs[0], -1)[earlier.mask(op.inputs[0], -1)]).all()
    }  # fmt: skip
    totals = [np.zeros((5, stays.sum())) for stays in norms.values()]
    for _, found in cut.batches([(op.inputs[0], op.inputs[-1]) for op in norms], _N_EXAMPLES):
        for total, (op, stays), (x, epsilon) in zip(totals, norms.items(), found, strict=True):
            total += _sums(op, x, epsilon, stays)

    values, changed, readers = cut.state.values, {}, readers_of(network.outputs.values())
    for total, (op, stays) in zip(totals, norms.items(), strict=True):
        names = [own_variable(vector, readers) or "" for vector in op.inputs[1:-1]]
        scale, *offset = (
            x if x in cut.trained and values[x].size == len(stays) else "" for x in names
        )
        if not scale or not np.isfinite(total).all():
            continue
        new, old, squares, products = total[1:] / total[0]
        if any(offset):
            squares, products = squares - new * new, products - new * old
        # A channel that hardly varies tells no slope. Normalized values are of the order of 1.
        slopes = (products + 1e-6) / (squares + 1e-6)
        gains = values[scale].flatten()
        for name in filter(None, offset):
            changed[name] = values[name].copy()
            changed[name].reshape(-1)[stays] += gains[stays] * (old - slopes * new)
        gains[stays] *= slopes
        changed[scale] = gains.reshape(values[scale].shape)
    return changed
