"""Whether the code that is running builds one replica's share of a step, or acts for them all."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operation import Tensor


class Distributes(Protocol):
    """What the layers below the strategies need of one."""

    @property
    def num_replicas_in_sync(self) -> int: ...

    def reduce(self, reduce_op: Any, value: Any, axis: Any = None) -> Any: ...

    def _sum_each(self, values: Sequence[Any]) -> list[Any]: ...

    def _mirrored(self, value: Tensor) -> Tensor: ...

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]: ...


Built = TypeVar("Built")
Meeting = Callable[[Callable[..., Any], Sequence[Any], Mapping[str, Any]], Any]


class ReplicaContext:
    """What a function that `Strategy.run` calls knows of its replica.

    Attributes
    ----------
    strategy : Strategy

    Examples
    --------
    >>> def total_of_ids():
    ...     context = sn.distribute.get_replica_context()
    ...     return context.all_reduce("SUM", context.replica_id_in_sync_group)
    >>> strategy = sn.distribute.MirroredStrategy(["CPU:0", "CPU:1", "CPU:2"])
    >>> print(sn.Session().run(strategy.run(total_of_ids)))
    3
    """

    def __init__(self, strategy: Distributes, index: int, is_first: bool, meet: Meeting) -> None:
        self.strategy = strategy
        self._index, self._is_first, self._meet = index, is_first, meet

    @property
    def num_replicas_in_sync(self) -> int:
        """How many replicas there are, in all processes."""
        return self.strategy.num_replicas_in_sync

    @property
    def replica_id_in_sync_group(self) -> Tensor:
        """This replica's number, from 0, as a constant."""
        return convert_to_tensor(self._index, name="replica_id_in_sync_group")

    def merge_call(
        self,
        merge_fn: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        """Wait for the process's other replicas, then call ``merge_fn(strategy, *args)`` once.

        An argument that differs between the replicas arrives as a `PerReplica`.
        """
        if current_replica() not in (self, None):
            raise RuntimeError("merge_call must be called by the replica whose context this is")
        return self._meet(merge_fn, tuple(args), dict(kwargs or {}))

    def all_reduce(self, reduce_op: Any, value: Any, options: Any = None) -> Any:
        """Return the ``"SUM"`` or the ``"MEAN"`` of a value over all replicas.

        `options` is a hint that is ignored.
        """
        return self.merge_call(lambda strategy, parts: strategy.reduce(reduce_op, parts), [value])

    def _once(self, build: Callable[[], Built]) -> Built:
        """Have the process's first replica build something, and give the result to all."""
        with placed(self.strategy, None):
            built = build() if self._is_first else None
        shared: Built = self.merge_call(
            lambda strategy, results: strategy.experimental_local_results(results)[0], [built]
        )
        return shared


_PLACE: ContextVar[tuple[Distributes | None, ReplicaContext | None]] = ContextVar(
    "replica", default=(None, None)
)


@contextmanager
def placed(strategy: Distributes | None, replica: ReplicaContext | None) -> Iterator[None]:
    """Act for one replica of a strategy, or with None for all of them, in a `with` block."""
    token = _PLACE.set((strategy, replica))
    try:
        yield
    finally:
        _PLACE.reset(token)


def current_strategy() -> Distributes | None:
    """Return the strategy whose `scope` or `run` the caller is in."""
    return _PLACE.get()[0]


def current_replica() -> ReplicaContext | None:
    """Return the replica that a strategy's `run` is building."""
    return _PLACE.get()[1]


def count_replicas(caller: str) -> int:
    """Return the number of replicas to a function that makes sense only within one of them."""
    strategy, replica = _PLACE.get()
    if strategy is not None and replica is None:
        raise RuntimeError(
            f"You are calling `{caller}` in cross replica context, while it was expected to be "
            "called in replica context. Call it from the function that `strategy.run` gets."
        )
    return 1 if strategy is None else strategy.num_replicas_in_sync


def mirrored(value: Tensor) -> Tensor:
    """Return the value of the first process, for a new variable that all must start from."""
    strategy = current_strategy()
    return value if strategy is None else strategy._mirrored(value)
