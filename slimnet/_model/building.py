"""Calls a user's function once, and keeps the graph and the initial values that it makes."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._base.collector import collector_paused
from slimnet._base.dtypes import DType
from slimnet._cuda.driver import require_gpu
from slimnet._graph.graph import Graph, GraphKeys
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operation import Operation, Tensor
from slimnet._model import standardize
from slimnet._model.losses.named import (
    BinaryCrossEntropy,
    CrossEntropy,
    Loss,
    MeanSquaredError,
    Outputs,
)
from slimnet._model.losses.probabilities import before_squashing
from slimnet._model.state import State
from slimnet._network.inference import without_moving_averages
from slimnet._network.network import Network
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


def as_shape(input_shape: Any) -> tuple[int, ...]:
    """Return the shape of one example."""
    try:
        sizes = tuple(map(operator.index, np.atleast_1d(input_shape)))
    except (TypeError, ValueError):
        sizes = (0,)
    if min(sizes, default=1) < 1:
        raise ValueError(
            "`input_shape` is the shape of one example, in positive integers and with no batch "
            f"axis, such as (28, 28, 1); got {input_shape!r:.80}"
        )
    return sizes


def _as_float_type(dtype: Any) -> DType:
    found = dtypes.as_dtype(dtype)
    if found not in dtypes.FLOATS:
        hint = "; a network can `cast` its input to indices" if found.is_integer else ""
        raise ValueError(f"`dtype` is 'float32' or 'float64', not {found.name!r}{hint}")
    return found


def outputs_of(network: Network) -> Outputs:
    """Check that a network maps each example to an output, and say what that is like."""
    output = network.output
    for op in network.operations:
        if op.type == "Placeholder" and op is not network.input.op:
            raise ValueError(
                f"the network reads the placeholder {op.name!r}, but a model has one input; "
                "it switches batch norm and dropout to inference mode by itself"
            )
    if output.op not in network.per_example:
        raise ValueError(f"the network's output {output.name} does not depend on its input")
    if output.dtype is not network.input.dtype:
        raise ValueError(
            f"the network must give {network.input.dtype.name} outputs, not {output.dtype.name}"
        )
    # A prime that is hardly a layer's width, so that no other axis passes for the batch.
    sizes: Any = network.at_batch_size(997).output.sizes
    if not sizes or sizes[0] != 997 or None in sizes:
        raise ValueError(
            "the network's output must have the examples on its first axis, and known sizes on "
            f"the others, but has shape {output.shape}"
        )
    return Outputs(sizes[1:], output.dtype.numpy)


def initial_state(
    function: Callable[[Tensor], Tensor],
    input_shape: Any,
    dtype: Any,
    loss: Loss,
    seed: int,
    standardizes: bool,
) -> State:
    """Build a network in a graph of its own, and run its initializers."""
    if not callable(function):
        raise TypeError(f"`network` is a function from a tensor to a tensor, not {function!r:.80}")
    graph = Graph()
    graph.seed = seed
    with graph.as_default(), collector_paused():
        x = sources.placeholder(_as_float_type(dtype), (None, *as_shape(input_shape)), "input")
        y = function(standardize.standardized(x) if standardizes else x)
        if not isinstance(y, Tensor) or y.graph is not graph:
            raise TypeError(
                f"the network must return one tensor made from its input, not {y!r:.80}"
            )
        if standardizes and isinstance(loss, MeanSquaredError):
            y.set_shape((None, *outputs_of(Network(x, y, frozenset())).shape))
            y = standardize.in_target_units(y)
        penalties = _collected(graph, GraphKeys.REGULARIZATION_LOSSES, GraphKeys.LOSSES)
        updates = map(graph.as_graph_element, _collected(graph, GraphKeys.UPDATE_OPS))
        written = Network(
            x,
            y,
            frozenset(v.op.name for v in _collected(graph, GraphKeys.TRAINABLE_VARIABLES)),
            tuple(map(convert_to_tensor, penalties)),
            tuple(item if isinstance(item, Operation) else item.op for item in updates),
        )
    network = without_moving_averages(written)
    outputs = outputs_of(network)
    variables = _collected(graph, GraphKeys.GLOBAL_VARIABLES, GraphKeys.LOCAL_VARIABLES)
    with Session(graph=graph) as session:
        session.run([variable.initializer for variable in variables])
        values = session._read_values(network.variables)
    return State(network, values, outputs, before_squashing(loss, network), seed)


def warn_of_final_relu(state: State) -> None:
    """Warn, before its first training, of a network that has kept Slim's default activation."""
    y, is_rescaled = state.network.output, standardize.TARGET[0] in state.values
    if is_rescaled:
        y = standardize.in_network_units(y)
    is_hampered = is_rescaled or isinstance(state.loss, CrossEntropy | BinaryCrossEntropy)
    if y.op.type == "Relu" and is_hampered and not state.is_trained:
        what = (
            "no prediction can be below the targets' mean"
            if is_rescaled
            else "no logit can be negative"
        )
        message = (
            f"the network ends in {y.op.name}, so {what}; give its last layer activation_fn=None"
        )
        warnings.warn(message, stacklevel=3)


def _collected(graph: Graph, *keys: str) -> list[Any]:
    return [item for key in keys for item in graph.get_collection(key)]
