"""The body of a loop: a small graph of pure ops that is kept as text, in an attribute."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from functools import lru_cache
from itertools import count, takewhile
from typing import NamedTuple

from slimnet._graph.graph_def import own_graph, to_graph_def
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._ops import sources

_PARAMETER, _RESULT = "parameters/{}", "results/{}"


def check_is_pure(op: Operation) -> None:
    """Refuse an op that cannot be repeated by copying it."""
    changes_with_mode = op.attrs.get("is_training", False)
    if op.definition.has_effects or changes_with_mode or op.type in ("Switch", "Merge"):
        raise ValueError(
            f"{op.name} ({op.type}) cannot be part of a cell in dynamic_rnn, which allows no "
            "`cond`, assignment or batch norm in training; static_rnn allows them"
        )


class Body(NamedTuple):
    """A function from placeholders to tensors, in a graph of its own."""

    parameters: list[Tensor]
    results: list[Tensor]
    operations: list[Operation]

    def __call__(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        """Build the results on `arguments`, in the default graph."""
        if [x.dtype for x in arguments] != [x.dtype for x in self.parameters]:
            raise ValueError("its inputs are not of the number and the types that its body takes")
        copies = dict(zip(self.parameters, arguments, strict=True))
        for op in self.operations:
            inputs = [copies[tensor] for tensor in op.inputs]
            copy = op.definition.create(*inputs, name=op.type, **op.attrs)
            copies.update(zip(op.outputs, copy.outputs, strict=True))
        return [copies[tensor] for tensor in self.results]


def parameter(index: int, like: Tensor, skipped_axes: int = 0) -> Tensor:
    """Add a body's placeholder for a tensor, or for its slices, to the default graph."""
    sizes = like.sizes and like.sizes[skipped_axes:]
    return sources.placeholder(like.dtype, sizes, _PARAMETER.format(index) + "/")


def encode(parameters: Sequence[Tensor], results: Sequence[Tensor]) -> str:
    """Return the function from `parameters`, which `parameter` made, to `results` as text."""
    ends = [sources.identity(y, _RESULT.format(index) + "/") for index, y in enumerate(results)]
    graph_def = to_graph_def(ancestors(tensor.op for tensor in (*parameters, *ends)))
    return base64.b64encode(graph_def.SerializeToString(deterministic=True)).decode()


@lru_cache(maxsize=64)
def decode(text: str) -> Body:
    """Read what `encode` wrote; raise ValueError if it is anything else."""
    graph = own_graph(base64.b64decode(text, validate=True))
    named = {op.name: op for op in graph.get_operations()}

    def numbered(pattern: str, type_name: str) -> list[Operation]:
        ops = [named[name] for name in takewhile(named.__contains__, map(pattern.format, count()))]
        if any(op.type != type_name for op in ops):
            raise ValueError("its body has parameters or results of the wrong type of op")
        return ops

    parameters = [op.outputs[0] for op in numbered(_PARAMETER, "Placeholder")]
    results = [op.inputs[0] for op in numbered(_RESULT, "Identity")]
    operations = [
        op
        for op in ancestors((y.op for y in results), control=False)
        if op.outputs[0] not in parameters
    ]
    for op in operations:
        check_is_pure(op)
        if op.type in ("Placeholder", "VariableV2"):
            raise ValueError(f"its body reads {op.name}, which is not one of its parameters")
    return Body(parameters, results, operations)
