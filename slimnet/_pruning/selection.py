"""Chooses the channels to cut: those with the least score for the cost that they save."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._pruning.pricing import Price, Pricing

# The last cut looks for another ending, so many times at most, while it uses less of its limit.
_CLOSE_ENOUGH = 0.97
_MAX_ENDINGS = 8
# Each pixel is a sample to learn from, so a layer with many soon makes up for a cut. Between
# endings, and within this range, its loss falls with this power of their number.
_PIXELS, _HEALING = (64, 1024), 1 / 3
# A layer that passes on fewer numbers than this for each example is a bottleneck.
_BOTTLENECK = 64
# So is a trained layer of fewer channels, whatever its pixels, unless there is a way around it.
_NARROW = 16
# The powers to which the total scores of residual blocks count, and of a trained network's other
# layers: training makes up for the rest.
_TRUST, _TRUST_IF_TRAINED = 2 / 3, 1 / 2


class Ceiling(NamedTuple):
    """The most that a price may come to."""

    price: Price
    amount: float

    def use(self, counts: Array) -> float:
        """Return the share of the amount that so many groups of each family take."""
        return max(self.price(counts), 1) / max(self.amount, 1)


def _exceeded(ceilings: Sequence[Ceiling], counts: Array) -> list[Ceiling]:
    return [each for each in ceilings if each.price(counts) > each.amount]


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


def _scarcity(n_channels: int, pixels: float, narrow: int) -> Array:
    """Return how much more a family's first, second ... channel counts for being one of few.

    What a bottleneck drops, no later layer gets back, and gradients do not show this.
    """
    return np.maximum(max(_BOTTLENECK / pixels, narrow) / np.arange(1, n_channels + 1), 1)


def _layer_factors(pricing: Pricing, totals: Array) -> Iterator[tuple[int, float]]:
    """Yield a factor for the shares of each family, by how much the outputs depend on it."""
    scored = [x for x in np.flatnonzero(totals > 0).tolist() if x not in pricing.blocks]
    logs = np.log(totals[scored])
    for family, log in zip(scored, logs, strict=True):
        yield family, np.exp(_TRUST_IF_TRAINED * (log - logs.mean()))


def _block_factors(pricing: Pricing, totals: Array, counts: Array) -> Iterator[tuple[int, float]]:
    """Yield a factor for the shares of each family that a residual block has or adds to.

    Such layers work side by side, so one may wither, and their scores can be compared.
    """
    blocks = [families for block, families in pricing.blocks.items() if counts[block]]
    inner = [x for x in {x for each in blocks for x in each.inner} if totals[x] > 0]
    typical = np.exp(np.log(totals[inner]).mean()) if inner else 0
    for family in inner:
        yield family, (totals[family] / typical) ** _TRUST
    # What the blocks add to counts for no more layers than they are.
    for family, n_blocks in Counter(x for each in blocks for x in each.stream if inner).items():
        yield family, min(totals[family] / typical, n_blocks) ** _TRUST


def _loss(pricing: Pricing, shares: list[Array], family: int, counts: Array, left: int) -> float:
    """Return the sum of the shares that go if a family falls from its count to so many."""
    if family not in pricing.blocks or left == counts[family]:
        return float(shares[family][left : counts[family]].sum())
    within = pricing.blocks[family].made
    return sum(float(shares[x][: counts[x]].sum()) for x in within) if within else _BOTTLENECK


def _descend(
    pricing: Pricing, shares: list[Array], counts: Array, least: Array, ceilings: Sequence[Ceiling]
) -> tuple[Array, list[int]]:
    """Lower counts until they are under the ceilings; also return each family that gave."""
    counts, below = counts.copy(), pricing.below

    def next_loss(family: int) -> float:
        """Return the mean over the groups of the next step down, as a price is that of one."""
        if counts[family] <= least[family]:
            return np.inf
        left = below(family, counts[family])
        return _loss(pricing, shares, family, counts, left) / int(counts[family] - left)

    losses = np.array([next_loss(family) for family in range(len(counts))])
    taken: list[int] = []
    while over := _exceeded(ceilings, counts):
        prices = np.sum([each.price.slopes(counts) / max(each.amount, 1) for each in over], 0)
        ratios = np.divide(losses, prices, out=np.full(len(prices), np.inf), where=prices > 0)
        if not np.isfinite(ratios).any():
            break
        family = int(ratios.argmin())
        counts[family] = below(family, counts[family])
        for each in (family, *(x for x, block in pricing.blocks.items() if family in block.made)):
            losses[each] = next_loss(each)
        taken.append(family)
    return counts, taken


def _land(
    pricing: Pricing, shares: list[Array], start: Array, ceilings: Sequence[Ceiling]
) -> Array:
    """Return the counts that lose the least, of some endings that are under the ceilings."""
    least, endings = pricing.least.copy(), []
    for _ in range(_MAX_ENDINGS):
        counts, taken = _descend(pricing, shares, start, least, ceilings)
        if not taken or _exceeded(ceilings, counts):
            break
        # The last channel taken may save more than was needed. The next try must do without it,
        # and this one puts back what still fits.
        least[taken[-1]] = pricing.above(taken[-1], counts[taken[-1]])
        for family in reversed(taken):
            wider = counts.copy()
            wider[family] = pricing.above(family, counts[family])
            counts = counts if _exceeded(ceilings, wider) else wider
        endings.append(counts)
        if max(each.use(counts) for each in ceilings) >= _CLOSE_ENOUGH:
            break
    if not endings:
        return counts

    def lost(ending: Array) -> float:
        losses = [_loss(pricing, shares, x, start, left) for x, left in enumerate(ending)]
        return float(np.sum(losses / pricing.pixels.clip(*_PIXELS) ** _HEALING))

    return min(endings, key=lost)


def choose(
    pricing: Pricing, alive: Array, scores: Array, ceilings: Sequence[Ceiling], is_last: bool,
    is_trained: bool = False,
) -> Array:  # fmt: skip
    """Return which groups stay alive after a cut towards some ceilings.

    The last cut ends under them. Any other stops short of them, so that a costly channel
    cannot take the network far below what the last cut could have kept.
    """
    narrow = _NARROW if is_trained else 1
    groups = np.flatnonzero(alive)
    groups = groups[np.lexsort((-scores[groups], pricing.family[groups]))]
    counts = pricing.counts(alive)
    ranked = np.split(groups, np.cumsum(counts))[:-1]
    shares = [
        _shares(scores[members]) * _scarcity(len(members), pixels, 1 if is_bypassed else narrow)
        for members, pixels, is_bypassed in zip(
            ranked, pricing.pixels, pricing.is_bypassed, strict=True
        )
    ]
    totals = np.bincount(pricing.family, scores * alive)
    factors = list(_block_factors(pricing, totals, counts))
    if is_trained:
        in_blocks = {family for family, _ in factors}
        factors += [each for each in _layer_factors(pricing, totals) if each[0] not in in_blocks]
    for family, factor in factors:
        shares[family] *= factor
    counts = np.maximum(
        [pricing.below(family, n + 1) for family, n in enumerate(counts)], pricing.least
    )
    ceilings = _exceeded(ceilings, counts)
    if is_last:
        counts = _land(pricing, shares, counts, ceilings)
    else:
        counts, taken = _descend(pricing, shares, counts, pricing.least, ceilings)
        for family in taken[-1:]:
            counts[family] = pricing.above(family, counts[family])

    survivors = np.zeros_like(alive)
    for members, count in zip(ranked, counts, strict=True):
        survivors[members[:count]] = True
    return survivors
