"""Divides a program among GPUs, as one program for each that sends and receives.

The work goes in rounds. An op's round is the number of times that its inputs have changed GPU. In
each round a GPU first computes what others are waiting for, sends it, and only then does the rest.
So the GPU with the variables hands them out before it starts on its own replica.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from slimnet._base import dtypes
from slimnet._cuda.kernels import CudaKernels
from slimnet._graph.op_def import OpDef
from slimnet._graph.operation import Operation, Tensor
from slimnet._rewrites.specialize import Program
from slimnet._runtime.gpu.transfers import Receive, Send, Transfer

# Each GPU gets its own copy of these from the host.
_EVERYWHERE = ("Const", "Placeholder")


class _Turn(IntEnum):
    """The parts of a round."""

    RECEIVE = 0
    AWAITED = 1
    SEND = 2
    REST = 3


class _Route(NamedTuple):
    round: int
    sender: int
    receiver: int


@dataclass
class Share:
    """One GPU's program, and the places of its feeds and fetches among those of the whole."""

    program: Program = field(default_factory=Program)
    feeds: list[int] = field(default_factory=list)
    fetches: list[int] = field(default_factory=list)


def partition(
    program: Program, gpus: Mapping[int, CudaKernels], asked: Callable[[Operation], int]
) -> dict[int, Share]:
    """Return the share of each GPU, given the one that each op asks for.

    The first GPU holds the variables, and does every write.
    """
    order, home = program.graph.schedule(), next(iter(gpus))
    gpu_of = {
        op: home if _stays_home(op) else asked(op) for op in order if op.type not in _EVERYWHERE
    }
    times, routes = _timetable(gpu_of)
    builder = _Builder(program, gpus)
    events: list[tuple[tuple[int, _Turn], Operation | _Route]] = [
        (time, op) for op, time in times.items()
    ]
    for route, first_reads in routes.items():
        events.append(((route.round, _Turn.SEND), route))
        events.append(((min(first_reads.values()), _Turn.RECEIVE), route))
    for (_, turn), item in sorted(events, key=lambda event: event[0]):
        if isinstance(item, Operation):
            builder.copy(item, gpu_of[item])
        else:
            (builder.send if turn is _Turn.SEND else builder.receive)(item, list(routes[item]))

    for index, tensor in enumerate(program.graph.results.inputs):
        builder.keep(tensor, gpu_of.get(tensor.op, home), index)
    builder.shares[home].program.streams = program.streams
    return builder.shares


def _stays_home(op: Operation) -> bool:
    has_strings = any(x.dtype is dtypes.string for x in (*op.inputs, *op.outputs))
    return has_strings or op.type == "VariableV2" or bool(op.definition.writes)


def _timetable(
    gpu_of: Mapping[Operation, int],
) -> tuple[dict[Operation, tuple[int, _Turn]], dict[_Route, dict[Tensor, int]]]:
    """Return when each op runs, and for each route its tensors and the round that needs each."""
    rounds: dict[Operation, int] = {}
    routes: dict[_Route, dict[Tensor, int]] = defaultdict(dict)
    for op, gpu in gpu_of.items():
        inputs = [x for x in op.inputs if x.op in gpu_of]
        rounds[op] = max((rounds[x.op] + (gpu_of[x.op] != gpu) for x in inputs), default=0)
        for x in inputs:
            if gpu_of[x.op] != gpu:
                first_reads = routes[_Route(rounds[x.op], gpu_of[x.op], gpu)]
                first_reads[x] = min(first_reads.get(x, rounds[op]), rounds[op])

    awaited = {x.op for tensors in routes.values() for x in tensors}
    for op in reversed(rounds):
        if op in awaited:
            awaited.update(x.op for x in op.inputs if rounds.get(x.op) == rounds[op])
    times = {op: (n, _Turn.AWAITED if op in awaited else _Turn.REST) for op, n in rounds.items()}
    return times, routes


class _Builder:
    """Adds ops to the shares, which will run them in the order in which they were added."""

    def __init__(self, program: Program, gpus: Mapping[int, CudaKernels]) -> None:
        self.shares = {gpu: Share() for gpu in gpus}
        self._gpus, self._n_fetches = gpus, program.n_fetches
        self._feed_places = {tensor: index for index, tensor in enumerate(program.feeds)}
        self._variable_names = {tensor: name for name, tensor in program.variables.items()}
        self._copies: dict[tuple[Tensor, int], Tensor] = {}
        self._transfers: dict[_Route, Transfer] = {}
        self._n_added = 0

    def _on(self, gpu: int, tensor: Tensor) -> Tensor:
        if (tensor, gpu) not in self._copies:
            self.copy(tensor.op, gpu)
        return self._copies[tensor, gpu]

    def _add(
        self, gpu: int, source: Operation, definition: OpDef, inputs: Sequence[Tensor],
        attrs: dict[str, Any],
    ) -> Operation:  # fmt: skip
        graph, copies = self.shares[gpu].program.graph, [self._on(gpu, x) for x in inputs]
        graph.source = source
        op = graph.add_as_is(definition, copies, attrs)
        if definition.checks or definition.writes:
            graph.effects.append(op)
        op.position, self._n_added = self._n_added, self._n_added + 1
        return op

    def copy(self, op: Operation, gpu: int) -> None:
        share, outputs = (
            self.shares[gpu],
            self._add(gpu, op, op.definition, op.inputs, op.attrs).outputs,
        )
        for tensor, copy in zip(op.outputs, outputs, strict=True):
            self._copies[tensor, gpu] = copy
            if tensor in self._variable_names:
                share.program.variables[self._variable_names[tensor]] = copy
            elif tensor in self._feed_places:
                share.program.feeds.append(copy)
                share.feeds.append(self._feed_places[tensor])

    def send(self, route: _Route, tensors: list[Tensor]) -> None:
        ends = self._gpus[route.sender], self._gpus[route.receiver]
        transfer = self._transfers[route] = Transfer(*ends, tensors, len(self._transfers))
        self._add(route.sender, tensors[0].op, Send(transfer), tensors, {})

    def receive(self, route: _Route, tensors: list[Tensor]) -> None:
        op = self._add(route.receiver, tensors[0].op, Receive(self._transfers[route]), [], {})
        for tensor, copy in zip(tensors, op.outputs, strict=True):
            self._copies[tensor, route.receiver] = copy

    def keep(self, tensor: Tensor, gpu: int, index: int) -> None:
        """Make a GPU compute result number `index` of the whole. The fetches must come first."""
        share = self.shares[gpu]
        share.program.graph.results.inputs.append(self._on(gpu, tensor))
        if index < self._n_fetches:
            share.program.n_fetches += 1
            share.fetches.append(index)
