"""Calls a function once for each replica, in turn, so that the calls can meet halfway.

An optimizer in the first replica needs the gradients of the last before it can return. So each call
has a thread, of which only one runs at a time.
"""

from __future__ import annotations

import contextvars
import copy
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, NamedTuple

from slimnet._base import nest
from slimnet._graph.graph import GraphKeys
from slimnet._graph.replicas import Distributes, ReplicaContext, placed
from slimnet._graph.scopes import get_default_graph
from slimnet._variables.scope import AUTO_REUSE, _store, get_variable_scope

# A replica sees only its own part of these, or its total loss would count the earlier replicas'.
_OWN_COLLECTIONS = (GraphKeys.LOSSES, GraphKeys.UPDATE_OPS)


class PerReplica:
    """One value for each replica of this process.

    Parameters
    ----------
    values : sequence

    Examples
    --------
    >>> strategy = sn.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    >>> strategy.run(lambda x: 10 * x, args=[sn.distribute.PerReplica([1, 2])])
    PerReplica([10, 20])
    """

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = tuple(values)

    def __repr__(self) -> str:
        return f"PerReplica({list(self.values)})"


def part_of(structure: Any, index: int, n_replicas: int) -> Any:
    """Return a structure as one replica sees it."""

    def select(leaf: Any) -> Any:
        if not isinstance(leaf, PerReplica):
            return leaf
        if len(leaf.values) != n_replicas:
            raise ValueError(f"{len(leaf.values)} values cannot go to {n_replicas} replicas")
        return leaf.values[index]

    return nest.map_leaves(select, structure) if has_parts(structure) else structure


def has_parts(structure: Any) -> bool:
    """Tell whether a structure differs from one replica to the next."""
    return any(isinstance(leaf, PerReplica) for leaf in nest.flatten(structure))


def regrouped(parts: Sequence[Any]) -> Any:
    """Return one structure for the replicas' structures, with a `PerReplica` where they differ."""
    first = parts[0]
    if all(part is first for part in parts):
        return first
    if not isinstance(first, dict | list | tuple) or any(
        type(part) is not type(first) or len(part) != len(first) for part in parts
    ):
        return PerReplica(parts)
    if isinstance(first, dict):
        if any(part.keys() != first.keys() for part in parts):
            return PerReplica(parts)
        return {key: regrouped([part[key] for part in parts]) for key in first}
    items = [regrouped(column) for column in zip(*parts, strict=True)]
    return type(first)(*items) if hasattr(first, "_fields") else type(first)(items)


class _Merge(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


class _Ended(NamedTuple):
    result: Any
    error: BaseException | None


class _AbandonedError(BaseException):
    """Unwinds a replica that waits for one that has failed."""


class _Replica:
    def __init__(self, strategy: Distributes, index: int, device: str, call: Callable[[], Any]):
        self._graph, self._index = get_default_graph(), index
        self._replies: SimpleQueue[Any] = SimpleQueue()
        self._reports: SimpleQueue[_Merge | _Ended] = SimpleQueue()
        self.collected: dict[str, list[Any]] = {key: [] for key in _OWN_COLLECTIONS}
        # Later replicas find the first one's variables, under the same default names.
        scope = copy.copy(get_variable_scope())
        self._opened = _store(self._graph).opened
        if index:
            scope.reuse, self._opened = AUTO_REUSE, copy.deepcopy(self._opened)
        scopes = vars(self._graph.scopes) | {"variable_scope": scope, "device": device}
        if index:
            scopes["name"] = self._graph.unique_name(f"replica_{index}")
        context = ReplicaContext(strategy, index, not index, self._meet)
        self._thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=(self._main, context, scopes, call),
            name=f"replica_{index}",
            daemon=True,
        )
        self._thread.start()

    def _main(
        self, context: ReplicaContext, scopes: dict[str, Any], call: Callable[[], Any]
    ) -> None:
        vars(self._graph.scopes).update(scopes)
        try:
            self._await_turn()
            with self._graph.as_default(), placed(context.strategy, context):
                self._reports.put(_Ended(call(), None))
        except BaseException as error:
            self._reports.put(_Ended(None, error))

    def _await_turn(self) -> Any:
        reply = self._replies.get()
        if reply is _AbandonedError:
            raise _AbandonedError
        return reply

    def _meet(self, *request: Any) -> Any:
        self._reports.put(_Merge(*request))
        return self._await_turn()

    @contextmanager
    def _own_view(self) -> Iterator[None]:
        store, lists = (
            _store(self._graph),
            list(map(self._graph.get_collection_ref, self.collected)),
        )
        opened, store.opened = store.opened, self._opened
        lengths = [len(items) for items in lists]
        for items, own in zip(lists, self.collected.values(), strict=True):
            items += own
        try:
            yield
        finally:
            store.opened = opened
            for items, own, length in zip(lists, self.collected.values(), lengths, strict=True):
                own[:], items[length:] = items[length:], []

    def advance(self, reply: Any) -> _Merge | _Ended:
        """Let the replica run until it ends or wants to meet the others."""
        variables = self._graph.get_collection_ref(GraphKeys.GLOBAL_VARIABLES)
        n_variables = len(variables)
        with self._own_view():
            self._replies.put(reply)
            report = self._reports.get()
        if isinstance(report, _Ended) and report.error is not None:
            raise report.error
        if self._index and len(variables) > n_variables:
            raise ValueError(
                f"replica {self._index} has created {variables[n_variables]!r}, but replicas share "
                "their variables: create it in `strategy.scope()`, or with get_variable"
            )
        return report

    def close(self) -> None:
        self._replies.put(_AbandonedError)
        self._thread.join()


def run_in_turns(
    strategy: Distributes, devices: Sequence[str], calls: Sequence[Callable[[], Any]]
) -> Any:
    """Make one call for each device, and return the results regrouped."""
    graph, n_replicas = get_default_graph(), len(calls)
    replicas = [_Replica(strategy, i, devices[i], call) for i, call in enumerate(calls)]
    try:
        merged = None
        while True:
            reports = [r.advance(part_of(merged, i, n_replicas)) for i, r in enumerate(replicas)]
            merges = [report for report in reports if isinstance(report, _Merge)]
            if not merges:
                break
            if len(merges) < n_replicas:
                raise RuntimeError("Some replicas made a different number of merge_call() calls.")
            args, kwargs = regrouped([(merge.args, merge.kwargs) for merge in merges])
            with placed(strategy, None):
                merged = merges[0].function(strategy, *args, **kwargs)
    finally:
        for replica in replicas:
            replica.close()
    for replica in replicas:
        for key, items in replica.collected.items():
            graph.get_collection_ref(key).extend(items)
    return regrouped([report[0] for report in reports])
