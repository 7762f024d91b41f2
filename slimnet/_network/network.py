"""The part of a graph that makes a model: its inputs, its outputs, and what training adds."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from slimnet._graph.graph import Graph
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors, descendants
from slimnet._network.copying import GraphCopy, Rebuild
from slimnet._ops import sources


@dataclass(frozen=True, eq=False)
class Network:
    """A forward graph. It holds no values and no initializers, and is never changed.

    Attributes
    ----------
    inputs, outputs : dict of Tensor
        By the names that users and files know. Their first axis runs over the examples.
    trainable : frozenset of str
        The names of the variables that training changes.
    penalties : tuple of Tensor
        The regularization losses.
    updates : tuple of Operation
        Ops to run with each step of training.
    sizes : dict
        For inputs with open sizes, the shape of one example at which costs are counted.
    """

    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    trainable: frozenset[str]
    penalties: tuple[Tensor, ...] = ()
    updates: tuple[Operation, ...] = ()
    sizes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

    @property
    def graph(self) -> Graph:
        return self._ends[0].graph

    @property
    def _ends(self) -> list[Operation]:
        tensors = *self.inputs.values(), *self.outputs.values(), *self.penalties
        return [tensor.op for tensor in tensors]

    @property
    def forward(self) -> Network:
        """The network without what training adds."""
        return replace(self, penalties=(), updates=())

    @cached_property
    def operations(self) -> list[Operation]:
        """All of its ops, each after those that it reads."""
        return ancestors([*self._ends, *self.updates])

    @cached_property
    def variables(self) -> dict[str, Tensor]:
        """The tensor of each variable, by its name."""
        return {op.name: op.outputs[0] for op in self.operations if op.type == "VariableV2"}

    @cached_property
    def per_example(self) -> list[Operation]:
        """The ops that lead from the inputs to the outputs, in order."""
        needed = ancestors([y.op for y in self.outputs.values()], control=False)
        return descendants((x.op for x in self.inputs.values()), needed)

    def copied(
        self,
        rebuild: Rebuild | None = None,
        without: Container[Operation] = (),
        copy: GraphCopy | None = None,
    ) -> Network:
        """Return a copy in a new graph, which neither runs nor waits for the ops `without`."""
        copy = copy or GraphCopy(Graph())
        updates = [op for op in self.updates if op not in without]
        needed = _needed([*self._ends, *updates], without)
        copy.add([op for op in self.operations if op in needed], rebuild, without)
        return Network(
            {name: copy.tensors[x] for name, x in self.inputs.items()},
            {name: copy.tensors[y] for name, y in self.outputs.items()},
            self.trainable & {op.name for op in needed},
            tuple(copy.tensors[penalty] for penalty in self.penalties),
            tuple(copy.operations[op] for op in updates),
            self.sizes,
        )

    @property
    def has_known_sizes(self) -> bool:
        """Whether there is a shape at which to count each input's cost."""
        shapes = (self.sizes.get(name, (x.sizes or ())[1:]) for name, x in self.inputs.items())
        return not any(None in shape for shape in shapes)

    def example_shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of one example of an input, as costs are counted."""
        shape: Any = self.sizes.get(name, (self.inputs[name].sizes or ())[1:])
        if None in shape:
            raise ValueError(
                f"the input {name!r} has the open shape {shape}, so its cost is unknown until the "
                "model has been fitted, or loaded with an `input_shape`"
            )
        return tuple(shape)

    def at_batch_size(self, batch_size: int, sizes: Mapping[str, Any] | None = None) -> Network:
        """Return a copy for so many examples: of these shapes, or of those that costs go by."""
        if sizes is None:
            sizes = {name: self.example_shape(name) for name in self.inputs}
        with (graph := Graph()).as_default():
            fixed = {
                x: sources.placeholder(
                    x.dtype, (batch_size, *sizes.get(name, (x.sizes or ())[1:])), x.op.name + "/"
                )
                for name, x in self.inputs.items()
            }
        return self.copied(copy=GraphCopy(graph, fixed))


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
