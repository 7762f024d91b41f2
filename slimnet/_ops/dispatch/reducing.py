"""NumPy's sums, statistics and norms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._graph.operation import Tensor
from slimnet._ops import arithmetic, logic, reductions, shaping, sources, statistics, unary
from slimnet._ops.dispatch.layout import along, ravel
from slimnet._ops.dispatch.promotion import as_tensor, implements, promoted, rank_of


def _summable(a: Any, dtype: Any) -> Tensor:
    """Return a tensor in the type in which NumPy adds it up."""
    x = as_tensor(a, dtype)
    if dtype is not None or x.dtype.is_floating:
        return x
    return logic.cast(x, dtypes.uint64 if x.dtype.numpy.kind == "u" else dtypes.int64)


@implements(np.sum)
def total(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return reductions.reduce_sum(_summable(a, dtype), axis, keepdims)


@implements(np.prod)
def prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return reductions.reduce_prod(_summable(a, dtype), axis, keepdims)


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return reductions.reduce_mean(as_tensor(a, dtype, floating=True), axis, keepdims)


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Tensor:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    x, w = promoted(a, weights, floating=True)
    if isinstance(axis, int | np.integer) and rank_of(w) == 1:
        w = w[(..., *[None] * (rank_of(x) - 1 - axis % rank_of(x)))]
    elif not w.shape.is_compatible_with(x.shape):
        raise TypeError(f"average: weights of shape {w.shape} need an axis, or the shape {x.shape}")
    w = shaping.broadcast_to(w, shaping.shape(x))
    return total(x * w, axis, keepdims=keepdims) / total(w, axis, keepdims=keepdims)


@implements(np.var)
def var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Tensor:
    x = as_tensor(a, dtype, floating=True)
    squares = total(unary.square(x - mean(x, axis, keepdims=True)), axis, keepdims=keepdims)
    n_x, n_squares = (shaping.size(tensor, out_type=dtypes.int64) for tensor in (x, squares))
    count = n_x // arithmetic.maximum(n_squares, 1)
    return squares / arithmetic.maximum(logic.cast(count, x.dtype) - ddof, 0)


@implements(np.std)
def std(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Tensor:
    return unary.sqrt(var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def _not_empty(a: Any, axis: Any) -> Tensor:
    x = as_tensor(a)
    if x.sizes and 0 in (
        x.sizes if axis is None else np.array(x.sizes)[np.ravel(axis).astype(int)]
    ):
        raise ValueError(f"there is no extreme along an empty axis of the shape {x.shape}")
    return x


@implements(np.max, np.amax)
def greatest(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    x = _not_empty(a, axis)
    return (reductions.reduce_any if x.dtype.is_bool else reductions.reduce_max)(x, axis, keepdims)


@implements(np.min, np.amin)
def least(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    x = _not_empty(a, axis)
    return (reductions.reduce_all if x.dtype.is_bool else reductions.reduce_min)(x, axis, keepdims)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return greatest(a, axis, keepdims=keepdims) - least(a, axis, keepdims=keepdims)


@implements(np.all)
def every(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return reductions.reduce_all(as_tensor(a, dtypes.bool_), axis, keepdims)


@implements(np.any)
def some(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return reductions.reduce_any(as_tensor(a, dtypes.bool_), axis, keepdims)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    return statistics.count_nonzero(a, axis, keepdims)


def _position(find: Any, a: Any, axis: int | None, keepdims: bool) -> Tensor:
    x = _summable(a, None)
    found: Tensor = find(ravel(x), 0) if axis is None else find(x, axis)
    if not keepdims:
        return found
    return (
        shaping.reshape(found, [1] * rank_of(x))
        if axis is None
        else shaping.expand_dims(found, axis)
    )


@implements(np.argmax)
def argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return _position(reductions.argmax, a, axis, keepdims)


@implements(np.argmin)
def argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return _position(reductions.argmin, a, axis, keepdims)


@implements(np.cumsum)
def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    x = _summable(a, dtype)
    return statistics.cumsum(ravel(x), 0) if axis is None else statistics.cumsum(x, axis)


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1) -> Tensor:
    if n < 0:
        raise ValueError(f"diff: the order must not be negative, but is {n}")
    x = as_tensor(a)
    subtract = logic.not_equal if x.dtype.is_bool else arithmetic.subtract
    for _ in range(n):
        x = subtract(along(x, axis, slice(1, None)), along(x, axis, slice(-1)))
    return x


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    heights, steps = promoted(y, dx if x is None else x, floating=True)
    if x is not None and rank_of(steps) == 1:
        steps = steps[(..., *[None] * (rank_of(heights) - 1 - axis % rank_of(heights)))]
    if x is not None:
        steps = diff(steps, axis=axis % rank_of(heights) - rank_of(heights))
    sides = along(heights, axis, slice(1, None)) + along(heights, axis, slice(-1))
    return total(steps * sides, axis) / 2


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    values = as_tensor(x, floating=True)
    if ord in (None, "fro"):
        return statistics.norm(values, axis=axis, keepdims=keepdims)
    if (rank_of(values) if axis is None else np.size(axis)) != 1:
        raise TypeError(f"slimnet has no op for the norm of a matrix with ord={ord!r}")
    axis = None if axis is None else int(np.ravel(axis)[0])
    if ord in (1, 2, math.inf):
        return statistics.norm(values, ord, axis, keepdims)
    if ord == 0:
        return statistics.count_nonzero(values, axis, keepdims, values.dtype)
    if ord == -math.inf:
        return least(abs(values), axis, keepdims=keepdims)
    return sources.identity(total(abs(values) ** ord, axis, keepdims=keepdims) ** (1 / ord))
