"""Contractions, and the diagonals and triangles of matrices."""

from __future__ import annotations

import math
import string
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from slimnet._base import dtypes
from slimnet._graph.op_def import contains_operand, convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import arithmetic, logic, reductions, shaping, sources
from slimnet._ops.einsum import einsum
from slimnet._ops.shaping import sizes_of


def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Tensor:
    """Multiply two tensors of known rank, and sum over pairs of their axes.

    Parameters
    ----------
    a, b : Tensor
    axes : int, or a pair of ints or of lists
        So many last axes of `a` and first of `b`, or those of each.
    name : str, optional

    Returns
    -------
    Tensor
        With the other axes of `a`, and then those of `b`.

    Examples
    --------
    >>> sn.tensordot(sn.ones([2, 5, 3]), sn.ones([3, 4]), 1).shape
    TensorShape([2, 5, 4])
    """
    with name_scope(name, "Tensordot", [a, b]) as scope:
        dtype = convert_to_tensor(a if contains_operand(a) or not contains_operand(b) else b).dtype
        x, y = (convert_to_tensor(value, dtype) for value in (a, b))
        if contains_operand(axes) or (isinstance(axes, int | np.integer) and axes < 0):
            raise ValueError(f"tensordot: axes is a count, or a pair of constants, not {axes!r}")
        own, theirs = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
        left = list(string.ascii_lowercase[: len(sizes_of(x))])
        right = list(string.ascii_uppercase[: len(sizes_of(y))])
        summed = normalize_axis_tuple(own, len(left)), normalize_axis_tuple(theirs, len(right))
        for i, j in zip(*summed, strict=True):
            if not x.shape[i : i + 1].is_compatible_with(y.shape[j : j + 1]):
                raise ValueError(
                    f"Incompatible shapes: axis {i} of {x.shape}, axis {j} of {y.shape}"
                )
            right[j] = left[i]
        output = [letter for letter in left + right if (letter in left) != (letter in right)]
        return einsum(f"{''.join(left)},{''.join(right)}->{''.join(output)}", x, y, name=scope)


def _as_matrices(caller: str, value: Any) -> Tensor:
    x = convert_to_tensor(value)
    if len(sizes_of(x)) < 2:
        raise ValueError(f"{caller} takes a matrix or a stack of them, not the shape {x.shape}")
    return x


def matrix_transpose(a: Any, name: str = "matrix_transpose", conjugate: bool = False) -> Tensor:
    """Swap the last two axes. `conjugate` is ignored: all numbers are real.

    Examples
    --------
    >>> sn.matrix_transpose(sn.zeros([5, 2, 3])).shape
    TensorShape([5, 3, 2])
    """
    x = _as_matrices("matrix_transpose", a)
    *stack, rows, columns = range(len(sizes_of(x)))
    return shaping.transpose(x, [*stack, columns, rows], name)


def matrix_band_part(input: Any, num_lower: Any, num_upper: Any, name: str | None = None) -> Tensor:
    """Keep so many diagonals below and above the main one, all if negative, and zero the rest.

    Examples
    --------
    >>> sn.Session().run(sn.matrix_band_part([[1, 2], [3, 4]], -1, 0))
    array([[1, 0],
           [3, 4]], dtype=int32)
    """
    with name_scope(name, "MatrixBandPart", [input, num_lower, num_upper]) as scope:
        x = _as_matrices("matrix_band_part", input)
        rows, columns = map(sources.arange, sizes_of(x)[-2:])
        depth = rows[:, None] - columns
        lower, upper = (logic.cast(count, dtypes.int32) for count in (num_lower, num_upper))
        is_kept = ((lower < 0) | (depth <= lower)) & ((upper < 0) | (-depth <= upper))
        return logic.where_v2(is_kept, x, sources.zeros([], x.dtype), scope)


def trace(x: Any, name: str | None = None) -> Tensor:
    """Return the sum of the diagonal of each matrix in the last two axes.

    Examples
    --------
    >>> print(sn.Session().run(sn.trace([[1, 2], [3, 4]])))
    5
    """
    with name_scope(name, "Trace", [x]) as scope:
        return reductions.reduce_sum(matrix_diag_part(_as_matrices("trace", x)), -1, name=scope)


def diag(diagonal: Any, name: str | None = None) -> Tensor:
    """Return a tensor of twice the rank, with these values on its diagonal and zeros elsewhere.

    Examples
    --------
    >>> sn.Session().run(sn.diag([1, 2]))
    array([[1, 0],
           [0, 2]], dtype=int32)
    """
    with name_scope(name, "Diag", [diagonal]) as scope:
        x = convert_to_tensor(diagonal)
        is_diagonal = sources.eye(math.prod(sizes_of(x)), dtype=dtypes.bool_)
        return shaping.reshape(
            logic.where_v2(is_diagonal, shaping.reshape(x, [-1]), 0), sizes_of(x) * 2, scope
        )


def diag_part(input: Any, name: str | None = None) -> Tensor:
    """Return the diagonal of a tensor whose first half of axes is like its second.

    Examples
    --------
    >>> sn.Session().run(sn.diag_part([[1, 2], [3, 4]]))
    array([1, 4], dtype=int32)
    """
    x = convert_to_tensor(input)
    letters = string.ascii_lowercase[: len(sizes_of(x)) // 2]
    return einsum(f"{letters * 2}->{letters}", x, name=name or "DiagPart")


def _require_main_diagonal(caller: str, **extents: bool) -> None:
    for name, is_default in extents.items():
        if not is_default:
            raise ValueError(f"{caller}: `{name}` is not supported; only the main diagonal is")


def matrix_diag(
    diagonal: Any,
    name: str = "diag",
    k: int = 0,
    num_rows: int = -1,
    num_cols: int = -1,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """Turn each vector along the last axis into a diagonal, with `padding_value` elsewhere.

    `k`, `num_rows` and `num_cols` must keep their defaults, and then `align` has no effect.

    Examples
    --------
    >>> sn.matrix_diag(sn.ones([5, 2])).shape
    TensorShape([5, 2, 2])
    """
    _require_main_diagonal(
        "matrix_diag", k=k == 0, num_rows=num_rows == -1, num_cols=num_cols == -1
    )
    with name_scope(name, "diag", [diagonal]) as scope:
        x = convert_to_tensor(diagonal)
        is_diagonal = sources.eye(shaping.shape(x)[-1], dtype=dtypes.bool_)
        return logic.where_v2(is_diagonal, x[..., None, :], padding_value, scope)


def matrix_diag_part(
    input: Any,
    name: str = "diag_part",
    k: int = 0,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """Return the diagonal of each matrix in the last two axes.

    `k` must be 0, and then `padding_value` and `align` have no effect.

    Examples
    --------
    >>> sn.Session().run(sn.matrix_diag_part([[1, 2, 3], [4, 5, 6]]))
    array([1, 5], dtype=int32)
    """
    _require_main_diagonal("matrix_diag_part", k=k == 0)
    with name_scope(name, "diag_part", [input]) as scope:
        x = _as_matrices("matrix_diag_part", input)
        if x.dtype.is_bool:
            return logic.cast(matrix_diag_part(logic.cast(x, dtypes.int32)), x.dtype, scope)
        n = arithmetic.minimum(*sizes_of(x)[-2:])
        return reductions.reduce_sum(matrix_band_part(x[..., :n, :n], 0, 0), -1, name=scope)
