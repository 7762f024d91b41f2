"""Limits on what a network uses, and the cut that meets several of them at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._pruning.pricing import Price, Pricing
from slimnet._pruning.selection import Ceiling, choose

Found = TypeVar("Found")

# The last cut is searched for until it uses this share of a measured limit, or more.
_CLOSE_ENOUGH, _MAX_TRIES = 0.96, 12


class Constraint:
    """A limit on a resource whose price is exact, as that of FLOPs is.

    Attributes
    ----------
    unit : str
        What follows an amount in a message.
    full : float
        What the network uses uncut.
    """

    def __init__(self, pricing: Pricing, price: Price, limit: float, unit: str) -> None:
        self.pricing, self.price, self.limit, self.unit = pricing, price, limit, unit
        self.full = price(pricing.full)

    @property
    def share(self) -> float:
        """How much of the resource may stay."""
        return min(self.limit / self.full, 1) if self.full else 1

    @property
    def least(self) -> float:
        """What the network uses at its smallest widths."""
        return self.used(self.pricing.fewest)

    @property
    def cause_of_least(self) -> str:
        """What follows `least` in a message, if one place sets it."""
        return ""

    def priced(self, alive: Array) -> float:
        """Return the price of the network that keeps these groups."""
        return self.price(self.pricing.counts(alive))

    def used(self, alive: Array) -> float:
        """Return what the network that keeps these groups uses."""
        return self.priced(alive)

    def ceiling(self, progress: float, alive: Array) -> Ceiling:
        """Return the price that is this share of the way to the limit, on a log scale."""
        goal = self.limit if progress == 1 else self.full * self.share**progress
        return Ceiling(self.price, self._price_for(goal, alive))

    def _price_for(self, goal: float, alive: Array) -> float:
        return goal


def remembering(measure: Callable[[Array], Found]) -> Callable[[Array], Found]:
    """Return a function that measures each choice of groups only once."""
    of_bytes = cache(lambda alive: measure(np.frombuffer(alive, bool)))
    return lambda alive: of_bytes(alive.tobytes())


class Measured(Constraint):
    """A limit on a resource that has to be measured, as time has.

    Its price says only which channels to take first. How many to take is settled by measuring the
    network that would be left, for which a `remembering` function is given the groups that stay.
    """

    def __init__(
        self, pricing: Pricing, price: Price, limit: float, unit: str,
        measure: Callable[[Array], float],
    ) -> None:  # fmt: skip
        super().__init__(pricing, price, limit, unit)
        self._measure = measure
        self.full = self.used(np.ones(len(pricing.family), bool))

    def used(self, alive: Array) -> float:
        return self._measure(alive)

    def way_up(self, goal: float, alive: Array) -> float:
        """Return where a goal lies between the smallest network, at 0, and this one, at 1."""
        if (used := self.used(alive)) <= max(goal, self.least):
            return 1
        return max(goal - self.least, 0) / (used - self.least)

    def _price_for(self, goal: float, alive: Array) -> float:
        price, lowest = self.priced(alive), self.priced(self.pricing.fewest)
        return price - (1 - self.way_up(goal, alive)) * (price - lowest)


def cut_towards(
    constraints: Sequence[Constraint], alive: Array, scores: Array, progress: float,
    is_trained: bool = False,
) -> Array:  # fmt: skip
    """Return the groups left by a cut that goes this share of the way to all the limits."""
    pricing, is_last = constraints[0].pricing, progress == 1
    exact = [c.ceiling(progress, alive) for c in constraints if not isinstance(c, Measured)]

    def cut_to(*ceilings: Ceiling) -> Array:
        return choose(pricing, alive, scores, [*exact, *ceilings], is_last, is_trained)

    widest = cut_to()
    measured = [c for c in constraints if isinstance(c, Measured)]
    unmet = [c for c in measured if c.used(widest) > c.limit]
    if not unmet:
        return widest
    if is_last:
        # Where a price misses what holds a measurement up, only a cut everywhere is sure to help.
        for prices in ([c.price for c in measured], [pricing.params] * len(measured)):
            if (found := _searched(measured, prices, widest, cut_to)) is not None:
                return found
        return cut_to(Ceiling(pricing.params, 0))
    chosen = cut_to(*(c.ceiling(progress, alive) for c in unmet))
    # What is cut cannot come back, so only the last cut may pass the limits.
    return chosen if any(c.used(chosen) > c.limit for c in unmet) else widest


def _searched(
    measured: Sequence[Measured], prices: Sequence[Price], widest: Array,
    cut_to: Callable[..., Array],
) -> Array | None:  # fmt: skip
    """Bisect the ceilings on some prices, for the widest network that measures within limits."""
    limits, pricing = np.array([c.limit for c in measured]), measured[0].pricing

    def priced(alive: Array) -> Array:
        return np.array([price(pricing.counts(alive)) for price in prices])

    lowest, whole = priced(pricing.fewest), priced(widest)
    low, high, fitting = lowest, whole, list[Array]()
    amounts = lowest + (whole - lowest) * [c.way_up(c.limit, widest) for c in measured]
    for n_left in reversed(range(_MAX_TRIES)):
        chosen = cut_to(*map(Ceiling, prices, amounts if n_left or fitting else lowest))
        shares = np.array([c.used(chosen) for c in measured]) / limits
        if shares.max() <= 1:
            fitting.append(chosen)
            if shares.min() >= _CLOSE_ENOUGH:
                break
        high = np.where(shares <= 1, high, np.minimum(amounts, priced(chosen)))
        # A ceiling may have been low enough only because another one cut further.
        low = np.where(shares <= 1, amounts, np.where(low < high, low, lowest))
        amounts = (low + high) / 2
    # The limit that forces the cut says which is the widest. Another may have been met all along.
    tightest = np.argsort(limits / [c.used(widest) for c in measured])
    return max(fitting, key=lambda x: tuple(priced(x)[tightest]), default=None)
