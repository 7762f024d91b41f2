"""Runs graphs, and keeps their variables and their plans."""

from __future__ import annotations

import os
import re
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from slimnet._base import errors, nest
from slimnet._base.collector import collector_paused
from slimnet._base.dtypes import Array
from slimnet._cpu.kernels import CpuKernels
from slimnet._cuda.errors import GpuUnavailableError
from slimnet._graph.defaults import STACKS
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import get_default_graph
from slimnet._graph.traversal import ancestors
from slimnet._rewrites.specialize import Program, ValueNeededError
from slimnet._runtime._executor import WarmRuns
from slimnet._runtime.config import ConfigProto
from slimnet._runtime.feeds import as_fed, read_feeds
from slimnet._runtime.plan import Plan
from slimnet._runtime.plan_cache import PlanCache
from slimnet._runtime.raising import program_for
from slimnet._runtime.store import Store
from slimnet._runtime.tracing import traced

if TYPE_CHECKING:
    from slimnet._runtime.gpu.joint_plan import JointPlan
    from slimnet._runtime.gpu.store import GpuStore

_GPU = re.compile(r"gpu(?::(\d+))?$", re.IGNORECASE)

Element = Tensor | Operation
_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


def gpu_number(device: str) -> int | None:
    """Return the number of the GPU that a device's name stands for, if it is one."""
    match = _GPU.search(device)
    return match and int(match[1] or 0)


def _unlock_after_fork() -> None:
    # The thread that held a lock does not exist in the child.
    for session in _sessions:
        session._lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_after_fork)


class Session(WarmRuns):
    """Runs a graph, and holds the values of its variables.

    The first run of some fetches with feeds of some shapes compiles a plan; the 32 most recent
    plans are kept. A run that raises leaves every variable as it was. Several threads may share
    a session, and take turns.

    A session starts on the CPU. The first run that needs an op made under ``device("/gpu:0")``,
    or another GPU, moves it there for good with its variables. Ops that ask for further GPUs run
    on those, at the same time.

    Parameters
    ----------
    target : str
        Must be empty: there are no remote sessions.
    graph : Graph, optional
        The default is the default graph.
    config : ConfigProto, optional

    Examples
    --------
    >>> x = sn.placeholder(sn.float32, [None])
    >>> with sn.Session() as session:
    ...     session.run({"doubled": 2 * x}, feed_dict={x: [1, 2]})
    {'doubled': array([2., 4.], dtype=float32)}
    """

    def __init__(
        self, target: str = "", graph: Graph | None = None, config: ConfigProto | None = None
    ) -> None:
        if target:
            raise ValueError(
                f"there are no remote sessions, so the target must be '', not {target!r}"
            )
        if not isinstance(graph, Graph | None) or not isinstance(config, ConfigProto | None):
            raise TypeError("Session takes a slimnet.Graph and a slimnet.ConfigProto")
        super().__init__(threading.RLock(), as_fed)
        self._graph = get_default_graph() if graph is None else graph
        self._config = config or ConfigProto()
        self._open_store: Store | None = Store(
            CpuKernels(self._config.intra_op_parallelism_threads)
        )
        # By number. The first is `_store`, and the others hold only what their plans work in.
        self._gpus: dict[int, GpuStore] = {}
        # A tensor stands in place of a plan whose shapes depend on that tensor's value.
        self._plans: PlanCache[Plan | JointPlan | Tensor] = PlanCache()
        self._entered: list[ExitStack] = []
        _sessions.add(self)

    @property
    def graph(self) -> Graph:
        """The graph that it runs."""
        return self._graph

    @property
    def graph_def(self) -> Any:
        """The graph as a GraphDef."""
        return self._graph.as_graph_def()

    @property
    def _store(self) -> Store:
        if self._open_store is None:
            raise RuntimeError("Attempted to use a closed Session.")
        return self._open_store

    def close(self) -> None:
        """Free the variables and the plans."""
        with self._lock:
            self._open_store, self._gpus = None, {}
            self._forget_plans()

    @contextmanager
    def as_default(self) -> Iterator[Session]:
        """Make this the session of `Tensor.eval` within a `with` block, which leaves it open."""
        STACKS.sessions.append(self)
        try:
            yield self
        finally:
            STACKS.sessions.pop()

    def __enter__(self) -> Session:
        stack = ExitStack()
        stack.callback(self.close)
        stack.enter_context(self._graph.as_default())
        stack.enter_context(self.as_default())
        self._entered.append(stack)
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().close()

    def explain(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> str:
        """Describe the plan that `run` would use: its steps, fusions, memory and fallbacks.

        Parameters
        ----------
        fetches, feed_dict
            As for `run`. No variable changes.

        Returns
        -------
        str

        Examples
        --------
        >>> x = sn.placeholder(sn.float32, [None, 4])
        >>> y = sn.nn.relu(x @ sn.ones([4, 2]) + [1.0, 2.0])
        >>> "MatMul+bias+clip" in sn.Session().explain(y, {x: np.ones((3, 4))})
        True
        """
        with self._lock:
            plan, _ = self._plan(self._elements(fetches), read_feeds(self._graph, feed_dict))
            return plan.explain()

    def _elements(self, fetches: Any) -> tuple[Element, ...]:
        try:
            return tuple(map(self._graph.as_graph_element, nest.flatten(fetches)))
        except (KeyError, ValueError, TypeError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"cannot fetch this: {error.args[0]}") from None

    def _run_cold(self, fetches: Any, feed_dict: Any, options: Any, run_metadata: Any) -> Any:
        """Do a run that `WarmRuns.run` does not recognize. The lock is held."""
        elements, feeds = self._elements(fetches), read_feeds(self._graph, feed_dict)
        plan, by_shapes_alone = self._plan(elements, feeds)
        with traced(plan.shares, options, run_metadata):
            values = iter(plan.executable.execute(list(feeds.values()), True))
        is_tensor = [isinstance(element, Tensor) for element in elements]
        if not self._store.initialized.issuperset(plan.written):
            self._store.initialized.update(plan.written)
            self._forget_plans()
        elif by_shapes_alone:
            self._remember(fetches, feed_dict, list(feeds), is_tensor, plan.executable)
        return nest.pack_like(fetches, (next(values) if flag else None for flag in is_tensor))

    def _plan(
        self, elements: tuple[Element, ...], feeds: dict[Tensor, Any]
    ) -> tuple[Plan | JointPlan, bool]:
        """Return the plan for a run, and whether it depends on nothing but the feeds' shapes."""
        shapes = {tensor: array.shape for tensor, array in feeds.items()}
        key: tuple[Any, ...] = (elements, tuple(shapes.items()))
        known: dict[Tensor, Array] = {}
        while True:
            if (found := self._plans.get(key)) is None:
                found = self._compile(elements, shapes, known)
                shares = () if isinstance(found, Tensor) else found.shares
                if self._plans.add(key, found, sum(plan.own_bytes for plan in shares)):
                    self._forget_warm_runs()
            if not isinstance(found, Tensor):
                return found, not known
            executable = self._plan((found,), feeds)[0].executable
            known[found] = np.asarray(executable.execute(list(feeds.values()), False)[0])
            key += (known[found].shape, known[found].tobytes())

    def _compile(
        self,
        elements: tuple[Element, ...],
        shapes: dict[Tensor, tuple[int, ...]],
        known: dict[Tensor, Array],
    ) -> Plan | JointPlan | Tensor:
        fetches = [element for element in elements if isinstance(element, Tensor)]
        targets = [element for element in elements if isinstance(element, Operation)]
        numbers = self._open_gpus([*(tensor.op for tensor in fetches), *targets], shapes)
        try:
            with collector_paused():
                program = program_for(fetches, targets, shapes, known, self._store.initialized)
                plan = self._planned(program, numbers)
        except ValueNeededError as needed:
            return needed.tensor
        except MemoryError as error:
            raise errors.ResourceExhaustedError(None, None, f"out of memory: {error}") from None
        if self._config.log_device_placement:
            print(plan.explain(), file=sys.stderr)
        return plan

    def _planned(self, program: Program, numbers: Mapping[str, int]) -> Plan | JointPlan:
        if not self._gpus:
            return Plan(program, self._store, self._graph)
        from slimnet._runtime.gpu.joint_plan import JointPlan, plan_on_gpu

        wanted = set(numbers.values())
        stores = {n: x for n, x in self._gpus.items() if n in wanted or x is self._store}
        if len(stores) == 1:
            return plan_on_gpu(program, next(iter(stores.values())), self._graph)
        return JointPlan(program, stores, numbers, self._graph)

    def _open_gpus(self, targets: list[Operation], fed: Mapping[Tensor, Any]) -> dict[str, int]:
        """Return the GPU of each device that the ops ask for, and refuse one that is not there."""
        asking = {op.device: op for op in ancestors(targets, stop_at=fed) if op.device}
        numbers = {}
        for device, op in asking.items():
            if "cpu" in device.lower():
                continue
            problem, number = f"there is no {device}", gpu_number(device)
            if number is not None and number < self._config.device_count.get("GPU", number + 1):
                try:
                    self._open_gpu(number)
                    numbers[device] = number
                    continue
                except GpuUnavailableError as error:
                    problem += f": {error}"
            if not self._config.allow_soft_placement:
                message = f"Cannot assign a device for operation {op.name}: {problem}"
                raise errors.InvalidArgumentError(None, op, message)
        return numbers

    def _open_gpu(self, number: int) -> None:
        from slimnet._runtime.gpu.store import GpuStore

        if not self._gpus:
            self._move_to_gpu(number)
        elif number not in self._gpus:
            self._gpus[number] = GpuStore(number)

    def _move_to_gpu(self, number: int = 0) -> None:
        """Keep the variables on a GPU from now on, and run there what asks for no other."""
        from slimnet._runtime.gpu.store import GpuStore

        with self._lock:
            if self._gpus.get(number) is not self._store:
                store = GpuStore(number)
                for name, value in self._each_value():
                    store.write(name, value)
                self._open_store, self._gpus = store, {number: store}
                self._forget_plans()

    def _twin_on_gpu(self, number: int) -> Session:
        """Return a new session of the same graph, with the same values, on a GPU."""
        twin = Session(graph=self._graph, config=self._config)
        twin._move_to_gpu(number)
        with self._lock:
            for name, value in self._each_value():
                twin._store.write(name, value)
        return twin

    def _each_value(self) -> Iterator[tuple[str, Array]]:
        store = self._store
        return (
            (name, store.kernels.to_host(store.slots[name].array)) for name in store.initialized
        )

    def _forget_plans(self) -> None:
        self._plans.clear()
        self._forget_warm_runs()

    # Direct access for the packages above, which move many values with no ops to do it.

    def _read_values(self, names: Iterable[str]) -> dict[str, Array]:
        """Return a copy of each of these variables, by the name of its op."""
        with self._lock:
            values = {}
            for name in names:
                if name not in self._store.initialized:
                    message = f"Attempting to use uninitialized value {name}"
                    raise errors.FailedPreconditionError(None, None, message)
                values[name] = self._store.kernels.to_host(self._store.slots[name].array)
            return values

    def _write_values(self, values: Mapping[str, Any]) -> None:
        """Set variables by the names of their ops: all of them, or none if one does not fit."""
        tensors = {name: self._graph.get_operation_by_name(name).outputs[0] for name in values}
        arrays = read_feeds(self._graph, {tensors[name]: value for name, value in values.items()})
        with self._lock:
            if not self._store.initialized.issuperset(values):
                self._forget_plans()
            for name, tensor in tensors.items():
                self._store.write(name, arrays[tensor])

    def _has_value(self, name: str) -> bool:
        """Tell whether the variable with this op name has been initialized."""
        return name in self._store.initialized

    def _peek(self, tensors: Iterable[Tensor], feed_dict: Any = None) -> list[Any]:
        """Compute tensors as `run` would, but change no variable and use up no random draw."""
        with self._lock:
            feeds = read_feeds(self._graph, feed_dict)
            plan = self._plan(self._elements(list(tensors)), feeds)[0]
            return plan.executable.execute(list(feeds.values()), False)

    def _seek_streams(self, n_draws: int) -> None:
        """Make every random op draw next what it would after `n_draws` runs."""
        with self._lock:
            for op in self._graph.get_operations():
                if op.definition.random:
                    self._store.start_stream(op, n_draws)


def run_at_once(
    sessions: Sequence[Session], fetches: Sequence[Element], feed_dicts: Sequence[Any]
) -> list[list[Any]]:
    """Run sessions that are each on one GPU, all at the same time, and return their tensors."""
    from slimnet._runtime.gpu.executor import run_together

    executables: list[Any] = []
    values = []
    with ExitStack() as locks:
        for session, feed_dict in zip(sessions, feed_dicts, strict=True):
            locks.enter_context(session._lock)
            feeds = read_feeds(session.graph, feed_dict)
            executables.append(session._plan(tuple(fetches), feeds)[0].executable)
            values.append(list(feeds.values()))
        return run_together(executables, values, True)


class InteractiveSession(Session):
    """A `Session` that is the default from its creation until `close`.

    Examples
    --------
    >>> session = sn.InteractiveSession()
    >>> print(sn.constant(2).eval())
    2
    >>> session.close()
    """

    def __init__(
        self, target: str = "", graph: Graph | None = None, config: ConfigProto | None = None
    ) -> None:
        super().__init__(target, graph, config)
        self._defaults = [(STACKS.sessions, self), *[(STACKS.graphs, graph)] * (graph is not None)]
        for stack, item in self._defaults:
            stack.append(item)

    def close(self) -> None:
        """Free the variables and the plans, and stop being the default."""
        super().close()
        while self._defaults:
            stack, item = self._defaults.pop()
            stack.remove(item)
