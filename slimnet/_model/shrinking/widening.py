"""Gives layers more channels, and leaves the function that the network computes as it is."""

from __future__ import annotations

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.autodiff import gradients
from slimnet._model.predictor import Predictor, open_session
from slimnet._model.state import State
from slimnet._network.layers import Layer
from slimnet._ops import sources
from slimnet._pruning.channels import Channels
from slimnet._pruning.grafting import Graft
from slimnet._pruning.pricing import Pricing
from slimnet._pruning.surgery import Surgery

_MAX_PARAMS = 2**31


def _counts(channels: Channels, factor: float) -> Array:
    """Return how often each group appears. The last of a family brings all its new ones."""
    pricing, counts = Pricing(channels), np.ones(channels.n_groups, np.intp)
    wanted = np.floor(pricing.full * factor + 0.5)
    if not pricing.params(wanted) <= _MAX_PARAMS:
        raise ValueError(f"widen({factor}) would make more than {_MAX_PARAMS:,} parameters")
    last = np.zeros(len(wanted), np.intp)
    for name in channels.layers:
        groups = channels.of_layer(name)
        groups = groups[groups >= 0]
        last[pricing.family[groups]] = groups
    counts[last] += wanted.astype(np.intp) - pricing.full
    return counts


def _originals(graft: Graft, wide: Channels) -> Surgery:
    """Return the cut that takes the wider network back to the one that it came from."""
    is_new = np.zeros(wide.n_groups + 1, bool)
    for name, sites in graft.channels.layers.items():
        for old, new in zip(sites, wide.layers[name], strict=True):
            # A depthwise layer's channels follow from its input's, in an order of their own.
            if old.kind != "depthwise":
                counts = graft.mask(old.weights, old.writes)
                origins = graft.channels.groups(old.weights, old.writes).repeat(counts)
                groups = wide.groups(new.weights, new.writes)
                # The first copy of a group is the old one. A head has several columns.
                is_new[np.setdiff1d(groups, groups[np.unique(origins, return_index=True)[1]])] = (
                    True
                )
    return Surgery(wide, ~is_new[:-1])


def _spread(back: Surgery, name: str, value: Array, rng: np.random.Generator) -> Array:
    """Put a variable's values in their new places, and copies of some of them in the others."""
    for axis in range(value.ndim):
        is_old = back.mask(back.channels.network.variables[name], axis)
        if not is_old.all():
            picks = rng.integers(value.shape[axis], size=len(is_old))
            picks[is_old] = np.arange(value.shape[axis])
            value = value.take(picks, axis)
    return value


def _new_weights(back: Surgery, site: Layer) -> tuple[Array, Array]:
    """Return masks of a layer's weights: into new channels, and from new channels into old ones."""
    shape: Any = site.weights.sizes

    def is_new(axis: int | None) -> Array:
        if axis is None:
            return np.zeros((), bool)
        others = [other for other in range(len(shape)) if other != axis % len(shape)]
        return np.expand_dims(~back.mask(site.weights, axis), others)

    into, out_of = is_new(site.writes), is_new(site.reads)
    return np.broadcast_to(into, shape), np.broadcast_to(out_of & ~into, shape)


def _in_variables(state: State, masks: dict[Layer, Array]) -> dict[str, Array]:
    """Trace masks of weights back to their variables, through any reshaping or partitioning."""
    network = state.network.copied()
    weights = [network.graph.get_tensor_by_name(site.weights.name) for site in masks]
    variables = {name: x for name, x in network.variables.items() if x.dtype.is_floating}
    with network.graph.as_default():
        seeds = [sources.placeholder(x.dtype, x.sizes) for x in weights]
        grads = gradients(weights, list(variables.values()), seeds)
    found = {name: grad for name, grad in zip(variables, grads, strict=True) if grad is not None}
    with open_session(network, state) as session:
        traced = session.run(found, dict(zip(seeds, masks.values(), strict=True)))
    return {name: grad != 0 for name, grad in traced.items() if name in network.trainable}


def _check_same_function(old: State, new: State, rng: np.random.Generator) -> None:
    sizes = old.network.sizes
    x = [
        rng.uniform(size=(2, *(n or 32 for n in sizes.get(name, each.shape)))).astype(each.dtype)
        for name, each in old.inputs.items()
    ]
    before, after = (each.run(each.outputs, x) for each in map(Predictor, (old, new)))
    if not all(
        np.allclose(ours, theirs, 0, 1e-3 * np.nan_to_num(abs(theirs)).max(initial=0), True)
        for ours, theirs in zip(after, before, strict=True)
        if theirs.dtype.kind == "f"
    ):
        raise ValueError(
            "widen cannot keep this network's function: the weights that would read the new "
            "channels are constants, or are computed from variables that also serve other weights"
        )


def widened(state: State, channels: Channels, factor: float) -> State:
    """Return the state of a network whose layers are `factor` times as wide, where they can be.

    A new channel has random weights of its own, and the old channels read it with weights of zero.
    """
    if isinstance(factor, bool) or not isinstance(factor, Real):
        raise TypeError(f"widen: `factor` must be a number, not {factor!r:.80}")
    if not 1 <= float(factor) < math.inf:
        raise ValueError(f"widen: `factor` must be at least 1, not {factor}; `shrink` narrows")
    if not channels.n_groups and float(factor) > 1:
        notes = "".join(f"\n  {name}: {channels.why_fixed(name)}" for name in channels.layers)
        raise ValueError(f"widen: no layer can change its width{notes:.2000}")
    if not channels.n_groups:
        return state
    graft = Graft(channels, _counts(channels, float(factor)))
    network = graft.network()
    back = _originals(graft, Channels(network))
    rng = np.random.default_rng([state.seed, state.n_steps, channels.n_groups])
    values = {name: _spread(back, name, state.values[name], rng) for name in network.variables}
    wide = replace(state, network=network, values=values)

    sites = back.channels.sites
    masks = {site: _new_weights(back, site) for site in sites}
    fresh, silent = (_in_variables(wide, {s: pair[i] for s, pair in masks.items()}) for i in (0, 1))
    for name, mask in fresh.items():
        scale = np.sqrt(np.mean(np.square(state.values[name], dtype=np.float64)))
        value = values[name] = values[name].copy()
        value[mask] = rng.normal(0, scale, np.count_nonzero(mask))
        value[silent[name]] = 0
    _check_same_function(state, wide, rng)
    return wide
