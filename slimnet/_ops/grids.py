"""Evenly spaced numbers, and the coordinates of a grid."""

from __future__ import annotations

from typing import Any

from slimnet._base import dtypes, shapes
from slimnet._graph.op_def import contains_operand, convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import arithmetic, logic, shaping, sources
from slimnet._ops.shaping import sizes_of


def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: int = 0) -> Tensor:
    """Return `num` evenly spaced values, of which the first is `start` and the last `stop`.

    Parameters
    ----------
    start, stop : Tensor
        Of one type, and of known ranks. Integers give float64.
    num : int or Tensor
    name : str, optional
    axis : int
        Where the new axis stands among those of `start` and `stop`.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.linspace(0.0, 1.0, 3))
    array([0. , 0.5, 1. ], dtype=float32)
    """
    with name_scope(name, "linspace", [start, stop, num]) as scope:
        typed = stop if contains_operand(stop) and not contains_operand(start) else start
        dtype = convert_to_tensor(typed).dtype
        wide = dtype if dtype.is_floating else dtypes.float64
        first, last = (logic.cast(convert_to_tensor(x, dtype), wide) for x in (start, stop))
        rank, zeros = len(sizes_of(first + last)), sources.zeros_like(first + last)
        axis, count = shapes.positive_axis(axis, rank + 1), logic.cast(num, dtypes.int32)
        first, last = (shaping.expand_dims(x + zeros, axis) for x in (first, last))
        n_gaps = arithmetic.maximum(count - 1, 1)
        steps = shaping.reshape(sources.arange(count), [count] + [1] * (rank - axis))
        values = first + (last - first) / logic.cast(n_gaps, wide) * logic.cast(steps, wide)
        return logic.where_v2(logic.equal(steps, n_gaps), last, values, scope)


def meshgrid(*args: Any, indexing: str = "xy", name: str | None = None) -> list[Tensor]:
    """Return a coordinate of every point of a grid, for each of some vectors.

    Parameters
    ----------
    *args : Tensor
    indexing : {"xy", "ij"}
        With "xy" the first vector runs along the second axis, and the second along the first.
    name : str, optional

    Returns
    -------
    list of Tensor

    Examples
    --------
    >>> sn.Session().run(sn.meshgrid([1, 2, 3], [7, 8])[0])
    array([[1, 2, 3],
           [1, 2, 3]], dtype=int32)
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing is 'xy' or 'ij', not {indexing!r}")
    with name_scope(name, "meshgrid", args):
        vectors, axes = list(map(convert_to_tensor, args)), list(range(len(args)))
        if indexing == "xy":
            axes[:2] = axes[:2][::-1]
        sizes = [shaping.size(vectors[axis]) for axis in axes]
        return [
            shaping.broadcast_to(
                shaping.reshape(x, [sizes[axis]] + [1] * (len(axes) - 1 - axis)), sizes
            )
            for x, axis in zip(vectors, axes, strict=True)
        ]
