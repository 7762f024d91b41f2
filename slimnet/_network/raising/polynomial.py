"""Sums of products of symbols, in which all spellings of one formula come out the same."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

Monomial = frozenset[tuple[Hashable, int]]
"""Each symbol with its power."""

_ONE: Monomial = frozenset()


class Polynomial:
    """A coefficient for each monomial."""

    def __init__(self, terms: Iterable[tuple[Monomial, float]] = ()) -> None:
        totals: defaultdict[Monomial, float] = defaultdict(float)
        for monomial, coefficient in terms:
            totals[monomial] += coefficient
        self.terms = {monomial: total for monomial, total in totals.items() if total}

    @classmethod
    def number(cls, value: float) -> Polynomial:
        return cls([(_ONE, value)])

    @classmethod
    def symbol(cls, name: Hashable, power: int = 1) -> Polynomial:
        return cls([(frozenset([(name, power)]), 1.0)])

    @property
    def constant(self) -> float:
        return self.terms.get(_ONE, 0.0)

    @property
    def symbols(self) -> set[Hashable]:
        return {name for monomial in self.terms for name, _ in monomial}

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial([*self.terms.items(), *other.terms.items()])

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other * Polynomial.number(-1)

    def __mul__(self, other: Polynomial) -> Polynomial:
        return Polynomial(
            (_product(first, second), a * b)
            for first, a in self.terms.items()
            for second, b in other.terms.items()
        )

    def inverse(self) -> Polynomial | None:
        """Return one over it, if it is a single term."""
        if len(self.terms) != 1:
            return None
        ((monomial, coefficient),) = self.terms.items()
        return Polynomial([(frozenset((name, -n) for name, n in monomial), 1 / coefficient)])

    def is_close(self, other: Polynomial, tolerance: float = 0.0) -> bool:
        """Tell whether two have the same terms, with coefficients as close as this share."""
        return self.terms.keys() == other.terms.keys() and all(
            math.isclose(coefficient, other.terms[monomial], rel_tol=tolerance)
            for monomial, coefficient in self.terms.items()
        )


def _product(first: Monomial, second: Monomial) -> Monomial:
    powers = Counter(dict(first))
    powers.update(dict(second))
    return frozenset(pair for pair in powers.items() if pair[1])


OPERATIONS = {"AddV2": Polynomial.__add__, "Sub": Polynomial.__sub__, "Mul": Polynomial.__mul__}
"""By the `kind` of op."""
