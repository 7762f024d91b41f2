"""Rewrites a frozen graph into the patterns that make integer layers, and into few of them."""

from __future__ import annotations

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.affine import AFFINE_OPS, scale_and_shift
from slimnet._deploy.constants import FIXED, constant, variable_among, variable_of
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
from slimnet._quantization.parameters import sliding_of
from slimnet._quantization.patterns import is_constant, value_of
from slimnet._quantization.ranges import MASKED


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
        is_open = logic.cast(terms > -math.inf, queries.dtype)
        sees = shaping.squeeze(reductions.reduce_max(is_open, -1, True), [-3])
    terms = arithmetic.maximum(terms, MASKED, f"{op.name}/mask")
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


class Affine(NamedTuple):
    """``x * scale + shift``, with one number or one for each channel, and the ops that spell it."""

    x: Tensor
    scale: Array
    shift: Array
    ops: tuple[Operation, ...]

    @property
    def variable(self) -> str | None:
        return variable_among(x for op in self.ops for x in op.inputs if is_constant(x))


def _step(y: Tensor) -> Affine | None:
    op = y.op
    if op.type == "Cast" and patterns.is_pick(op):
        return Affine(op.inputs[0], np.ones(()), np.zeros(()), (op,))
    if (
        op.type not in AFFINE_OPS
        or not y.dtype.is_floating
        or sum(map(is_constant, op.inputs)) != 1
    ):
        return None
    x = op.inputs[is_constant(op.inputs[0])]
    found = scale_and_shift(op, x)
    return None if found is None else Affine(x, *found, (op,))


def _affine(y: Tensor, old: Tensor, frozen: Frozen) -> Affine:
    """Return the scales and shifts that end in `y`, the copy of `old`, and serve nothing else."""
    whole = Affine(y, np.ones(()), np.zeros(()), ())
    while (
        (step := _step(whole.x)) and (same := _step(old)) and same.ops[0].type == step.ops[0].type
    ):
        if whole.ops and not frozen.only_reader(old):
            break
        shift = step.shift * whole.scale + whole.shift
        whole, old = Affine(step.x, step.scale * whole.scale, shift, step.ops + whole.ops), same.x
    return whole


def _spelled(found: Affine, like: Tensor, name: str) -> Tensor:
    """Build it in the narrower of its two types. Vectors make the pattern of a depthwise layer."""
    x, scale, shift, _ = found
    x = logic.cast(x, like.dtype) if like.dtype.size < x.dtype.size else x
    scales, shifts = bool(np.any(scale != 1)), bool(shift.any())
    if scales and (scale.ndim or (shifts and shift.ndim)):
        (scale, shift), shifts = np.broadcast_arrays(scale, shift), True
    if scales:
        x = arithmetic.multiply(x, constant(scale, x.dtype, f"{name}/scale", FIXED), name)
    if shifts:
        x = arithmetic.AddV2.apply(x, constant(shift, x.dtype, f"{name}/shift", FIXED), name=name)
    return logic.cast(x, like.dtype)


def _shape_before(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Take a shape ahead of scales and shifts, which need then not be computed for it alone."""
    x = inputs[0]
    while step := _step(x):
        x = step.x
    return None if x is inputs[0] else [op.definition.apply(x, name=op.name, **op.attrs)]


def _merged(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Make one scale and one shift of several."""
    old, reader = op.outputs[0], frozen.only_reader(op.outputs[0])
    if not _step(old) or (reader and (_step(y := reader.outputs[0]) or patterns.prelu_of(y))):
        return None
    found = _affine(op.definition.apply(*inputs, name=op.name, **op.attrs), old, frozen)
    y = _spelled(found, old, op.name)
    spellings = found.ops, ancestors([y.op], [found.x])
    kinds = [[x.type for x in ops if x.type != "Const"] for ops in spellings]
    is_vector = found.scale.ndim or found.shift.ndim
    is_layer = patterns.linear_of(old) or (len(found.ops) == 1 and not found.scale.ndim)
    return [y] if (is_vector or y is found.x) and not is_layer and kinds[0] != kinds[1] else None


def is_padded(op: Operation) -> bool:
    """Tell whether some of a product's sums lack some inputs, which no bias could make up for."""
    if op.type in ("MatMul", "SequenceLSTM"):
        return False
    window = sliding_of(op, op.inputs[1].shape.as_list()[:2])
    is_plain = window.taps == (1, 1) and isinstance(window.paddings[0], str)
    return op.type == "Conv2DBackpropInput" or not (is_plain or window.paddings[0] == "VALID")


def product_reading(op: Operation | None, x: Tensor) -> bool:
    """Tell whether an op multiplies `x` by weights that could take in a factor for each channel."""
    if op is None or op.type in AFFINE_OPS:
        return False
    linear = patterns.linear_of(op.outputs[0])
    return linear.data is x if linear else patterns.is_plain_lstm(op) and op.inputs[0] is x


def _taken_in(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Let a product take in the scale before it, and the shift too unless it pads."""
    slot = 2 * (op.type == "Conv2DBackpropInput")
    old, y, view = op.inputs[slot], inputs[slot], None
    if not product_reading(op, old):
        return None
    if old.op.type == y.op.type == "Reshape" and old.shape[-1] == old.op.inputs[0].shape[-1]:
        old, y, view = old.op.inputs[0], y.op.inputs[0], y.op
    found, at = _affine(y, old, frozen), 3 if op.type == "SequenceLSTM" else 1
    if not frozen.only_reader(op.inputs[at]) or not (np.any(found.scale != 1) or found.shift.any()):
        return None
    x, shift = logic.cast(found.x, y.dtype), found.shift
    if is_padded(op) and shift.any():
        if found.scale.ndim or found.scale in (0, 1):
            return None
        x = _spelled(Affine(x, np.ones(()), shift / found.scale, ()), y, y.op.name)
        shift = np.zeros(())
    inputs[slot] = shaping.reshape(x, view.inputs[1]) if view else x
    weights, n_channels = value_of(inputs[at]).astype(np.float64), y.shape[-1] or 0
    scale, shift = (np.broadcast_to(k, n_channels) for k in (found.scale, shift))
    if linear := patterns.linear_of(op.outputs[0]):
        groups = linear.by_group(weights, n_channels)
        added = (groups * shift.reshape(len(groups), 1, 1, -1)).sum((2, 3)).ravel()
        weights = linear.as_stored(groups * scale.reshape(len(groups), 1, 1, -1))
    else:
        bias, added = inputs[4], shift @ weights[:n_channels]
        weights[:n_channels] *= scale[:, None]
        inputs[4] = constant(value_of(bias) + added, y.dtype, bias.op.name, variable_of(bias))
    inputs[at] = constant(weights, y.dtype, inputs[at].op.name, variable_of(inputs[at]))
    outputs = op.definition.create(*inputs, name=op.name, **op.attrs).outputs
    if linear and added.any():
        return [arithmetic.add(outputs[0], constant(added, y.dtype, f"{op.name}/shift", FIXED))]
    return outputs


def _with_bias(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Give a layer a bias, to take what rounding shifts its sums by. It is no parameter."""
    y, reader = op.outputs[0], frozen.only_reader(op.outputs[0])
    if not patterns.linear_of(y) or (reader and reader.type == "BiasAdd"):
        return None
    zeros = constant(np.zeros(y.shape[-1] or 0), y.dtype, f"{op.name}/biases", FIXED)
    sums = op.definition.apply(*inputs, name=op.name, **op.attrs)
    return [arithmetic.bias_add(sums, zeros, name=f"{op.name}/BiasAdd")]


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


def with_fewer_layers(frozen: Frozen) -> Frozen:
    """Return the graph with scales and shifts merged, into weights where they can be."""
    products = *patterns.PRODUCTS, "SequenceLSTM"
    frozen = lowering.lowered(frozen, {"Shape": _shape_before})
    frozen = lowering.lowered(frozen, dict.fromkeys(products, _taken_in))
    frozen = lowering.lowered(frozen, dict.fromkeys((*AFFINE_OPS, "Cast"), _merged))
    return lowering.lowered(frozen, dict.fromkeys(patterns.PRODUCTS, _with_bias))
