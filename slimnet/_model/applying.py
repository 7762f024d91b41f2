"""A model as a function: copies its ops to where its arguments are.

In another model's network its variables become that model's. Anywhere else they are constants.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from slimnet._base import dtypes, shapes
from slimnet._base.collector import collector_paused
from slimnet._base.dtypes import Array, DType
from slimnet._data.arrays import arrays_in
from slimnet._graph.graph import Graph, GraphKeys
from slimnet._graph.op_def import contains_operand
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import get_default_graph, graph_of
from slimnet._graph.traversal import ancestors
from slimnet._model import standardize
from slimnet._model.state import State
from slimnet._network.inference import for_inference
from slimnet._network.naming import by_scope, first_use, is_within
from slimnet._network.network import Network
from slimnet._ops import logic, shaping, sources
from slimnet._ops.dispatch.array_tensor import ArrayGraph
from slimnet._ops.dispatch.promotion import as_tensor
from slimnet._variables.scope import adopt_variable, get_variable_scope, is_taken

_OWN_SCOPE = "model"


class ModelGraph(Graph):
    """The graph in which a model's network is written.

    Attributes
    ----------
    dtype : DType
        The model's type of float.
    pretrained : set of str
        The variables that have come from trained models.
    """

    def __init__(self, dtype: DType) -> None:
        super().__init__()
        self.dtype, self.pretrained = dtype, set[str]()
        self._prefixes: dict[State, str] = {}
        self._adopted: dict[tuple[State, str], Tensor] = {}

    def variable(self, state: State, name: str, value: Array) -> Tensor:
        """Return what stands for another model's variable. Each call of that model shares it."""
        if (state, name) not in self._adopted:
            if state not in self._prefixes:
                self._prefixes[state] = self._free_prefix(state)
            prefix = self._prefixes[state]
            if not prefix and is_within(name, [standardize.SCOPE]):
                # Under their own names, `fit` would take them for those of this model's ends.
                prefix = f"{_OWN_SCOPE}/"
            variable = adopt_variable(prefix + name, value, name in state.network.trainable)
            self._adopted[state, name] = variable.op.outputs[0]
            if state.is_trained and name not in state.fresh:
                self.pretrained.add(variable.op.name)
        return self._adopted[state, name]

    def _free_prefix(self, state: State) -> str:
        """Return the scope under which a model's names go: the open one, unless they are taken."""
        scope = get_variable_scope().name
        scope += "/" * bool(scope)
        names = [x for x in state.values if not is_within(x, [standardize.SCOPE])]
        prefix, index = scope, 0
        while any(is_taken(prefix + name) for name in names):
            prefix, index = f"{scope}{_OWN_SCOPE}{f'_{index}' * bool(index)}/", index + 1
        return prefix

    def has_penalty(self, state: State, name: str) -> bool:
        """Tell whether an earlier call has brought a model's penalty, and note that this does."""
        seen = self.get_collection_ref(("penalties of", state))
        seen.append(name)
        return seen.count(name) > 1


def is_symbolic(x: Any) -> bool:
    """Tell whether a call with this argument is to give tensors, and not arrays."""
    is_building = isinstance(get_default_graph(), ArrayGraph | ModelGraph)
    return is_building or contains_operand(arrays_in(x))


def tensors_named(network: Network, names: Any) -> dict[str, Tensor]:
    """Return the outputs, or the results or the inputs of layers, that a user names."""
    if names is None:
        return dict(network.outputs)
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list | tuple) or not names or {*map(type, names)} != {str}:
        raise TypeError(f"`outputs` is a name or a list of names, not {names!r:.80}")
    layers = by_scope(network)
    known = {f"{name}:input": x for name, uses in layers.items() if (x := uses[0].data) is not None}
    known |= {name: first_use(uses).end for name, uses in layers.items()} | {**network.outputs}
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"the model has no output or layer {unknown[0]!r}; its outputs are "
            f"{list(network.outputs)} and its layers {list(layers)!s:.600}"
        )
    return {name: known[name] for name in names}


def plain(state: State, found: Mapping[str, Any], names: Any) -> Any:
    """Return results as a call with these `outputs` gives them. A list of names gets a dict."""
    if names is None:
        return state.plain(found, "outputs")
    return found[names] if isinstance(names, str) else dict(found)


def _in_float64(network: Network) -> Network:
    """Return a copy that computes in float64, or the network itself if an op of it cannot."""

    def wide(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype == np.float32:
            return value.astype(np.float64)
        return dtypes.float64 if value is dtypes.float32 else value

    def rebuild(op: Operation, inputs: list[Tensor]) -> Sequence[Tensor]:
        attrs = {key: wide(value) for key, value in op.attrs.items()}
        return op.definition.create(*inputs, name=op.name + "/", **attrs).outputs

    with suppress(TypeError, ValueError):
        return network.copied(rebuild)
    return network


def _fitted_to(x: Tensor, end: Tensor, label: str) -> Tensor:
    """Return an argument in an input's type and shape, give or take a last axis of 1."""
    shape = (end.sizes or ())[1:]
    if x.dtype.is_floating and not end.dtype.is_floating:
        raise TypeError(f"{label} is {x.dtype.name}, but the model takes {end.dtype.name}")
    x = logic.cast(x, end.dtype)
    if x.sizes and not shapes.compatible(own := x.sizes[1:], shape):
        if shape[-1:] == (1,) and shapes.compatible(own, shape[:-1]):
            x = shaping.expand_dims(x, -1)
        elif shapes.compatible(own, (*shape, 1)):
            x = shaping.squeeze(x, [-1])
    if not shapes.compatible(x.sizes, (None, *shape)):
        is_one = shapes.compatible(x.sizes, shape)
        hint = f"; for one example, pass {label}[None]" if is_one else ""
        raise ValueError(
            f"{label} has shape {x.shape}, but the model takes examples of shape {shape}{hint}"
        )
    x = sources.identity(x)
    x.set_shape((None, *shape))
    return x


def _arguments(state: State, x: Any) -> dict[str, Tensor]:
    names = list(state.inputs)
    if not isinstance(x, Mapping):
        if len(names) > 1:
            raise ValueError(f"the model has the inputs {names}, so x must be a dict")
        x = {names[0]: x}
    if unknown := [name for name in x if name not in names]:
        raise ValueError(f"x has {unknown[0]!r}; the model's inputs are {names}")
    return {name: as_tensor(value) for name, value in x.items()}


def _copy(
    ops: Sequence[Operation], copies: dict[Tensor, Tensor], variable: Callable[[Tensor], Tensor]
) -> dict[Operation, Operation]:
    """Add ops in the scopes that are open, under names that are free. Return each one's copy."""
    graph, made = get_default_graph(), {}
    for op in ops:
        if op.type == "VariableV2":
            copies[op.outputs[0]] = variable(op.outputs[0])
        if op.outputs and op.outputs[0] in copies:
            made[op] = copies[op.outputs[0]].op
            continue
        # Two calls of one model must not drop the same units.
        attrs = op.attrs | ({"seed2": graph.version + 1} if op.definition.random else {})
        inputs = [copies[x] for x in op.inputs]
        with graph.control_dependencies([made[before] for before in op.control_inputs]):
            made[op] = graph.add_op(op.definition, graph.unique_name(op.name), inputs, attrs)
        for old, new in zip(op.outputs, made[op].outputs, strict=True):
            copies[old] = new
            if not shapes.count(new.sizes):
                new.set_shape(old.sizes)
    return made


def _sources(ops: Sequence[Operation]) -> set[Operation]:
    return {op for op in ancestors(ops) if op.type in ("VariableV2", "Placeholder")}


def _network_for(state: State, graph: Graph, given: Mapping[str, Tensor]) -> Network:
    """Return the network to copy. Its weights take a wider type, as constants do in NumPy."""
    is_narrow = state.dtype == np.float32
    if not isinstance(graph, ModelGraph):
        network = for_inference(state.network)
        is_widened = is_narrow and any(x.dtype is dtypes.float64 for x in given.values())
        return _in_float64(network) if is_widened else network
    if graph.dtype.numpy == state.dtype:
        return state.network
    if is_narrow and (network := _in_float64(state.network)) is not state.network:
        return network
    raise ValueError(
        f"this model computes in {state.dtype.name}, so one that takes it in needs "
        f"dtype={state.dtype.name!r} too"
    )


def applied(state: State, x: Any, names: Any) -> Any:
    """Build a model's outputs, or those of some of its layers, from tensors."""
    default = get_default_graph()
    graph = default if isinstance(default, ArrayGraph) else graph_of(arrays_in(x))
    with graph.as_default(), collector_paused():
        given = _arguments(state, x)
        network = _network_for(state, graph, given)
        wanted = tensors_named(network, names)
        read, copies = _sources([y.op for y in wanted.values()]), {}
        for name, end in network.inputs.items():
            if end.op in read and name not in given:
                raise ValueError(f"x lacks {name!r}; the model's inputs are {list(state.inputs)}")
            if end.op in read:
                label = f"x[{name!r}]" if isinstance(x, Mapping) else "x"
                copies[end] = _fitted_to(given[name], end, label)

        def variable(old: Tensor) -> Tensor:
            value = state.values[old.op.name].astype(old.dtype.numpy, copy=False)
            if isinstance(graph, ModelGraph):
                return graph.variable(state, old.op.name, value)
            return sources.constant(value, name=old.op.name)

        # What training adds comes along with the layers that it is about.
        penalties = [y for y in network.penalties if _sources([y.op]) <= read]
        if isinstance(graph, ModelGraph):
            penalties = [
                y for y in penalties
                if not graph.has_penalty(state, y.name)
                or any(op.type == "Placeholder" for op in _sources([y.op]))
            ]  # fmt: skip
        updates = [op for op in network.updates if _sources([op]) <= read]
        ends = [*(y.op for y in (*wanted.values(), *penalties)), *updates]
        made = _copy(ancestors(ends), copies, variable)
        for y in penalties:
            graph.add_to_collection(GraphKeys.REGULARIZATION_LOSSES, copies[y])
        for op in updates:
            graph.add_to_collection(GraphKeys.UPDATE_OPS, made[op])
    return plain(state, {name: copies[y] for name, y in wanted.items()}, names)
