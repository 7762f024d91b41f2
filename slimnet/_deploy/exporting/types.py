"""Computes an op in another type where a runtime has no kernel for its own."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import DType
from slimnet._deploy.exporting.lowering import Built, Rule
from slimnet._deploy.frozen import Frozen
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.logic import cast

Kernels = Mapping[str, frozenset[str]]
"""For each type of op that a runtime restricts, the names of the types that it can be."""

FLOATS = "float32", "float64"
INTEGERS = tuple(dtype.name for dtype in dtypes.INTEGERS)

_DATA = ("T", "Tparams")
# A float holds every small integer, but would not wrap or truncate what is computed from them.
_CHOOSING = (
    "Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "Maximum", "Minimum",
    "Max", "Min",
)  # fmt: skip


def kernels(table: Mapping[str, str]) -> Kernels:
    """Read a table from names of types to names of ops, each a text of words."""
    return {op: frozenset(types.split()) for types, ops in table.items() for op in ops.split()}


def data_type(op: Operation) -> DType:
    """Return the type in which an op computes."""
    pairs = zip(op.definition.signature.spread(len(op.inputs)), op.inputs, strict=True)
    return next((x.dtype for argument, x in pairs if argument.type in _DATA), op.outputs[0].dtype)


def _stand_in(op: Operation, dtype: DType, available: frozenset[str]) -> DType | None:
    if dtype.is_floating:
        return dtypes.float32
    for name in ("int32", "int64", "float32", "float64")[: 4 if op.type in _CHOOSING else 2]:
        if name in available and np.can_cast(dtype.numpy, name) and dtype.size < 8:
            return dtypes.as_dtype(name)
    return None


def retyping(available: Kernels, runtime: str) -> dict[str, Rule]:
    """Return rules that widen integers, narrow float64 and cast back, or raise ValueError."""

    def rule(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
        own = data_type(op)
        if own.name in available[op.type]:
            return None
        other = _stand_in(op, own, available[op.type])
        if other is None or other is own:
            known = ", ".join(sorted(available[op.type]))
            raise ValueError(op.explain(f"{runtime} has it for {known}, but not for {own.name}"))
        arguments = op.definition.signature.spread(len(inputs))
        inputs = [
            cast(x, other, f"{op.name}/{other.name}") if argument.type in _DATA else x
            for argument, x in zip(arguments, inputs, strict=True)
        ]
        outputs = op.definition.create(*inputs, name=op.name, **op.attrs).outputs
        return [cast(y, old.dtype, op.name) for y, old in zip(outputs, op.outputs, strict=True)]

    return dict.fromkeys(available, rule)


def with_indices(slot: int, *types: DType) -> Rule:
    """Return a rule that gives an op's indices the last of these types, if they have none."""

    def rule(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
        if inputs[slot].dtype in types:
            return None
        inputs[slot] = cast(inputs[slot], types[-1])
        return op.definition.create(*inputs, name=op.name, **op.attrs).outputs

    return rule


def with_index_type(dtype: DType) -> Rule:
    """Return a rule that makes ``TopKV2`` give indices of this type, and casts those."""

    def rule(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
        if op.attrs["index_type"] is dtype:
            return None
        attrs = op.attrs | {"index_type": dtype}
        values, indices = op.definition.create(*inputs, name=op.name, **attrs).outputs
        return [values, cast(indices, op.outputs[1].dtype)]

    return rule
