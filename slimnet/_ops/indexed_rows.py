"""Ops on the rows of a table that some indices name, whose cost is that of those rows."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from types import ModuleType
from typing import Any

from slimnet._base import dtypes, shapes
from slimnet._base.dtypes import DType
from slimnet._base.kernels import Kernels
from slimnet._graph.op_def import Gradients, OpDef, Shapes, constant_value, ranked, static
from slimnet._graph.operation import Operation
from slimnet._ops import joining, logic, shaping, slicing
from slimnet._ops.families import known_sizes


def check_indices(indices: Any, size: int) -> None:
    """Raise ValueError unless each of an array of indices is in ``range(size)``."""
    bad = indices[(indices < 0) | (indices >= size)]
    if bad.size:
        raise ValueError(f"the index {bad.ravel()[0]} is not in [0, {size})")


class SumByIndex(OpDef):
    """Adds up the rows that have the same index, and gives the sums and their indices, ascending.

    Both are padded to a length that the shapes alone decide: with rows of zeros, whose index is
    `n_rows`. If ``is_padded``, the inputs may have such rows too.
    """

    inputs = "values:T indices:Tindices n_rows:int64!"
    attrs = {"is_padded": False}

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype, dtypes.int64]

    def infer(self, op: Operation) -> Shapes:
        sizes, n_rows = ranked(op.inputs[0]), constant_value(op.inputs[2])
        ranked(op.inputs[2], 0)
        (count,) = shapes.merge(sizes[:1], ranked(op.inputs[1], 1)) or (None,)
        length = None if count is None or n_rows is None else min(count, max(int(n_rows), 0))
        return [(length, *sizes[1:]), (length,)]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        values, indices, n_rows = arrays[0], arrays[1].astype("int64"), static(op.inputs[2])
        if op.attrs["is_padded"]:
            values, indices = values[indices != n_rows], indices[indices != n_rows]
        check_indices(indices, n_rows)
        distinct, places = xp.unique(indices, return_inverse=True)
        sums = xp.zeros(op.outputs[0].sizes, "float64")
        xp.add.at(sums, places, values)
        return [sums, xp.concatenate([distinct, xp.full(len(sums) - len(distinct), n_rows)])]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        (values, indices, n_rows), distinct = op.inputs, op.outputs[1]
        first = logic.cast(n_rows, dtypes.int32) + 1
        longer = joining.concat([[first], shaping.shape(values)[1:]], 0)
        kept = logic.where(distinct < n_rows, grads[0], 0)
        return [slicing.gather(slicing.GatherGrad.apply(kept, distinct, 0, longer), indices)]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        n_rows = static(op.inputs[2])
        (sums, distinct), limit = outputs, n_rows + op.attrs["is_padded"]
        return kernels.sum_rows(sums, distinct, inputs[0], inputs[1], n_rows, limit)


class GatherFromParts(OpDef, type_name="_GatherFromParts"):
    """Takes rows of the concatenation of `parts`, which is never made."""

    inputs = "indices:Tindices parts:T*"
    accepts = dtypes.ALL
    checks = True

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[1].dtype]

    def infer(self, op: Operation) -> Shapes:
        return [known_sizes(op.inputs[0]) + known_sizes(op.inputs[1])[1:]]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        indices, parts = arrays[0].astype("int64").reshape(-1), arrays[1:]
        *starts, n_rows = accumulate(map(len, parts), initial=0)
        check_indices(indices, n_rows)
        rows = xp.empty((len(indices), *parts[0].shape[1:]), parts[0].dtype)
        for start, part in zip(starts, parts, strict=True):
            is_inside = (indices >= start) & (indices < start + len(part))
            rows[is_inside] = part[indices[is_inside] - start]
        return rows.reshape(op.outputs[0].sizes)

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.gather_from_parts(outputs[0], inputs[1:], inputs[0])
