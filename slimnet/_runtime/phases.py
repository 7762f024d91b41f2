"""Sorts a program's ops into the prologue, the body and the commit."""

from __future__ import annotations

from typing import NamedTuple

from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.state import Snapshot
from slimnet._rewrites.plan_graph import is_worth_keeping
from slimnet._rewrites.specialize import Program

_SOURCES = ("Const", "Placeholder", "VariableV2")


class Phases(NamedTuple):
    """The ops of each part of a plan, in order."""

    prologue: list[Operation]
    body: list[Operation]
    commit: list[Operation]
    # For each output of a write, the variable whose new value it is.
    variable_of: dict[Tensor, Tensor]


def underlying(tensor: Tensor) -> Tensor:
    """Return the tensor whose bytes a view shows."""
    while tensor.op.definition.view:
        tensor = tensor.op.inputs[0]
    return tensor


def sort_into_phases(program: Program) -> Phases:
    """Decide when each op runs, and mark the tensors that are `steady`."""
    order = program.graph.schedule()
    variable_of: dict[Tensor, Tensor] = {}
    for op in order:
        for old, new in zip(op.inputs[: op.definition.writes], op.outputs, strict=False):
            variable_of[new] = variable_of.get(old, old)
    written = set(variable_of.values())

    # A write waits for the commit, and happens in place, unless the body needs its result.
    deferred: set[Operation] = set()
    for op in reversed(order):
        if op.definition.writes and all(
            reader in deferred and y not in reader.inputs[reader.definition.writes :]
            for y in op.outputs
            for reader in y.readers
        ):
            deferred.add(op)

    phases = Phases([], [], [], variable_of)
    snapshots: dict[Tensor, Tensor] = {}
    for op in order:
        if op.type in _SOURCES:
            op.outputs[0].steady = op.type != "Placeholder" and op.outputs[0] not in written
        elif op in deferred:
            for index, x in enumerate(op.inputs):
                if index >= op.definition.writes and underlying(x) in written:
                    if x not in snapshots:
                        program.graph.source = x.op
                        snapshots[x] = Snapshot.apply(x)
                        phases.body.append(snapshots[x].op)
                    op.inputs[index] = snapshots[x]
            phases.commit.append(op)
        elif (
            all(x.steady for x in op.inputs)
            and not op.definition.has_effects
            and is_worth_keeping(op)
        ):
            for y in op.outputs:
                y.steady = True
            phases.prologue.append(op)
        else:
            phases.body.append(op)
    return phases
