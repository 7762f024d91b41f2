"""The price of memory: the most that the tensors of one example need at any one time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._graph.operation import Operation, Tensor
from slimnet._network.layers import is_view
from slimnet._network.network import Network
from slimnet._ops.shaping import Shape
from slimnet._pruning.pricing import Pricing, Total


def _needed_together(network: Network) -> Iterator[tuple[frozenset[Tensor], Operation | None]]:
    """Yield the tensors that are kept before each op and after it, with that op.

    A step that goes through an image or a sequence writes over what it has read, so it needs little
    more than what is kept before it or after it. A product of vectors needs both at once.
    """
    ops = [op for op in network.per_example if not isinstance(op.definition, Shape)]
    stored = {x: x for x in network.inputs.values()}
    last: dict[Tensor, int] = {}
    for at, op in enumerate(ops):
        read = [stored[x] for x in op.inputs if x in stored]
        last |= dict.fromkeys(read, at)
        if read:
            stored |= {y: read[0] if is_view(op) else y for y in op.outputs}
    last |= {stored[y]: len(ops) for y in network.outputs.values() if y in stored}
    kept = frozenset(network.inputs.values())
    yield kept, None
    for at, op in enumerate(ops):
        yield kept, op
        during = kept.union(stored[y] for y in op.outputs if y in stored)
        kept = frozenset(x for x in during if last.get(x, at) > at)
        yield during if op.definition.has_flops and op.outputs[0].shape.rank == 2 else kept, op


def _patches(op: Operation | None) -> list[tuple[Tensor, int]]:
    """Return the bytes that a convolution in int8 copies of its input: two windows of int16."""
    if op is None or op.type not in ("Conv2D", "GroupedConv2D"):
        return []
    return [(op.inputs[0], 4 * (op.inputs[1].shape[:3].num_elements() or 0))]


class Peak:
    """A price that is the largest of several sums, so only a cut at that place lowers it."""

    def __init__(self, pricing: Pricing, in_int8: bool = False) -> None:
        network = pricing.channels.network
        for_one = network.at_batch_size(1).graph.get_tensor_by_name
        sizes = {
            x: shapes.count(for_one(x.name).sizes) or 0
            for op in network.per_example
            for x in op.outputs
        }
        sums = (
            [*((x, sizes[x]) for x in tensors), *_patches(op if in_int8 else None)]
            for tensors, op in _needed_together(network)
        )
        # Most ops leave the sizes as they are.
        distinct = (tuple(sorted((pricing.axes_of(x), n) for x, n in each)) for each in sums)
        self._sums = [Total(pricing, each) for each in dict.fromkeys(distinct)]
        self._sums.sort(key=lambda total: -total.full)
        self.full = self._sums[0].full

    def _highest(self, counts: Array) -> tuple[float, list[Total]]:
        most, found = 0.0, list[Total]()
        for total in self._sums:
            if total.full < most:
                break
            if (amount := total(counts)) > most:
                most, found = amount, []
            found += [total] * (amount == most)
        return most, found

    def __call__(self, counts: Array) -> float:
        return self._highest(counts)[0]

    def slopes(self, counts: Array) -> Array:
        slopes: Array = np.sum([total.slopes(counts) for total in self._highest(counts)[1]], 0)
        return slopes
