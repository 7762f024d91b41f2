"""Follows indices that hold the numbers of the examples.

PyTorch writes ``outputs[arange(batch), lengths - 1]`` as a gather from all the examples at once.
Nothing may depend on where an example lies in its batch, so the numbers never enter the graph. An
index is kept as a value for example 0, and the `step` by which it grows from one to the next. A
gather whose step is just one example of its data picks within each example.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from slimnet._deploy.onnx.read.gathering import within_each_example
from slimnet._deploy.onnx.read.translation import TRANSLATIONS, Translation
from slimnet._deploy.onnx.read.values import (
    OPEN_BATCH,
    BatchSizeError,
    Constant,
    MixesExamplesError,
    Operand,
    Value,
)
from slimnet._deploy.open_sizes import OpenSizeError, quotient


def _constant_step(t: Translation, x: Operand | None) -> int:
    """Return by how much an integer constant grows with each example, or 0 unless it does so."""
    if not isinstance(x, Constant) or not x.repeats or x.open is not None:
        return 0
    if x.shape[:1] != (OPEN_BATCH,) or x.array.dtype.kind != "i":
        return 0
    t.reserve(x.array.size)
    steps, first = np.diff(x.array, axis=0), x.array[0]
    step = int(steps.max(initial=0))
    return step if np.all(steps == step) and np.all((first >= 0) & (first < step)) else 0


def is_numbered(t: Translation) -> bool:
    """Tell whether the node in hand, which cannot be folded, reads the numbers of the examples."""
    if any(x in t.steps for x in t.inputs):
        return True
    return t.node.type in _STEPS and any(_constant_step(t, x) for x in t.inputs)


def _split(t: Translation, x: Any) -> tuple[Any, Any]:
    """Return an operand as it is for example 0, and its step."""
    if step := _constant_step(t, x):
        row = Constant(x.array[:1])
        return t.value(t.for_each_example(row, 0, t.examples.rows), 0), step
    is_shape = isinstance(x, Constant) and x is t.inputs[-1] and t.node.type == "Expand"
    if isinstance(x, Constant) and x.open is not None and not is_shape:
        return t.in_graph(x), 0
    return x, t.steps.get(x, 0)


def _sum(t: Translation, first: Any, second: Any) -> Any:
    return None if first and second else first or second


def _product(t: Translation, *steps: Any) -> Any:
    step, factor = (steps[0], t.inputs[1]) if steps[0] else (steps[1], t.inputs[0])
    is_one = isinstance(factor, Constant) and factor.array.size == 1
    return step * t.amounts(factor)[0] if is_one and not isinstance(step, tuple) else None


def _points(t: Translation, *steps: Any) -> Any:
    is_last = t.node.attrs.get("axis") in (-1, len(t.inputs[0].shape) - 1)
    are_single = all(x.shape[-1] == 1 for x in t.inputs)
    return steps if is_last and are_single else None


def _kept(t: Translation, step: Any, *settings: Any) -> Any:
    return None if isinstance(step, tuple) else step


_STEPS: dict[str, Callable[..., Any]] = {
    "Add": _sum, "Mul": _product, "Concat": _points, "Expand": _kept, "Unsqueeze": _kept,
    # An exporter takes the greatest of some indices only for the shape that they broadcast to.
    "Max": lambda t, *steps: None,
}  # fmt: skip
"""From the steps of a node's inputs to that of its result. None leaves only its shape of use."""


def _gathered(t: Translation, x: Operand, indices: Value, step: Any) -> Value:
    if not isinstance(x, Value) or x in t.steps or (x.batch, x.outer) != (0, 1):
        raise MixesExamplesError
    if any(t.node.attrs.values()):
        raise BatchSizeError
    if t.node.type == "Gather":
        is_own = step is not None and step == quotient(x.n_rows, OPEN_BATCH)
    else:
        is_own = x.n_rows == OPEN_BATCH and step == (1, *[0] * (indices.shape[-1] - 1))
    if not is_own:
        raise MixesExamplesError
    return within_each_example(t, x, indices, are_points=t.node.type == "GatherND")


def numbered(t: Translation) -> Operand:
    """Translate the node in hand, or refuse it if its result would depend on those numbers."""
    kind = t.node.type
    operands, steps = zip(*(_split(t, x) for x in t.inputs), strict=True)
    if kind in ("Gather", "GatherND") and steps[1] != 0:
        return _gathered(t, operands[0], operands[1], steps[1])
    if kind != "Shape" and kind not in _STEPS:
        if t.examples.tracker:
            raise OpenSizeError("it computes with the numbers of the examples, beside an open size")
        raise BatchSizeError
    y: Operand = TRANSLATIONS[kind](t, *operands, **t.node.attrs)
    if isinstance(y, Value):
        y = y.holding(y.tensor)
        t.steps[y] = None if None in steps else _STEPS[kind](t, *steps)
    return y
