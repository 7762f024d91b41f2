"""Finds GELU in the products that exporters write for it, since it is one builtin operator."""

from __future__ import annotations

import math
from collections.abc import Sequence

from slimnet._deploy.exporting import lowering
from slimnet._deploy.frozen import Frozen
from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import gated


def _number(x: Tensor) -> float | None:
    value = constant_value(x)
    return float(value) if value is not None and value.ndim == 0 else None


def _factored(y: Tensor) -> tuple[float, Tensor]:
    """Return a number and a tensor whose product is `y`."""
    op = y.op
    if op.type == "Neg":
        return -1, op.inputs[0]
    if op.type == "RealDiv" and (divisor := _number(op.inputs[1])):
        return 1 / divisor, op.inputs[0]
    for x, other in (op.inputs, op.inputs[::-1]) if op.type == "Mul" else ():
        if (factor := _number(other)) is not None:
            return factor, x
    return 1, y


def _is_gate(y: Tensor, x: Tensor) -> bool:
    """Tell whether `y` is ``1 + erf(x / sqrt(2))``, which is also ``erfc(-x / sqrt(2))``."""
    if y.op.type == "AddV2":
        y, one = sorted(y.op.inputs, key=lambda term: term.op.type != "Erf")
        if y.op.type != "Erf" or _number(one) != 1:
            return False
    elif y.op.type != "Erfc":
        return False
    outer, inner = _factored(y.op.inputs[0])
    further, source = (1, x) if inner is x else _factored(inner)
    slope = outer * further * (1 if y.op.type == "Erf" else -1)
    return source is x and math.isclose(slope, math.sqrt(0.5), rel_tol=1e-6)


def _product(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Sequence[Tensor] | None:
    for left, right in (inputs, inputs[::-1]):
        (a, x), (b, gate) = _factored(left), _factored(right)
        if _is_gate(gate, left):
            return [2 * b * gated.gelu(left)]
        if _is_gate(gate, x):
            return [2 * a * b * gated.gelu(x)]
        # The halving may come last.
        if x.op.type == "Gelu" and a == 2 and _number(right) == 0.5:
            return [x]
    return None


def with_gelu_found(frozen: Frozen) -> Frozen:
    """Return the graph with one op for each GELU that is spelled out in it."""
    return lowering.lowered(frozen, {"Mul": _product})
