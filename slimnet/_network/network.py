"""The part of a graph that makes a model: one input, one output, and what training adds."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property

from slimnet._graph.graph import Graph
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._network.copying import GraphCopy, Rebuild
from slimnet._ops import sources


@dataclass(frozen=True, eq=False)
class Network:
    """A forward graph. It holds no values and no initializers, and is never changed.

    Attributes
    ----------
    input, output : Tensor
        Their first axis runs over the examples.
    trainable : frozenset of str
        The names of the variables that training changes.
    penalties : tuple of Tensor
        The regularization losses.
    updates : tuple of Operation
        Ops to run with each step of training.
    """

    input: Tensor
    output: Tensor
    trainable: frozenset[str]
    penalties: tuple[Tensor, ...] = ()
    updates: tuple[Operation, ...] = ()

    @property
    def graph(self) -> Graph:
        return self.input.graph

    @cached_property
    def operations(self) -> list[Operation]:
        """All of its ops, each after those that it reads."""
        ends = (self.input, self.output, *self.penalties)
        return ancestors([*(tensor.op for tensor in ends), *self.updates])

    @cached_property
    def variables(self) -> dict[str, Tensor]:
        """The tensor of each variable, by its name."""
        return {op.name: op.outputs[0] for op in self.operations if op.type == "VariableV2"}

    @cached_property
    def per_example(self) -> list[Operation]:
        """The ops that lead from the input to the output, in order."""
        reached = {self.input.op: None}
        for op in ancestors([self.output.op], control=False):
            if any(tensor.op in reached for tensor in op.inputs):
                reached[op] = None
        return list(reached)

    def copied(
        self,
        rebuild: Rebuild | None = None,
        without: Container[Operation] = (),
        copy: GraphCopy | None = None,
    ) -> Network:
        """Return a copy in a new graph, which neither runs nor waits for the ops `without`."""
        copy = copy or GraphCopy(Graph())
        updates = [op for op in self.updates if op not in without]
        ends = [tensor.op for tensor in (self.input, self.output, *self.penalties)]
        needed = _needed([*ends, *updates], without)
        copy.add([op for op in self.operations if op in needed], rebuild, without)
        return Network(
            copy.tensors[self.input],
            copy.tensors[self.output],
            self.trainable & {op.name for op in needed},
            tuple(copy.tensors[penalty] for penalty in self.penalties),
            tuple(copy.operations[op] for op in updates),
        )

    def at_batch_size(self, batch_size: int) -> Network:
        """Return a copy in which the number of examples, and so every shape, is known."""
        graph, sizes = Graph(), (batch_size, *(self.input.sizes or ())[1:])
        with graph.as_default():
            fixed = sources.placeholder(self.input.dtype, sizes, self.input.op.name + "/")
        return self.copied(copy=GraphCopy(graph, {self.input: fixed}))


def _needed(targets: Iterable[Operation], ignored_controls: Container[Operation]) -> set[Operation]:
    needed: set[Operation] = set()
    stack = list(targets)
    while stack:
        op = stack.pop()
        if op not in needed:
            needed.add(op)
            stack += [tensor.op for tensor in op.inputs]
            stack += [before for before in op.control_inputs if before not in ignored_controls]
    return needed
