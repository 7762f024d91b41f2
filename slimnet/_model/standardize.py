"""Shifts and scales a network's inputs, and its targets, with variables that are set from data."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array
from slimnet._base.shapes import TensorShape
from slimnet._data.examples import Column, Examples
from slimnet._data.moments import Moments, MomentSums, with_channels
from slimnet._graph.operation import Operation, Tensor
from slimnet._model.state import State
from slimnet._ops import logic, sources
from slimnet._ops.state import VariableV2
from slimnet._variables.variable import Variable

SCOPE = "standardize"
# The scale of a constant feature: so large that another value of it has no effect. It is a float32,
# so that a float64 model can still be exported.
_CONSTANT_SCALE = 2.0**112


def variable_name(end: Column, n_ends: int, part: str) -> str:
    """Return the name of the ``"mean"``, the ``"scale"`` or the ``"origin"`` of a model's end."""
    # What no op may be called is spelled out, so that different ends keep different names.
    own = re.sub(r"\W", lambda odd: f"-{ord(odd[0]):x}-", end.name, flags=re.ASCII)
    return f"{SCOPE}/{f'{own}/' * (n_ends > 1)}{end.role}_{part}"


def name_in(state: State, end: Column, part: str) -> str:
    """Return `variable_name` for one of a state's ends."""
    return variable_name(end, len(state.inputs if end.role == "input" else state.outputs), part)


def is_standardized(state: State, end: Column) -> bool:
    """Tell whether an end has a mean and a scale. Those would mix channels that are not last."""
    is_last = end.role != "target" or state.outputs[end.name].channel_axis in (-1, None)
    return is_last and all(name_in(state, end, x) in state.values for x in ("mean", "scale"))


def stored_scale(state: State, name: str) -> Array | None:
    """Return the spreads of a standardized output, if it has one for each channel."""
    is_along = state.outputs[name].channel_axis == -1
    return state.values.get(name_in(state, Column("target", name), "scale")) if is_along else None


def _variables(end: Column, n_ends: int, like: Tensor) -> list[Variable]:
    sizes = [size or 1 for size in (like.sizes or ())[1:][-1:]]
    return [
        Variable(
            np.full(sizes, value, like.dtype.numpy), False,
            name=variable_name(end, n_ends, part) + "/",
        )
        for value, part in enumerate(("mean", "scale"))
    ]  # fmt: skip


def standardized(x: Tensor, name: str, n_inputs: int) -> Tensor:
    """Give each feature, or each channel of an image, a mean of 0 and a spread of 1."""
    mean, scale = _variables(Column("input", name), n_inputs, x)
    return (x - mean) / scale


def in_target_units(y: Tensor, name: str, n_outputs: int) -> Tensor:
    """Undo for a network's outputs what `standardized` would do to the targets."""
    mean, scale = _variables(Column("target", name), n_outputs, y)
    return y * scale + mean


def in_network_units(y: Tensor) -> Tensor:
    """Return the tensor that `in_target_units` made `y` of, or else `y`."""
    sources = [x.op.inputs[0].op if x.op.inputs else x.op for x in y.op.inputs[1:]]
    is_scaled = any(op.name.startswith(f"{SCOPE}/") for op in sources)
    return y.op.inputs[0].op.inputs[0] if is_scaled else y


def by_last_axis(state: State, end: Column, array: Array) -> Array:
    """Return a batch of an input or of targets, with a last axis of a fixed size."""
    return with_channels(
        array, (state.inputs if end.role == "input" else state.outputs)[end.name].shape
    )


def moments_of(
    state: State, examples: Examples, ends: Sequence[Column], order: int = 2,
    follows_channels: bool = True,
) -> dict[Column, Moments]:  # fmt: skip
    """Measure columns along their last axes, or if it `follows_channels`, targets along those.

    An example counts by its weight.
    """
    sums = {end: MomentSums(order) for end in ends}
    for columns in examples.chunks() if ends else ():
        weights = [x for key, x in columns.items() if key.role == "weight" and x.ndim == 1]
        for end, each in sums.items():
            if follows_channels and end.role == "target":
                array = state.outputs[end.name].channels_last(columns[end])
            else:
                array = by_last_axis(state, end, columns[end])
            each.add(array, sum(weights[1:], weights[0]) if weights else None)
    return {end: each.moments() for end, each in sums.items()}


def unset_ends(state: State, examples: Examples) -> list[Column]:
    """Return the ends with variables that no data has set, for some feature or for all."""
    ends = []
    for end in (each for each in examples.first if is_standardized(state, each)):
        mean, scale = (state.values[name_in(state, end, part)] for part in ("mean", "scale"))
        is_new = not state.n_steps and np.all(mean == 0) and np.all(scale == 1)
        ends += [end] * bool(is_new or np.any(scale == _CONSTANT_SCALE))
    return ends


def learned(state: State, moments: Mapping[Column, Moments]) -> dict[str, Array]:
    """Return values for the variables of those ends."""
    found = {}
    for end, measured in moments.items():
        names = [name_in(state, end, part) for part in ("mean", "scale", "origin")]
        old_mean, old_scale = (state.values[name] for name in names[:2])
        mean = measured.mean - state.values.get(names[2], 0)
        if end.role == "target":
            constant = np.where(mean, np.abs(mean), 1)
        else:
            # One example, or many that are all alike, cannot show which features matter.
            constant = np.array(_CONSTANT_SCALE if measured.std.any() or state.n_steps else 1.0)
        is_open = (old_scale == _CONSTANT_SCALE) & (measured.std > 0) if state.n_steps else True
        pairs = (mean, old_mean), (np.where(measured.std > 0, measured.std, constant), old_scale)
        for name, (new, old) in zip(names, pairs, strict=False):
            value = np.where(is_open, new, old)
            found[name] = np.resize(value, old.shape).astype(old.dtype)
    return found


def with_origin(state: State, end: Column, origin: Array) -> State:
    """Return a state that takes this from an input first of all, or adds it to an output last.

    That end gets the origin's type, so float64 keeps the digits that a cast would lose.
    """
    name, dtype = name_in(state, end, "origin"), dtypes.as_dtype(origin.dtype)
    made: list[Tensor] = []

    def variable() -> Tensor:
        return VariableV2.apply(name=name + "/", dtype=dtype, shape=TensorShape(origin.shape))

    def rebuild(op: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if end.role != "input" or op is not state.network.inputs[end.name].op:
            return None
        made.append(sources.placeholder(dtype, op.outputs[0].sizes, op.name + "/"))
        return [logic.cast(made[0] - variable(), op.outputs[0].dtype)]

    network, outputs = state.network.copied(rebuild), dict(state.outputs)
    if end.role == "input":
        network = replace(network, inputs={**network.inputs, end.name: made[0]})
    else:
        with network.graph.as_default():
            y = logic.cast(network.outputs[end.name], dtype) + variable()
        network = replace(network, outputs={**network.outputs, end.name: y})
        outputs[end.name] = replace(outputs[end.name], dtype=origin.dtype)
    return replace(state, network=network, outputs=outputs).with_values({name: origin})
