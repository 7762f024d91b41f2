"""Ways to divide a step among replicas: in one process, or over the processes of an MPI job."""

from __future__ import annotations

import enum
import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from slimnet._base import dtypes, mpi, nest, shapes
from slimnet._base.dtypes import Array
from slimnet._cpu.threads import quota_cores
from slimnet._graph.op_def import convert_to_tensor, ranked
from slimnet._graph.operation import Tensor
from slimnet._graph.replicas import ReplicaContext, current_replica, current_strategy, placed
from slimnet._graph.scopes import get_default_graph, graph_of, name_scope
from slimnet._ops import arithmetic, joining, logic, reductions, shaping, sources
from slimnet._ops.collectives import FromFirstRank, SumOverRanks
from slimnet._ops.indexed_slices import IndexedSlices, add_gradients, from_rows, map_values
from slimnet._training.replica_turns import PerReplica, has_parts, part_of, regrouped, run_in_turns

_DEVICE = re.compile(r"/?(?:device:)?(cpu|gpu)(?::(\d+))?", re.IGNORECASE)


class ReduceOp(enum.Enum):
    """How values are combined over replicas. The names serve as well, as strings.

    Examples
    --------
    >>> sn.distribute.ReduceOp("SUM")
    <ReduceOp.SUM: 'SUM'>
    """

    SUM = "SUM"
    MEAN = "MEAN"


class ValueContext(NamedTuple):
    """What `Strategy.experimental_distribute_values_from_function` tells its function."""

    replica_id_in_sync_group: int
    num_replicas_in_sync: int


class Strategy:
    """The base of the strategies, and itself the default one, of a single replica.

    Examples
    --------
    >>> sn.distribute.get_strategy().num_replicas_in_sync
    1
    """

    # The numbers of this process's replicas, and their devices if they have been chosen.
    _replica_ids = range(1)
    _devices: Sequence[str] = ()

    @property
    def num_replicas_in_sync(self) -> int:
        """How many replicas there are, in all processes."""
        return len(self._replica_ids)

    @contextmanager
    def scope(self) -> Iterator[Strategy]:
        """Make this the current strategy in a `with` block, where replicas' variables are made."""
        if current_strategy() not in (None, self):
            raise RuntimeError("Mixing different strategies: another one's scope is still open")
        with placed(None if self is _DEFAULT else self, current_replica()):
            yield self

    def run(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        options: Any = None,
    ) -> Any:
        """Call a function for each replica of this process.

        Within it an optimizer sums the gradients over all replicas, and updates once.

        Parameters
        ----------
        fn : callable
        args : sequence
        kwargs : dict, optional
            Of a `PerReplica` among the arguments, each call gets its own value.
        options
            A hint that is ignored.

        Returns
        -------
        object
            What `fn` returns, with a `PerReplica` wherever the replicas' results differ.
        """
        if not isinstance(args, list | tuple):
            raise ValueError(f"positional args must be a list or tuple, got {type(args).__name__}")
        self._require_cross_replica("run")
        n_local = len(self._replica_ids)
        calls = [
            functools.partial(
                fn,
                *[part_of(value, index, n_local) for value in args],
                **{key: part_of(value, index, n_local) for key, value in (kwargs or {}).items()},
            )
            for index in range(n_local)
        ]
        with self.scope():
            if n_local > 1:
                return run_in_turns(self, self._devices, calls)
            device = (
                get_default_graph().device(self._devices[0]) if self._devices else nullcontext()
            )
            with device, placed(current_strategy(), self._only_replica()):
                return calls[0]()

    def reduce(self, reduce_op: Any, value: Any, axis: Any = None) -> Any:
        """Combine the values of all replicas.

        Parameters
        ----------
        reduce_op : {"SUM", "MEAN"} or ReduceOp
        value : PerReplica, or a structure of them
            Anything else counts once for each replica.
        axis : int, optional
            An axis to reduce as well, along which the replicas' sizes may differ.

        Returns
        -------
        Tensor, or a structure of them
        """
        self._require_cross_replica("reduce")
        kind = ReduceOp(reduce_op.upper() if isinstance(reduce_op, str) else reduce_op)

        def combine(leaf: Any) -> Tensor:
            parts = self._parts(leaf)
            with name_scope("reduce", values=parts):
                tensors = [convert_to_tensor(part) for part in parts]
                sums = (
                    tensors if axis is None else [reductions.reduce_sum(x, axis) for x in tensors]
                )
                total: Tensor = self._sum_each([PerReplica(sums)])[0]
                if kind is ReduceOp.SUM:
                    return total
                if axis is None:
                    return map_values(arithmetic.divide, total, self.num_replicas_in_sync)
                sizes = [shaping.size(x, out_type=dtypes.int64) for x in tensors]
                (size,) = self._sum_each([PerReplica(sizes)])
                n_sums = arithmetic.maximum(shaping.size(total, out_type=dtypes.int64), 1)
                return total / logic.cast(size // n_sums, total.dtype)

        return nest.map_leaves(combine, value)

    def experimental_local_results(self, value: Any) -> tuple[Any, ...]:
        """Return the value of each replica of this process; only one if they are the same."""
        n_parts = len(self._replica_ids) if has_parts(value) else 1
        return tuple(part_of(value, index, n_parts) for index in range(n_parts))

    def experimental_distribute_values_from_function(
        self, value_fn: Callable[[ValueContext], Any]
    ) -> Any:
        """Make an argument of `run`, calling ``value_fn(context)`` for each replica.

        The context has the integers ``replica_id_in_sync_group`` and ``num_replicas_in_sync``.
        """
        contexts = (ValueContext(index, self.num_replicas_in_sync) for index in self._replica_ids)
        return regrouped([value_fn(context) for context in contexts])

    def _require_cross_replica(self, method: str) -> None:
        if current_replica() is not None and self is not _DEFAULT:
            raise RuntimeError(
                f"Method requires being in cross-replica context: `{method}` cannot be called from "
                "within `run`; use the replica context's all_reduce or merge_call"
            )

    def _only_replica(self) -> ReplicaContext:
        def meet(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            with placed(current_strategy(), None):
                return part_of(function(self, *args, **kwargs), 0, 1)

        return ReplicaContext(self, self._replica_ids[0], True, meet)

    def _parts(self, value: Any) -> list[Any]:
        return [part_of(value, i, len(self._replica_ids)) for i in range(len(self._replica_ids))]

    def _sum_each(self, values: Sequence[Any]) -> list[Any]:
        """Sum each of several values over the replicas. None counts as nothing."""
        present = ([part for part in self._parts(value) if part is not None] for value in values)
        return [add_gradients(parts) if parts else None for parts in present]

    def _mirrored(self, value: Tensor) -> Tensor:
        return value

    # What `fit` needs of the processes. Here there is one.

    def _add_up(self, array: Array) -> None:
        """Replace an array by its sum over the processes."""

    def _first(self, value: Any) -> Any:
        """Return the first process's value."""
        return value

    def _gathered(self, value: Any) -> list[Any]:
        """Return every process's value."""
        return [value]

    def _together(self) -> AbstractContextManager[None]:
        """Keep an error within a `with` block from leaving other processes waiting."""
        return nullcontext()


_DEFAULT = Strategy()


class MirroredStrategy(Strategy):
    """Replicas in one process, which share their variables.

    Replicas on different GPUs work at the same time. Those on the CPU, or on one GPU, run in turn,
    which is no quicker than one replica. It gives the numbers of a job of so many ranks, to
    develop against, and lets `Model.fit` take a batch whose activations would not fit in memory.

    Parameters
    ----------
    devices : sequence of str, optional
        One for each replica: all CPUs or all GPUs. ``"CPU:0"``, ``"CPU:1"`` and so on are logical
        devices, of which there are as many as are named. A GPU may be named repeatedly. The default
        is a single replica.
    cross_device_ops
        A hint that is ignored.

    Examples
    --------
    >>> strategy = sn.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    >>> halves = sn.distribute.PerReplica([[1.0, 2.0], [3.0, 6.0]])
    >>> losses = strategy.run(sn.nn.compute_average_loss, args=[halves])
    >>> print(sn.Session().run(strategy.reduce("SUM", losses)))
    3.0
    """

    def __init__(self, devices: Sequence[str] | None = None, cross_device_ops: Any = None) -> None:
        if devices is None:
            return
        if isinstance(devices, str) or not all(isinstance(name, str) for name in devices):
            raise TypeError(f"devices is a list such as ['CPU:0', 'CPU:1'], not {devices!r:.80}")
        if not devices:
            raise ValueError("devices must name at least one device")
        self._devices = [_full_name(name) for name in devices]
        self._replica_ids = range(len(devices))
        if len({"GPU" in name for name in self._devices}) > 1:
            raise ValueError(f"the devices must be all CPUs or all GPUs, not {list(devices)}")


def _full_name(device: str) -> str:
    match = _DEVICE.fullmatch(device)
    if match is None:
        raise ValueError(f"{device!r} is no device; they are named like 'CPU:0' and 'GPU:0'")
    return f"/device:{match[1].upper()}:{int(match[2] or 0)}"


class MPIStrategy(Strategy):
    """One replica in each process of an MPI job, as ``mpiexec -n 4 python train.py`` starts it.

    Without ``mpiexec`` it is a single replica. Every rank must create the strategy, before any
    session, and then make the same calls. From then on an uncaught error on one rank ends the
    job. Unless ``SLIMNET_NUM_THREADS`` is set, it is set to this rank's share of the machine.
    Ranks on a machine with several GPUs each take their own.

    Raises
    ------
    ImportError
        Without mpi4py, which the ``mpi`` extra installs.

    Examples
    --------
    >>> strategy = sn.distribute.MPIStrategy()  # doctest: +SKIP
    >>> model.fit(x, y, epochs=3, strategy=strategy)  # doctest: +SKIP
    >>> if strategy.rank == 0:  # doctest: +SKIP
    ...     model.save("net.slimnet")
    """

    def __init__(self) -> None:
        is_new = mpi.joined() is None
        self._world = world = mpi.join()
        self._replica_ids = range(world.rank, world.rank + 1)
        if is_new and world.size > 1:
            has_affinity = hasattr(os, "sched_getaffinity")
            cores = os.sched_getaffinity(0) if has_affinity else set(range(os.cpu_count() or 1))
            n_threads = share_of_cores(cores, world.gathered_on_machine(cores), quota_cores())
            if not os.environ.get("SLIMNET_NUM_THREADS", "").strip("0"):
                os.environ["SLIMNET_NUM_THREADS"] = str(n_threads)

    @property
    def rank(self) -> int:
        """The number of this process, from 0."""
        return self._world.rank

    @property
    def num_replicas_in_sync(self) -> int:
        """The number of processes."""
        return self._world.size

    def _sum_each(self, values: Sequence[Any]) -> list[Any]:
        tensors = super()._sum_each(values)
        # Tensors of one type and of known sizes travel in one buffer.
        groups: dict[Any, list[int]] = {}
        for index, x in enumerate(tensors):
            if isinstance(x, IndexedSlices):
                tensors[index] = self._rows_of_all(x)
            elif x is not None:
                groups.setdefault(x.dtype if x.shape.is_fully_defined() else (index,), []).append(
                    index
                )
        for indices in groups.values():
            for index, total in zip(indices, _summed([tensors[i] for i in indices]), strict=True):
                tensors[index] = total
        return tensors

    def _rows_of_all(self, own: IndexedSlices) -> Tensor:
        """Join the ranks' rows: each puts its own among zeros, and the sum has them all."""
        ranks, count = sources.arange(self._world.size), shaping.size(own._indices)
        counts = SumOverRanks.apply(logic.where_v2(logic.equal(ranks, self.rank), count, 0))
        before, after = (
            reductions.reduce_sum(logic.where_v2(is_other, counts, 0))
            for is_other in (ranks < self.rank, ranks > self.rank)
        )
        others = [[0, 0]] * (len(ranked(own)) - 1)
        values = joining.pad(own._values, [[before, after], *others])
        indices = joining.pad(logic.cast(own._indices, dtypes.int64), [[before, after]])
        return from_rows(
            SumOverRanks.apply(values),
            SumOverRanks.apply(indices),
            own._dense_shape,
            own._is_padded,
        )

    def _mirrored(self, value: Tensor) -> Tensor:
        return FromFirstRank.apply(value) if value.dtype in FromFirstRank.accepts else value

    def _add_up(self, array: Array) -> None:
        self._world.add_up(array)

    def _first(self, value: Any) -> Any:
        return self._world.first(value)

    def _gathered(self, value: Any) -> list[Any]:
        return self._world.gathered(value)

    def _together(self) -> AbstractContextManager[None]:
        return self._world.together()


def _summed(tensors: list[Tensor]) -> list[Tensor]:
    if len(tensors) == 1:
        return [SumOverRanks.apply(tensors[0])]
    with graph_of(tensors).as_default():
        flat = SumOverRanks.apply(joining.concat([shaping.reshape(x, [-1]) for x in tensors], 0))
        pieces = joining.split(flat, [shapes.count(x.sizes) for x in tensors])
        return [shaping.reshape(piece, x.sizes) for piece, x in zip(pieces, tensors, strict=True)]


def share_of_cores(own: set[int], of_each_rank: Sequence[set[int]], quota: float) -> int:
    """Return a rank's threads, given the cores that it and each rank on its machine may use."""
    n_sharing = sum(bool(own & cores) for cores in of_each_rank)
    return max(int(min(len(own) / n_sharing, quota / len(of_each_rank))), 1)


def get_strategy() -> Strategy:
    """Return the strategy whose `scope` or `run` the caller is in, or else the default one.

    Examples
    --------
    >>> with sn.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
    ...     sn.distribute.get_strategy().num_replicas_in_sync
    2
    """
    strategy = current_strategy()
    return strategy if isinstance(strategy, Strategy) else _DEFAULT


def has_strategy() -> bool:
    """Tell whether the caller is in the `scope` or the `run` of a strategy but the default one.

    Examples
    --------
    >>> sn.distribute.has_strategy()
    False
    """
    return current_strategy() is not None


def in_cross_replica_context() -> bool:
    """Tell whether the caller acts for all replicas: within `scope`, but not within `run`.

    Examples
    --------
    >>> with sn.distribute.MirroredStrategy().scope():
    ...     sn.distribute.in_cross_replica_context()
    True
    """
    return has_strategy() and current_replica() is None


def get_replica_context() -> ReplicaContext | None:
    """Return the context of the replica that is being built; None in a cross-replica context.

    Examples
    --------
    >>> sn.distribute.get_replica_context().num_replicas_in_sync
    1
    """
    return current_replica() if has_strategy() else _DEFAULT._only_replica()
