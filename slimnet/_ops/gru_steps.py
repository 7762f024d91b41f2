"""The part of a GRU layer that must go step by step, forwards and backwards.

Only plans hold these ops. `_base.gru_arrays` describes their arrays.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from slimnet._base.dtypes import DType
from slimnet._base.gru_arrays import GruCell, GruGradients, GruSteps
from slimnet._base.kernels import Kernels
from slimnet._graph.op_def import OpDef, Shapes
from slimnet._graph.operation import Operation
from slimnet._ops.families import known_sizes
from slimnet._ops.recurrence import if_taken, sigmoid, times


def _cell(op: Operation, arrays: Sequence[Any]) -> GruCell:
    """The optional inputs are an inner bias, which holds floats, and the lengths."""
    optional = {array.dtype.kind: array for array in arrays[2:]}
    return GruCell(arrays[0], arrays[1], optional.get("f"), optional.get("i"), op.attrs["reverse"])


class GruForward(OpDef, type_name="_GruForward"):
    """The first two inputs are what the input and the bias give. The outputs are a `GruSteps`."""

    inputs = "driven_gates:T driven_candidate:T h:T to_gates:T to_candidate:T optional:any*"
    attrs = {"reverse": False}
    overwrites = (0,)

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype] * len(GruSteps._fields)

    def infer(self, op: Operation) -> Shapes:
        gates, each, h = map(known_sizes, op.inputs[:3])
        return GruSteps(gates, each, each, each, each, h)

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        (driven_gates, driven_candidate, h), cell = arrays[:3], _cell(op, arrays[3:])
        out = GruSteps(*(xp.empty(y.sizes, h.dtype) for y in op.outputs))
        for t in times(cell, len(driven_gates)):
            gates = sigmoid(xp, driven_gates[t] + h @ cell.to_gates)
            z, r = xp.split(gates, 2, 1)
            if cell.inner_bias is None:
                recalled = r * h
                candidate = xp.tanh(driven_candidate[t] + recalled @ cell.to_candidate)
            else:
                recalled = h @ cell.to_candidate + cell.inner_bias
                candidate = xp.tanh(driven_candidate[t] + r * recalled)
            out.earlier_h[t], y = h, z * h + (1 - z) * candidate
            wholes = out.gates, out.candidate, out.recalled, out.y
            for whole, step in zip(wholes, (gates, candidate, recalled, y), strict=True):
                whole[t] = if_taken(xp, cell, t, step, 0)
            h = if_taken(xp, cell, t, y, h)
        out.last_h[...] = h
        return list(out)

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        steady = op.inputs[3].steady and op.inputs[4].steady
        (gates, candidate, h), cell = inputs[:3], _cell(op, inputs[3:])
        return kernels.gru_forward(GruSteps(*outputs), gates, candidate, h, cell, steady)


class GruBackward(OpDef, type_name="_GruBackward"):
    """From a forward pass and the gradients of `y` and of the last state to a `GruGradients`."""

    inputs = (
        "gates:T candidate:T recalled:T earlier_h:T by_y:T by_h:T to_gates:T to_candidate:T "
        "optional:any*"
    )
    attrs = GruForward.attrs

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype] * len(GruGradients._fields)

    def infer(self, op: Operation) -> Shapes:
        gates, each = map(known_sizes, op.inputs[:2])
        resets_last = any(x.dtype.is_floating for x in op.inputs[8:])
        return GruGradients(gates, each, each if resets_last else (*each[:2], 0), each[1:])

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        forward, (by_y, by_h), cell = GruSteps(*arrays[:4]), arrays[4:6], _cell(op, arrays[6:])
        out = GruGradients(*(xp.zeros(y.sizes, by_h.dtype) for y in op.outputs))
        for t in reversed(times(cell, len(by_y))):
            (z, r), h = xp.split(forward.gates[t], 2, 1), forward.earlier_h[t]
            candidate, total = forward.candidate[t], if_taken(xp, cell, t, by_h + by_y[t], 0)
            by_candidate = out.by_candidate[t] = total * (1 - z) * (1 - candidate * candidate)
            if cell.inner_bias is None:
                by_recalled = by_candidate @ cell.to_candidate.T
                by_r, by_earlier = by_recalled * h, by_recalled * r
            else:
                by_recalled = out.by_recalled[t] = by_candidate * r
                by_r = by_candidate * forward.recalled[t]
                by_earlier = by_recalled @ cell.to_candidate.T
            parts = [total * (h - candidate) * z * (1 - z), by_r * r * (1 - r)]
            out.by_gates[t] = xp.concatenate(parts, 1)
            by_earlier += total * z + out.by_gates[t] @ cell.to_gates.T
            by_h = if_taken(xp, cell, t, by_earlier, by_h)
        out.by_h[...] = by_h
        return list(out)

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        forward, cell = GruSteps(*inputs[:4]), _cell(op, inputs[6:])
        return kernels.gru_backward(GruGradients(*outputs), forward, inputs[4], inputs[5], cell)
