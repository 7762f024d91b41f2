"""What quantizing has cost and saved: each layer's signal-to-noise ratio, and the bytes."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._data.examples import Examples, with_role
from slimnet._data.moments import MomentSums, with_channels
from slimnet._deploy.frozen import freeze_network
from slimnet._graph.operation import Operation, Tensor
from slimnet._model.predictor import Predictor
from slimnet._model.state import State
from slimnet._network.layers import readers_of
from slimnet._network.naming import by_scope
from slimnet._network.network import Network
from slimnet._ops.fake_quant import FakeQuant
from slimnet._ops.int8.layers import layer_of
from slimnet._ops.sources import identity

_N_EXAMPLES = 128
_MOST_DECIBELS = 99.0


def _rounded_results(network: Network) -> dict[str, str]:
    """Return the name of the `FakeQuant` after each input and each layer."""
    readers = readers_of(network.outputs.values())
    found: dict[str, str] = {}
    ends = {name: x for name, x in network.inputs.items() if x.dtype.is_floating}
    ends |= {name: x[-1].end for name, x in by_scope(network).items()}
    for name, y in ends.items():
        op: Operation | None = y.op
        while op and op.type != FakeQuant.type:
            later = [x for z in op.outputs for x in readers.get(z, ()) if x]
            op = later[0] if later and not later[0].definition.has_flops else None
        if op and op.name not in found.values():
            found[name] = op.name
    return found


def _giving(state: State, network: Network, names: dict[str, str]) -> Predictor:
    outputs = {name: network.graph.get_tensor_by_name(f"{x}:0") for name, x in names.items()}
    return Predictor(replace(state, network=replace(network, outputs=outputs), outputs={}))


def signal_to_noise(state: State, exact: State, examples: Examples) -> dict[str, float]:
    """Return, in decibels, each layer's variance over its squared error against `exact`."""

    def unrounded(op: Operation, inputs: list[Tensor]) -> list[Tensor] | None:
        return [identity(inputs[0], op.name + "/")] if op.type == FakeQuant.type else None

    if not (names := _rounded_results(state.network)):
        return {}
    ours = _giving(state, state.network, names)
    theirs = _giving(exact, exact.network.copied(unrounded), names)
    signals, noises = ([MomentSums(2) for _ in names] for _ in range(2))
    for columns in theirs.chunks(examples.sample(_N_EXAMPLES, 0)):
        inputs = with_role(columns, "input")
        feeds = [
            {
                each.network.inputs[name]: np.asarray(x, state.inputs[name].dtype)
                for name, x in inputs.items()
            }
            for each in (ours, theirs)
        ]
        pairs = zip(
            ours.session.run(ours.outputs, feeds[0]),
            theirs.session.run(theirs.outputs, feeds[1]),
            strict=True,
        )
        for y, signal, noise, (found, wanted) in zip(
            theirs.outputs, signals, noises, pairs, strict=True
        ):
            signal.add(with_channels(wanted, y.sizes))
            noise.add(with_channels(found - wanted, y.sizes))
    ratios = {}
    for name, signal, noise in zip(names, signals, noises, strict=True):
        (_, spread, *_), (mean, deviation, *_) = signal.moments(), noise.moments()
        power, error = np.square(spread).sum(), (np.square(mean) + np.square(deviation)).sum()
        if not power:
            continue
        ratio = 10 * math.log10(power / error) if error else _MOST_DECIBELS
        ratios[name] = float(np.clip(ratio, -_MOST_DECIBELS, _MOST_DECIBELS))
    return ratios


def stored_bytes(state: State) -> int:
    """Return the size of the weights, biases, scales and tables that inference needs."""
    operations: Any = (
        Predictor(state).network
        if state.is_quantized
        else freeze_network(state.network, state.values, keeps_open=True)
    ).operations
    arrays = [op.attrs["value"] for op in operations if op.type == "Const"]
    arrays = [x for x in arrays if x.dtype.kind == "f" or x.dtype == np.int8]
    fields = "weights", "recurrent_weights", "weight_scales", "bias", "table"
    layers = filter(None, map(layer_of, operations))
    arrays += [getattr(layer, name) for layer in layers for name in fields if hasattr(layer, name)]
    # The steps of an unrolled loop have the same weights.
    return sum(map(len, {x.tobytes() for x in arrays if x.any()})) + sum(
        x.nbytes for x in arrays if not x.any()
    )


def figures_of(before: State, after: State, exact: State, examples: Examples) -> dict[str, Any]:
    """Return the fields that a report has for a quantized model."""
    return {
        "signal_to_noise": signal_to_noise(after, exact, examples),
        "bytes_before": stored_bytes(before),
        "bytes_after": stored_bytes(after),
    }
