"""Translations of the ops that work along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from slimnet._base import dtypes, shapes
from slimnet._deploy.onnx.read.constants import either
from slimnet._deploy.onnx.read.translation import (
    Translation,
    computed,
    integers,
    stored,
    translates,
)
from slimnet._deploy.onnx.read.values import Operand, Value
from slimnet._graph.operation import Tensor
from slimnet._ops import logic, reductions, softmax, unary
from slimnet._ops.sorting import TopKV2
from slimnet._ops.statistics import cumsum, reduce_logsumexp


def _sum_of_squares(x: Tensor, *how: Any) -> Tensor:
    return reductions.reduce_sum(unary.square(x), *how)


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceMean": reductions.reduce_mean, "ReduceSum": reductions.reduce_sum,
    "ReduceMax": reductions.reduce_max, "ReduceMin": reductions.reduce_min,
    "ReduceProd": reductions.reduce_prod, "ReduceSumSquare": _sum_of_squares,
    "ReduceL1": lambda x, *how: reductions.reduce_sum(abs(x), *how),
    "ReduceLogSumExp": reduce_logsumexp,
    "ReduceLogSum": lambda x, *how: unary.log(reductions.reduce_sum(x, *how)),
    "ReduceL2": lambda x, *how: unary.sqrt(_sum_of_squares(x, *how)),
}  # fmt: skip
_OF_BOOLEANS = {"ReduceMax": reductions.reduce_any, "ReduceMin": reductions.reduce_all}


@translates(*_REDUCTIONS)
def _reduce(
    t: Translation,
    x: Operand,
    given: Any = None,
    *,
    axes: Any = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    value, function = computed(x), _REDUCTIONS[t.node.type]
    if value.tensor.dtype.is_bool:
        function = _OF_BOOLEANS.get(t.node.type, function)
    axes = integers(either(given, axes)) or range(0 if noop_with_empty_axes else value.rank)
    axes = [shapes.positive_axis(axis, value.rank) for axis in axes]
    # A file for one example may reduce along its axis, which changes nothing but the shape.
    places = [value.place(axis) for axis in axes if axis != value.batch or value.n_rows != 1]
    if keepdims or len(places) < len(axes):
        y = value.holding(function(value.tensor, places, True))
        return y if keepdims else y.squeezed(axes, t.n_examples)
    return value.without(function(value.tensor, places, False), places)


@translates("ArgMax", "ArgMin")
def _arg_extreme(
    t: Translation, x: Operand, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    if select_last_index:
        raise ValueError("select_last_index is not supported")
    value, function = computed(x), reductions.argmax if "Max" in t.node.type else reductions.argmin
    y = value.without(function(value.tensor, value.place(axis)), [value.place(axis)])
    return y.unsqueezed(axis % value.rank) if keepdims else y


@translates("TopK")
def _top_k(
    t: Translation, x: Operand, k: Operand, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Value]:
    value, (count,) = computed(x).with_last(axis), integers(stored(k).data)
    if not largest and value.tensor.dtype.numpy.kind == "u":
        raise ValueError("the smallest of unsigned integers are not supported")
    keys = value.tensor if largest else -value.tensor
    values, indices = TopKV2.create(keys, count, index_type=dtypes.int64).outputs
    return [value.holding(values if largest else -values), value.holding(indices)]


@translates("CumSum")
def _cumsum(
    t: Translation, x: Operand, axis: Operand, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    value, (along,) = computed(x), integers(axis)
    y = cumsum(value.tensor, value.place(along), bool(exclusive), bool(reverse))
    return value.holding(y)


def _normalized(x: Value, axis: int, norm: Callable[..., Tensor]) -> Value:
    length = norm(x.tensor, [x.place(axis)], True)
    return x.holding(x.tensor / logic.where_v2(logic.equal(length, 0), 1, length))


@translates("LpNormalization")
def _lp_normalization(t: Translation, x: Operand, *, axis: int = -1, p: int = 2) -> Value:
    return _normalized(computed(x), axis, _REDUCTIONS[f"ReduceL{p}"])


@translates("ai.onnx.ml.Normalizer")
def _normalizer(t: Translation, x: Operand, *, norm: str = "MAX") -> Value:
    return _normalized(computed(x), -1, _REDUCTIONS["Reduce" + norm.title()])


@translates("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(t: Translation, x: Operand) -> Value:
    value = computed(x)
    function = reductions.reduce_max if "Max" in t.node.type else reductions.reduce_mean
    places = [value.place(axis) for axis in range(2, value.rank)]
    return value.holding(function(value.tensor, places, True))


@translates("Softmax", "LogSoftmax")
def _softmax(t: Translation, x: Operand, *, axis: int | None = None) -> Value:
    value = computed(x)
    function = softmax.softmax if t.node.type == "Softmax" else softmax.log_softmax
    axis = shapes.positive_axis(either(axis, -1 if t.opset >= 13 else 1), value.rank)
    if t.opset >= 13 or axis == value.rank - 1:
        value = value.with_last(axis)
        return value.holding(function(value.tensor))
    # Before opset 13 it ran over all the axes from `axis` on.
    flat = value.reshaped([*x.shape[:axis], math.prod(x.shape[axis:])], t.n_examples).with_last(-1)
    return flat.holding(function(flat.tensor)).reshaped(x.shape, t.n_examples)
