"""Lets the channels that outlive a cut stand in for those that do not.

A trained layer's channels are correlated, so least squares can predict a channel that goes from
the ones that stay. The next layer then reads that prediction, through its remaining weights.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Tensor
from slimnet._model.shrinking.biases import shift_of
from slimnet._model.shrinking.least_squares import MOST_ELEMENTS, ridge_regression
from slimnet._model.shrinking.pending_cut import PendingCut
from slimnet._network.layers import Layer, layers_of, readers_of
from slimnet._network.network import Network
from slimnet._ops.families import known_sizes
from slimnet._pruning.channels import FIXED
from slimnet._pruning.surgery import Surgery

N_EXAMPLES = 256
# Each pixel of an image is a sample, and this many are plenty.
_MAX_SAMPLES = 4096
_KINDS = "dense", "convolution", "recurrent"


class _Block(NamedTuple):
    """Some of a layer's inputs, of which some are about to go.

    Attributes
    ----------
    data : Tensor
        What has those inputs, and `first` is where its own start among the layer's.
    places : array of int
        Indices along the last axis of `data`. A column is a channel. There is one row, or
        behind a flatten one for each pixel.
    stays : array of bool
        For each column.
    """

    layer: Layer
    data: Tensor
    first: int
    places: Array
    stays: Array


def _places(groups: Array) -> Iterator[Array]:
    """Yield the inputs in blocks, each of the channels that have equally many pixels."""
    is_fixed = groups == FIXED
    groups = np.where(is_fixed, groups.max() + 1 + np.arange(len(groups)), groups)
    _, inverse, counts = np.unique(groups, return_inverse=True, return_counts=True)
    for count in np.unique(counts):
        members = np.flatnonzero(counts[inverse] == count)
        yield members[np.argsort(groups[members], kind="stable")].reshape(-1, count).T


def _blocks(network: Network, trained: set[str], earlier: Surgery, later: Surgery) -> list[_Block]:
    present, blocks = {layer.op.name: layer for layer in layers_of(network)}, []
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
        groups = groups + (within - FIXED) * (later.channels.n_groups + 1)
        # A recurrent layer also reads what it gave a step before.
        read = [layer.data, *layer.op.outputs[: site.kind == "recurrent"]]
        ends = np.cumsum([0, *(x.shape[-1] or 0 for x in read)])
        if layer.variable not in trained or ends[-1] != len(stays):
            continue
        for data, first, end in zip(read, ends, ends[1:], strict=False):
            for places in _places(groups[first:end]):
                if not (own := stays[first + places]).all():
                    blocks.append(_Block(layer, data, first, places, own[0]))
    return blocks


def _sampled(x: Array, places: Array, share: float, rng: np.random.Generator) -> Array:
    """Return a batch's share of the samples, with a column for each channel."""
    x = x.reshape(-1, x.shape[-1])
    n_samples = len(x) * len(places)
    n_wanted = math.ceil(share * min(_MAX_SAMPLES, MOST_ELEMENTS / places.shape[1]))
    rows, pixels = np.divmod(rng.choice(n_samples, min(n_samples, n_wanted), False), len(places))
    samples: Array = x[rows[:, None], places[pixels]]
    return samples


def refitted(cut: PendingCut) -> dict[str, Array]:
    """Return new weights, in their present shapes, for the layers that lose inputs by a cut.

    Weights that are frozen, shared, grouped or computed are left as they are.
    """
    network, values = cut.network, cut.values
    blocks = _blocks(network, cut.trained, cut.earlier, cut.later)
    rng, samples = np.random.default_rng(0), []
    for share, read in cut.batches([block.data for block in blocks]):
        samples.append(
            [_sampled(x, b.places, share, rng) for x, b in zip(read, blocks, strict=True)]
        )

    changed: dict[str, Array] = {}
    readers = readers_of(network.outputs.values())
    for block, parts in zip(blocks, zip(*samples, strict=True), strict=True):
        layer, places, stays = block.layer, block.first + block.places, block.stays
        x, name = np.concatenate(parts), layer.variable or ""
        # A first state of zeros has no mean for a bias to take over.
        shift = None if layer.kind == "recurrent" else shift_of(layer, readers)
        if not np.isfinite(x).all():
            # The next step's loss will tell the user that training has diverged.
            continue
        # A transposed convolution's taps go to different pixels, so no one shift makes up for them.
        is_centred = layer.norm or (shift and layer.op.type != "Conv2DBackpropInput")
        means = x.mean(0) if is_centred else np.zeros_like(x[0])
        x -= means
        weights = changed.setdefault(name, values[name].copy()).reshape(known_sizes(layer.weights))
        by_input = np.moveaxis(weights, (layer.reads or 0, layer.writes), (0, -1))
        lost = by_input[places[:, ~stays].T]
        offsets = np.tensordot(means[~stays], lost, 1)
        if stays.any():
            gained = ridge_regression(x[:, stays], x[:, ~stays], lost.reshape(len(lost), -1))
            gained = gained.reshape(-1, *lost.shape[1:])
            by_input[places[:, stays].T] += gained
            offsets -= np.tensordot(means[stays], gained, 1)
        if shift:
            total = offsets.reshape(-1, offsets.shape[-1]).sum(0)
            changed[shift.name] = shift.added(changed.get(shift.name, values[shift.name]), total)
    return changed
