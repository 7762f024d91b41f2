"""`cond`, and the two ops that it is made of.

`Switch` sends a value down one of two paths and `Merge` takes it from the path that has it.
Neither runs: a plan is made for each value of the predicate, and leaves out the other path.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

from slimnet._base import dtypes, nest
from slimnet._base.dtypes import DType
from slimnet._graph.channel_flow import Flow
from slimnet._graph.graph import Graph
from slimnet._graph.op_def import Gradients, OpDef, Shapes, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import logic, sources
from slimnet._ops.families import either_name, tie_other_axes
from slimnet._ops.indexed_slices import IndexedSlices, as_indexed_slices, from_rows, map_values


def _tie_or_pin(flow: Flow, first: Tensor, others: Sequence[Tensor]) -> None:
    for other in others:
        if first.sizes is not None and other.sizes == first.sizes:
            tie_other_axes(flow, first, other)
        else:
            flow.pin(first)
            flow.pin(other)


class Switch(OpDef):
    """Output 1 is the data if the predicate holds, and output 0 otherwise."""

    inputs = "data:T pred:bool"
    passes_rows = True
    accepts = dtypes.ALL

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype] * 2

    def infer(self, op: Operation) -> Shapes:
        ranked(op.inputs[1], 0)
        return [op.inputs[0].sizes] * 2

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        data, pred = op.inputs
        paths = [
            _switched(sources.zeros_like(data) if grad is None else grad, pred, side)
            for side, grad in enumerate(grads)
        ]
        return [_merged(paths)]

    def channels(self, op: Operation, flow: Flow) -> None:
        _tie_or_pin(flow, op.inputs[0], op.outputs)


class Merge(OpDef):
    """The first input that has a value, and its index."""

    inputs = "inputs:T*"
    passes_rows = True
    accepts = dtypes.ALL

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype, dtypes.int32]

    def infer(self, op: Operation) -> Shapes:
        options: list[Any] = [tensor.sizes for tensor in op.inputs]
        if None in options or len(set(map(len, options))) > 1:
            return [None, ()]
        axes = zip(*options, strict=True)
        return [tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in axes), ()]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [
            _switched(grads[0], logic.equal(op.outputs[1], index), 1)
            for index in range(len(op.inputs))
        ]

    def channels(self, op: Operation, flow: Flow) -> None:
        _tie_or_pin(flow, op.outputs[0], op.inputs)


def _switched(x: Tensor, pred: Tensor, side: int) -> Tensor:
    return map_values(lambda data, name: Switch.create(data, pred).outputs[side], x)


def _merged(paths: Sequence[Tensor]) -> Tensor:
    """Merge tensors. If some are `IndexedSlices`, so is the result, and the rest give all rows."""
    dense, taken = Merge.create(*paths).outputs
    if not any(isinstance(path, IndexedSlices) for path in paths):
        return dense

    def chosen(options: list[Tensor]) -> Tensor:
        # Indices and shapes may come from outside their branch, and then always have a value.
        return Merge.apply(*(_switched(x, logic.equal(taken, i), 1) for i, x in enumerate(options)))

    parts = list(map(as_indexed_slices, paths))
    result = from_rows(
        chosen([part._values for part in parts]),
        chosen([logic.cast(part._indices, dtypes.int64) for part in parts]),
        chosen([logic.cast(part._dense_shape, dtypes.int64) for part in parts]),
        any(part._is_padded for part in parts),
    )
    result.set_shape(dense.shape)
    return result


def is_pivot(op: Operation) -> bool:
    """Tell whether an op stands for a branch, so that the ops that wait for it are within it."""
    switch = op.inputs[0].op if op.type == "Identity" else op
    return switch is not op and switch.type == "Switch" and switch.inputs[0] is switch.inputs[1]


def _branch(function: Callable[[], Any], pred: Tensor, pivot: Tensor) -> tuple[Any, list[Tensor]]:
    """Build a branch. Return what it gave, and a tensor within the branch for each leaf of that."""
    graph, start = pivot.graph, pivot.graph.version
    with graph.control_dependencies([pivot]):
        result, tensors = function(), []
        for leaf in nest.flatten(result):
            if leaf is None:
                raise ValueError("both branches of cond must return a value, and not None")
            with graph.control_dependencies([leaf] if isinstance(leaf, Operation) else []):
                tensors.append(sources.identity(pivot if isinstance(leaf, Operation) else leaf))

    # What comes from outside goes through a switch, whose gradient is zero on the other path.
    within = dict.fromkeys(op for op in _ops_from(graph, start) if pivot.op in op.control_inputs)
    switched: dict[Tensor, Tensor] = {}
    for op in within:
        for index, tensor in enumerate(op.inputs):
            if tensor.op in within or not tensor.dtype.is_floating or index < op.definition.writes:
                continue
            if tensor not in switched:
                switched[tensor] = Switch.create(tensor, pred).outputs[
                    pivot.op.inputs[0].value_index
                ]
            tensor.readers.remove(op)
            op.inputs[index] = switched[tensor]
            switched[tensor].readers.append(op)
    _move_to_end(graph, list(within), start)
    return result, tensors


def _ops_from(graph: Graph, start: int) -> list[Operation]:
    """Return the ops from a position on, in time that does not grow with those before it."""
    return list(islice(reversed(graph._operations.values()), graph.version - start))[::-1]


def _move_to_end(graph: Graph, ops: list[Operation], start: int) -> None:
    """Put ops, all from position `start` on, after the switches that they now read."""
    for op in ops:
        graph._operations[op.name] = graph._operations.pop(op.name)
    for position, op in enumerate(_ops_from(graph, start), start):
        op.position = position


def _layout(structure: Any) -> Any:
    """Return what two results must share: their nesting and their keys."""
    if isinstance(structure, dict):
        return {key: _layout(item) for key, item in structure.items()}
    return [_layout(item) for item in structure] if isinstance(structure, list | tuple) else None


def _in_order_of(model: Any, structure: Any) -> list[Any]:
    """Return the leaves of `structure`, taking its dicts in the order of those of `model`."""
    if not isinstance(model, dict | list | tuple):
        return [structure]
    keys = model if isinstance(model, dict) else range(len(model))
    return [leaf for key in keys for leaf in _in_order_of(model[key], structure[key])]


def cond(
    pred: Any,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    strict: bool = False,
    name: str | None = None,
    fn1: Callable[[], Any] | None = None,
    fn2: Callable[[], Any] | None = None,
) -> Any:
    """Choose between two branches of the graph when it runs.

    Both functions are called once, now. The ops that the branch not taken created do not run:
    they write nothing, raise nothing and add nothing to gradients. A session compiles a plan for
    each combination of predicates that it meets.

    Parameters
    ----------
    pred : Tensor
        A boolean scalar.
    true_fn, false_fn : function
        Without arguments. They return tensors of the same types, nested in the same way.
    strict : bool
        Unless true, a list of one tensor stands for that tensor.
    name : str, optional
    fn1, fn2 : function
        Other names for `true_fn` and `false_fn`.

    Returns
    -------
    Tensor, or a structure of them

    Examples
    --------
    >>> x = sn.placeholder(sn.float32, [])
    >>> y = sn.cond(x > 0, lambda: sn.sqrt(x), lambda: -x)
    >>> print(*sn.Session().run([y, *sn.gradients(y, x)], {x: -4.0}))
    4.0 -1.0
    """
    true_fn = either_name("true_fn", true_fn, "fn1", fn1)
    false_fn = either_name("false_fn", false_fn, "fn2", fn2)
    if not (callable(true_fn) and callable(false_fn)):
        raise TypeError("cond: true_fn and false_fn must be callable")
    if isinstance(pred, bool):
        raise TypeError("cond: pred must not be a Python bool; use `if`")
    with name_scope(name, "cond", [pred]):
        pred = sources.identity(pred, "pred_id")
        if pred._is_eager:
            return true_fn() if pred else false_fn()
        results = []
        sides = Switch.create(pred, pred).outputs
        for function, side, label in ((true_fn, 1, "switch_t"), (false_fn, 0, "switch_f")):
            result, tensors = _branch(function, pred, sources.identity(sides[side], label))
            result = nest.pack_like(result, tensors)
            is_single = not strict and isinstance(result, list | tuple) and len(result) == 1
            results.append(result[0] if is_single else result)
        if_true, if_false = results
        if _layout(if_true) != _layout(if_false):
            raise ValueError(f"the branches of cond differ in structure: {if_true} and {if_false}")
        merged = []
        for first, second in zip(
            nest.flatten(if_true), _in_order_of(if_true, if_false), strict=True
        ):
            if first.dtype is not second.dtype:
                raise ValueError(f"the branches of cond differ in type: {first!r} and {second!r}")
            merged.append(_merged([second, first]))
        return nest.pack_like(if_true, merged)
