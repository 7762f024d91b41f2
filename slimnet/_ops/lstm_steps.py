"""The part of an LSTM layer that must go step by step, forwards and backwards.

Only plans hold these ops. `_base.recurrence` describes their arrays.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from slimnet._base.dtypes import DType
from slimnet._base.kernels import Kernels
from slimnet._base.recurrence import Backward, Cell, Forward
from slimnet._graph.op_def import OpDef, Shapes
from slimnet._graph.operation import Operation
from slimnet._ops.families import known_sizes
from slimnet._ops.recurrence import if_taken, sigmoid, times

OPTIONAL_INPUTS = {
    "use_peepholes": ("w_i", "w_f", "w_o"),
    "use_projection": ("projection",),
    "use_projection_bias": ("projection_bias",),
    "use_lengths": ("lengths",),
}
"""The inputs that each attribute announces, in order."""

SETTINGS = {"forget_bias": 0.0, "cell_clip": math.inf, "proj_clip": math.inf, "reverse": False}


def optional_names(op: Operation) -> list[str]:
    """Return the names of the optional inputs that an op has."""
    return [name for flag, names in OPTIONAL_INPUTS.items() if op.attrs[flag] for name in names]


def _cell(op: Operation, arrays: Sequence[Any]) -> Cell:
    given = dict(zip(optional_names(op), arrays[1:], strict=True))
    peepholes = tuple(given[name] for name in OPTIONAL_INPUTS["use_peepholes"] if name in given)
    others: dict[str, Any] = {name: op.attrs[name] for name in SETTINGS}
    others |= {name: given.get(name) for name in ("projection", "projection_bias", "lengths")}
    return Cell(arrays[0], peepholes, **others)


class LstmForward(OpDef, type_name="_LstmForward"):
    """`driven` is what the input and the bias give to the gates. The outputs are a `Forward`."""

    inputs = "driven:T h:T c:T recurrent:T optional:any*"
    attrs = SETTINGS | dict.fromkeys(OPTIONAL_INPUTS, False)
    overwrites = (0,)

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype] * len(Forward._fields)

    def infer(self, op: Operation) -> Shapes:
        gates, h, c = map(known_sizes, op.inputs[:3])
        each_h, each_c = (gates[0], *h), (gates[0], *c)
        unprojected = each_c if op.attrs["use_projection"] else (*gates[:2], 0)
        return Forward(gates, each_h, h, c, each_h, each_c, unprojected)

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        (driven, h, c), cell = arrays[:3], _cell(op, arrays[3:])
        out = Forward(*(xp.empty(y.sizes, driven.dtype) for y in op.outputs))
        for t in times(cell, len(driven)):
            out.earlier_h[t], out.earlier_c[t] = h, c
            i, j, f, o = xp.split(driven[t] + h @ cell.recurrent, 4, 1)
            if cell.peepholes:
                i, f = i + cell.peepholes[0] * c, f + cell.peepholes[1] * c
            i, j, f = sigmoid(xp, i), xp.tanh(j), sigmoid(xp, f + cell.forget_bias)
            new_c = xp.clip(f * c + i * j, -cell.cell_clip, cell.cell_clip)
            o = sigmoid(xp, o + cell.peepholes[2] * new_c if cell.peepholes else o)
            y = o * xp.tanh(new_c)
            if cell.projection is not None:
                out.unprojected[t] = if_taken(xp, cell, t, y, 0)
                bias = 0 if cell.projection_bias is None else cell.projection_bias
                y = xp.clip(y @ cell.projection + bias, -cell.proj_clip, cell.proj_clip)
            out.gates[t] = if_taken(xp, cell, t, xp.concatenate([i, j, f, o], 1), 0)
            out.y[t] = if_taken(xp, cell, t, y, 0)
            h, c = if_taken(xp, cell, t, y, h), if_taken(xp, cell, t, new_c, c)
        out.last_h[...], out.last_c[...] = h, c
        return list(out)

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        steady = all(weights.steady for weights in op.inputs[3:] if weights.dtype.is_floating)
        driven, h, c, *weights = inputs
        return kernels.lstm_forward(Forward(*outputs), driven, h, c, _cell(op, weights), steady)


class LstmBackward(OpDef, type_name="_LstmBackward"):
    """From a forward pass and the gradients of `y` and of the last state to a `Backward`."""

    inputs = "gates:T y:T earlier_c:T by_y:T by_h:T by_c:T recurrent:T optional:any*"
    attrs = LstmForward.attrs
    overwrites = (0,)

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype] * len(Backward._fields)

    def infer(self, op: Operation) -> Shapes:
        gates, y, c = map(known_sizes, op.inputs[:3])
        by_projected = y if op.attrs["use_projection"] else (*y[:2], 0)
        n_vectors = 7 if op.attrs["use_peepholes"] else 4
        return Backward(gates, y[1:], c[1:], by_projected, (c[1], n_vectors * c[2]))

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        (gates, y, earlier_c, by_y, by_h, by_c), cell = arrays[:6], _cell(op, arrays[6:])
        out = Backward(*(xp.zeros(tensor.sizes, gates.dtype) for tensor in op.outputs))
        w_i, w_f, w_o = cell.peepholes or (0, 0, 0)
        for t in reversed(times(cell, len(gates))):
            (i, j, f, o), before = xp.split(gates[t], 4, 1), earlier_c[t]
            unclipped = f * before + i * j
            c = xp.clip(unclipped, -cell.cell_clip, cell.cell_clip)
            squashed, by_output = xp.tanh(c), by_y[t] + by_h
            if cell.projection is not None:
                by_output = xp.where(abs(y[t]) >= cell.proj_clip, 0, by_output)
                out.by_projected[t] = if_taken(xp, cell, t, by_output, 0)
                by_output = by_output @ cell.projection.T
            by_o = by_output * squashed * o * (1 - o)
            total = by_c + by_output * o * (1 - squashed * squashed) + by_o * w_o
            total = xp.where(abs(unclipped) > cell.cell_clip, 0, total)
            by_i, by_f = total * j * i * (1 - i), total * before * f * (1 - f)
            parts = [by_i, total * i * (1 - j * j), by_f, by_o]
            parts += [by_i * before, by_f * before, by_o * c] if cell.peepholes else []
            joined = if_taken(xp, cell, t, xp.concatenate(parts, 1), 0)
            out.by_gates[t] = joined[:, : gates.shape[2]]
            out.by_vectors[...] += joined
            by_h = if_taken(xp, cell, t, out.by_gates[t] @ cell.recurrent.T, by_h)
            by_c = if_taken(xp, cell, t, total * f + by_i * w_i + by_f * w_f, by_c)
        out.by_h[...], out.by_c[...] = by_h, by_c
        return list(out)

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        gates, y, earlier_c, by_y, by_h, by_c, *weights = inputs
        out, cell = Backward(*outputs), _cell(op, weights)
        return kernels.lstm_backward(out, gates, y, earlier_c, by_y, by_h, by_c, cell)
