"""Suits an untrained network to data in any units, without changing what its weights mean.

Initializers and the default rate expect inputs and targets of about 1. Where they are far from
that, the first and the last layers start, and move, as if they had been standardized.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Arrays, Column, Examples, with_role
from slimnet._data.moments import Moments
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors, descendants
from slimnet._model import standardize
from slimnet._model.fitting.activations import measure_moments
from slimnet._model.fitting.units import (
    Unit,
    has_own_channels,
    is_laid_out_plainly,
    output_shape_of,
    per_weight,
    source_of,
)
from slimnet._model.losses.probabilities import squashing_of
from slimnet._model.predictor import Predictor
from slimnet._model.state import State
from slimnet._network.inference import BATCH_NORM
from slimnet._network.layers import Layer, is_derivative, is_move, layers_of, moved_from, readers_of

# Data is left alone if its spread is within this factor of 1, and its mean within so many spreads.
_FACTOR, _SPREADS = 5, 3
# An end gets an origin once rounding would take this share of a channel's spread.
_ROUNDING = 1e-4
_SAMPLED_ELEMENTS, _LEAST_SAMPLE = 1 << 18, 64


def is_off(moments: Moments) -> Array:
    """Tell for each channel whether it is too far from standard to be left as it is."""
    mean, std = moments[:2]
    # A channel that is seldom on has a small spread, whatever its units.
    is_small = (moments.reach * np.maximum(moments.kurtosis / 30, 1) ** 2 < 1 / _FACTOR) & (std > 0)
    off: Array = is_small | (std > _FACTOR) | (np.abs(mean) > _SPREADS * std)
    return off


def _sample_for_scale(examples: Examples) -> Examples:
    """Return enough examples to tell the scale of their numbers."""
    n_elements = max(int(array[0].size) for array in examples.first.values())
    return examples.sample(max(_SAMPLED_ELEMENTS // n_elements, _LEAST_SAMPLE), 0)


def measure_ends(state: State, examples: Examples) -> dict[Column, Moments]:
    """Measure the inputs of floats, and the targets that are amounts."""

    def is_amount(end: Column, array: Array) -> bool:
        if end.role == "input":
            return bool(state.inputs[end.name].dtype.kind == "f")
        output = state.outputs[end.name]
        given, own = (x[output.class_axis :][:1] for x in (array.shape[1:], output.shape))
        is_alike = given == own and array.ndim > len(output.shape)
        return end.role == "target" and not output.classifies and is_alike

    ends = [end for end, array in examples.first.items() if is_amount(end, array)]
    # The origins that an untrained model may get lie along the last axis.
    outputs = {
        x: replace(y, is_flat=y.is_flat and state.is_trained) for x, y in state.outputs.items()
    }
    found = standardize.moments_of(sample := _sample_for_scale(examples), ends, 4, outputs)
    # Only all the rows of a table show that a column is constant.
    unsure = [end for end in ends if examples.first[end].ndim <= 2 and not found[end].std.all()]
    for end, whole in standardize.moments_of(examples, unsure * (sample is not examples)).items():
        is_rare = (found[end].std == 0) & (whole.std > 0)
        kurtosis = np.where(is_rare, len(examples), found[end].kurtosis)
        found[end] = whole._replace(kurtosis=kurtosis)
    return found


def _feeds_only_layers(x: Tensor, state: State) -> bool:
    """Tell whether an input is no more than a list of features, whose origin does not matter."""
    readers = readers_of(state.network.outputs.values())
    fed = {layer.op for layer in layers_of(state.network) if layer.kind != "embedding"}

    def is_fed(op: Operation | None) -> bool:
        if op is None or op in fed or op.type == BATCH_NORM:
            return op is not None
        return is_move(op) and all(is_fed(r) for y in op.outputs for r in readers.get(y, ()))

    return all(map(is_fed, readers.get(x, ())))


def _last_layer(state: State, name: str) -> Layer | None:
    """Return the layer whose channels an output is, but for a ReLU and an origin."""
    y = state.network.outputs[name]
    if standardize.name_in(state, Column("target", name), "origin") in state.values:
        y = y.op.inputs[0]
        y = y.op.inputs[0] if y.op.type == "Cast" else y
    squashing = squashing_of(y)
    source = moved_from(squashing.inputs[0] if squashing and state.outputs[name].classifies else y)
    for layer in layers_of(state.network):
        if is_derivative(layer.op):
            continue
        if layer.sums is source and state.outputs[name].classifies:
            return None if layer.kind == "recurrent" else layer
        is_linear = not layer.norm and getattr(layer.activation, "type", "Relu") == "Relu"
        if layer.end is source and is_linear and layer.kind != "recurrent":
            if state.is_trained:
                return layer if has_own_channels(state.outputs[name], y) else None
            return layer if layer.end.shape[-1:] == y.shape[-1:] or y.shape.rank == 1 else None
    return None


def origins_for(
    state: State, examples: Examples, ends: Mapping[Column, Moments]
) -> dict[Column, Array]:
    """Return an origin for each end that needs one, or raise ValueError if digits must be lost.

    Layers cannot take away a mean that rounding or a convolution's padding would meet first.
    """
    origins = {}
    for end, (mean, std, *_) in ends.items():
        given, is_input = examples.first[end], end.role == "input"
        dtype = (state.inputs[end.name] if is_input else state.outputs[end.name]).dtype
        lost = np.divide(np.finfo(dtype).eps * np.abs(mean), std, out=0 * std, where=std > 0)
        is_far = lost > _ROUNDING
        if standardize.name_in(state, end, "mean") not in state.values:
            is_far |= (np.abs(mean) > _SPREADS * std) & (std > 0) & (is_input and given.ndim > 2)
            if is_input:
                may_move = _feeds_only_layers(state.network.inputs[end.name], state)
            else:
                loss = state.outputs[end.name].loss
                may_move = bool(loss and loss.is_regression and _last_layer(state, end.name))
            if not may_move and lost.max() > 0.1 and not np.can_cast(given.dtype, dtype):
                at = lost.argmax()
                raise ValueError(
                    f"the {end.role} {end.name!r} varies by {std[at]:.3g} about {mean[at]:.3g}, "
                    f"which {dtype.name} rounds away; take that mean from it, or give the model "
                    "dtype='float64'"
                )
            is_far &= may_move
        if is_far.any() and standardize.name_in(state, end, "origin") not in state.values:
            is_finer = lost.max() > _ROUNDING and not np.can_cast(given.dtype, dtype)
            shape = given.shape[1:][-1:]
            origin = np.where(is_far, mean, 0).reshape(shape)
            origins[end] = origin.astype(np.float64 if is_finer else dtype)
    return origins


def _without_origin(state: State, end: Column, moments: Moments) -> Moments:
    origin: Any = state.values.get(standardize.name_in(state, end, "origin"), 0)
    return moments._replace(mean=moments.mean - origin)


def _first_layers(state: State) -> list[Layer]:
    """Return the layers with nothing trained or normalized between them and the inputs."""
    network = state.network

    def is_learned(op: Operation) -> bool:
        is_set = op.name.startswith(standardize.SCOPE) and op.name.endswith("_scale")
        return op.name in network.trainable or is_set or op.type == BATCH_NORM

    later = set(descendants(filter(is_learned, network.operations), network.operations))
    return [
        layer
        for layer in layers_of(network)
        if layer.data is not None and layer.kind != "embedding" and layer.data.op not in later
    ]


def _scattered(examples: Examples) -> Examples:
    """Return a sample with its pixels shuffled, so that each has its channel's moments."""
    if all(x.ndim <= 2 for x in with_role(examples.first, "input").values()):
        return examples
    sample, rng = _sample_for_scale(examples), np.random.default_rng(0)
    return Arrays({
        key: rng.permutation(x.reshape(-1, x.shape[-1])).reshape(x.shape) if x.ndim > 2 else x
        for key, x in next(sample.chunks(len(sample))).items()
    })  # fmt: skip


def _suit_to_data(
    layer: Layer, data: Moments, values: dict[str, Array], units: dict[str, Unit]
) -> None:
    name = source_of(layer.weights) or ""
    weights, off = values[name], is_off(data) | (data.std == 0)
    is_centred = bool(layer.bias_variable or layer.norm)
    if not data.std.any() or not off.any():
        return
    reach = data.reach if is_centred else np.hypot(data.reach, data.mean)
    factors = np.where(off, np.divide(1, reach, out=0 * reach, where=reach > 0), 1)
    # What is always zero gets no gradient, and so needs no unit that costs time in each step.
    sizes = np.where((data.std == 0) & (data.mean == 0), 1, factors)
    factors, sizes, mean = (
        per_weight(layer, each, weights.shape, fill)
        for each, fill in ((factors, 1), (sizes, 1), (np.where(off, data.mean, 0), 0))
    )
    values[name] = weights = weights * factors
    if bias := layer.bias_variable:
        axes = tuple(np.flatnonzero(np.equal(output_shape_of(layer, weights.shape), 1)))
        values[bias] = values[bias] - (weights * mean).sum(axes).reshape(values[bias].shape)
    if np.any(sizes != 1) or mean.any():
        units[name] = Unit(sizes, mean if bias and mean.any() else None)
        units |= {bias: Unit(np.ones(()))} if bias else {}


def with_first_layers_suited(
    state: State, examples: Examples, ends: Mapping[Column, Moments], trained: set[str]
) -> tuple[State, dict[str, Unit]]:
    """Scale the initial weights that read inputs in units of their own, and return their units."""
    inputs = (found for end, found in ends.items() if end.role == "input")
    if not any(is_off(found).any() or not found.std.all() for found in inputs):
        return state, {}
    layers: dict[str, Layer] = {}
    for layer in _first_layers(state):
        name = source_of(layer.weights)
        if name in trained and is_laid_out_plainly(layer, state.values[name]):
            layers.setdefault(
                name,
                layer if layer.bias_variable in trained else layer._replace(bias_variable=None),
            )
    values = dict(state.values)
    units: dict[str, Unit] = {}
    if layers:
        predictor = Predictor(state)
        copies = [predictor.network.graph.get_tensor_by_name(x.data.name) for x in layers.values()]  # type: ignore[union-attr]
        found = measure_moments(predictor, copies, _scattered(examples))
        for layer, data in zip(layers.values(), copies, strict=True):
            _suit_to_data(layer, found[data], values, units)
    return _with_cast(state, values), units


def _with_cast(state: State, values: Mapping[str, Array]) -> State:
    return state.with_values(
        {x: np.asarray(values[x], old.dtype) for x, old in state.values.items()}
    )


def with_head_scaled(
    state: State, name: str, trained: set[str], factor: float
) -> tuple[State, set[str]]:
    """Scale a classifier's last layer, and return the names of its variables too."""
    layer = _last_layer(state, name)
    names = {source_of(layer.weights), layer.bias_variable} & trained if layer else set()
    scaled = {x: state.values[x] * factor for x in names if x}
    return state.with_values(scaled), set(scaled)


def spread_of(targets: Moments) -> Array:
    """Return the size of an error that counts as 1, for each target."""
    return np.where(targets.std > 0, targets.std, np.where(targets.mean, np.abs(targets.mean), 1))


def with_last_layer_suited(
    state: State, name: str, targets: Moments, present: Moments | None, trained: set[str]
) -> tuple[State, dict[str, Unit]]:
    """Scale the last layer of an output whose targets are far from what it gives.

    Without `present`, it gives numbers of about 1. The units are factors for any that it has.
    """
    layer, end = _last_layer(state, name), Column("target", name)
    weights = layer and source_of(layer.weights)
    if not layer or weights not in trained or not is_laid_out_plainly(layer, state.values[weights]):
        return state, {}
    targets = _without_origin(state, end, targets)
    present = (
        _without_origin(state, end, present)
        if present
        else Moments(np.zeros(1), np.ones(1), np.zeros(1))
    )
    spread = np.where(present.std > 0, present.std, 1)
    off = is_off(
        targets._replace(mean=(targets.mean - present.mean) / spread, std=targets.std / spread)
    )
    bias = layer.bias_variable if layer.bias_variable in trained else None
    shifts = bool(bias) and not layer.activation
    wanted = spread_of(targets) if shifts else np.hypot(spread_of(targets), targets.mean)
    factors, values = np.where(off, wanted / spread, 1), dict(state.values)
    if not off.any():
        return state, {}
    sizes = factors.reshape(output_shape_of(layer, values[weights].shape))
    values[weights], units = values[weights] * sizes, {weights: Unit(sizes)}
    if bias:
        shift = np.where(off & shifts, targets.mean - factors * present.mean, 0)
        values[bias] = values[bias] * factors + shift
        units[bias] = Unit(factors.reshape(values[bias].shape))
    return _with_cast(state, values), units


def with_potential_suited(
    state: State, examples: Examples, ends: Mapping[Column, Moments], trained: set[str]
) -> tuple[State, dict[str, Unit]]:
    """Scale the last layer of a network that has targets only for derivatives, such as forces."""
    outputs, targets = state.network.outputs, with_role(ends, "target")
    names = [name for name, found in targets.items() if found.std.any()]
    are_derivatives = all(
        state.outputs[name].presumed_loss.is_regression
        and any(map(is_derivative, ancestors([outputs[name].op])))
        for name in targets
    )
    layers = layers_of(state.network) if names and are_derivatives else []
    if not (layers := [layer for layer in layers if not is_derivative(layer.op)]):
        return state, {}
    own = {source_of(x) for x in (layers[-1].weights, layers[-1].bias) if x is not None} & trained
    sample, wanted = examples.sample(_LEAST_SAMPLE, 0), np.hypot(*targets[names[0]][:2]).mean()

    def shortfall(state: State) -> float:
        given = np.abs(Predictor(state).predict(sample)[names[0]]).mean(dtype=float)
        return float(wanted / given) if given else 1.0

    if 1 / _FACTOR < (factor := shortfall(state)) < _FACTOR:
        return state, {}
    scaled = _with_cast(state, {**state.values, **{x: state.values[x] * factor for x in own if x}})
    # The output need not be in proportion to those weights.
    if not 0.5 < shortfall(scaled) < 2:
        return state, {}
    return scaled, {name: Unit(np.asarray(factor)) for name in own if name}
