"""Dead channels whose effect on a layer differs from pixel to pixel, as under zero padding.

No bias can stand in for them. But they are constant images, mostly multiples of one, so a few of
them can stay as carriers, and the layer's weights for those take over the others'.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Tensor
from slimnet._model.state import State
from slimnet._network.layers import Layer, source_of
from slimnet._ops.families import known_sizes
from slimnet._pruning.surgery import Surgery

# What is left of a constant image below this share of the largest is rounding.
_TOLERANCE = 1e-5


def is_uniform(added: Array) -> bool:
    """Tell whether an array differs only along its last axis."""
    rows = added.reshape(-1, added.shape[-1])
    return bool(np.abs(rows - rows[0]).max() <= _TOLERANCE * np.abs(rows).max())


def _shares(images: Array, carriers: Array) -> Array:
    """Return how much of each carrier makes up each channel, given their columns of pixels."""
    shares: Array = np.linalg.lstsq(images[:, carriers], images, rcond=_TOLERANCE / 10)[0]
    return shares


def _carriers_among(images: Array, carriers: Array) -> Array:
    """Add to a mask of carriers until every channel is made up of them."""
    while True:
        errors = np.abs(images - images[:, carriers] @ _shares(images, carriers)).max(0) * ~carriers
        # The largest comes first, so that no other is many times as much.
        if errors.max() <= _TOLERANCE * np.abs(images).max():
            return carriers
        carriers[errors.argmax()] = True


def with_carriers(
    state: State, cut: Surgery, read: Mapping[Layer, Array], sources: Iterable[tuple[Tensor, int]]
) -> tuple[State, Surgery]:
    """Return a state in which these layers read only carriers, and the cut that spares those.

    Parameters
    ----------
    state : State
    cut : Surgery
        It takes every dead channel.
    read : dict
        What each layer reads, once the sources of the dead channels are zero.
    sources : iterable of (Tensor, int)
        The gammas or the weights, each with the axis of its channels. A carrier's become zero.
    """
    channels, alive, images = cut.channels, cut.alive.copy(), {}
    for layer, x in read.items():
        axis = layer.reads or 0
        groups, is_dead = channels.groups(layer.weights, axis), ~cut.mask(layer.weights, axis)
        images[layer] = x.reshape(-1, x.shape[-1]).astype(np.float64) * is_dead
        # Weights that another op reads too cannot change, so all that is not zero must stay.
        needed = images[layer].any(0)
        if layer.variable:
            needed = _carriers_among(images[layer], alive[groups] & is_dead)
        alive[groups[needed]] = True

    spared, values = Surgery(channels, alive), dict(state.values)

    def by_channel(name: str, like: Tensor, axis: int) -> Array:
        values[name] = values[name].copy()
        return np.moveaxis(values[name].reshape(known_sizes(like)), axis, 0)

    for layer in (layer for layer in read if layer.variable):
        axis = layer.reads or 0
        stays, weights = (
            spared.mask(layer.weights, axis),
            by_channel(layer.variable or "", layer.weights, axis),
        )
        carriers = stays & ~cut.mask(layer.weights, axis)
        weights[carriers] += np.tensordot(
            _shares(images[layer], carriers)[:, ~stays], weights[~stays], 1
        )
        weights[~stays] = 0
    for source, axis in sources:
        if (name := source_of(source) or "") in values:
            by_channel(name, source, axis)[spared.mask(source, axis) & ~cut.mask(source, axis)] = 0
    return replace(state, values=values), spared
