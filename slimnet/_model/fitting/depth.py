"""What a long chain of layers with no batch norm needs in order to learn."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from slimnet._data.examples import Examples
from slimnet._graph.operation import Operation
from slimnet._model.fitting.activations import measure_moments
from slimnet._model.predictor import Predictor
from slimnet._model.state import State
from slimnet._network.inference import BATCH_NORM
from slimnet._network.layers import layers_of
from slimnet._network.network import Network
from slimnet._ops.activations import LeakyRelu, Relu

_ORDINARY_DEPTH = 5
# The chain is left alone unless it makes its signal so many times as weak.
_FADING = 8


def _plain_depth(network: Network, among: Container[str] | None = None) -> int:
    """Return the most layers that follow one another with no batch norm between them.

    A layer norm is no help: it leaves in what a step adds to all the examples alike.
    """
    among = network.variables if among is None else among
    own = {layer.op for layer in layers_of(network) if layer.variable and layer.variable in among}
    depths: dict[Operation, int] = {}
    for op in network.per_example:
        before = max((depths.get(x.op, 0) for x in op.inputs), default=0)
        depths[op] = 0 if op.type in (BATCH_NORM, "Rsqrt") else before + (op in own)
    return max(depths.values())


def share_of_rate(network: Network, among: Container[str] | None = None) -> float:
    """Return a factor for the rate. The layers' steps add up, and too much kills their units."""
    return float(min(_ORDINARY_DEPTH / max(_plain_depth(network, among), 1), 1) ** 1.5)


def with_signal_kept(state: State, sample: Examples, trained: set[str]) -> State:
    """Where the signal would fade, scale each ReLU layer to pass on as much as it gets.

    Slim's default initializer halves the variance in each such layer.
    """
    if _plain_depth(state.network) <= _ORDINARY_DEPTH:
        return state
    predictor = Predictor(state)
    layers = [
        layer
        for layer in layers_of(predictor.network)
        if layer.variable in trained and layer.data is not None and not layer.norm
        and layer.kind != "embedding" and layer.activation
        and isinstance(layer.activation.definition, Relu | LeakyRelu)
    ][1:]  # fmt: skip
    tensors = [x for layer in layers for x in (layer.data, layer.end) if x is not None]
    found = measure_moments(predictor, tensors, sample)
    sizes = np.array([np.sqrt(np.mean(found[x].mean ** 2 + found[x].std ** 2)) for x in tensors])
    if not len(sizes) or not sizes.all() or sizes[0] < _FADING * sizes[-1]:
        return state
    pairs = zip(layers, (sizes[::2] / sizes[1::2]).tolist(), strict=True)
    return state.with_values(
        {x.variable: state.values[x.variable] * f for x, f in pairs if x.variable}
    )
