"""Tells TensorFlow Lite Micro where in its arena each tensor lies. Its own plan is looser."""

from __future__ import annotations

import math

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._formats.tflite import Subgraph

_ALIGNMENT = 16
# These read each element before they write the one at its place.
_IN_PLACE = frozenset(
    """ABS ADD ELU HARD_SWISH LEAKY_RELU LOGISTIC MAXIMUM MINIMUM MUL PRELU QUANTIZE RELU RELU6
    RESHAPE RSQRT SQUARED_DIFFERENCE SUB TANH""".split()  # noqa: SIM905
)


def _placed(sizes: Array, firsts: Array, lasts: Array, order: Array, top: int) -> Array:
    """Put each block as low as it fits; or, where that is as free, right under `top`."""
    offsets, is_placed = np.zeros(len(sizes), np.int64), np.zeros(len(sizes), bool)
    for block in order:
        others = np.flatnonzero(is_placed & (firsts <= lasts[block]) & (lasts >= firsts[block]))
        others = others[np.argsort(offsets[others])]
        starts = np.maximum.accumulate([0, *offsets[others] + sizes[others]])
        lowest = starts[np.argmax(starts + sizes[block] <= [*offsets[others], np.inf])]
        is_high = lowest and starts[-1] + sizes[block] <= top
        offsets[block], is_placed[block] = top - sizes[block] if is_high else lowest, True
    return offsets


def memory_plan(subgraph: Subgraph) -> dict[str, bytes]:
    """Return the metadata that holds the plan."""
    tensors, n_steps = subgraph.tensors, len(subgraph.operators)
    n_bytes = [math.prod(x.shape) * np.dtype(x.type).itemsize for x in tensors]
    last_use = {at: step for step, op in enumerate(subgraph.operators) for at in op.inputs}
    last_use |= dict.fromkeys(subgraph.outputs, n_steps)
    # Each block is its size, its first step and its last.
    blocks = [[n_bytes[at], -1, last_use.get(at, 0)] for at in subgraph.inputs]
    block_of = {at: place for place, at in enumerate(subgraph.inputs)}
    for step, op in enumerate(subgraph.operators):
        for at in (at for at in op.outputs if not tensors[at].is_variable):
            read = [block_of[x] for x in op.inputs if x in block_of and op.type in _IN_PLACE]
            free = [k for k in read if blocks[k][0] == n_bytes[at] and blocks[k][2] == step]
            block_of[at] = free[0] if free else len(blocks)
            blocks += [] if free else [[n_bytes[at], step, step]]
            blocks[block_of[at]][2] = last_use.get(at, step)
    sizes, firsts, lasts = np.array(blocks, np.int64).reshape(-1, 3).T
    sizes += -sizes % _ALIGNMENT
    changes = np.zeros(n_steps + 3, np.int64)
    np.add.at(changes, np.r_[firsts + 1, lasts + 2], np.r_[sizes, -sizes])
    least = changes.cumsum().max()
    orders = (np.argsort(key, kind="stable") for key in (-sizes, firsts))
    plans = [_placed(sizes, firsts, lasts, order, top) for order in orders for top in (0, least)]
    offsets = min(plans, key=lambda plan: (plan + sizes).max(initial=0))
    places = [offsets[block_of[at]] if at in block_of else -1 for at in range(len(tensors))]
    return {"OfflineMemoryAllocation": np.array([0, 1, len(places), *places], "<i4").tobytes()}
