"""Rounds each layer's weights so that its outputs change least, and corrects its bias.

Layers go in order, each on what the rounded ones before it give. The weights of a channel are
rounded one by one, and each makes up for the errors so far as the inputs' correlations allow.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.fake_quant import Stored
from slimnet._ops.int8.grid import Grid
from slimnet._quantization import patterns
from slimnet._quantization.parameters import least_scales, lstm_matrices, sliding_of
from slimnet._quantization.patterns import Linear, value_of
from slimnet._quantization.placing import Choices, Placement
from slimnet._quantization.ranges import Batches
from slimnet._runtime.session import Session

_MOST_PATCH_ELEMENTS, _MOST_PATCHES = 1 << 23, 1 << 15
# Correlations are used within blocks of so many inputs.
_BLOCK = 768
_DAMPING = 0.01
# LiteRT refuses a layer that multiplies its sums by 256, as one that is all but dead would.
_MOST_GAIN = 128
# LiteRT takes no coarser cells. The finest still leave room for longer sequences than were seen.
_CELL_EXPONENTS = -12, -9


def with_error_feedback(weights: Array, steps: Array, inputs: Array) -> Array:
    """Return weights of [groups, outputs, reads] on their grids, for centred [groups, n, reads]."""
    steps, rounded = np.broadcast_to(steps, weights.shape), np.empty(weights.shape)
    for start in range(0, weights.shape[2], _BLOCK):
        part = (..., slice(start, start + _BLOCK))
        moments = (inputs[part].swapaxes(1, 2) @ inputs[part]).astype(np.float64)
        sizes = np.sqrt(np.einsum("gii->gi", moments))
        # The inputs that matter most go first, when the others can still make up for them.
        order = np.argsort(-sizes.sum(0), kind="stable")
        sizes = np.where(sizes > 0, sizes, sizes.max(1, keepdims=True))[:, order]
        sizes[sizes == 0] = 1
        scaled = moments[:, order][:, :, order] / (sizes[:, :, None] * sizes[:, None])
        # From few examples, correlations are mostly chance.
        scaled += np.eye(len(order)) * (_DAMPING + 0.1 * len(order) / inputs.shape[1])
        upper = np.linalg.cholesky(scaled[:, ::-1, ::-1])[:, ::-1, ::-1] * sizes[:, :, None]
        shares = (upper / np.einsum("gii->gi", upper)[:, None]).swapaxes(1, 2).copy()
        wanted, own = (
            x[part][..., order].swapaxes(1, 2).astype(float, "C") for x in (weights, steps)
        )
        errors = np.zeros(wanted.shape)
        for k in range(len(order)):
            target = wanted[:, k] + (shares[:, k, None, :k] @ errors[:, :k])[:, 0]
            errors[:, k] = (
                wanted[:, k] - np.clip(np.rint(target / own[:, k]), -127, 127) * own[:, k]
            )
        rounded[..., start + order] = (wanted - errors).swapaxes(1, 2)
    return rounded


def _patches(linear: Linear, taps: Sequence[int], x: Array, y: Array, n_most: int) -> Array:
    """Return the inputs of some output pixels, as [pixels, taps, channels]."""
    rng = np.random.default_rng(0)
    if linear.op.type in ("MatMul", "Mul"):
        rows = x.reshape(-1, 1, x.shape[-1])
        return rows[rng.permutation(len(rows))[:n_most]]
    is_transposed = linear.op.type == "Conv2DBackpropInput"
    count = math.prod(y.shape[:3])
    image, *pixel = np.unravel_index(rng.choice(count, min(count, n_most), False), y.shape[:3])
    walks = sliding_of(linear.op, taps).over((y if is_transposed else x).shape)
    places, inside = [], np.ones((len(image), *taps), bool)
    for axis, (walk, at) in enumerate(zip(walks, pixel, strict=True)):
        offsets = np.arange(walk.taps) * walk.dilation - walk.pad
        if is_transposed:
            place, rest = np.divmod(at[:, None] - offsets, walk.stride)
        else:
            place, rest = at[:, None] * walk.stride + offsets, np.zeros(1)
        is_inside = (place >= 0) & (place < x.shape[1 + axis]) & (rest == 0)
        inside &= np.expand_dims(is_inside, 2 - axis)
        places.append(np.expand_dims(place * is_inside, 2 - axis))
    patches = x[image[:, None, None], places[0], places[1]] * inside[..., None]
    return np.asarray(patches.reshape(len(image), -1, x.shape[3]))


def _centred(rows: Array, has_bias: bool) -> Array:
    """Scale to about 1, since a product of two float32 may overflow."""
    if has_bias:
        rows = rows - rows.mean(-2, keepdims=True, dtype=np.float64).astype(rows.dtype)
    return np.asarray(rows / (np.abs(rows).max(initial=0) or 1))


def _usual_error(exact: Sequence[Array], rounded: Sequence[Array], batches: Batches) -> Array:
    """Return each channel's mean error, which a few wild examples that are clipped do not move."""
    parts = []
    for wanted, found, (x, *_) in zip(exact, rounded, batches, strict=True):
        width = wanted.shape[-1]
        rows = (wanted - found).reshape(math.gcd(wanted.size // width, len(x)), -1, width)
        parts.append(rows.mean(1, dtype=np.float64))
    errors = np.concatenate(parts)
    sizes = np.abs(errors).max(1)
    most = 10 * np.quantile(sizes, 0.9)
    return np.asarray(np.minimum(most / np.where(sizes, sizes, 1), 1) @ errors / len(errors))


class _LayerwiseRounding:
    """Runs the graph op by op on all the examples: as it is, and as it has been rounded so far."""

    def __init__(
        self, placement: Placement, grids: Mapping[Tensor, Grid], batches: Batches
    ) -> None:
        self.placement, self.grids, self.batches = placement, dict(grids), batches
        self.session = Session(graph=placement.inputs[0].graph)
        self.exact = dict(zip(placement.inputs, map(list, zip(*batches, strict=True)), strict=True))
        self.rounded = dict(self.exact)
        self.values: dict[Tensor, Array] = {}
        self.stored: dict[Tensor, Stored] = {}
        cores = {y: patterns.linear_of(patterns.unclamped(y).core) for y in grids}
        self.linears = {linear.op: (y, linear) for y, linear in cores.items() if linear}
        self._looped = {op for loop in placement.loops for turn in loop.turns for op in turn.ops}

    def run(
        self, op: Operation, known: Mapping[Tensor, Any], values: Mapping[Tensor, Array]
    ) -> Any:
        constants = {x: values[x].astype(x.dtype.numpy) for x in op.inputs if x in values}
        feeds = (
            {x: known[x][k] for x in op.inputs if x in known} for k in range(len(self.batches))
        )
        results = [self.session.run(op.outputs, fed | constants) for fed in feeds]
        return dict(zip(op.outputs, map(list, zip(*results, strict=True)), strict=True))

    def complete(self) -> None:
        n_readers = Counter(x for op in self.placement.operations for x in op.inputs)
        for op in self.placement.operations:
            if op.type not in ("Const", "Placeholder"):
                self.exact |= self.run(op, self.exact, {})
                if op in self.linears:
                    self._round_linear(*self.linears[op])
                else:
                    self._round_constants(op)
                    self.rounded |= self.run(op, self.rounded, self.values)
            for y in self.grids.keys() & op.outputs:
                scale, zero_point, _ = self.grids[y]
                steps = (np.rint(x / scale) for x in self.rounded[y])
                self.rounded[y] = [
                    x.clip(-128 - zero_point, 127 - zero_point) * scale for x in steps
                ]
            n_readers.subtract(op.inputs)
            for x in (x for x in op.inputs if not n_readers[x]):
                self.exact.pop(x, None), self.rounded.pop(x, None)

    def _is_own(self, x: Tensor | None) -> bool:
        """Tell a constant that may be fitted to one layer. The steps of a loop must stay equal."""
        reader = None if x is None else self.placement.only_reader(x)
        return reader is not None and reader not in self._looped

    def _input_scale(self, x: Tensor) -> float:
        return self.grids[self.placement.source_of(x)].scale

    def _round_linear(self, y: Tensor, linear: Linear) -> None:
        floats, output = linear.by_output(value_of(linear.weights)), linear.op.outputs[0]
        rows, has_bias = floats.reshape(len(floats), -1), self._is_own(linear.bias)
        bias = np.zeros(len(rows)) if linear.bias is None else value_of(linear.bias)
        scales = least_scales(rows, bias, self._input_scale(linear.data))
        self.stored[y], steps = Stored(scales), scales[:, None]
        least = np.float32(self._input_scale(linear.data) * float(scales.max()) / _MOST_GAIN)
        self.grids[y] = self.grids[y]._replace(scale=max(self.grids[y].scale, float(least)))
        if self._is_own(linear.weights) and rows.shape[1] > 1:
            n_groups = self.rounded[linear.data][0].shape[-1] // floats.shape[-1]
            n_most = min(_MOST_PATCH_ELEMENTS // (n_groups * rows.shape[1]), _MOST_PATCHES)
            pairs = zip(self.rounded[linear.data], self.exact[output], strict=True)
            share = -(-max(n_most, 1) // len(self.batches))
            patches = np.concatenate(
                [_patches(linear, floats.shape[1:3], *x, share) for x in pairs]
            )
            patches = patches.reshape(*patches.shape[:2], n_groups, -1).transpose(2, 0, 1, 3)
            inputs = _centred(patches.reshape(n_groups, -1, rows.shape[1]), has_bias)
            by_group = rows.reshape(n_groups, -1, rows.shape[1])
            rows = with_error_feedback(by_group, steps.reshape(n_groups, -1, 1), inputs)
        else:
            rows = np.rint(rows / steps) * steps
        self.values.setdefault(linear.weights, linear.as_stored(rows))
        self.rounded |= self.run(linear.op, self.rounded, self.values)
        if linear.bias is not None and has_bias:
            error = _usual_error(self.exact[output], self.rounded[output], self.batches)
            self.values[linear.bias] = bias + error

    def _round_constants(self, op: Operation) -> None:
        if patterns.is_plain_lstm(op):
            self._round_lstm(op)
        for y in self.grids.keys() & op.outputs:
            if (x := patterns.constant_operand(patterns.unclamped(y).core)) is not None:
                self.stored.setdefault(y, Stored.spanning(value_of(x)))

    def _round_lstm(self, op: Operation) -> None:
        (x, _, _, kernel, bias), y = op.inputs, op.outputs[0]
        sides, whole_bias = lstm_matrices(op)
        scales = np.empty((2, 4), np.float32)
        for side, gate in np.ndindex(2, 4):
            added = whole_bias[gate] * (not side)
            scales[side, gate] = least_scales(sides[side][gate], added, self._input_scale(x)).max()
        weights = np.concatenate(sides, 2)
        steps = scales.T.repeat([side.shape[2] for side in sides], 1)[:, None]
        reads, reach = [], 0.0
        for inputs, outputs in zip(self.rounded[x], self.exact[y], strict=True):
            inputs, outputs = (
                k if op.attrs["time_major"] else k.swapaxes(0, 1) for k in (inputs, outputs)
            )
            reads.append(
                np.concatenate([inputs, np.pad(outputs[:-1], [(1, 0), (0, 0), (0, 0)])], 2)
            )
            cells = 0
            for step in reads[-1]:
                i, j, f, _ = step @ weights.swapaxes(1, 2) + whole_bias[:, None]
                cells = ((1 + np.tanh(f / 2)) * cells + (1 + np.tanh(i / 2)) * np.tanh(j)) / 2
                reach = max(reach, min(np.abs(cells).max(), op.attrs["cell_clip"]))
        exponent = np.clip(math.ceil(math.log2(max(2 * reach, 1))) - 15, *_CELL_EXPONENTS)
        self.stored[y] = Stored(np.array([*scales.flat, 2.0**exponent], np.float32)[:, None])
        if self._is_own(kernel) and self._is_own(bias):
            rows = np.concatenate([k.reshape(-1, k.shape[2]) for k in reads])
            flat, steps = (
                np.broadcast_to(k, weights.shape).reshape(1, -1, rows.shape[1])
                for k in (weights, steps)
            )
            self.values[kernel] = with_error_feedback(flat, steps, _centred(rows[None], True))[0].T
            lost = value_of(kernel) - self.values[kernel]
            self.values[bias] = value_of(bias) + rows.mean(0, dtype=np.float64) @ lost


def choose_weights(placement: Placement, grids: Mapping[Tensor, Grid], batches: Batches) -> Choices:
    """Return all that quantizes a network, given the grids of its activations."""
    rounding = _LayerwiseRounding(placement, grids, batches)
    with rounding.session:
        rounding.complete()
    return Choices(rounding.grids, rounding.stored, rounding.values)
