"""Scales and shifts a network's last layers, so that its outputs start where the targets are."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Examples, with_role
from slimnet._data.moments import Moments
from slimnet._model.fitting.heads import Head, heads_of
from slimnet._model.fitting.raw_units import FACTOR, is_off
from slimnet._model.fitting.units import Unit, output_shape_of
from slimnet._model.losses.probabilities import logits_behind
from slimnet._model.predictor import Predictor
from slimnet._model.state import State
from slimnet._network.layers import is_derivative, layers_of, moved_from, source_of

_SAMPLE = 64
_STANDARD = Moments(np.zeros(1), np.ones(1), np.zeros(1))


def with_logits_scaled(
    state: State, name: str, trained: set[str], factor: float
) -> tuple[State, set[str]]:
    """Scale a classifier's last layer, and return the names of its variables too."""
    logits = logits_behind(state.network.outputs[name])
    scaled = {
        x: state.values[x] * factor
        for layer in layers_of(state.network)
        if layer.sums is logits and layer.kind != "recurrent" and not is_derivative(layer.op)
        for x in (source_of(layer.weights), layer.bias_variable)
        if x in trained
    }
    return state.with_values(scaled), set(scaled)


def with_heads_suited(
    state: State, heads: Sequence[Head], present: Mapping[str, Moments], trained: set[str]
) -> tuple[State, dict[str, Unit]]:
    """Scale the channels of last layers whose sums are far from what is wanted of them.

    Sums that are not `present` are about 1. The units are factors for any that a layer has.
    """
    values, units = dict[str, Array](), {}
    for layer, wanted in heads:
        mean, std, *_ = present.get(layer.sums.name, _STANDARD)
        std, is_known = np.where(std > 0, std, 1), np.isfinite(wanted.std)
        spread = np.where(is_known, wanted.std, std)
        goal = np.where(is_known | (wanted.mean != 0), wanted.mean, mean)
        off = is_off(wanted._replace(mean=(goal - mean) / std, std=spread / std))
        if not off.any():
            continue
        name = source_of(layer.weights) or ""
        bias = layer.bias_variable if layer.bias_variable in trained else None
        factors = np.where(off, (spread if bias else np.hypot(spread, goal)) / std, 1)
        sizes = factors.reshape(output_shape_of(layer, state.values[name].shape))
        values[name], units[name] = state.values[name] * sizes, Unit(sizes)
        if bias:
            values[bias] = state.values[bias] * factors + np.where(off, goal - factors * mean, 0)
            units[bias] = Unit(factors.reshape(values[bias].shape))
    return state.with_cast(values), units


def _with_size_suited(
    state: State, examples: Examples, name: str, targets: Moments, trained: set[str]
) -> tuple[State, dict[str, Unit]]:
    """Scale the last layer as a whole, as for forces from a potential, or a product of layers."""
    layers = [x for x in layers_of(state.network) if not is_derivative(x.op)]
    if not (layers := [x for x in layers if source_of(x.weights) in trained]):
        return state, {}
    last = layers[-1]
    scaling = last.norm.inputs[1:3] if last.norm else (last.weights, last.bias)
    own = [x for each in scaling if each is not None and (x := source_of(each)) in trained if x]
    columns = next(examples.sample(_SAMPLE, 0).chunks(_SAMPLE))
    wanted = np.hypot(targets.mean, targets.std).mean()

    def shortfall(state: State) -> float:
        given = np.abs(Predictor(state).scores(columns)[name]).mean(dtype=float)
        return float(wanted / given) if given else 1.0

    if 1 / FACTOR < (factor := shortfall(state)) < FACTOR:
        return state, {}
    scaled = state.with_cast({x: state.values[x] * factor for x in own})
    # The output need not be in proportion to those weights.
    if not 0.5 < shortfall(scaled) < 2:
        return state, {}
    return scaled, dict.fromkeys(own, Unit(np.asarray(factor)))


def with_last_layers_suited(
    state: State, examples: Examples, targets: Mapping[str, Moments], trained: set[str]
) -> tuple[State, dict[str, Unit]]:
    """Suit an untrained network's outputs to targets of these moments, and return the units."""
    sums = {x.sums for x in layers_of(state.network) if not is_derivative(x.op)}
    unsuited = {
        name: found
        for name, found in targets.items()
        if is_off(found).any()
        or (found.std.any() and moved_from(state.network.outputs[name]) not in sums)
    }
    heads = heads_of(Predictor(state), examples, unsuited, trained) if unsuited else []
    varying = [name for name, found in unsuited.items() if found.std.any()]
    has_others = len(unsuited) < len(with_role(examples.first, "target"))
    if has_others or not varying or any(np.isfinite(x.wanted.std).any() for x in heads):
        return with_heads_suited(state, heads, {}, trained)
    return _with_size_suited(state, examples, varying[0], targets[varying[0]], trained)
