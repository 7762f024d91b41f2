"""Finds swish and hard swish, and their gradients, so that each takes one pass and not several."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from slimnet._graph.op_def import OpDef, constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import gated
from slimnet._rewrites.plan_graph import PlanGraph

# A pattern is an op's type and the patterns of its inputs, an operand's name, or a number.
_GATE = ("Sigmoid", "x")
_RAMP = ("Relu6", ("AddV2", "x", 3))
_HARD_GATE = ("Mul", _RAMP, 1 / 6)
_BY_GATE = ("Mul", "grad", "x")

_GRADIENTS = [
    (gated.SwishGrad(), ("AddV2", ("Mul", "grad", _GATE), ("SigmoidGrad", _GATE, _BY_GATE))),
    (
        gated.HardSwishGrad(),
        (
            "AddV2",
            ("Mul", "grad", _HARD_GATE),
            ("Relu6Grad", ("Mul", _BY_GATE, 1 / 6), ("AddV2", "x", 3)),
        ),
    ),
]
_FUNCTIONS = [
    (gated.Swish(), ("Mul", "x", _GATE)),
    (gated.WholeHardSwish(), ("Mul", "x", _HARD_GATE)),
    (gated.WholeHardSwish(), ("Mul", ("Mul", "x", _RAMP), 1 / 6)),
    (gated.WholeHardSwish(), ("RealDiv", ("Mul", "x", _RAMP), 6)),
]


def _matches(pattern: Any, x: Tensor, named: dict[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    """Yield the operands for each way in which a tensor fits, given those that are `named`."""
    if isinstance(pattern, str):
        if named.get(pattern, x) is x:
            yield named | {pattern: x}
    elif not isinstance(pattern, tuple):
        value = constant_value(x)
        if value is not None and value.size == 1 and np.all(value == value.dtype.type(pattern)):
            yield named
    elif x.op.type == pattern[0]:
        commutes = x.op.type in ("AddV2", "Mul")
        for first, *second in [x.op.inputs, x.op.inputs[::-1]][: 1 + commutes]:
            for found in _matches(pattern[1], first, named):
                yield from _matches(pattern[2], second[0], found) if second else [found]


def _as_one(definition: OpDef, pattern: Any, op: Operation) -> Sequence[Tensor] | None:
    (y,) = op.outputs
    for named in _matches(pattern, y, {}) if y.dtype.is_floating else ():
        # A gate that something else reads would be computed twice.
        is_shared = any(x.op.type == "Sigmoid" and len(x.readers) > 1 for x in op.inputs)
        if not is_shared and all(x.sizes == y.sizes for x in named.values()):
            return [definition.apply(*(named[name] for name in ("grad", "x") if name in named))]
    return None


def gather_swishes(graph: PlanGraph) -> None:
    """Replace the gradients first, which leaves each gate with one reader."""
    if not any(op.type in ("Sigmoid", "Relu6") for op in graph.schedule()):
        return
    for table in (_GRADIENTS, _FUNCTIONS):
        rules: dict[str, Any] = {}
        for definition, pattern in table:
            rules.setdefault(pattern[0], []).append(partial(_as_one, definition, pattern))
        graph.rewrite(rules)
