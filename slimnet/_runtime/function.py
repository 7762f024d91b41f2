"""Python functions of arrays, traced once for each shape and then run as plans."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from slimnet._base import dtypes, nest
from slimnet._graph.defaults import STACKS
from slimnet._graph.op_def import OpDef, contains_operand
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import get_default_graph
from slimnet._ops import sources
from slimnet._ops.dispatch.array_tensor import ArrayGraph, ArrayTensor
from slimnet._ops.dispatch.promotion import as_numbers, as_tensor
from slimnet._runtime.captures import Captures, Check
from slimnet._runtime.session import Session

MAX_TRACES = 32

# Stands in a signature for an argument that is fed to the plan.
_FED = object()


class TracedTensor(ArrayTensor):
    """Stands for whatever values later calls will bring."""

    __slots__ = ()

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} has no value while its function is traced, so Python cannot branch on it "
            "or take it as a number; use np.where or slimnet.cond, and NumPy in place of `math`"
        )

    __float__ = __int__ = __bool__


class _TraceGraph(ArrayGraph):
    def __init__(self) -> None:
        super().__init__()
        self.checks: list[Check] = []

    def add_op(
        self, definition: OpDef, name: str, inputs: list[Tensor], attrs: dict[str, Any]
    ) -> Operation:
        if definition.type == "VariableV2":
            raise ValueError(
                f"{name}: a traced function has no variables; pass weights as arguments"
            )
        op = super().add_op(definition, name, inputs, attrs)
        for tensor in op.outputs:
            tensor.__class__ = TracedTensor
        return op


def retrace_unless(check: Check) -> None:
    """Have the function that is being traced, if any, traced anew once a check fails."""
    if isinstance(graph := get_default_graph(), _TraceGraph):
        graph.checks.append(check)


def is_structure(value: Any) -> bool:
    """Tell a container of arguments from a list that spells out one array."""
    if hasattr(value, "_fields") or isinstance(value, Mapping):
        return True
    if isinstance(value, tuple) and all(type(item) is int for item in value):
        # Shapes and axes are written like this.
        return True
    return isinstance(value, list | tuple) and any(map(_stands_alone, value))


def _stands_alone(item: Any) -> bool:
    if isinstance(item, list | tuple) and not hasattr(item, "_fields"):
        return any(map(_stands_alone, item))
    return not isinstance(item, int | float | np.generic)


def map_arguments(convert: Callable[[Any], Any], value: Any) -> Any:
    if not is_structure(value):
        return convert(value)
    if isinstance(value, Mapping):
        return {key: map_arguments(convert, item) for key, item in value.items()}
    items = [map_arguments(convert, item) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def _is_fed(value: Any) -> bool:
    is_array = hasattr(value, "__array__") and not isinstance(value, type | str | bytes)
    return is_array or isinstance(value, float | list | tuple)


def _signature(value: Any, feeds: list[Any]) -> Any:
    """Return what of an argument a trace depends on, and append the rest to `feeds`."""
    if type(value) is np.ndarray and value.dtype.char in "fd":
        feeds.append(value)
        return value.shape, value.dtype
    if type(value) is float:
        feeds.append(value)
        return _FED
    if isinstance(value, Operand):
        raise _SymbolicError
    if is_structure(value):
        if isinstance(value, Mapping):
            return dict, *[(key, _signature(item, feeds)) for key, item in value.items()]
        return type(value), *[_signature(item, feeds) for item in value]
    if not _is_fed(value):
        # The type is there since 1 equals True.
        return type(value), value
    if isinstance(value, np.ndarray) and value.dtype == object and contains_operand(value.tolist()):
        raise _SymbolicError
    feeds.append(as_numbers(value))
    return feeds[-1].shape, feeds[-1].dtype


class _SymbolicError(Exception):
    """An argument is a tensor, so the function must add its ops to that tensor's graph."""


class _Trace:
    """The graph of one signature, and the session that runs it."""

    def __init__(self, body: Callable[..., Any], args: Any, kwargs: Any, feeds: list[Any]) -> None:
        self.inputs: list[Tensor] = []
        remaining, unfed = iter(feeds), [body]

        def stand_in(value: Any) -> Any:
            if not _is_fed(value):
                unfed.append(value)
                return value
            array = np.asarray(next(remaining))
            tensor = sources.placeholder(dtypes.as_dtype(array.dtype), array.shape, "argument")
            tensor.stands_for_float = type(value) is float  # type: ignore[attr-defined]
            self.inputs.append(tensor)
            return tensor

        with (graph := _TraceGraph()).as_default():
            args = [map_arguments(stand_in, value) for value in args]
            kwargs = map_arguments(stand_in, kwargs)
            captures = Captures(unfed)
            result = body(*args, **kwargs)
            result = nest.map_leaves(lambda x: None if x is None else as_tensor(x), result)
        graph.finalize()
        constants = (op.attrs["value"] for op in graph.get_operations() if op.type == "Const")
        self.checks = captures.after_tracing(sum(value.nbytes for value in constants))
        self.checks += graph.checks
        leaves = nest.flatten(result)
        self.fetches: Any = [leaf for leaf in leaves if leaf is not None]
        # A session recognizes and packs flat fetches by itself, and far quicker.
        is_flat = type(result) in (tuple, list) and all(isinstance(x, Tensor) for x in result)
        self.structure = [result]
        if is_flat or isinstance(result, Tensor):
            self.fetches, self.structure = result, []
        for op in graph.get_operations():
            for tensor in op.outputs:
                tensor.__class__ = Tensor
        self.run = Session(graph=graph).run

    def is_current(self) -> bool:
        """Tell whether all that the function has read from outside is as it was."""
        return all(map(operator.call, self.checks))

    def packed(self, values: list[Any]) -> Any:
        remaining = iter(values)
        return nest.map_leaves(lambda x: None if x is None else next(remaining), self.structure[0])


def compiled(body: Callable[..., Any], prepare: Callable[[Any], Any] | None) -> Callable[..., Any]:
    """Return the function that runs `body` as a plan. `prepare` converts its first argument."""
    traces: dict[Any, _Trace] = {}

    def traced(key: Any, args: Any, kwargs: Any, feeds: list[Any]) -> _Trace:
        trace = traces[key] = _Trace(body, args, kwargs, feeds)
        for oldest in list(traces)[:-MAX_TRACES]:
            traces.pop(oldest, None)
        return trace

    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and type(x := args[0]) is np.ndarray and not (kwargs or STACKS.graphs):
            # The commonest call, at half the cost.
            trace = traces.get(((x.shape, x.dtype),))
            if trace and not trace.structure and (not trace.checks or trace.is_current()):
                return trace.run(trace.fetches, {trace.inputs[0]: x})
        if prepare is not None:
            args = prepare(args)
        feeds: list[Any] = []
        try:
            key = tuple([_signature(value, feeds) for value in args])
            if kwargs:
                key += (None, _signature(kwargs, feeds))
        except _SymbolicError:
            return body(*args, **kwargs)
        if type(get_default_graph()) is _TraceGraph:
            # Within another traced function it may use that one's tensors, with no argument.
            return body(*args, **kwargs)
        try:
            trace = traces.get(key)
        except TypeError as error:
            raise TypeError(f"an argument that is no array must be hashable: {error}") from None
        if trace is None or (trace.checks and not trace.is_current()):
            trace = traced(key, args, kwargs, feeds)
        values = trace.run(trace.fetches, dict(zip(trace.inputs, feeds)))  # noqa: B905
        return trace.packed(values) if trace.structure else values

    return call


def function(func: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function of arrays: arrays in, arrays out, and one native loop in between.

    The first call with some shapes and types runs `func` on tensors, to which it may apply
    slimnet's ops and NumPy's functions and operators. Later calls run only the plan that this
    gave, until something that `func` reads from outside changes. The last 32 plans are kept.

    Parameters
    ----------
    func : callable
        Its arguments may be arrays, lists, data frames and floats, alone or in tuples and dicts.
        Anything else, integers included, reaches it as it is, and each new value is traced anew.

    Returns
    -------
    callable
        It returns what `func` does, with a new array for each tensor. Given tensors, it builds
        the ops of `func` on them.

    Examples
    --------
    >>> rms = sn.function(lambda x, axis=None: np.sqrt(np.mean(x**2, axis)))
    >>> rms([[1.0, 7.0], [2.0, 2.0]], axis=1)
    array([5., 2.])
    """
    if not callable(func):
        raise TypeError(f"function takes a callable, not {func!r:.80}")
    return functools.wraps(func)(compiled(func, None))
