"""From a user's graph and the shapes that are fed to the graph of one plan.

Control dependencies end here. All that they decide is which ops run and which value of a variable
each read sees, and both become plain data flow: a write is an op whose output is the new value.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from slimnet._base import dtypes, errors
from slimnet._base.dtypes import Array, DType
from slimnet._base.shapes import TensorShape
from slimnet._graph.op_def import REGISTRY, constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._ops import state
from slimnet._rewrites.plan_graph import PlanGraph


class ValueNeededError(Exception):
    """A shape depends on the value of this tensor, so that must be computed first."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor.name)
        self.tensor = tensor


@dataclass
class Program:
    """A plan's graph, and where it meets the session."""

    graph: PlanGraph = field(default_factory=PlanGraph)
    feeds: list[Tensor] = field(default_factory=list)
    # The value that each variable has before the run, by name.
    variables: dict[str, Tensor] = field(default_factory=dict)
    # The random ops, whose streams are variables under their names.
    streams: list[Operation] = field(default_factory=list)
    n_fetches: int = 0

    @property
    def fetches(self) -> list[Tensor]:
        return self.graph.results.inputs[: self.n_fetches]


class _Specializer:
    def __init__(self, initialized: Container[str], known: Mapping[Tensor, Array]) -> None:
        self.program = Program()
        self.graph = self.program.graph
        self.initialized = initialized
        self.known = known
        self.copies: dict[Tensor, Tensor] = {}
        # For each variable its writes so far, as (bit, new value), and for each op the bits of
        # the writes that it waits for.
        self.writes: dict[Operation, list[tuple[int, Tensor]]] = {}
        self.waits_for: dict[Operation, int] = {}
        self.next_bit = 1

    def source(self, type_name: str, dtype: DType, sizes: object, **attrs: object) -> Tensor:
        attrs |= {"dtype": dtype, "shape": TensorShape(sizes)}
        return self.graph.add_as_is(REGISTRY[type_name], [], attrs).outputs[0]

    def variable(self, name: str, dtype: DType, sizes: object, initialized: bool) -> Tensor:
        self.program.variables[name] = self.source(
            "VariableV2", dtype, sizes, initialized=initialized
        )
        return self.program.variables[name]

    def read(self, tensor: Tensor, waits_for: int) -> Tensor:
        """Return the copy of a tensor, as an op that comes after these writes sees it."""
        if tensor.op in self.writes:
            # A variable with no value yet has nothing older to show, which lets one run of the
            # initializers set a variable from another.
            is_new = tensor.op.name not in self.initialized
            for bit, value in reversed(self.writes[tensor.op]):
                if bit & waits_for or is_new:
                    return value
        return self.copies[tensor]

    def copy(self, op: Operation, fed: Container[Tensor]) -> None:
        definition, self.graph.source = op.definition, op
        waits_for = 0
        if self.waits_for:
            for before in (*(x.op for x in op.inputs if x not in fed), *op.control_inputs):
                waits_for |= self.waits_for.get(before, 0)
        inputs = [self.read(tensor, waits_for) for tensor in op.inputs]
        written = [self.written_variable(op, index) for index in range(definition.writes)]
        # Writes to one variable follow one another, even where nothing orders them.
        inputs[: len(written)] = [self.read(variable.outputs[0], -1) for variable in written]
        for index in definition.signature.static_indices(len(inputs)):
            if constant_value(inputs[index]) is None:
                if op.inputs[index] not in self.known:
                    raise ValueNeededError(op.inputs[index])
                inputs[index] = self.graph.constant(self.known[op.inputs[index]], inputs[index])

        if op.type == "VariableV2":
            value = op.outputs[0]
            outputs = [
                self.variable(op.name, value.dtype, value.sizes, op.name in self.initialized)
            ]
        elif definition.random:
            outputs = self.draw(op, inputs)
        else:
            outputs = self.graph.add_op(definition, op.name, inputs, op.attrs).outputs

        for variable, value in zip(written, outputs, strict=False):
            self.writes.setdefault(variable, []).append((self.next_bit, value))
        if written:
            waits_for |= self.next_bit
            self.next_bit <<= 1
        if waits_for:
            self.waits_for[op] = waits_for
        for tensor, value in zip(op.outputs, outputs, strict=True):
            self.copies.setdefault(tensor, value)

    def written_variable(self, op: Operation, index: int) -> Operation:
        variable = state.holder(op.inputs[index])
        if variable is None or self.copies[variable.outputs[0]].op.type != "VariableV2":
            raise ValueError(op.explain("it writes to something that is fed, or is no variable"))
        return variable

    def draw(self, op: Operation, inputs: list[Tensor]) -> list[Tensor]:
        stream = self.variable(op.name, dtypes.int64, [2], initialized=True)
        outputs = self.graph.add_op(op.definition, op.name, [*inputs, stream], op.attrs).outputs
        if stream.readers:
            self.program.streams.append(op)
            state.AssignAdd.apply(stream, [0, 1])
        else:
            del self.program.variables[op.name]
        return outputs


def specialize(
    fetches: Sequence[Tensor],
    targets: Sequence[Operation],
    feeds: Mapping[Tensor, tuple[int, ...]],
    known: Mapping[Tensor, Array],
    initialized: Container[str],
) -> Program:
    """Build the program that computes `fetches` and runs `targets`.

    Parameters
    ----------
    fetches, targets
        What a run asks for.
    feeds
        The shape of each fed tensor.
    known
        The values that earlier attempts asked for with `ValueNeededError`.
    initialized
        The names of the variables that have values.
    """
    builder = _Specializer(initialized, known)
    program, graph = builder.program, builder.graph
    must_run = dict.fromkeys(targets)
    with graph.as_default():
        for tensor, sizes in feeds.items():
            graph.source = tensor.op
            builder.copies[tensor] = builder.source("Placeholder", tensor.dtype, sizes)
            program.feeds.append(builder.copies[tensor])
        for op in ancestors([*(y.op for y in fetches if y not in feeds), *targets], stop_at=feeds):
            must_run.update(dict.fromkeys(op.control_inputs))
            if op.outputs and all(y in feeds for y in op.outputs) and not op.definition.writes:
                continue
            try:
                builder.copy(op, feeds)
            except (ValueError, TypeError) as error:
                raise errors.InvalidArgumentError(None, op, str(error)) from None
    waited_on = [y for op in must_run if not op.definition.has_effects for y in op.outputs]
    graph.results.inputs = [builder.copies[tensor] for tensor in (*fetches, *waited_on)]
    program.n_fetches = len(fetches)
    return program
