"""Suits an untrained network to data in any units, without changing what its weights mean.

Initializers and the default rate expect inputs and targets of about 1. Where they are far from
that, the first layers start, and move, as if they had been standardized. So do the `last_layers`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Arrays, Column, Examples, with_role
from slimnet._data.moments import Moments
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._model import standardize
from slimnet._model.fitting.activations import measure_moments
from slimnet._model.fitting.heads import Tail
from slimnet._model.fitting.samples import sample_for_scale
from slimnet._model.fitting.spreads import with_pooled
from slimnet._model.fitting.units import Unit, is_laid_out_plainly, output_shape_of, per_weight
from slimnet._model.predictor import Predictor
from slimnet._model.state import State
from slimnet._network.inference import BATCH_NORM
from slimnet._network.layers import Layer, is_move, layers_of, readers_of, source_of
from slimnet._network.pieces import by_variable, weight_variables
from slimnet._ops.layer_norm import LayerNorm

# Data is left alone if its spread is within this factor of 1, and its mean within so many spreads.
FACTOR, _SPREADS = 5, 3
# An end gets an origin once rounding would take this share of a channel's spread.
_ROUNDING = 1e-4


def is_off(moments: Moments) -> Array:
    """Tell for each channel whether it is too far from standard to be left as it is."""
    mean, std = moments[:2]
    # A channel that is seldom on has a small spread, whatever its units.
    is_small = (moments.reach * np.maximum(moments.kurtosis / 30, 1) ** 2 < 1 / FACTOR) & (std > 0)
    off: Array = is_small | (std > FACTOR) | (np.abs(mean) > _SPREADS * std)
    return off


def measure_ends(state: State, examples: Examples) -> dict[Column, Moments]:
    """Measure the inputs of floats, and the targets that are amounts."""

    def is_amount(end: Column, array: Array) -> bool:
        if end.role == "input":
            return bool(state.inputs[end.name].dtype.kind == "f")
        output = state.outputs[end.name]
        is_alike = array.ndim == 1 + len(output.shape) and all(
            own in (given, None) for own, given in zip(output.shape, array.shape[1:], strict=True)
        )
        return end.role == "target" and not output.classifies and is_alike

    ends = [end for end, array in examples.first.items() if is_amount(end, array)]
    sample = sample_for_scale(examples)
    found = standardize.moments_of(state, sample, ends, 4)
    # Only all the rows of a table show that a column is constant.
    unsure = [end for end in ends if examples.first[end].ndim <= 2 and not found[end].std.all()]
    unsure *= sample is not examples
    for end, whole in standardize.moments_of(state, examples, unsure).items():
        is_rare = (found[end].std == 0) & (whole.std > 0)
        kurtosis = np.where(is_rare, len(examples), found[end].kurtosis)
        found[end] = whole._replace(kurtosis=kurtosis)
    return {end: with_pooled(x) if end.role == "target" else x for end, x in found.items()}


def _feeds_only_layers(x: Tensor, state: State) -> bool:
    """Tell whether an input is no more than a list of features, whose origin does not matter."""
    readers = readers_of(state.network.outputs.values())
    fed = {layer.op for layer in layers_of(state.network) if layer.kind != "embedding"}

    def is_fed(op: Operation | None) -> bool:
        if op is None or op in fed or op.type == BATCH_NORM:
            return op is not None
        return is_move(op) and all(is_fed(r) for y in op.outputs for r in readers.get(y, ()))

    return all(map(is_fed, readers.get(x, ())))


def _may_move(state: State, end: Column, examples: Examples) -> bool:
    """Tell whether an origin leaves what a network can learn as it is."""
    if end.role == "input":
        return _feeds_only_layers(state.network.inputs[end.name], state)
    if not state.outputs[end.name].presumed_loss.is_regression:
        return False
    return Tail(Predictor(state), end.name, examples, state.network.trainable).is_linear()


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
        if standardize.name_in(state, end, "origin") in state.values:
            continue
        is_standardized = standardize.is_standardized(state, end)
        if not is_standardized:
            is_far |= (np.abs(mean) > _SPREADS * std) & (std > 0) & (is_input and given.ndim > 2)
            may_move = is_far.any() and _may_move(state, end, examples)
            if not may_move and lost.max() > 0.1 and not np.can_cast(given.dtype, dtype):
                at = lost.argmax()
                raise ValueError(
                    f"the {end.role} {end.name!r} varies by {std[at]:.3g} about {mean[at]:.3g}, "
                    f"which {dtype.name} rounds away; take that mean from it, or give the model "
                    "dtype='float64'"
                )
            is_far &= may_move
        if is_far.any():
            is_finer = lost.max() > _ROUNDING and not np.can_cast(given.dtype, dtype)
            # Several of an output's channels may share one bias, so all of them move or none.
            origin = np.where(is_far | (not is_input), mean, 0)
            if is_input or is_standardized or given.ndim == 1:
                origin = origin.reshape(origin.shape * (given.ndim > 1))
            else:
                origin = state.outputs[end.name].along_channels(origin)
            origins[end] = origin.astype(np.float64 if is_finer else dtype)
    return origins


def _first_layers(state: State) -> list[Layer]:
    """Return the layers that an input reaches past all that is trained or normalizes."""
    network, uses = state.network, by_variable(state.network)
    learning = {x.op for name in network.trainable & uses.keys() for x in uses[name]}
    raw = {x for x in network.inputs.values() if x.dtype.is_floating}
    scales = {standardize.name_in(state, Column("input", x), "scale") for x in network.inputs}
    for op in network.per_example:
        is_scaled = not scales.isdisjoint(map(source_of, op.inputs))
        is_norm = is_scaled or op.type == BATCH_NORM or isinstance(op.definition, LayerNorm)
        if op not in learning and not is_norm and not raw.isdisjoint(op.inputs):
            raw.update(y for y in op.outputs if y.dtype.is_floating)
    return [layer for layers in uses.values() for layer in layers if layer.data in raw]


def _scattered(examples: Examples) -> Examples:
    """Return a sample with its pixels shuffled, so that each has its channel's moments."""
    if all(x.ndim <= 2 for x in with_role(examples.first, "input").values()):
        return examples
    sample, rng = sample_for_scale(examples), np.random.default_rng(0)
    return Arrays({
        key: rng.permutation(x.reshape(-1, x.shape[-1])).reshape(x.shape) if x.ndim > 2 else x
        for key, x in next(sample.chunks(len(sample))).items()
    })  # fmt: skip


def _raw_parts(state: State, tensors: Sequence[Tensor], examples: Examples) -> list[Moments]:
    """Return the moments that tensors will have once all that is learned in them is about 1.

    Behind a join or a skip connection, a layer reads learned features beside the inputs.
    """
    if not tensors:
        return []
    predictor, sample = Predictor(state), _scattered(examples)
    copies = [predictor.network.graph.get_tensor_by_name(x.name) for x in tensors]
    learned = state.network.trainable & weight_variables(state.network).keys()
    mixed = [x for x in copies if any(op.name in learned for op in ancestors([x.op]))]
    whole = measure_moments(predictor, mixed, sample)
    predictor.session._write_values({x: np.zeros_like(state.values[x]) for x in learned})
    raw = measure_moments(predictor, copies, sample)
    for x, found in whole.items():
        has_learned = (raw[x].mean != found.mean) | (raw[x].std != found.std)
        raw[x] = raw[x]._replace(std=np.hypot(raw[x].std, has_learned.astype(float)))
    return [raw[x] for x in copies]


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
            own = layer if layer.bias_variable in trained else layer._replace(bias_variable=None)
            layers.setdefault(name, own)
    values, units = dict(state.values), dict[str, Unit]()
    found = _raw_parts(state, [x.data for x in layers.values() if x.data is not None], examples)
    for layer, data in zip(layers.values(), found, strict=True):
        _suit_to_data(layer, data, values, units)
    return state.with_cast(values), units
