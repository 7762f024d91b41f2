"""Scales each channel towards the range of its tensor, and the weights that read it back.

A tensor has one grid, on which a small channel gets few steps. ReLUs, pools and sums commute with a
positive factor for each channel, so the network's function stays as it is.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.constants import constant, variable_of
from slimnet._deploy.exporting.lowering import rewritten
from slimnet._deploy.frozen import Frozen
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import is_filled_with
from slimnet._ops.reductions import reduced_axes
from slimnet._quantization import patterns, ranges
from slimnet._quantization.patterns import Linear, is_constant, value_of
from slimnet._quantization.placing import Placement
from slimnet._quantization.ranges import Batches, Extent

_PER_CHANNEL = (
    "Relu", "LeakyRelu", "Neg", "AvgPool", "ResizeBilinear", "ResizeNearestNeighbor",
    *patterns.MAX_POOLS,
)  # fmt: skip
_PINNED = 0
# A channel goes only part of the way, since the weights that read it lose the steps that it gains,
# and it needs room for examples that were not seen.
_POWER, _LEAST_SHARE = 0.7, 1 / 16


class _Factors:
    """A union-find of the channels that must have the same factor. That of `_PINNED` is 1."""

    def __init__(self, frozen: Frozen) -> None:
        self._frozen, self._parents = frozen, [_PINNED]
        self.channels: dict[Tensor, Array] = {}
        self.layers: list[Linear] = []
        for op in frozen.operations:
            if (found := self._of_result(op)) is not None:
                self.channels[op.outputs[0]] = found
            elif op.type != "Shape":
                self._pin(op.inputs)
        self._pin(frozen.outputs)
        roots = np.array(list(map(self._root, range(len(self._parents)))))
        self.channels = {x: roots[each] for x, each in self.channels.items()}
        self.count = len(roots)

    def _root(self, channel: int) -> int:
        while (parent := self._parents[channel]) != channel:
            self._parents[channel] = channel = self._parents[parent]
        return channel

    def _tie(self, first: Array, second: Array) -> None:
        for pair in zip(first.tolist(), second.tolist(), strict=True):
            low, high = sorted(map(self._root, pair))
            self._parents[high] = low

    def _pin(self, tensors: Sequence[Tensor]) -> None:
        for x in filter(self.channels.__contains__, tensors):
            self._tie(self.channels[x], np.zeros_like(self.channels[x]))

    def _new(self, count: int) -> Array:
        self._parents += range(len(self._parents), len(self._parents) + count)
        return np.arange(len(self._parents) - count, len(self._parents))

    def of(self, x: Tensor) -> Array:
        return self.channels.get(x, np.full(x.shape[-1] or 0, _PINNED))

    def _of_result(self, op: Operation) -> Array | None:
        y = op.outputs[0]
        if not (y.dtype.is_floating and y.sizes and (width := y.sizes[-1])):
            return None
        reader = self._frozen.only_reader(y)
        if op.type in patterns.PRODUCTS and reader and reader.type == "BiasAdd":
            linear = patterns.linear_of(reader.outputs[0])
            if linear and all(map(self._frozen.only_reader, (linear.weights, reader.inputs[1]))):
                self.layers.append(linear)
                return self._new(width)
        operands = patterns.floats_of(op)
        if not operands or not all((x.sizes and x.sizes[-1]) or is_constant(x) for x in operands):
            return None
        if op.type in ("AddV2", "Sub", "Maximum", "Minimum", "Mul", "ConcatV2"):
            return self._of_several(op, operands, width)
        x, last = operands[0], len(operands[0].sizes or ()) - 1
        if is_constant(x):
            return None
        if op.type == "Reshape" and width % len(self.of(x)) == 0:
            return np.resize(self.of(x), width)
        if op.type == "Pad" and is_constant(op.inputs[1]):
            before, after = value_of(op.inputs[1])[-1].tolist()
            return np.concatenate([self._new(before), self.of(x), self._new(after)])
        is_kept = op.type in _PER_CHANNEL or (op.type == "BiasAdd" and x in self.channels)
        if op.type in ("Mean", "Sum", "Max", "Transpose") and is_constant(op.inputs[1]):
            is_turn = op.type == "Transpose"
            is_kept = (
                value_of(op.inputs[1])[-1] == last if is_turn else last not in reduced_axes(op)
            )
        return self.of(x) if is_kept else None

    def _of_several(self, op: Operation, operands: list[Tensor], width: int) -> Array | None:
        varying = [x for x in operands if not is_constant(x)]
        if op.type == "Mul":
            # One operand carries the factor: the features, and not their gate.
            fitting = [x for x in varying if x.sizes == op.outputs[0].sizes and x in self.channels]
            if not fitting or operands[0] is operands[1]:
                return None
            self._pin([x for x in varying if x is not fitting[0]])
            return self.of(fitting[0])
        if not varying or not all(is_filled_with(x, 0) for x in operands if is_constant(x)):
            return None
        if op.type == "ConcatV2" and sum(x.shape[-1] or 0 for x in operands) == width:
            return np.concatenate(list(map(self.of, operands)))
        if any(x.shape[-1] != width for x in varying):
            return None
        for x in varying[1:]:
            self._tie(self.of(varying[0]), self.of(x))
        return self.of(varying[0])


def _shares(extent: Extent) -> Array:
    """Return how much of its tensor's range each channel uses."""
    below, above = (np.maximum(x, 0, dtype=float) for x in (-extent.lows, extent.highs))
    least = max(below.max(), above.max(), 1e-300) / 4
    return np.asarray(np.maximum(below / max(below.max(), least), above / max(above.max(), least)))


def equalized(frozen: Frozen, batches: Batches) -> Frozen:
    """Return the same function, with channels that fill more of their grids on these examples."""
    found, placement = _Factors(frozen), Placement(frozen.inputs, frozen.outputs)
    tensors = [x for x in placement.rounded if x in found.channels and found.channels[x].any()]
    if not tensors:
        return frozen
    shares = np.zeros(found.count)
    for x, extent in ranges.measure_extents(placement, batches, tensors)[0].items():
        np.maximum.at(shares, found.channels[x], _shares(extent))
    shares[_PINNED] = 1
    # Of a channel that was never active, nothing is known.
    factors = np.where(shares > 0, shares * (1 - _LEAST_SHARE) + _LEAST_SHARE, 1) ** -_POWER
    values: dict[Tensor, Array] = {}
    for linear in found.layers:
        assert linear.bias is not None
        read, written = (factors[found.of(x)] for x in (linear.data, linear.op.outputs[0]))
        groups = linear.by_group(value_of(linear.weights), len(read))
        groups = groups / read.reshape(len(groups), 1, 1, -1)
        values[linear.weights] = linear.as_stored(groups * written.reshape(len(groups), -1, 1, 1))
        values[linear.bias] = value_of(linear.bias) * written

    def rebuild(op: Operation, inputs: list[Tensor]) -> list[Tensor] | None:
        y = op.outputs[0]
        return (
            [constant(values[y], y.dtype, op.name + "/", variable_of(y))] if y in values else None
        )

    return rewritten(frozen, rebuild)
