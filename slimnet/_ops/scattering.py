"""Changing some rows of a variable."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from slimnet._base import dtypes, shapes
from slimnet._base.kernels import Kernels
from slimnet._graph.op_def import Shapes, convert_to_tensor, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import control_dependencies, name_scope
from slimnet._ops import shaping, slicing, sources, state
from slimnet._ops.indexed_slices import IndexedSlices
from slimnet._ops.updates import ApplyGradientDescent


class ScatterUpdate(state.Write):
    """It passes over an index out of range. A commit must not fail, so a `gather` checks them."""

    inputs = "ref:T indices:Tindices updates:T"
    accepts = dtypes.ALL

    def infer(self, op: Operation) -> Shapes:
        sizes = ranked(op.inputs[0])
        if not sizes:
            raise ValueError("a scalar has no rows")
        if op.inputs[1].sizes is not None:
            shapes.merge(op.inputs[2].sizes, op.inputs[1].sizes + sizes[1:])
        return [sizes]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        table, indices = arrays[0].copy(), arrays[1].reshape(-1)
        rows = arrays[2].reshape(len(indices), *table.shape[1:])
        # Of several rows for one index the last counts, which CuPy's indexing does not promise.
        distinct, from_end = xp.unique(indices[::-1], return_index=True)
        is_row = (distinct >= 0) & (distinct < len(table))
        table[distinct[is_row]] = rows[::-1][from_end[is_row]]
        return table

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.scatter_rows(outputs[0], inputs[2], inputs[1])


def _checked_rows(ref: Any, indices: Any, updates: Any) -> Tensor:
    """Return a row for each index, in a tensor that fails unless each is in range."""
    old = slicing.gather(state.reference(ref), indices)
    rows = convert_to_tensor(updates, old.dtype, "updates")
    if rows.shape.rank == 0:
        rows = shaping.broadcast_to(rows, shaping.shape(old))
    with control_dependencies([old]):
        return sources.identity(rows)


def scatter_update(
    ref: Any, indices: Any, updates: Any, use_locking: bool = True, name: str | None = None
) -> Tensor:
    """Set some rows of a variable, and return its new value.

    Parameters
    ----------
    ref : Variable
    indices : Tensor
        Integers of any shape. If one occurs again, its last row counts.
    updates : Tensor
        A row for each index, or a scalar.
    use_locking : bool
        A hint that is ignored.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> counts, session = sn.Variable([0, 0, 0]), sn.Session()
    >>> session.run(counts.initializer)
    >>> session.run(sn.scatter_update(counts, [2, 0], [7, 5]))
    array([5, 0, 7], dtype=int32)
    """
    with name_scope(name, "ScatterUpdate", [ref, indices, updates]) as scope:
        indices = convert_to_tensor(indices, name="indices")
        return ScatterUpdate.write(ref, indices, _checked_rows(ref, indices, updates), name=scope)


def _scatter_sum(ref: Any, indices: Any, updates: Any, sign: int, name: str) -> Tensor:
    with name_scope(name, values=[ref, indices, updates]) as scope:
        indices = convert_to_tensor(indices, name="indices")
        rows = IndexedSlices(_checked_rows(ref, indices, updates), indices, ref.shape)
        if rows.dtype.is_floating:
            return ApplyGradientDescent.write(ref, -sign, rows, name=scope)
        return (state.assign_add if sign > 0 else state.assign_sub)(ref, rows, name=scope)


def scatter_add(
    ref: Any, indices: Any, updates: Any, use_locking: bool = False, name: str | None = None
) -> Tensor:
    """Add to some rows of a variable, and return its new value.

    The arguments are those of `scatter_update`, but the rows of one index add up.

    Examples
    --------
    >>> counts, session = sn.Variable([0, 0, 0]), sn.Session()
    >>> session.run(counts.initializer)
    >>> session.run(sn.scatter_add(counts, [2, 0, 2], 1))
    array([1, 0, 2], dtype=int32)
    """
    return _scatter_sum(ref, indices, updates, 1, name or "ScatterAdd")


def scatter_sub(
    ref: Any, indices: Any, updates: Any, use_locking: bool = False, name: str | None = None
) -> Tensor:
    """Subtract from some rows of a variable, as `scatter_add` adds to them.

    Examples
    --------
    >>> table, session = sn.Variable([1.0, 1.0]), sn.Session()
    >>> session.run(table.initializer)
    >>> session.run(sn.scatter_sub(table, [1], [0.25]))
    array([1.  , 0.75], dtype=float32)
    """
    return _scatter_sum(ref, indices, updates, -1, name or "ScatterSub")
