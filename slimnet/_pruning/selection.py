"""Chooses the channels to cut: those with the least score for the cost that they save."""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._pruning.pricing import Pricing


def _shares(scores: Array) -> Array:
    """Divide each of some falling scores by the sum of itself and the larger ones.

    This is LAMP (Lee et al., 2021). The best channel of any family gets 1, however small its
    gradients are beside another family's, so no layer withers away.
    """
    totals = np.cumsum(scores)
    # Where no gradient arrives at all, the channels count as equally good.
    equal = 1 / np.arange(1.0, len(scores) + 1)
    shares: Array = np.divide(scores, totals, out=equal, where=totals > 0)
    return shares


def choose(pricing: Pricing, alive: Array, scores: Array, limits: Array, is_last: bool) -> Array:
    """Return which groups stay alive after a cut towards `limits` on FLOPs and parameters.

    The last cut ends within the limits. Any other stops short of them, so that a costly channel
    cannot take the network far below what the last cut could have kept.
    """
    groups = np.flatnonzero(alive)
    groups = groups[np.lexsort((-scores[groups], pricing.family[groups]))]
    counts, step = pricing.counts(alive), pricing.multiple
    ranked = np.split(groups, np.cumsum(counts))[:-1]
    shares = [_shares(scores[members]) for members in ranked]
    counts = np.maximum(counts // step * step, pricing.least)

    def next_loss(family: int) -> float:
        count = counts[family]
        return (
            shares[family][count - step : count].sum() if count > pricing.least[family] else np.inf
        )

    losses = np.array([next_loss(family) for family in range(len(counts))])
    taken: list[int] = []
    while np.any(over := pricing.cost(counts) > limits):
        prices = pricing.prices(counts, over / np.maximum(limits, 1))
        ratios = np.divide(losses, prices, out=np.full(len(prices), np.inf), where=prices > 0)
        if not np.isfinite(ratios).any():
            break
        family = int(ratios.argmin())
        counts[family] -= step
        losses[family] = next_loss(family)
        taken.append(family)

    if is_last:
        # The last channel taken may have saved more than was needed: put back what still fits.
        for family in reversed(taken):
            counts[family] += step
            if np.any(pricing.cost(counts) > limits):
                counts[family] -= step
    elif taken:
        counts[taken[-1]] += step

    survivors = np.zeros_like(alive)
    for members, count in zip(ranked, counts, strict=True):
        survivors[members[:count]] = True
    return survivors
