"""From a user's graph and the shapes that are fed to the graph of one plan.

Control dependencies end here. All that they decide is which ops run and which value of a variable
each read sees, and both become plain data flow: a write is an op whose output is the new value.
So does `cond`: its predicate is known, and the ops of the branch not taken are left out.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from slimnet._base import dtypes, errors
from slimnet._base.dtypes import Array, DType
from slimnet._base.shapes import TensorShape, TooLargeError
from slimnet._graph.op_def import REGISTRY, constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._ops import control, state
from slimnet._rewrites.plan_graph import PlanGraph


class ValueNeededError(Exception):
    """A shape or a branch depends on the value of this tensor, so that must be computed first."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor.name)
        self.tensor = tensor


class BranchNotTakenError(errors.InvalidArgumentError):
    """Some fetches, all listed in `tensors`, have no value in this run."""

    tensors: Sequence[Tensor] = ()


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
    # The user's ops that it has, in order, and what stands for their tensors.
    operations: list[Operation] = field(default_factory=list)
    copies: dict[Tensor, Tensor] = field(default_factory=dict)
    # The variables of which some op sees a newer value than that.
    read_after_writes: set[Tensor] = field(default_factory=set)

    @property
    def fetches(self) -> list[Tensor]:
        return self.graph.results.inputs[: self.n_fetches]


class _Specializer:
    def __init__(self, initialized: Container[str], known: Mapping[Tensor, Array]) -> None:
        self.program = Program()
        self.graph = self.program.graph
        self.initialized = initialized
        self.known = known
        # The tensors of a branch that is not taken have no copy.
        self.copies = self.program.copies
        # What is known by the copy that it is known of, so that equal tensors are asked for once.
        self.constants: dict[Tensor, Tensor] = {}
        self.switched: dict[Tensor, Tensor] = {}
        self.has_branches = False
        self.left_out: set[Operation] = set()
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
        given, tensor = tensor, self.switched.get(tensor, tensor)
        if tensor.op in self.writes:
            # A variable with no value yet has nothing older to show, which lets one run of the
            # initializers set a variable from another.
            is_new = tensor.op.name not in self.initialized
            for bit, value in reversed(self.writes[tensor.op]):
                if bit & waits_for or is_new:
                    self.program.read_after_writes.add(given)
                    return value
        return self.copies[tensor]

    def constant(self, tensor: Tensor, copy: Tensor) -> Tensor:
        """Return a constant in place of a tensor's copy, or ask the session for its value."""
        if constant_value(copy) is not None:
            return copy
        if copy not in self.constants:
            if tensor not in self.known:
                raise ValueNeededError(tensor)
            self.constants[copy] = self.graph.constant(self.known[tensor], copy)
        return self.constants[copy]

    def is_reached(self, op: Operation) -> bool:
        """Tell whether an op lies outside every branch that is not taken."""
        if not self.has_branches:
            return True
        # Waiting for an op of such a branch, as for an update op, is not being part of it.
        if any(
            before in self.left_out and control.is_pivot(before) for before in op.control_inputs
        ):
            return False
        return (any if op.type == "Merge" else all)(x in self.copies for x in op.inputs)

    def route(self, op: Operation, waits_for: int) -> dict[Tensor, Tensor]:
        """Return the copies of those outputs of a switch or a merge that have a value."""
        if op.type == "Merge":
            index = [x in self.copies for x in op.inputs].index(True)
            values = (
                self.read(op.inputs[index], waits_for),
                self.graph.constant(np.asarray(index), op.outputs[1]),
            )
            return dict(zip(op.outputs, values, strict=True))
        (data, pred), self.has_branches = op.inputs, True
        value = self.constant(pred, self.read(pred, waits_for))
        if value.sizes != ():
            raise ValueError(op.explain(f"the predicate must be a scalar, not {value.shape}"))
        taken = op.outputs[bool(constant_value(value))]
        if taken not in self.copies:
            # A variable stays one behind a switch, since the branch may write to it and read it.
            self.switched[taken] = self.switched.get(data, data)
        return {taken: self.read(data, waits_for)}

    def copy(self, op: Operation, fed: Container[Tensor]) -> None:
        definition, self.graph.source = op.definition, op
        waits_for = 0
        if self.waits_for:
            for before in (*(x.op for x in op.inputs if x not in fed), *op.control_inputs):
                waits_for |= self.waits_for.get(before, 0)
        if op.type in ("Switch", "Merge"):
            self.record(op, self.route(op, waits_for).items(), waits_for)
            return
        inputs = [self.read(tensor, waits_for) for tensor in op.inputs]
        written = [self.written_variable(op, index) for index in range(definition.writes)]
        # Writes to one variable follow one another, even where nothing orders them.
        inputs[: len(written)] = [self.read(variable.outputs[0], -1) for variable in written]
        for index in definition.signature.static_indices(len(inputs)):
            inputs[index] = self.constant(op.inputs[index], inputs[index])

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
        self.record(op, zip(op.outputs, outputs, strict=True), waits_for)

    def record(
        self, op: Operation, copies: Iterable[tuple[Tensor, Tensor]], waits_for: int
    ) -> None:
        if waits_for:
            self.waits_for[op] = waits_for
        for tensor, value in copies:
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
            is_fed = op.outputs and all(y in feeds for y in op.outputs) and not op.definition.writes
            if not is_fed and not builder.is_reached(op):
                builder.left_out.add(op)
                continue
            must_run.update(dict.fromkeys(op.control_inputs))
            if is_fed:
                continue
            try:
                builder.copy(op, feeds)
                program.operations.append(op)
            except TooLargeError as error:
                raise errors.ResourceExhaustedError(None, op, str(error)) from None
            except (ValueError, TypeError) as error:
                raise errors.InvalidArgumentError(None, op, str(error)) from None
    waited_on = [y for op in must_run if not op.definition.has_effects for y in op.outputs]
    if absent := [tensor for tensor in fetches if tensor not in builder.copies]:
        message = f"{absent[0].name} has no value: it is in a branch of cond that is not taken"
        failure = BranchNotTakenError(None, absent[0].op, message)
        failure.tensors = absent
        raise failure
    graph.results.inputs = [
        builder.copies[y] for y in (*fetches, *waited_on) if y in builder.copies
    ]
    program.n_fetches = len(fetches)
    return program
