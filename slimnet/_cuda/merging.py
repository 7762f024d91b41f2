"""Merges the launches of one kernel that do not depend on each other, and makes them callable.

A small network's step is mostly launch overhead. This is what turns a launch for each variable, in
the global norm and in the update, into one for all of them.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from slimnet._cuda.driver import Gpu
from slimnet._cuda.launch import Extent, Launch

# How many launches one may move back over. It keeps the time linear.
_REACH = 128


class _Addresses:
    """A set of addresses, as the sorted edges of its stretches."""

    def __init__(self) -> None:
        self._edges: list[int] = []

    def add(self, extents: Iterable[Extent]) -> None:
        for start, end in extents:
            first, last = bisect_left(self._edges, start), bisect_right(self._edges, end)
            self._edges[first:last] = [start] * (first % 2 == 0) + [end] * (last % 2 == 0)

    def meets(self, extents: Iterable[Extent]) -> bool:
        for start, end in extents:
            first = bisect_right(self._edges, start)
            if first % 2 or first < bisect_left(self._edges, end):
                return True
        return False


class _Group:
    def __init__(self, like: Launch) -> None:
        self.launch = Launch(like.variant)
        self._read, self._written = _Addresses(), _Addresses()

    def add(self, launch: Launch) -> None:
        self.launch.absorb(launch)
        self._read.add(launch.reads)
        self._written.add(launch.writes)

    def conflicts_with(self, launch: Launch) -> bool:
        return self._written.meets(launch.reads + launch.writes) or self._read.meets(launch.writes)


def merged(launches: Iterable[Launch]) -> list[Launch]:
    """Return fewer launches with the same effect.

    Each joins an earlier launch of its kernel, unless it shares written memory with that one or
    with any in between. Then the same is done backwards, which gathers at the end what nothing
    waits for, such as the moving averages of every batch norm.
    """
    return _moved_up(reversed(_moved_up(launches)))[::-1]


def _moved_up(launches: Iterable[Launch]) -> list[Launch]:
    groups: list[_Group] = []
    for launch in launches:
        home = None
        for group in reversed(groups[-_REACH:]):
            if group.conflicts_with(launch):
                break
            if group.launch.variant == launch.variant:
                home = group
        if home is None:
            groups.append(home := _Group(launch))
        home.add(launch)
    return [group.launch for group in groups]


def callable_for(gpu: Gpu, launch: Launch, guard: Any = None) -> Callable[[], None]:
    """Return what starts a launch. It does nothing if the device's int32 `guard` is set by then."""
    structs, counts = zip(*launch.jobs, strict=True)
    kernel = gpu.function(launch.variant, many=len(structs) > 1)
    sizes, shared = ((sum(counts),), (launch.variant.threads,)), launch.shared_bytes
    if len(structs) == 1:
        return partial(kernel, *sizes, (structs[0], guard), shared_mem=shared)
    table = np.frombuffer(b"".join(struct.tobytes() for struct in structs), np.uint8)
    items = np.repeat(np.arange(len(counts)), counts)
    blocks = np.concatenate([np.arange(count) for count in counts])
    places = np.stack([items, blocks, np.take(counts, items)], 1).astype(np.int32)
    arguments = gpu.upload(table), gpu.upload(places), guard
    # A graph that captures the call holds only their addresses.
    launch.arrays += arguments[:2]
    return partial(kernel, *sizes, arguments, shared_mem=shared)
