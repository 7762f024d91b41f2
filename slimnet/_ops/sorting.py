"""The greatest elements along an axis, and all of them in order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

from slimnet._base import dtypes, shapes
from slimnet._base.dtypes import DType
from slimnet._graph.op_def import (
    Gradients,
    OpDef,
    Shapes,
    constant_value,
    convert_to_tensor,
    ranked,
    static,
)
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import logic, reductions, shaping, slicing, sources


class TopKV2(OpDef):
    """Equal elements keep their order, and a NaN counts as infinity."""

    inputs = "input:T k:Tk!"
    attrs = {"sorted": True, "index_type": dtypes.int32}
    accepts = dtypes.NUMBERS

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        if not op.attrs["index_type"].is_integer:
            raise TypeError("index_type must be an integer type")
        return [op.inputs[0].dtype, op.attrs["index_type"]]

    def infer(self, op: Operation) -> Shapes:
        ranked(op.inputs[1], 0)
        sizes, k = ranked(op.inputs[0]), constant_value(op.inputs[1])
        if not sizes:
            raise ValueError("the input must have an axis to choose along")
        n = sizes[-1]
        if k is not None and (k < 0 or (n is not None and k > n)):
            raise ValueError(f"cannot choose {k} of {n} elements")
        if (n or 0) - 1 > op.attrs["index_type"].max:
            raise ValueError(f"an index among {n:,} does not fit in {op.attrs['index_type'].name}")
        return [(*sizes[:-1], None if k is None else int(k))] * 2

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        (*outer, n), k, sizes = arrays[0].shape, static(op.inputs[1]), op.outputs[0].sizes
        if not (k and arrays[0].size):
            return [xp.zeros(sizes, y.dtype.numpy) for y in op.outputs]
        x = arrays[0].reshape(math.prod(outer), n)
        keys = xp.where(xp.isnan(x), xp.inf, x) if x.dtype.kind == "f" else x
        # Only the chosen are sorted: those above the last place, and the first that are level.
        last = xp.partition(keys, n - k, 1)[:, n - k, None]
        is_above, is_level = keys > last, keys == last
        room = k - is_above.sum(1, keepdims=True)
        chosen = xp.nonzero(is_above | (is_level & (is_level.cumsum(1) <= room)))[1].reshape(-1, k)
        backwards = chosen[:, ::-1]
        order = xp.argsort(xp.take_along_axis(keys, backwards, 1), 1, "stable")[:, ::-1]
        indices = xp.take_along_axis(backwards, order, 1)
        return [xp.take_along_axis(x, indices, 1).reshape(sizes), indices.reshape(sizes)]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        sizes = shaping.shape(op.inputs[0])
        rows = sources.arange(reductions.reduce_prod(sizes[:-1]))
        starts = shaping.expand_dims(shaping.reshape(rows, sizes[:-1]), -1) * sizes[-1]
        flat = starts + logic.cast(op.outputs[1], dtypes.int32)
        spread = slicing.GatherGrad.apply(grads[0], flat, 0, [shaping.size(op.inputs[0])])
        return [shaping.reshape(spread, sizes)]


class TopK(NamedTuple):
    """What `top_k` returns."""

    values: Tensor
    indices: Tensor


def top_k(
    input: Any,
    k: Any = 1,
    sorted: bool = True,
    index_type: Any = dtypes.int32,
    name: str | None = None,
) -> TopK:
    """Return the `k` greatest elements along the last axis, the greatest first, and their indices.

    Parameters
    ----------
    input : Tensor
        Of equal elements the earlier comes first. A NaN counts as infinity.
    k : int or Tensor
    sorted : bool
        A hint that is ignored: they are always in order.
    index_type : DType
    name : str, optional

    Returns
    -------
    values, indices : Tensor

    Examples
    --------
    >>> print(*sn.Session().run(sn.nn.top_k([3, 9, 1, 9], 3)))
    [9 9 3] [1 3 0]
    """
    return TopK(*TopKV2.create(input, k, name=name, index_type=dtypes.as_dtype(index_type)).outputs)


def _ordered(values: Any, axis: int, direction: str, name: str, output: int) -> Tensor:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"direction is 'ASCENDING' or 'DESCENDING', not {direction!r}")
    with name_scope(name, values=[values]) as scope:
        x, swap = convert_to_tensor(values), None
        if axis != -1:
            if x.sizes is None:
                raise ValueError(f"the rank of {x.name} must be known to sort along axis {axis}")
            swap, axis = list(range(len(x.sizes))), shapes.positive_axis(axis, len(x.sizes))
            swap[axis], swap[-1] = swap[-1], swap[axis]
        last = x if swap is None else shaping.transpose(x, swap)
        n = shaping.shape(last)[-1]
        if direction == "DESCENDING":
            y = top_k(last, n)[output]
        else:
            # Turning the input round as well keeps equal elements in their order.
            y = top_k(last[..., ::-1], n)[output][..., ::-1]
            y = n - 1 - y if output else y
        y = sources.identity(y if swap is None else shaping.transpose(y, swap), scope)
        y.set_shape(x.shape)
        return y


def sort(
    values: Any, axis: int = -1, direction: str = "ASCENDING", name: str | None = None
) -> Tensor:
    """Sort along an axis, ``"ASCENDING"`` or ``"DESCENDING"``.

    Examples
    --------
    >>> sn.Session().run(sn.sort([3, 1, 2]))
    array([1, 2, 3], dtype=int32)
    """
    return _ordered(values, axis, direction, name or "sort", 0)


def argsort(
    values: Any,
    axis: int = -1,
    direction: str = "ASCENDING",
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return the indices that `sort` takes the elements from. The sort is always `stable`.

    Examples
    --------
    >>> sn.Session().run(sn.argsort([3, 1, 2, 1]))
    array([1, 3, 2, 0], dtype=int32)
    """
    return _ordered(values, axis, direction, name or "argsort", 1)
