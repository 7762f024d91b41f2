"""The groups of float ops that make one integer layer, each found from its result.

A `FakeQuant` is in no pattern, so it ends them all.
"""

from __future__ import annotations

import math
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.op_def import OpDef, constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._ops.families import Elementwise, is_filled_with, known_sizes
from slimnet._ops.int8.grid import Grid, round_half_away
from slimnet._ops.lstm import LstmInputs
from slimnet._rewrites.plan_graph import PlanGraph, evaluate

MOVES = frozenset(
    """BroadcastTo ConcatV2 ExpandDims Fill GatherV2 Identity Pack Pad PadV2 Reshape
    ResizeNearestNeighbor Slice Split SplitV Squeeze StridedSlice Tile Transpose Unpack""".split()  # noqa: SIM905
)
MAX_POOLS = "MaxPool", "PaddedMaxPool"
PICKS = MOVES | {*MAX_POOLS, "Max", "Min", "Maximum", "Minimum"}
"""Each of their results is one of their operands' numbers, so they commute with rounding."""
RANKINGS = "ArgMax", "ArgMin"
SUMS = "AddV2", "Sub", "SquaredDifference"
PRODUCTS = "Conv2D", "DepthwiseConv2dNative", "GroupedConv2D", "Conv2DBackpropInput", "MatMul"


def is_constant(x: Tensor) -> bool:
    """Tell what is stored. Only a frozen graph, which has no variables, has `value_of` it."""
    return x.op.type in ("Const", "VariableV2")


def value_of(x: Tensor) -> Array:
    value: Array = x.op.attrs["value"]
    return value


def is_pick(op: Operation) -> bool:
    """Tell one of `PICKS`, or a cast between floats."""
    if op.type == "Cast":
        return op.inputs[0].dtype.is_floating and op.outputs[0].dtype.is_floating
    return op.type in PICKS


def floats_of(op: Operation) -> list[Tensor]:
    """Return the floats that an op works on. What a pad fills with is not among them."""
    return [x for x in op.inputs[: 1 if op.type == "PadV2" else None] if x.dtype.is_floating]


def with_number(op: Operation) -> tuple[Tensor, float] | None:
    """Return the operands of an op of two, if one is a constant that is all one number."""
    for x, other in (op.inputs, op.inputs[::-1]) if len(op.inputs) == 2 else ():
        is_single = other.op.type == "Const" and x.sizes == op.outputs[0].sizes
        if is_single and (value := value_of(other)).size and is_filled_with(other, value.flat[0]):
            return x, float(value.flat[0])
    return None


class Clamped(NamedTuple):
    """A tensor before the ReLUs and clips that follow it, and their bounds."""

    core: Tensor
    low: float
    high: float


def unclamped(y: Tensor) -> Clamped:
    low, high = -math.inf, math.inf
    while True:
        op = y.op
        if op.type in ("Relu", "Relu6"):
            y, bounds = op.inputs[0], (0.0, 6 if op.type == "Relu6" else math.inf)
        elif op.type in ("Maximum", "Minimum") and (found := with_number(op)):
            y, number = found
            bounds = (number, math.inf) if op.type == "Maximum" else (-math.inf, number)
        else:
            return Clamped(y, low, high)
        low, high = np.clip(bounds, low, high).tolist()


class Linear(NamedTuple):
    """A convolution, a dense layer, or a scale and a shift for each channel."""

    op: Operation
    data: Tensor
    weights: Tensor
    bias: Tensor | None

    def _order(self) -> tuple[int, ...]:
        if self.op.type == "MatMul":
            return (0, 1) if self.op.attrs["transpose_b"] else (1, 0)
        return (2, 0, 1, 3) if self.op.type == "Conv2DBackpropInput" else (3, 0, 1, 2)

    def by_output(self, weights: Array) -> Array:
        """Return what has the shape of the weights in the layout of the integer layer's."""
        if self.op.type == "Mul":
            return weights.reshape(-1, 1, 1, 1)
        if self.op.type == "DepthwiseConv2dNative":
            weights = weights.reshape(*weights.shape[:2], 1, -1)
        return weights.transpose(self._order())

    def by_group(self, weights: Array, n_inputs: int) -> Array:
        """Return `by_output` as [groups, a group's outputs, taps, a group's inputs]."""
        rows = self.by_output(weights)
        n_groups = n_inputs // rows.shape[-1]
        return rows.reshape(n_groups, len(rows) // n_groups, -1, rows.shape[-1])

    def as_stored(self, weights: Array) -> Array:
        """Undo `by_output` or `by_group`."""
        sizes = known_sizes(self.weights)
        rows = weights.reshape(self.by_output(np.empty(sizes, bool)).shape)
        return rows.transpose(np.argsort(self._order())).reshape(sizes)


def linear_of(y: Tensor) -> Linear | None:
    op, bias = y.op, None
    if op.type == "BiasAdd" and is_constant(op.inputs[1]):
        op, bias = op.inputs[0].op, op.inputs[1]
    elif op.type == "AddV2" and op.inputs[0].op.type == "Mul":
        (data, scale), shift = op.inputs[0].op.inputs, op.inputs[1]
        is_vector = scale.sizes == shift.sizes == (data.sizes or ())[-1:] != (1,)
        is_known = None not in (data.sizes or ())[1:] or data.shape.rank == 4
        if is_vector and is_known and is_constant(scale) and is_constant(shift):
            return Linear(op.inputs[0].op, data, scale, shift)
    if op.type not in PRODUCTS or not is_constant(op.inputs[1]) or op.attrs.get("transpose_a"):
        return None
    is_transposed = op.type == "Conv2DBackpropInput"
    return Linear(op, op.inputs[2 * is_transposed], op.inputs[1], bias)


def prelu_of(y: Tensor) -> tuple[Tensor, Tensor] | None:
    """Return `x` and the constant slopes of ``relu(x) + slopes * minimum(x, 0)``."""
    if y.op.type != "AddV2" or [x.op.type for x in y.op.inputs] != ["Relu", "Mul"]:
        return None
    (x,), (slopes, below) = (each.op.inputs for each in y.op.inputs)
    is_below = below.op.type == "Minimum" and with_number(below.op) == (x, 0)
    return (x, slopes) if is_below and is_constant(slopes) and x.sizes == y.sizes else None


def constant_operand(y: Tensor) -> Tensor | None:
    """Return the constant of a layer of two operands, such as a sum or a PReLU, if it has one."""
    is_layer = y.op.type in (*SUMS, "BiasAdd", "Mul", "MatMul", "BatchMatMulV2")
    return next(filter(is_constant, prelu_of(y) or y.op.inputs * is_layer), None)


def layer_before(marker: Operation) -> Tensor:
    """Return the result of the layer that a `FakeQuant` rounds, ahead of any clamps and moves."""
    y = marker.inputs[0]
    while y.op.type in ("Reshape", "Transpose"):
        y = y.op.inputs[0]
    return unclamped(y).core


def softmax_of(y: Tensor) -> tuple[Tensor, float] | None:
    """Return the logits of a softmax, and their factor."""
    if y.op.type != "Softmax":
        return None
    x = y.op.inputs[0]
    scaled = x.op.type == "Mul" and with_number(x.op)
    return scaled if scaled and 0 < scaled[1] < math.inf else (x, 1.0)


def is_plain_lstm(op: Operation) -> bool:
    """Tell whether an op is an LSTM that has an integer form."""
    if op.type != "SequenceLSTM" or op.attrs["reverse"] or not op.attrs["cell_clip"]:
        return False
    given = LstmInputs.of(op)
    return not given.optional and is_constant(given.kernel) and is_constant(given.bias)


def is_zero(x: Tensor) -> bool:
    """Tell zeros, also where they have the shape of the batch."""
    while x.op.type in ("Reshape", "BroadcastTo", "Tile", "StridedSlice", "Unpack"):
        x = x.op.inputs[0]
    return x.op.type == "ZerosLike" or is_filled_with(x, 0)


def pointwise_operands(op: Operation) -> list[Tensor] | None:
    """Return what varies among an op's inputs, if it treats all of their elements alike."""
    if op.type == "GatherV2" and is_constant(op.inputs[0]) and op.inputs[0].shape.rank == 1:
        return [op.inputs[1]]
    if not isinstance(op.definition, Elementwise) or op.definition.has_effects:
        return None
    varying = [x for x in op.inputs if not is_constant(x)]
    if any(x.sizes != op.outputs[0].sizes for x in varying):
        return None
    is_single = all(value_of(x).size == 1 for x in op.inputs if is_constant(x))
    return varying if varying and is_single else None


def function_of(y: Tensor, sources: Container[Tensor]) -> tuple[Tensor, list[Operation]] | None:
    """Return the one source of which `y` is an elementwise function, and that function's ops."""
    found, seen, stack = set(), set(), [y]
    while stack:
        if (x := stack.pop()) in sources:
            found.add(x)
        elif x not in seen:
            if (operands := pointwise_operands(x.op)) is None:
                return None
            seen.add(x)
            stack += operands
    return (next(iter(found)), ancestors([y.op], found)) if len(found) == 1 else None


def tabulated(x: Tensor, ops: list[Operation], points: Array) -> Array:
    """Return such a function's values at some points."""
    values: dict[Tensor, Any] = {x: points.astype(np.float64)}
    for op in ops:
        arrays = [values[each] for each in op.inputs]
        if type(op.definition).compute is OpDef.compute:
            # An op with no formula of its own is folded as a plan lowers it.
            with PlanGraph().as_default():
                result = constant_value(op.definition.apply(*arrays, **op.attrs))
        else:
            (result,) = evaluate(np, op, arrays)
        result = np.asarray(result)
        is_float = op.outputs[0].dtype.is_floating
        values[op.outputs[0]] = result.astype(np.float64) if is_float else result
    return np.ravel(values[ops[-1].outputs[0]])


def table_of(x: Tensor, ops: list[Operation], before: Grid, after: Grid) -> Array:
    """Return such a function's nearest integer for each byte. Where it has no value, that is 0."""
    values = tabulated(x, ops, (np.arange(-128, 128) - before.zero_point) * before.scale)
    steps = np.clip(np.nan_to_num(values), -256 * after.scale, 256 * after.scale) / after.scale
    return np.asarray(np.clip(round_half_away(steps) + after.zero_point, -128, 127), np.int8)
