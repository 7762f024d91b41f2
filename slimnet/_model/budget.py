"""How small a model must become."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real

from slimnet._pruning.costs import Cost


@dataclass(frozen=True)
class Budget:
    """The most that a shrunk model may cost. All the limits that are given hold.

    Parameters
    ----------
    flops, params : float, optional
        A value up to 1 is a fraction of the model's present `Model.cost`. Above 1 it is a count.
    latency : float, optional
        A fraction of the time that `Model.predict` now takes for one example. It is measured on
        this machine, so the widths can vary from run to run.
    flash, ram : float, optional
        A fraction of the model's present `Model.memory`, or a count of bytes. They hold for the
        result, and so in int8 if that is quantized.

    Examples
    --------
    >>> sn.Budget(flops=0.25, params=10_000)
    Budget(flops=0.25, params=10000, latency=None, flash=None, ram=None)
    """

    flops: float | None = None
    params: float | None = None
    latency: float | None = None
    flash: float | None = None
    ram: float | None = None

    def __post_init__(self) -> None:
        if all(value is None for value in vars(self).values()):
            raise ValueError("a Budget needs `flops`, `params`, `latency`, `flash` or `ram`")
        for name, value in vars(self).items():
            if value is None:
                continue
            if isinstance(value, bool) or not isinstance(value, Real):
                raise TypeError(f"Budget: `{name}` must be a number, not {value!r:.80}")
            if not 0 < float(value) < math.inf:
                raise ValueError(f"Budget: `{name}` must be positive and finite, not {value}")
        if self.latency is not None and self.latency > 1:
            raise ValueError(f"Budget: `latency` is a fraction up to 1, not {self.latency}")


def as_count(value: float, present: int) -> int:
    """Return a limit, which may be a fraction of what is used now, as a count."""
    return math.floor(float(value) * present if value <= 1 else value)


def limits_of(budget: Budget, present: Cost) -> Cost:
    """Return a budget as counts, none above what the model costs now."""

    def limit(value: float | None, now: int) -> int:
        return now if value is None else min(now, as_count(value, now))

    return Cost(limit(budget.flops, present.flops), limit(budget.params, present.params))
