"""What the LSTM and the GRU share: their shapes, their layouts, and the steps that are skipped."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from slimnet._base import dtypes, shapes
from slimnet._base.gru_arrays import GruCell
from slimnet._base.recurrence import Cell
from slimnet._graph.op_def import ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import logic, shaping, sources
from slimnet._ops.families import known_sizes


def named_sizes(given: Any, layouts: Any, n_gates: int) -> dict[str, int]:
    """Return the known sizes of a layer's inputs by their letters, or say which input is wrong.

    Both are named tuples. G is the gates of all U units, and K is I and the P outputs together.
    """
    found: dict[str, int] = {}
    for name, tensor, layout in zip(given._fields, given, layouts, strict=True):
        if tensor is None:
            continue
        dtype = dtypes.int32 if name == "lengths" else given.x.dtype
        if tensor.dtype is not dtype:
            raise TypeError(f"{name!r} is {tensor.dtype.name} but must be {dtype.name}")
        axes = layout.split()
        for axis, size in zip(axes, ranked(tensor, len(axes)), strict=True):
            if size is not None and found.setdefault(axis, size) != size:
                wanted = shapes.describe([found.get(axis) for axis in axes])
                raise ValueError(f"{name!r} must be {wanted}, not {shapes.describe(tensor.sizes)}")
    if "G" in found and n_gates * found.setdefault("U", found["G"] // n_gates) != found["G"]:
        raise ValueError(f"{found['U']} units need {n_gates * found['U']} gates, not {found['G']}")
    if (out := layouts.h[-1]) in found:
        found["P"] = found[out]
    if {"K", "I", "P"} <= found.keys() and found["K"] != found["I"] + found["P"]:
        raise ValueError(
            f"the kernel has {found['K']} rows, for {found['I']} inputs and {found['P']} outputs"
        )
    return found


def swap_time(op: Operation, x: Tensor) -> Tensor:
    """Bring a layer's sequence to the layout with time first, or back."""
    return x if op.attrs["time_major"] else shaping.transpose(x, [1, 0, 2])


def as_rows(x: Tensor) -> Tensor:
    """Return all the steps of a plan's sequence as one matrix."""
    first, second, width = known_sizes(x)
    return shaping.reshape(x, [first * second, width])


def without_padding(x: Tensor, lengths: Tensor | None) -> Tensor:
    """Zero a plan's sequence past its lengths, since a gradient of zero would not cancel a NaN."""
    if lengths is None:
        return x
    return logic.where_v2(sources.arange(known_sizes(x)[0])[:, None, None] < lengths[:, None], x, 0)


def times(cell: Cell | GruCell, n_steps: int) -> range:
    """Return the steps in the order in which they are taken."""
    return range(n_steps)[:: -1 if cell.reverse else 1]


def if_taken(xp: ModuleType, cell: Cell | GruCell, t: int, value: Any, otherwise: Any) -> Any:
    """Choose for each example by whether it takes a step."""
    return value if cell.lengths is None else xp.where(t < cell.lengths[:, None], value, otherwise)


def sigmoid(xp: ModuleType, x: Any) -> Any:
    """Return the logistic function of an array."""
    return 1 / (1 + xp.exp(-x))
