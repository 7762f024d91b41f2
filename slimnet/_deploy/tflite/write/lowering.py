"""Rewrites the ops that TensorFlow Lite lacks, or has only in part, into its builtin ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from slimnet._base import dtypes, shapes
from slimnet._deploy.exporting import derivatives, formulas, lowering, types
from slimnet._deploy.exporting.lowering import Built, formula
from slimnet._deploy.frozen import Frozen
from slimnet._graph.op_def import constant_value, ranked, static
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import arithmetic, logic, lstm, reductions, shaping, slicing, sources, unary
from slimnet._ops.families import is_filled_with, known_sizes
from slimnet._ops.matmul import matmul
from slimnet._ops.trigonometry import Atan2

_WHOLE = "int32", "int64"


def _filled(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    (x,), number = inputs, int(op.type == "OnesLike")
    if shapes.count(x.sizes) is not None:
        return [sources.constant(np.full(known_sizes(x), number, x.dtype.numpy))]
    return [sources.zeros_like(x) + 1] if number and x.dtype.name != "bool" else None


def _other_leg(x: Tensor) -> Tensor:
    return unary.sqrt((1 - x) * (1 + x))


def _atan2(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """The builtin takes operands of two shapes, but does not broadcast them."""
    y, x = inputs
    if y.sizes == x.sizes:
        return None
    # A product keeps the sign of a zero, which decides the angle.
    ones = sources.ones_like(y) * sources.ones_like(x)
    return [Atan2.apply(y * ones, x * ones, name=op.name)]


def _long_division(x: Tensor, y: Tensor) -> Any:
    """Divide int64 exactly. Each estimate in float32 gives 22 more bits of the quotient."""
    multiple, divisor, quotient = x - x % y, logic.cast(y, "float32"), None
    for _ in range(3):
        rest = multiple if quotient is None else multiple - quotient * y
        part = logic.cast(unary.round_half_even(logic.cast(rest, "float32") / divisor), x.dtype)
        quotient = part if quotient is None else quotient + part
    return quotient


def _arg_extreme(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    x, axis = inputs
    if x.dtype is not dtypes.int64:
        return None
    extreme = reductions.reduce_max if op.type == "ArgMax" else reductions.reduce_min
    is_extreme = logic.cast(logic.equal(x, extreme(x, static(axis), True)), "int32")
    return [reductions.argmax(is_extreme, axis, output_type=op.outputs[0].dtype)]


def _unpack(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    (x,) = inputs
    if x.dtype is not dtypes.int64:
        return lowering.one_slice(op, inputs, frozen)
    before = [slice(None)] * (op.attrs["axis"] % len(ranked(x)))
    return [slicing.getitem(x, (*before, index), op.name) for index in range(len(op.outputs))]


def _matmul(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """``FULLY_CONNECTED`` multiplies by the transpose of its weights."""
    is_turned = op.attrs["transpose_b"]
    if not op.attrs["transpose_a"] and (is_turned or constant_value(inputs[1]) is not None):
        return None
    a = shaping.transpose(inputs[0], [1, 0]) if op.attrs["transpose_a"] else inputs[0]
    b = inputs[1] if is_turned else shaping.transpose(inputs[1], [1, 0])
    return [matmul(a, b, transpose_b=True, name=op.name)]


def _transposed_conv(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    return lowering.undilated(op, inputs, frozen) or lowering.padded_first(op, inputs, frozen)


def _is_builtin(op: Operation, frozen: Frozen) -> bool:
    """The builtin runs forwards over all steps, and gives only the sequence."""
    return (
        lstm.LstmInputs.of(op).lengths is None
        and not frozen.is_read(op.outputs[2])
        and all(constant_value(weights) is not None for weights in op.inputs[3:])
        # To the builtin, a clip of zero means none.
        and 0 not in (op.attrs["cell_clip"], op.attrs["proj_clip"])
    )


def _lstm(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    if not _is_builtin(op, frozen):
        return lowering.unrolled_lstm(op, inputs, frozen)
    return lowering.forward_lstm(op, inputs, frozen)


def check_streams(frozen: Frozen) -> None:
    """Raise ValueError unless a file that keeps its state can take a sequence piece by piece."""
    layers = [op for op in frozen.operations if op.type in ("Scan", "SequenceGRU", "SequenceLSTM")]
    if not layers:
        raise ValueError("`stateful` keeps the state of LSTM layers, and the network has none")
    for op in layers:
        if op.type != "SequenceLSTM" or op.attrs["reverse"] or not _is_builtin(op, frozen):
            raise ValueError(
                op.explain(
                    "`stateful` keeps only the state of an LSTM that runs forwards, has no "
                    "sequence lengths, and whose last c is not read"
                )
            )


def check_starts_from_zero(op: Operation) -> None:
    """Raise ValueError unless an LSTM's first state is what a reset of the interpreter gives."""
    if not all(is_filled_with(state, 0) for state in op.inputs[1:3]):
        raise ValueError(op.explain("with `stateful`, its first state must be zero"))


RULES: dict[str, lowering.Rule] = {
    **lowering.BLOCK_MOVES,
    **lowering.COMPOSITES,
    **derivatives.RULES,
    "Abs": formula(lambda x: arithmetic.maximum(x, -x), "int64"),
    "Acos": formula(lambda x: Atan2.apply(_other_leg(x), x)),
    "Acosh": formula(formulas.acosh),
    "AddN": lowering.pairwise_sums,
    "ArgMax": _arg_extreme,
    "ArgMin": _arg_extreme,
    "Asin": formula(lambda x: Atan2.apply(x, _other_leg(x))),
    "Asinh": formula(formulas.asinh),
    "Atan": formula(lambda x: Atan2.apply(x, sources.ones_like(x))),
    "Atan2": _atan2,
    "Atanh": formula(formulas.atanh),
    "Conv2D": lowering.padded_first,
    "Conv2DBackpropInput": _transposed_conv,
    "Cosh": formula(formulas.cosh),
    "DepthwiseConv2dNative": lowering.padded_first,
    "DivNoNan": formula(formulas.div_no_nan),
    "Erf": formula(formulas.erf),
    "Erfc": formula(formulas.erfc),
    "Expm1": formula(formulas.expm1),
    "FloorDiv": lowering.first_of(
        formula(formulas.floor_divide, *types.FLOATS), formula(_long_division, "int64")
    ),
    "GatherV2": types.with_indices(1, dtypes.int64, dtypes.int32),
    "GroupedConv2D": lowering.padded_first,
    "IsFinite": formula(lambda x: abs(x) < math.inf),
    "IsInf": formula(lambda x: logic.equal(abs(x), math.inf)),
    "IsNan": formula(lambda x: logic.not_equal(x, x)),
    "Log1p": formula(formulas.log1p),
    "MatMul": _matmul,
    "OneHot": types.with_indices(0, dtypes.int64, dtypes.int32),
    "OnesLike": _filled,
    "Pack": lowering.restacked,
    "PaddedMaxPool": lowering.padded_max_pool,
    "Pow": formula(formulas.whole_power, "int64"),
    "Reciprocal": formula(lambda x: arithmetic.divide(1.0, x)),
    "ResizeNearestNeighbor": lowering.for_types(lowering.by_definition, *types.INTEGERS),
    "Scan": lowering.by_definition,
    "SequenceLSTM": _lstm,
    "Sign": formula(lambda x: arithmetic.clip_by_value(x, -1, 1), *_WHOLE),
    "Sinh": formula(formulas.sinh),
    "Size": lowering.size_from_shape,
    "Softplus": formula(formulas.softplus),
    "Square": formula(lambda x: x * x, *_WHOLE),
    "SquaredDifference": formula(lambda x, y: unary.square(x - y), "int64"),
    "Tan": formula(formulas.tan),
    "TopKV2": types.with_index_type(dtypes.int32),
    "Unpack": _unpack,
    "ZerosLike": _filled,
}
# Kernels take narrower integers for quantized numbers. Float64 becomes float32 as it is written.
_KERNELS = types.kernels({
    "float32 float64": "BatchMatMulV2 MatMul",
    "float32 float64 int32 int64": """Abs AddV2 ArgMax ArgMin BiasAdd Cumsum FloorDiv FloorMod
        Greater GreaterEqual Less LessEqual Max Maximum Mean Min Minimum Mul Neg OneHot OnesLike
        Pack Pad PadV2 Pow Prod Range Sign Split SplitV Square SquaredDifference Sub Sum TopKV2
        Unpack ZerosLike""",
    "float32 float64 int32 int64 bool": """BroadcastTo ConcatV2 Equal Fill GatherV2 NotEqual Select
        SelectV2 Slice StridedSlice Tile Transpose""",
})  # fmt: skip
RETYPING = types.retyping(_KERNELS, "TensorFlow Lite")
