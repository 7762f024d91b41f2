"""Eager mode: a graph that runs each op as it is added, and keeps none."""

from __future__ import annotations

import gc
import operator
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from slimnet._base import errors
from slimnet._base.dtypes import Array
from slimnet._cpu.kernels import CpuKernels
from slimnet._graph.graph import Graph, GraphKeys, Scopes, _user_line
from slimnet._graph.op_def import REGISTRY, OpDef, constant_value, convert_to_tensor
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import get_default_graph
from slimnet._ops import sources, state
from slimnet._ops.dispatch.array_tensor import ArrayGraph, ArrayTensor
from slimnet._ops.families import known_sizes
from slimnet._rewrites.plan_graph import evaluate
from slimnet._rewrites.specialize import specialize
from slimnet._runtime.plan import Plan
from slimnet._runtime.plan_cache import PlanCache
from slimnet._runtime.store import Store

# An op with a history and its outputs refer to each other, and Python's collector goes by the
# number of objects, not by their size.
_BYTES_BETWEEN_COLLECTIONS = 1 << 28
# What these collections would hold has either run already, or is stale by the next step.
_LOSSES = (GraphKeys.LOSSES, GraphKeys.REGULARIZATION_LOSSES)
_NOT_KEPT = (*_LOSSES, GraphKeys.TRAIN_OP, GraphKeys.UPDATE_OPS, GraphKeys.SUMMARIES)


class EagerTensor(ArrayTensor):
    """A tensor that has its value, as `static_value`."""

    __slots__ = ()
    _is_eager = True
    _has_history = False

    def numpy(self) -> Any:
        """Return a copy of the value: an array, or a scalar if there are no axes."""
        return np.array(self.static_value, order="C")[()]

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        """Return `numpy`."""
        if feed_dict:
            raise ValueError(f"{self.name} is eager and has its value, so nothing can be fed")
        return self.numpy()

    def _as_tensor(self) -> Tensor:
        graph = get_default_graph()
        if graph is self.op.graph or not isinstance(graph, ArrayGraph):
            return self
        if self._has_history:
            raise ValueError(
                f"{self.name} is an eager variable, or comes from one, and would be frozen here; "
                "pass it as an argument, or use its `numpy()`"
            )
        return convert_to_tensor(self.static_value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        # The value is read-only, so it need not be copied unless that is asked for.
        return np.array(self.static_value, dtype, copy=copy)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return sources.identity(self)

    def __bool__(self) -> bool:
        return bool(self.static_value)

    def __float__(self) -> float:
        return float(self.__array__().item())

    def __int__(self) -> int:
        return int(self.__array__().item())

    def __index__(self) -> int:
        return operator.index(self.__array__())

    def __format__(self, spec: str) -> str:
        return format(self.numpy(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        return f"<Tensor {self.static_value} shape={self.shape} dtype={self.dtype.name}>"


class _OpPlans:
    """The plans of single ops, which all eager graphs share, as the plans share their memory."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock = threading.RLock()
        self._plans: PlanCache[Plan] = PlanCache()
        self._store: Store | None = None

    def run(self, op: Operation, arrays: list[Any]) -> list[Any]:
        fixed = op.definition.signature.static_indices(len(arrays))
        key = (
            op.definition,
            *op.attrs.values(),
            *(
                (x.dtype, x.shape, x.tobytes() if i in fixed else None)
                for i, x in enumerate(arrays)
            ),
        )
        with self._lock:
            if (plan := self._plans.get(key)) is None:
                plan = self._compile(op, fixed)
                self._plans.add(key, plan, plan.own_bytes)
            return plan.executable.execute(
                [x for i, x in enumerate(arrays) if i not in fixed], True
            )

    def _compile(self, op: Operation, fixed: list[int]) -> Plan:
        with Graph().as_default() as graph:
            inputs = [sources.placeholder(x.dtype, x.sizes) for x in op.inputs]
            for index in fixed:
                inputs[index] = convert_to_tensor(op.inputs[index].static_value)
            copy = graph.add_op(op.definition, graph.unique_name(op.type), inputs, op.attrs)
        # The plan will serve other lines of the program as well.
        copy.origin = None
        feeds = {x: known_sizes(x) for i, x in enumerate(inputs) if i not in fixed}
        self._store = self._store or Store(CpuKernels())
        return Plan(specialize(copy.outputs, [copy], feeds, {}, ()), self._store, graph)


_PLANS = _OpPlans()
os.register_at_fork(after_in_child=_PLANS.clear)


class _EagerScopes(Scopes):
    def __init__(self, start: Operation) -> None:
        super().__init__()
        # Every op comes after all earlier ones, so a variable is read afresh each time.
        self.control_inputs = (start,)


class EagerGraph(ArrayGraph):
    """Only an op that depends on a variable remembers its inputs, for the sake of `gradients`."""

    def __init__(self) -> None:
        super().__init__()
        self.scopes = _EagerScopes(Operation(self, REGISTRY["NoOp"], "start", [], {}))
        self._bytes_with_history = 0

    @property
    def seed(self) -> int | None:
        return self._seed

    @seed.setter
    def seed(self, seed: int | None) -> None:
        self._seed, self._n_draws = seed, 0

    @property
    def version(self) -> int:
        """The number of draws since the seed was set, from which a random op takes its own."""
        return self._n_draws

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        return f"{self.scopes.name}/{name}" if self.scopes.name else name

    @contextmanager
    def control_dependencies(self, control_inputs: Iterable[Any] | None) -> Iterator[None]:
        yield

    def as_graph_element(
        self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True
    ) -> Tensor | Operation:
        raise RuntimeError("in eager mode there is nothing for a session to run; use `numpy()`")

    def add_to_collection(self, name: Any, value: Any) -> None:
        if name not in _NOT_KEPT:
            super().add_to_collection(name, value)

    def get_collection(self, name: Any, scope: str | None = None) -> list[Any]:
        if name in _LOSSES:
            raise RuntimeError(f"eager mode does not collect {name}; add up the terms directly")
        return super().get_collection(name, scope)

    def add_op(
        self, definition: OpDef, name: str, inputs: list[Tensor], attrs: dict[str, Any]
    ) -> Operation:
        op = Operation(self, definition, name, inputs, attrs)
        op.origin = _user_line()
        definition.create_outputs(op)
        values = self._values(op)
        for tensor, value in zip(op.outputs, values, strict=True):
            tensor.__class__ = EagerTensor
            if value is not None:
                tensor.static_value = np.asarray(value, tensor.dtype.numpy)
                tensor.static_value.flags.writeable = False
                tensor.sizes = tensor.static_value.shape
        if definition.writes:
            for old, new in zip(inputs, op.outputs, strict=False):
                self._variable(old).static_value = new.static_value
            op.inputs = [self._variable(old) for old in inputs[: definition.writes]]
        elif op.type == "VariableV2":
            op.outputs[0]._has_history = True
        else:
            self._keep_or_drop_history(op)
        return op

    def _variable(self, tensor: Tensor) -> Tensor:
        holder = state.holder(tensor)
        assert holder is not None
        return holder.outputs[0]

    def _values(self, op: Operation) -> list[Any]:
        definition = op.definition
        if op.type == "Placeholder":
            raise RuntimeError(f"{op.name}: eager mode has no placeholders; pass the array itself")
        if op.type in ("VariableV2", "NoOp"):
            return [None] * len(op.outputs)
        if op.type == "PlaceholderWithDefault":
            return [op.inputs[0].static_value]
        if op.type == "IsVariableInitialized":
            return [True]
        if len(op.outputs) == 1 and (known := constant_value(op.outputs[0])) is not None:
            return [known]
        arrays = [x.static_value for x in op.inputs]
        arrays[: definition.writes] = [
            self._variable(x).static_value for x in op.inputs[: definition.writes]
        ]
        if definition.random:
            arrays.append(self._next_stream(op))
        elif not (definition.writes or definition.moves_values or op.type == "Where"):
            return _PLANS.run(op, arrays)
        # These need a session's state, or would need a plan for each new index.
        try:
            values = evaluate(np, op, arrays)
        except ValueError as error:
            raise errors.InvalidArgumentError(None, op, op.explain(error)) from None
        return [np.reshape(x, known_sizes(y)) for x, y in zip(values, op.outputs, strict=True)]

    def _next_stream(self, op: Operation) -> Array:
        seeds = op.attrs["seed"], op.attrs["seed2"]
        self._n_draws += 1
        rng = np.random.default_rng([*seeds, self._n_draws] if any(seeds) else None)
        return np.array([rng.integers(2**62), 0], np.int64)

    def _keep_or_drop_history(self, op: Operation) -> None:
        if op.type != "StopGradient" and any(x._has_history for x in op.inputs):
            for tensor in op.outputs:
                tensor._has_history = tensor.dtype.is_floating
        if not any(tensor._has_history for tensor in op.outputs):
            for tensor in op.outputs:
                attrs = {"value": tensor.static_value, "dtype": tensor.dtype}
                tensor.op = Operation(self, REGISTRY["Const"], op.name, [], attrs)
            return
        self._bytes_with_history += sum(np.asarray(y).nbytes for y in op.outputs)
        if self._bytes_with_history > _BYTES_BETWEEN_COLLECTIONS:
            self._bytes_with_history = 0
            gc.collect()


@contextmanager
def eager() -> Iterator[None]:
    """Compute ops at once, within a `with` block.

    Their tensors have ``numpy()``, and act like arrays. Variables hold their values from their
    creation on, and an optimizer's `minimize` takes its step then and there. The block affects
    only the thread that enters it.

    Variables belong to the enclosing default graph: they last from one block to the next, until
    `reset_default_graph`.

    Examples
    --------
    >>> with sn.eager():
    ...     x = sn.Variable([1.0, 2.0])
    ...     loss = np.sum(x * x)
    ...     print(loss.numpy(), sn.gradients(loss, x)[0].numpy())
    5.0 [2. 4.]
    """
    graph = get_default_graph()
    if not isinstance(graph, EagerGraph):
        held = graph.get_collection_ref(("eager graph",))
        if not held:
            held.append(EagerGraph())
            held[0].seed = graph.seed
        graph = held[0]
    with graph.as_default():
        yield
