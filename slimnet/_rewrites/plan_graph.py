"""The graph inside a plan. Its shapes are static, and an op is simplified as it is added."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._graph.graph import Graph
from slimnet._graph.op_def import REGISTRY, OpDef, constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors, redirect
from slimnet._ops.families import known_sizes

# A constant this small is always worth holding. A larger one that outgrows its inputs, such as a
# fill, is cheaper to make again than to keep.
_FOLDED_ELEMENTS = 4096

Rule = Callable[[Operation], Sequence[Tensor] | None]
"""Returns what should stand in for an op's outputs, or None to leave them."""


def _elements(tensors: Sequence[Tensor]) -> int:
    return sum(shapes.count(tensor.sizes) or 0 for tensor in tensors)


def is_worth_keeping(op: Operation) -> bool:
    """Tell whether an op's outputs are small enough to compute once and hold."""
    return _elements(op.outputs) <= max(_FOLDED_ELEMENTS, 2 * _elements(op.inputs))


def evaluate(xp: Any, op: Operation, arrays: Sequence[Any]) -> list[Any]:
    """Run an op's array implementation, which like a kernel is silent about NaN and overflow."""
    with np.errstate(all="ignore"):
        results = op.definition.compute(xp, op, *arrays)
    return results if isinstance(results, list) else [results]


class PlanGraph(Graph):
    """Every op added is lowered, folded if it is constant, and shared if it exists already.

    Attributes
    ----------
    source : Operation or None
        The op that new ones stand for. They take its name and its place in the order.
    effects : list of Operation
        The writes and the checks, which run whether or not something reads them.
    results : Operation
        Reads every tensor that the plan must compute, so that rules count it as a reader.
    """

    def __init__(self) -> None:
        super().__init__()
        self.source: Operation | None = None
        self.effects: list[Operation] = []
        self.results = Operation(self, REGISTRY["NoOp"], "results", [], {})
        self._existing: dict[Any, Operation] = {}

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        return name

    def add_as_is(
        self, definition: OpDef, inputs: list[Tensor], attrs: dict[str, Any]
    ) -> Operation:
        """Add an op with no simplification."""
        op = Operation(self, definition, "", inputs, attrs)
        if self.source is not None:
            op.name, op.origin, op.position = (
                self.source.name,
                self.source.origin,
                self.source.position,
            )
        definition.create_outputs(op)
        return op

    def constant(self, value: Array, like: Tensor) -> Tensor:
        """Add a constant with the type of `like`."""
        attrs = {"value": np.asarray(value, like.dtype.numpy, order="C"), "dtype": like.dtype}
        return self.add_op(REGISTRY["Const"], "", [], attrs).outputs[0]

    def add_op(
        self, definition: OpDef, name: str, inputs: list[Tensor], attrs: dict[str, Any]
    ) -> Operation:
        key = None if definition.has_effects else _identity(definition, inputs, attrs)
        if key in self._existing:
            return self._existing[key]
        op = self.add_as_is(definition, inputs, attrs)
        simpler = None if definition.type == "Const" else self._simplified(op)
        if simpler is not None:
            op.outputs = list(simpler)
        else:
            for tensor in inputs:
                tensor.readers.append(op)
            if definition.checks or definition.writes:
                self.effects.append(op)
        if key is not None:
            self._existing[key] = op
        return op

    def _simplified(self, op: Operation) -> Sequence[Tensor] | None:
        definition = op.definition
        if len(op.outputs) == 1 and (value := constant_value(op.outputs[0])) is not None:
            return [self.constant(value, op.outputs[0])]
        try:
            lowered = definition.lower(op)
            if lowered is not None or definition.has_effects or not is_worth_keeping(op):
                return lowered
            arrays = [constant_value(tensor) for tensor in op.inputs]
            if any(array is None for array in arrays):
                return None
            values = evaluate(np, op, arrays)
        except ValueError as error:
            explained = str(error).startswith(f"{op.name}: ")
            raise ValueError(error if explained else op.explain(error)) from None
        return [
            self.constant(np.reshape(value, known_sizes(tensor)), tensor)
            for value, tensor in zip(values, op.outputs, strict=True)
        ]

    def schedule(self) -> list[Operation]:
        """Return the ops that must run, in order, and make each tensor's readers just those."""
        order = ancestors([self.results, *self.effects], control=False)
        for op in order:
            for tensor in op.outputs:
                tensor.readers = []
            for tensor in op.inputs:
                tensor.readers.append(op)
        order.remove(self.results)
        return order

    def start_rewriting(self) -> None:
        """Get ready for `replace`: each reader is known, and new ops share only one another."""
        self.schedule()
        self._existing = {}

    def rewrite(self, rules: dict[str, Sequence[Rule]]) -> None:
        """Offer each op, in order, to the rules for its type, until one replaces it."""
        with self.as_default():
            for op in self.schedule():
                for rule in rules.get(op.type, ()):
                    # An op whose inputs a rule has changed is no longer what its key says.
                    self.source, self._existing = op, {}
                    outputs = rule(op)
                    if outputs is not None:
                        for old, new in zip(op.outputs, outputs, strict=True):
                            replace(old, new)
                        break


def replace(old: Tensor, new: Tensor) -> None:
    """Do `redirect`, and drop the ops that this leaves unread."""
    redirect(old, new)
    release(old.op)


def release(op: Operation) -> None:
    """Take an op that nothing reads, and so on upstream, out of its inputs' readers."""
    unread = [op]
    while unread:
        op = unread.pop()
        if op.definition.checks or op.definition.writes or any(y.readers for y in op.outputs):
            continue
        for tensor in op.inputs:
            if op in tensor.readers:
                tensor.readers.remove(op)
                unread.append(tensor.op)


def _identity(definition: OpDef, inputs: list[Tensor], attrs: dict[str, Any]) -> Any:
    if definition.type != "Const":
        return definition, *inputs, *attrs.values()
    value = attrs["value"]
    is_small = value.size <= 16 and value.dtype != object
    return (value.dtype, value.shape, value.tobytes()) if is_small else None
