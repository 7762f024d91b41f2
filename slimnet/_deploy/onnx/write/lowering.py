"""Rewrites the ops that ONNX lacks, or that its runtime lacks for their type."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._deploy.exporting import derivatives, formulas, lowering, types
from slimnet._deploy.exporting.lowering import Built, formula
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.onnx.write import windows
from slimnet._graph.op_def import constant_value, ranked, static_vector
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import logic, reductions, resize, shaping, slicing, special, unary
from slimnet._ops.families import known_sizes, layout_is_known
from slimnet._ops.gru import GruInputs
from slimnet._ops.lstm import LstmInputs
from slimnet._ops.matmul import BatchMatMulV2
from slimnet._ops.trigonometry import atan


def _has_minus_sign(x: Tensor) -> Any:
    return (x < 0) | (unary.reciprocal(x) < 0)


def _atan2(y: Tensor, x: Tensor) -> Any:
    angle = atan(logic.where_v2(logic.equal(y, 0), y, y / x))
    turned = logic.where_v2(_has_minus_sign(y), angle - np.pi, angle + np.pi)
    return logic.where_v2(_has_minus_sign(x), turned, angle)


def _filled(number: int) -> lowering.Rule:
    return formula(
        lambda x: shaping.broadcast_to(np.array(number, x.dtype.numpy), shaping.shape(x))
    )


def _gelu(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    (x,) = inputs
    if op.attrs["approximate"]:
        return lowering.spelled_out(op, inputs, frozen)
    # The form that runtimes recognize and fuse.
    return [x * (special.erf(x / 2**0.5) + 1) * 0.5]


def _leaky_relu(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Sequence[Tensor]:
    (x,) = inputs
    return [logic.where_v2(x > 0, x, x * op.attrs["alpha"])]


def _select(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Sequence[Tensor]:
    condition, x, y = inputs
    # A vector chooses whole rows.
    while 0 < len(ranked(condition)) < len(ranked(x)):
        condition = shaping.expand_dims(condition, -1)
    return [logic.where_v2(condition, x, y, op.name)]


def _one_hot(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    return lowering.by_definition(op, inputs, frozen) if layout_is_known(op) else None


def _all_or_any(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Sequence[Tensor]:
    extreme = reductions.reduce_min if op.type == "All" else reductions.reduce_max
    return [extreme(logic.cast(inputs[0], "float32"), inputs[1], op.attrs["keep_dims"]) > 0]


def _matmul(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """``Gemm`` is for floats."""
    turns = {"adj_x": op.attrs["transpose_a"], "adj_y": op.attrs["transpose_b"]}
    is_floating = op.outputs[0].dtype.is_floating
    return None if is_floating else [BatchMatMulV2.apply(*inputs, name=op.name, **turns)]


def _resize(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    old, new = (known_sizes(x)[1:3] for x in (inputs[0], op.outputs[0]))
    is_plain = inputs[0].dtype is dtypes.float32
    if None in (*old, *new):
        if op.type != "ResizeBilinear":
            return windows.nearest_by_index(op, inputs, frozen)
        if is_plain:
            return None
    for before, after in zip(old, new, strict=True) if op.type != "ResizeBilinear" else ():
        indices = resize.resize_taps(before, after, False, **op.attrs).indices[0]
        # Runtimes round a position on a border in their own ways, but agree on plain repeats.
        is_plain &= np.array_equal(indices, np.arange(before).repeat(after // before))
    return None if is_plain else lowering.by_definition(op, inputs, frozen)


def _slice(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    if layout_is_known(op):
        return None
    x, begin, size = inputs
    end = logic.where_v2(size < 0, shaping.shape(x, out_type=size.dtype), begin + size)
    pairs = zip(static_vector(begin), static_vector(size), strict=True)
    index = [
        slice(None) if pair == (0, -1) else slice(begin[axis], end[axis])
        for axis, pair in enumerate(pairs)
    ]
    return [slicing.getitem(x, tuple(index), op.name)]


def _is_one_node(inputs: Sequence[Tensor], weights: Sequence[Tensor]) -> bool:
    is_stored = all(constant_value(x) is not None for x in weights)
    return is_stored and inputs[0].dtype is dtypes.float32


def _lstm(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    given = LstmInputs.of(op)
    # ONNX's LSTM has no projection, its clip is another one, and a length of 0 zeroes its state.
    is_plain = given.projection is given.lengths is None and op.attrs["cell_clip"] == math.inf
    if is_plain and _is_one_node(inputs, inputs[3:]):
        return None
    return lowering.unrolled_lstm(op, inputs, frozen)


def _gru(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    is_plain = GruInputs.of(inputs).lengths is None and _is_one_node(inputs, inputs[2:])
    return None if is_plain else lowering.spelled_out(op, inputs, frozen)


def _norm(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """ONNX's takes a scale and an offset for each of the numbers that it normalizes."""
    (x, *vectors, _), axis = inputs, op.attrs["axis"]
    sizes = ranked(x)[axis:]
    fits = all(v.sizes == sizes or (v.sizes == () and axis == -1) for v in vectors)
    is_plain = fits and None not in sizes and _is_one_node(inputs, inputs[1:])
    return None if is_plain else lowering.spelled_out(op, inputs, frozen)


RULES: dict[str, lowering.Rule] = {
    **lowering.BLOCK_MOVES,
    **lowering.COMPOSITES,
    **derivatives.RULES,
    "Acosh": formula(formulas.acosh, "float64"),
    "AddN": lowering.pairwise_sums,
    "All": _all_or_any,
    "Any": _all_or_any,
    "Asinh": formula(formulas.asinh, "float64"),
    "Atan2": formula(_atan2),
    "Atanh": formula(formulas.atanh, "float64"),
    "Conv2D": windows.with_stated_padding,
    "Conv2DBackpropInput": windows.cropped_afterwards,
    "Cosh": formula(formulas.cosh, "float64"),
    "DepthwiseConv2dNative": windows.with_stated_padding,
    "DivNoNan": formula(formulas.div_no_nan),
    "Elu": formula(formulas.elu, "float64"),
    "Erfc": formula(formulas.erfc),
    "Expm1": formula(formulas.expm1),
    "FloorDiv": formula(formulas.floor_divide, *types.FLOATS),
    "GatherV2": types.with_indices(1, dtypes.int32, dtypes.int64),
    "Gelu": _gelu,
    "GroupedConv2D": windows.with_stated_padding,
    "HardSwish": lowering.for_types(lowering.by_definition, "float64"),
    "IsFinite": formula(lambda x: abs(x) < np.inf),
    "LayerNorm": _norm,
    "LeakyRelu": lowering.for_types(_leaky_relu, "float64"),
    "Log1p": formula(formulas.log1p),
    "MatMul": _matmul,
    "NotEqual": formula(lambda x, y: logic.logical_not(logic.equal(x, y))),
    "OneHot": _one_hot,
    "OnesLike": _filled(1),
    "Pow": formula(formulas.whole_power, "int64"),
    "RMSNorm": _norm,
    "ResizeBilinear": _resize,
    "ResizeNearestNeighbor": _resize,
    "Rsqrt": formula(lambda x: unary.reciprocal(unary.sqrt(x))),
    "Scan": lowering.by_definition,
    "Select": _select,
    "SequenceGRU": _gru,
    "SequenceLSTM": _lstm,
    "Sinh": formula(formulas.sinh, "float64"),
    "Size": lowering.size_from_shape,
    "Slice": _slice,
    "Softplus": formula(formulas.softplus, "float64"),
    "Square": formula(lambda x: x * x),
    "SquaredDifference": formula(lambda x, y: unary.square(x - y)),
    "Tan": formula(formulas.tan, "float64"),
    "TopKV2": types.with_index_type(dtypes.int64),
    "ZerosLike": _filled(0),
}
_KERNELS = types.kernels({
    "float32": """Acos Asin Atan AvgPool Conv2D Conv2DBackpropInput DepthwiseConv2dNative Erf
        GroupedConv2D""",
    "float32 float64 int32 int64": """ArgMax ArgMin BatchMatMulV2 Cumsum Max Maximum Mean Min
        Minimum Neg Pad PadV2 Pow Prod Range SelectV2 Sum TopKV2""",
})  # fmt: skip
RETYPING = types.retyping(_KERNELS, "ONNX Runtime")


def lacks_float64(op: Operation) -> bool:
    """Tell whether an op will compute in float32 though its type is float64."""
    return "float64" not in _KERNELS.get(op.type, ["float64"])
