"""Calls a user's function once, and keeps the graph and the initial values that it makes."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._base.collector import collector_paused
from slimnet._base.dtypes import DType
from slimnet._cuda.driver import require_gpu
from slimnet._deploy.constants import valid_name
from slimnet._graph.graph import Graph, GraphKeys
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operation import Operation, Tensor
from slimnet._model import standardize
from slimnet._model.applying import ModelGraph
from slimnet._model.signature import Input, outputs_of, with_losses
from slimnet._model.state import State
from slimnet._network.inference import without_moving_averages
from slimnet._network.layers import is_derivative
from slimnet._network.network import Network
from slimnet._network.raising.networks import raised
from slimnet._ops import sources
from slimnet._runtime.session import Session


def as_seed(seed: Any) -> int:
    """Return the integer from which all of a model's randomness follows."""
    if seed is None or isinstance(seed, np.random.Generator):
        return int(np.random.default_rng(seed).integers(2**63))
    if not isinstance(seed, int | np.integer):
        raise TypeError(f"`seed` is an int or a NumPy Generator, not {seed!r:.80}")
    if seed < 0:
        raise ValueError(f"`seed` must not be negative, but is {seed}")
    return int(seed)


def check_device(device: Any) -> None:
    """Raise unless a model can run there."""
    if device not in ("cpu", "cuda"):
        raise ValueError(f"the device is 'cpu' or 'cuda', not {device!r:.80}")
    if device == "cuda":
        require_gpu()


def _as_float_type(dtype: Any) -> DType:
    found = dtypes.as_dtype(dtype)
    if found not in dtypes.FLOATS:
        hint = "; an input of integers is an `Input(shape, dtype)`" if found.is_integer else ""
        raise ValueError(f"`dtype` is 'float32' or 'float64', not {found.name!r}{hint}")
    return found


def _placeholders(input_shape: Any, dtype: DType) -> dict[str, Tensor]:
    given = input_shape if isinstance(input_shape, Mapping) else {"input": input_shape}
    if not given or not all(isinstance(name, str) for name in given):
        raise ValueError(f"`input_shape` must give one input or more by name, not {given!r:.80}")
    inputs = {}
    for name, each in given.items():
        spec = each if isinstance(each, Input) else Input(each)
        own = dtype if spec.dtype is None else spec.dtype
        inputs[name] = sources.placeholder(own, (None, *spec.shape), valid_name(name))
    return inputs


def _returned(result: Any, graph: Graph, dtype: DType) -> dict[str, Tensor]:
    outputs = dict(result) if isinstance(result, Mapping) else {"output": result}
    is_sound = all(
        isinstance(name, str) and isinstance(y, Tensor) and y.graph is graph
        for name, y in outputs.items()
    )
    if not outputs or not is_sound:
        raise TypeError(
            "the network must return one tensor made from its input, or a dict of them by name, "
            f"not {result!r:.80}"
        )
    floats = [y for y in outputs.values() if y.dtype.is_floating] or [*outputs.values()]
    if odd := [y for y in floats if y.dtype is not dtype]:
        raise ValueError(f"the network must give {dtype.name} outputs, not {odd[0].dtype.name}")
    return outputs


def _written(graph: Graph, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> Network:
    penalties = _collected(graph, GraphKeys.REGULARIZATION_LOSSES, GraphKeys.LOSSES)
    updates = map(graph.as_graph_element, _collected(graph, GraphKeys.UPDATE_OPS))
    return Network(
        inputs,
        outputs,
        frozenset(v.op.name for v in _collected(graph, GraphKeys.TRAINABLE_VARIABLES)),
        tuple(map(convert_to_tensor, penalties)),
        tuple(item if isinstance(item, Operation) else item.op for item in updates),
    )


def _check_derivatives(network: Network) -> None:
    """Refuse an output whose derivative would be that of training, also in `predict`."""
    for op in network.per_example:
        if op.type == "FusedBatchNormGradV3" and op.attrs["is_training"]:
            raise ValueError(
                f"an output holds a derivative through batch norm ({op.name}), which mixes the "
                "examples of a batch; use layer norm, or no norm"
            )


def initial_state(
    function: Callable[..., Any],
    input_shape: Any,
    dtype: Any,
    losses: Any,
    loss_weights: Any,
    seed: int,
    standardizes: bool,
) -> State:
    """Build a network in a graph of its own, and run its initializers."""
    if not callable(function):
        raise TypeError(f"`network` is a function from a tensor to a tensor, not {function!r:.80}")
    floats = _as_float_type(dtype)
    graph = ModelGraph(floats)
    graph.seed = seed
    with graph.as_default(), collector_paused():
        inputs = _placeholders(input_shape, floats)
        given = {
            name: standardize.standardized(x, name, len(inputs))
            if standardizes and x.dtype.is_floating
            else x
            for name, x in inputs.items()
        }
        is_named = isinstance(input_shape, Mapping)
        ends = _returned(
            function(**given) if is_named else function(*given.values()), graph, floats
        )
        network = _written(graph, inputs, ends)
        _check_derivatives(network)
        if losses is None and len(ends) == 1:
            losses = "cross_entropy"
        outputs = with_losses(outputs_of(network), losses, loss_weights)
        # Derivatives must be by and of the user's units. `fit` then scales the layers instead.
        is_raw = standardizes and any(map(is_derivative, network.operations))
        for name, output in outputs.items() if standardizes and not is_raw else ():
            if output.loss and output.loss.is_regression:
                ends[name].set_shape((None, *output.shape))
                ends[name] = standardize.in_target_units(ends[name], name, len(ends))
    network = _written(graph, inputs, ends) if standardizes else network
    if is_raw:
        raw = {given[name].op: x.op.name for name, x in inputs.items() if given[name] is not x}
        network = network.copied(
            lambda op, inputs: (
                [inputs[0].graph.get_operation_by_name(raw[op]).outputs[0]] if op in raw else None
            )
        )
    written = without_moving_averages(network)
    if (network := raised(written)) is not written:
        # Only now may an output show that it is a softmax.
        outputs = with_losses(outputs_of(network), losses, loss_weights)
    variables = _collected(graph, GraphKeys.GLOBAL_VARIABLES, GraphKeys.LOCAL_VARIABLES)
    with Session(graph=graph) as session:
        session.run([variable.initializer for variable in variables])
        values = session._read_values(network.variables)
    if network.trainable.isdisjoint(graph.pretrained):
        return State(network, values, outputs, seed)
    fresh = network.trainable - graph.pretrained
    return State(network, values, outputs, seed, is_trained=True, fresh=fresh)


def warn_of_final_relu(state: State) -> None:
    """Warn, before its first training, of a network that has kept Slim's default activation."""
    for name, end in state.network.outputs.items() if not state.is_trained else ():
        y = standardize.in_network_units(end)
        if y.op.type == "Relu" and (y is not end or state.outputs[name].classifies):
            what = "no logit can be negative"
            what = what if y is end else "no prediction can be below the targets' mean"
            advice = "give its last layer activation_fn=None"
            warnings.warn(f"the network ends in {y.op.name}, so {what}; {advice}", stacklevel=3)


def _collected(graph: Graph, *keys: str) -> list[Any]:
    return [item for key in keys for item in graph.get_collection(key)]
