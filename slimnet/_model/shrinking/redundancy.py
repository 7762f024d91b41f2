"""Scores a channel by what the better channels of its layer cannot stand in for.

By its own gradient, each of two equal channels is worth keeping. With refitting, only one is.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from itertools import pairwise

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._model.shrinking.least_squares import correlation_of
from slimnet._model.shrinking.pending_cut import PendingCut
from slimnet._model.shrinking.readings import Reading, draw, readings_of, samples_of
from slimnet._network.layers import POOLS, before_pooling
from slimnet._pruning.channels import FIXED


def _unpooled(reading: Reading) -> Reading:
    """Look behind global pooling. Means over pixels are alike even where their features are not."""
    data, *others = reading.data
    if len(data.shape) == 2 and len(reading.places) == 1 and not others:
        for x, earlier in pairwise(before_pooling(data)):
            if x.op.type in POOLS and earlier.shape[-1] == data.shape[-1]:
                reading = reading._replace(data=(earlier,))
    return reading


def _correlations(family: Array, cut: PendingCut) -> Iterator[tuple[Array, Array]]:
    """Yield the groups of each family that is read whole, and their mean correlation there."""
    cuttable = [x for x in readings_of(cut) if np.any(x.groups != FIXED)]
    # Several layers may read the same, as queries, keys and values do.
    readings = {(x.data, x.places.shape): x for x in map(_unpooled, cuttable)}
    # One pass over the examples also draws what refitting will need.
    draw(cut, [*readings.values(), *cuttable])
    members = np.where(cut.earlier.alive, family, FIXED)
    found: dict[int, list[tuple[Array, Array]]] = {}
    for reading, x, _ in samples_of(cut, [*readings.values()]):
        families = np.where(reading.groups == FIXED, FIXED, family[reading.groups])
        for each in np.unique(families[families != FIXED]):
            own = families == each
            is_whole = np.array_equal(reading.groups[own], np.flatnonzero(members == each))
            # Any channel is a sum of others on fewer samples than there are channels.
            if is_whole and own.sum() <= len(x):
                found.setdefault(each, []).append((x, own))
    for each, samples in found.items():
        total = reduce(np.add, (correlation_of(x.compress(own, 1)) for x, own in samples))
        yield np.flatnonzero(members == each), total / len(samples)


def _gains(scores: Array, correlation: Array) -> tuple[Array, Array]:
    """Return the channels from best to worst, and the falling scores that they add in turn.

    Each pivot of the Cholesky factor is the channel of which those before it explain the least. Its
    row has all that it explains of the rest.
    """
    from scipy.linalg.lapack import dpstrf

    roots = np.sqrt(scores)
    factor, pivots, rank, _ = dpstrf(correlation * np.outer(roots, roots))
    gains = np.square(np.triu(factor[:rank])).sum(1)
    return pivots - 1, np.pad(np.sort(gains)[::-1], (0, len(scores) - rank))


def discounted(scores: Array, family: Array, cut: PendingCut) -> Array:
    """Return the scores of a network's groups, less what refitting would make up for."""
    scores = scores.copy()
    for groups, correlation in _correlations(family, cut):
        order, gains = _gains(scores[groups], correlation)
        # The order is the gains'. But a layer that is narrowed by their sizes alone has no spare
        # channels with which to average out the errors of those before it.
        scores[groups[order]] = np.sqrt(gains) * np.sqrt(np.sort(scores[groups])[::-1])
    return scores
