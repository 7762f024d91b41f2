"""Rewrites a frozen graph into the patterns that make integer layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from slimnet._deploy.constants import constant, variable_of
from slimnet._deploy.exporting import lowering
from slimnet._deploy.exporting.lowering import Built
from slimnet._deploy.frozen import Frozen
from slimnet._graph.op_def import ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._ops import activations, arithmetic, conv, logic, reductions, shaping, sources, unary
from slimnet._ops.attention import as_terms
from slimnet._ops.lstm import LstmInputs
from slimnet._ops.matmul import matmul
from slimnet._ops.shaping import sizes_of
from slimnet._quantization import patterns
from slimnet._quantization.grids import MASKED
from slimnet._quantization.patterns import is_constant, value_of

_MOVES = "BroadcastTo", "ExpandDims", "Reshape", "Transpose"


def _lstm(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """The integer layer runs forwards from a constant state, and gives only the sequence."""
    given = LstmInputs.of(op, inputs)
    states = ancestors([given.h.op, given.c.op], _shapes_read(given.h, given.c))
    is_fed = any(x.type == "Placeholder" for x in states)
    if given.optional or is_fed or frozen.is_read(op.outputs[2]) or not op.attrs["cell_clip"]:
        return lowering.unrolled_lstm(op, inputs, frozen)
    return lowering.forward_lstm(op, inputs, frozen)


def _shapes_read(*tensors: Tensor) -> set[Tensor]:
    return {op.outputs[0] for op in ancestors([x.op for x in tensors]) if op.type == "Shape"}


def _whole_mean(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Unlike a pool, a mean has a grid of its own, and its range is a small part of its input's."""
    if op.attrs["padding"] != "VALID" or inputs[0].shape[1:3] != op.attrs["ksize"][1:3]:
        return None
    return [reductions.reduce_mean(inputs[0], [1, 2], True, op.name)]


def _mean_square(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Take a norm's variance as a product of vectors. On a grid, most squares would round to 0."""
    squares = inputs[0]
    if squares.op.type != "Square" or not (is_constant(inputs[1]) and op.attrs["keep_dims"]):
        return None
    *others, width = ranked(squares)
    if reductions.reduced_axes(op) != (len(others),) or len(others) not in (1, 2) or not width:
        return None
    rows = shaping.expand_dims(squares.op.inputs[0], -2)
    sums = matmul(rows, rows, transpose_b=True, name=f"{op.name}/squares")
    return [arithmetic.multiply(shaping.squeeze(sums, [-1]), 1 / width, op.name)]


def _clamp_first(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Move a ReLU ahead of a maximum or a reshape, to where a layer can take it in."""
    before = inputs[0].op
    if before.type not in (*patterns.MAX_POOLS, "Reshape") or not frozen.only_reader(op.inputs[0]):
        return None
    x = op.definition.apply(before.inputs[0], name=op.name)
    return [before.definition.apply(x, *before.inputs[1:], name=before.name, **before.attrs)]


def _prelu(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Respell ``relu(x) - slopes * relu(-x)``."""
    above, product = inputs
    if (above.op.type, product.op.type) != ("Relu", "Mul"):
        return None
    (x,), (slopes, below) = above.op.inputs, product.op.inputs
    negated = below.op.inputs[0].op if below.op.type == "Relu" else below.op
    if (below.op.type, negated.type, negated.inputs) != ("Relu", "Neg", [x]):
        return None
    return [arithmetic.add(activations.relu(x), slopes * arithmetic.minimum(x, 0.0), op.name)]


def _quotient(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    x, divisor = inputs
    if not x.dtype.is_floating or patterns.with_number(op):
        return None
    if not is_constant(divisor):
        return [arithmetic.multiply(x, unary.reciprocal(divisor, f"{op.name}/inverse"), op.name)]
    inverse = constant(1 / value_of(divisor), x.dtype, divisor.op.name, variable_of(divisor))
    return [arithmetic.multiply(x, inverse, op.name)]


def _by_term(
    x: Tensor, function: Callable[[Tensor], Tensor], join: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Apply a function to a mask's terms before they are moved or added, and so need a grid."""
    op = x.op
    if op.type == "AddV2" and all(y.op.type != "Const" for y in op.inputs):
        return join(*(_by_term(y, function, join) for y in op.inputs))
    if op.type in _MOVES:
        first = _by_term(op.inputs[0], function, join)
        moved: Tensor = op.definition.apply(first, *op.inputs[1:], **op.attrs)
        return moved
    return function(x)


def _attention(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """No grid holds both scores and infinity, so a mask adds `MASKED` at the least."""
    (queries, keys, *_), masks, sees = inputs, inputs[4:], None
    if op.attrs["causal"]:
        rows, columns = (sources.arange(sizes_of(x)[-2]) for x in (queries, keys))
        masks.append(shaping.expand_dims(rows, 1) >= columns)
    if not masks:
        return lowering.spelled_out(op, inputs, frozen)
    terms = reduce(arithmetic.add, (as_terms(mask, queries) for mask in masks))
    if op.attrs["empty_is_zero"] and inputs[4:]:
        if terms.shape[-3:-2] != [1] or terms.shape.rank != len(ranked(queries)) + 1:
            return lowering.spelled_out(op, inputs, frozen)
        is_open = _by_term(terms, lambda x: logic.cast(x > -math.inf, x.dtype), arithmetic.multiply)
        sees = shaping.squeeze(reductions.reduce_max(is_open, -1, True), [-3])

    def limited(x: Tensor) -> Tensor:
        return arithmetic.maximum(x, MASKED, f"{op.name}/mask")

    terms = _by_term(terms, limited, lambda x, y: limited(x + y))
    plain = op.definition.create(*inputs[:4], terms, name=op.name, num_heads=op.attrs["num_heads"])
    (y,) = lowering.spelled_out(plain, plain.inputs, frozen)
    return [y if sees is None else y * sees]


def _full_transposed(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """No runtime has a depthwise transposed convolution, so its filter is put on a diagonal."""
    sizes, filters, x = inputs
    if not is_constant(filters):
        return None
    taps = value_of(filters)
    full = (taps[..., None, :] * np.eye(taps.shape[2])[..., None]).reshape(*taps.shape[:3], -1)
    filters = constant(full, x.dtype, filters.op.name, variable_of(filters))
    return [conv.Conv2DBackpropInput.apply(sizes, filters, x, name=op.name, **op.attrs)]


_RULES: dict[str, lowering.Rule] = {
    **lowering.BLOCK_MOVES,
    **lowering.COMPOSITES,
    "AddN": lowering.pairwise_sums,
    "Attention": _attention,
    "AvgPool": _whole_mean,
    "DepthwiseConv2dNativeBackpropInput": _full_transposed,
    "Mean": _mean_square,
    "Pack": lowering.restacked,
    "RealDiv": _quotient,
    "Relu": _clamp_first,
    "Relu6": _clamp_first,
    "Scan": lowering.by_definition,
    "SequenceLSTM": _lstm,
    "Sub": _prelu,
    "Unpack": lowering.one_slice,
}


def with_layers_only(frozen: Frozen) -> Frozen:
    """Return the graph with other ops in place of those that no integer layer stands for."""
    return lowering.lowered(frozen, _RULES)
