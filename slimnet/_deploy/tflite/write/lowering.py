"""Rewrites the ops that TensorFlow Lite lacks, or has only in part, into its builtin ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from slimnet._deploy.exporting import lowering
from slimnet._deploy.frozen import Frozen
from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import activations, arithmetic, logic, lstm, shaping, slicing, sources, unary
from slimnet._ops.families import is_filled_with, known_sizes
from slimnet._ops.matmul import matmul
from slimnet._ops.trigonometry import Atan2, Cos, Sin


def _formula(function: Callable[..., Tensor]) -> lowering.Rule:
    return lambda op, inputs, frozen: [function(*inputs)]


def _filled(number: int) -> lowering.Rule:
    return _formula(lambda x: sources.constant(np.full(known_sizes(x), number, x.dtype.numpy)))


def _log1p(x: Tensor) -> Tensor:
    # The quotient makes up for what the sum has rounded away.
    total = 1 + x
    is_exact = logic.equal(total - 1, x)
    corrected = logic.where_v2(is_exact, unary.log(total), unary.log(total) * (x / (total - 1)))
    return logic.where_v2(logic.equal(total, 1.0), x, corrected)


def _expm1(x: Tensor) -> Tensor:
    series = x * (1 + x * (1 / 2 + x * (1 / 6 + x / 24)))
    return logic.where_v2(abs(x) < 0.05, series, unary.exp(x) - 1)


def _normal_tail(x: Tensor) -> Tensor:
    """Return ``erfc(abs(x))`` to 1.5e-7, by formula 7.1.26 of Abramowitz and Stegun."""
    t = 1 / (1 + 0.3275911 * abs(x))
    series = 1.061405429 * t
    for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = (series + coefficient) * t
    tail: Tensor = series * unary.exp(-unary.square(x))
    return tail


def _erfc(x: Tensor) -> Tensor:
    tail = _normal_tail(x)
    return logic.where_v2(x < 0, 2 - tail, tail)


def _other_leg(x: Tensor) -> Tensor:
    return unary.sqrt((1 - x) * (1 + x))


def _div_no_nan(x: Tensor, y: Tensor) -> Tensor:
    is_zero = logic.equal(y, 0.0)
    return logic.where_v2(is_zero, 0.0, x / logic.where_v2(is_zero, 1.0, y))


def _matmul(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Sequence[Tensor] | None:
    """``FULLY_CONNECTED`` multiplies by the transpose of its weights."""
    is_turned = op.attrs["transpose_b"]
    if not op.attrs["transpose_a"] and (is_turned or constant_value(inputs[1]) is not None):
        return None
    a = shaping.transpose(inputs[0], [1, 0]) if op.attrs["transpose_a"] else inputs[0]
    b = inputs[1] if is_turned else shaping.transpose(inputs[1], [1, 0])
    return [matmul(a, b, transpose_b=True, name=op.name)]


def _transposed_conv(
    op: Operation, inputs: list[Tensor], frozen: Frozen
) -> Sequence[Tensor] | None:
    return lowering.undilated(op, inputs, frozen) or lowering.padded_first(op, inputs, frozen)


def _lstm(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Sequence[Tensor] | None:
    """The builtin starts from zero, runs forwards over all steps, and gives only the sequence."""
    given, (_, h, c) = lstm.LstmInputs.of(op, inputs), op.outputs
    is_builtin = (
        given.lengths is None
        and is_filled_with(given.h, 0)
        and is_filled_with(given.c, 0)
        and all(constant_value(weights) is not None for weights in inputs[3:])
        # To the builtin, a clip of zero means none.
        and 0 not in (op.attrs["cell_clip"], op.attrs["proj_clip"])
    )
    if not is_builtin or frozen.is_read(c):
        return lowering.unrolled_lstm(op, inputs, frozen)
    if not op.attrs["reverse"] and not frozen.is_read(h):
        return None
    before = [slice(None)] * (not op.attrs["time_major"])

    def in_order(x: Tensor) -> Tensor:
        return slicing.getitem(x, (*before, slice(None, None, -1))) if op.attrs["reverse"] else x

    attrs = op.attrs | {"reverse": False}
    y, _, c = op.definition.create(in_order(given.x), *inputs[1:], name=op.name, **attrs).outputs
    return [in_order(y), slicing.getitem(y, (*before, -1)), c]


RULES: dict[str, lowering.Rule] = {
    "Acos": _formula(lambda x: Atan2.apply(_other_leg(x), x)),
    "Acosh": _formula(lambda x: unary.log(x + unary.sqrt(x - 1) * unary.sqrt(x + 1))),
    "Asin": _formula(lambda x: Atan2.apply(x, _other_leg(x))),
    "Asinh": _formula(lambda x: unary.sign(x) * unary.log(abs(x) + unary.sqrt(x * x + 1))),
    "Atan": _formula(lambda x: Atan2.apply(x, sources.ones_like(x))),
    "Atanh": _formula(lambda x: (_log1p(x) - _log1p(-x)) / 2),
    "Cosh": _formula(lambda x: (unary.exp(x) + unary.exp(-x)) / 2),
    "Sinh": _formula(lambda x: (_expm1(x) - _expm1(-x)) / 2),
    "Tan": _formula(lambda x: Sin.apply(x) / Cos.apply(x)),
    "Conv2D": lowering.padded_first,
    "Conv2DBackpropInput": _transposed_conv,
    "DepthwiseConv2dNative": lowering.padded_first,
    "DivNoNan": _formula(_div_no_nan),
    "Erf": _formula(lambda x: unary.sign(x) * (1 - _normal_tail(x))),
    "Erfc": _formula(_erfc),
    "Expm1": _formula(_expm1),
    "GroupedConv2D": lowering.padded_first,
    "IsFinite": _formula(lambda x: abs(x) < math.inf),
    "IsInf": _formula(lambda x: logic.equal(abs(x), math.inf)),
    "IsNan": _formula(lambda x: logic.not_equal(x, x)),
    "Log1p": _formula(_log1p),
    "MatMul": _matmul,
    "OnesLike": _filled(1),
    "Pack": lowering.restacked,
    "PaddedMaxPool": lowering.padded_max_pool,
    "Reciprocal": _formula(lambda x: arithmetic.divide(1.0, x)),
    "Scan": lowering.by_definition,
    "SequenceGRU": lowering.by_definition,
    "SequenceLSTM": _lstm,
    "Softplus": _formula(lambda x: activations.relu(x) + unary.log(1 + unary.exp(-abs(x)))),
    "Unpack": lowering.one_slice,
    "ZerosLike": _filled(0),
}
