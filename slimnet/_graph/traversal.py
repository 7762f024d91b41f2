"""Walks over a graph. None of them recurses, so depth is no limit."""

from __future__ import annotations

import heapq
from collections.abc import Container, Iterable

from slimnet._graph.operation import Operation, Tensor


def ancestors(
    targets: Iterable[Operation], stop_at: Container[Tensor] = (), control: bool = True
) -> list[Operation]:
    """Return the targets and every op that they need, each after the ops that it reads.

    The walk does not go through the tensors in `stop_at`, and follows control inputs only if
    `control`. Where there is a choice, ops keep the order of their creation.
    """
    waiting: dict[Operation, int] = {}
    followers: dict[Operation, list[Operation]] = {}
    ready: list[tuple[int, int, Operation]] = []
    stack = list(targets)
    while stack:
        op = stack.pop()
        if op in waiting:
            continue
        needs = [tensor.op for tensor in op.inputs if tensor not in stop_at]
        if control:
            needs += op.control_inputs
        waiting[op] = len(needs)
        if not needs:
            ready.append((op.position, len(waiting), op))
        for need in needs:
            followers.setdefault(need, []).append(op)
        stack += needs

    heapq.heapify(ready)
    order: list[Operation] = []
    # The middle item only breaks ties, which rewrites make by giving ops one position.
    serial = len(waiting)
    while ready:
        op = heapq.heappop(ready)[2]
        order.append(op)
        for follower in followers.get(op, ()):
            waiting[follower] -= 1
            if not waiting[follower]:
                serial += 1
                heapq.heappush(ready, (follower.position, serial, follower))
    return order


def descendants(sources: Iterable[Operation], among: Iterable[Operation]) -> list[Operation]:
    """Return the sources, and then those of some ops in order that their outputs lead to."""
    reached = dict.fromkeys(sources)
    for op in among:
        if any(x.op in reached for x in op.inputs):
            reached[op] = None
    return list(reached)


def redirect(old: Tensor, new: Tensor) -> None:
    """Make the readers of `old` read `new`. Only a graph that no user holds may change so."""
    for reader in old.readers:
        reader.inputs[reader.inputs.index(old)] = new
    new.readers += old.readers
    old.readers = []
