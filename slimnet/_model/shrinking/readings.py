"""Samples what layers read, where their weights can be refitted to other channels."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Tensor
from slimnet._model.shrinking.biases import Shift, shift_of
from slimnet._model.shrinking.least_squares import MOST_ELEMENTS
from slimnet._model.shrinking.pending_cut import PendingCut
from slimnet._network.layers import Layer, layers_of, readers_of, source_of
from slimnet._network.pieces import only_weights, pieces_of
from slimnet._ops.families import known_sizes
from slimnet._pruning.channels import FIXED

# Each pixel of an image is a sample, and this many are plenty.
_MAX_SAMPLES = 4096
_KINDS = "dense", "convolution", "recurrent"


class Reading(NamedTuple):
    """Some of a layer's inputs, among which one channel can stand in for another.

    Attributes
    ----------
    shift : Shift or None
        What can take over their means.
    data : tuple of Tensor
        What has those inputs, at each use of the weights. `first` is where its own start among
        the rows of the layer's variable.
    places : array of int
        Indices along the last axis of `data`. A column is a channel. There is one row, or
        behind a flatten one for each pixel.
    groups, stays : array
        For each column, its group unless it is a head's, and whether it outlives the cut.
    """

    layer: Layer
    shift: Shift | None
    data: tuple[Tensor, ...]
    first: int
    places: Array
    groups: Array
    stays: Array

    @property
    def is_centred(self) -> bool:
        """Whether the inputs' means are made up for."""
        # A transposed convolution's taps go to different pixels, so no one shift will do.
        is_transposed = self.layer.op.type == "Conv2DBackpropInput"
        return bool(self.layer.norm or (self.shift and not is_transposed))


def _places(groups: Array) -> Iterator[Array]:
    """Yield the inputs in blocks, each of the channels that have equally many pixels."""
    is_fixed = groups == FIXED
    groups = np.where(is_fixed, groups.max() + 1 + np.arange(len(groups)), groups)
    _, inverse, counts = np.unique(groups, return_inverse=True, return_counts=True)
    for count in np.unique(counts):
        members = np.flatnonzero(counts[inverse] == count)
        yield members[np.argsort(groups[members], kind="stable")].reshape(-1, count).T


def _uses(cut: PendingCut) -> Iterator[Reading]:
    """Yield the readings of each layer by itself."""
    network, earlier, later = cut.network, cut.earlier, cut.later
    present = {layer.op.name: layer for layer in layers_of(network)}
    readers, free = readers_of(network.outputs.values()), only_weights(network) & cut.trained
    for site in later.channels.sites:
        if not later.has(site.op):
            continue
        layer = present[site.op.name]
        if site.reads is None or layer.data is None or site.kind not in _KINDS:
            continue
        is_present = earlier.mask(site.weights, site.reads)
        stays = later.mask(site.weights, site.reads)[is_present]
        groups, within = later.channels.grid(site.weights, site.reads)[:, is_present]
        # The columns of a head are no pixels of one channel: each is a channel of its own.
        channels = groups + (within - FIXED) * (later.channels.n_groups + 1)
        groups = np.where(within == FIXED, groups, FIXED)
        # A recurrent layer also reads what it gave a step before.
        read = [layer.data, *layer.op.outputs[: site.kind == "recurrent"]]
        ends = np.cumsum([0, *(x.shape[-1] or 0 for x in read)])
        if ends[-1] != len(stays):
            continue
        # A first state of zeros has no mean for a bias to take over.
        shift = None if layer.kind == "recurrent" else shift_of(layer, readers)
        for (piece, start), (data, first, end) in product(
            pieces_of(layer), zip(read, ends, ends[1:], strict=False)
        ):
            n_rows = known_sizes(piece.weights)[site.reads]
            if source_of(piece.weights) in free and start <= first < start + n_rows:
                for places in _places(channels[first:end]):
                    own = first + places[0]
                    yield Reading(
                        piece, shift, (data,), first - start, places, groups[own], stays[own]
                    )


def readings_of(cut: PendingCut) -> Iterator[Reading]:
    """Yield those of all weights that are not frozen, grouped or computed.

    Weights that are shared, as by a cell's steps, are fitted to all their uses at once.
    """
    found: dict[tuple[str | None, int], list[Reading]] = {}
    for use in _uses(cut):
        rows = source_of(use.layer.weights), use.first + use.places.min()
        found.setdefault(rows, []).append(use)
    for first, *others in found.values():
        if not others:
            yield first
        elif all(np.array_equal(x.places, first.places) for x in others):
            data = tuple(dict.fromkeys(x.data[0] for x in (first, *others)))
            # Each use has means of its own, which no one shift makes up for.
            yield first._replace(layer=first.layer._replace(norm=None), shift=None, data=data)


def _sampled(x: Array, places: Array, share: float, rng: np.random.Generator) -> Array:
    """Return a batch's share of the samples, with a column for each channel."""
    x = x.reshape(-1, x.shape[-1])
    n_samples = len(x) * len(places)
    n_wanted = math.ceil(share * min(_MAX_SAMPLES, MOST_ELEMENTS / places.shape[1]))
    rows, pixels = np.divmod(rng.choice(n_samples, min(n_samples, n_wanted), False), len(places))
    samples: Array = x[rows[:, None], places[pixels]]
    return samples


def _key(reading: Reading) -> tuple[Any, ...]:
    return reading.data, reading.places.shape, reading.places.tobytes(), reading.is_centred


def draw(cut: PendingCut, readings: Sequence[Reading]) -> None:
    """Sample those of some readings that a cut has no samples of, in one pass."""
    missing = {key: each for each in readings if (key := _key(each)) not in cut.drawn}
    rng, samples = np.random.default_rng(0), {key: list[Array]() for key in missing}
    for share, read in cut.batches([each.data for each in missing.values()]):
        for parts, x, each in zip(samples.values(), read, missing.values(), strict=True):
            parts += [_sampled(use, each.places, share / len(x), rng) for use in x]
    for key, reading in missing.items():
        cut.drawn[key] = None
        # Otherwise the next step's loss will tell the user that training has diverged.
        if np.isfinite(x := np.concatenate(samples.pop(key))).all():
            means = x.mean(0) if reading.is_centred else np.zeros_like(x[0])
            x -= means
            cut.drawn[key] = x, means


def samples_of(
    cut: PendingCut, readings: Sequence[Reading]
) -> Iterator[tuple[Reading, Array, Array]]:
    """Yield each reading with its samples, less the means that are made up for, and those means.

    The cut keeps both, so they must not be changed.
    """
    draw(cut, readings)
    return ((each, *found) for each in readings if (found := cut.drawn[_key(each)]))
