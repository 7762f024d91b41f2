"""The driver of every rewrite that makes a new graph out of a user's."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence

from slimnet._base.collector import collector_paused
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Operation, Tensor

Rebuild = Callable[[Operation, list[Tensor]], Sequence[Tensor] | None]
"""Given an op and the copies of its inputs, builds its outputs; or gives None for a plain copy."""


class GraphCopy:
    """Copies ops into a graph under their own names, so that variables keep theirs.

    Attributes
    ----------
    tensors, operations : dict
        The copy of each original. A tensor that is entered beforehand is not copied.
    """

    def __init__(self, graph: Graph, replacements: Mapping[Tensor, Tensor] | None = None) -> None:
        self.graph = graph
        self.tensors: dict[Tensor, Tensor] = dict(replacements or {})
        self.operations: dict[Operation, Operation] = {}

    def add(
        self,
        ops: Sequence[Operation],
        rebuild: Rebuild | None = None,
        ignored_controls: Container[Operation] = (),
        prefix: str = "",
    ) -> None:
        """Copy ops that each come after those they read, with `prefix` before their names."""
        graph = self.graph
        with collector_paused(), graph.as_default():
            # What `rebuild` adds on the side must not take the name of an op that is yet to come.
            for op in ops if rebuild else ():
                graph.unique_name(op.name)
            for op in ops:
                if op.outputs and all(tensor in self.tensors for tensor in op.outputs):
                    self.operations[op] = self.tensors[op.outputs[0]].op
                    continue
                inputs = [self.tensors[tensor] for tensor in op.inputs]
                outputs = rebuild(op, inputs) if rebuild else None
                if outputs is None:
                    copy = graph.add_op(op.definition, prefix + op.name, inputs, dict(op.attrs))
                    outputs = copy.outputs
                else:
                    copy = outputs[0].op
                copy.origin, copy.device = op.origin, op.device
                copy.control_inputs = [
                    self.operations[before]
                    for before in op.control_inputs
                    if before not in ignored_controls
                ]
                self.operations[op] = copy
                for old, new in zip(op.outputs, outputs, strict=True):
                    self.tensors[old] = new
                    self.restate_shape(old, new)

    def restate_shape(self, old: Tensor, new: Tensor) -> None:
        """Tell a copy what `Tensor.set_shape` told the original, which inference cannot know."""
        if old.sizes != new.sizes:
            new.set_shape(old.sizes)
