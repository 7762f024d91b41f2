"""Translations of the ops that work along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from slimnet._base import shapes
from slimnet._deploy.onnx.read.constants import either
from slimnet._deploy.onnx.read.translation import Translation, computed, integers, translates
from slimnet._deploy.onnx.read.values import Operand, Value
from slimnet._graph.operation import Tensor
from slimnet._ops import reductions, softmax, unary
from slimnet._ops.statistics import cumsum


def _sum_of_squares(x: Tensor, *how: Any) -> Tensor:
    return reductions.reduce_sum(unary.square(x), *how)


_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceMean": reductions.reduce_mean, "ReduceSum": reductions.reduce_sum,
    "ReduceMax": reductions.reduce_max, "ReduceMin": reductions.reduce_min,
    "ReduceProd": reductions.reduce_prod, "ReduceSumSquare": _sum_of_squares,
    "ReduceL1": lambda x, *how: reductions.reduce_sum(abs(x), *how),
    "ReduceL2": lambda x, *how: unary.sqrt(_sum_of_squares(x, *how)),
}  # fmt: skip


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
    axes = integers(either(given, axes)) or range(0 if noop_with_empty_axes else value.rank)
    axes = [shapes.positive_axis(axis, value.rank) for axis in axes]
    # A file for one example may reduce along its axis, which changes nothing but the shape.
    places = [value.place(axis) for axis in axes if axis != value.batch or value.n_rows > 1]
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


@translates("CumSum")
def _cumsum(
    t: Translation, x: Operand, axis: Operand, *, exclusive: int = 0, reverse: int = 0
) -> Value:
    value, (along,) = computed(x), integers(axis)
    y = cumsum(value.tensor, value.place(along), bool(exclusive), bool(reverse))
    return value.holding(y)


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
