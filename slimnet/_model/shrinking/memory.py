"""Budgets of flash and RAM: each cut is laid out as its C file would be."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.c.footprint import Footprint, footprint
from slimnet._model.budget import Budget, as_count
from slimnet._model.memory import memory_of
from slimnet._model.state import State
from slimnet._pruning.constraints import Measured
from slimnet._pruning.peak import Peak
from slimnet._pruning.pricing import Price, Pricing
from slimnet._pruning.surgery import Surgery


class _Layouts:
    """Lays out what cuts leave of a network of floats, as it is or in int8."""

    def __init__(self, state: State, pricing: Pricing, quantize: bool) -> None:
        self._state, self.pricing, self._quantize = state, pricing, quantize
        self._of_bytes = lru_cache(None)(self._of_bytes_anew)

    def _of_bytes_anew(self, alive: bytes) -> Footprint:
        cut = self._state.after(Surgery(self.pricing.channels, np.frombuffer(alive, bool)))
        return footprint(cut.network, cut.values, cut.interface, quantize=self._quantize)

    def of(self, alive: Array) -> Footprint:
        return self._of_bytes(alive.tobytes())


class Bytes(Measured):
    """A limit on one field of `Memory`."""

    def __init__(self, layouts: _Layouts, field: str, price: Price, limit: float) -> None:
        self._layouts, self._field, self._surplus = layouts, field, 0
        unit = f"bytes of {'RAM' if field == 'ram' else field}"
        super().__init__(
            layouts.pricing, price, limit, unit, lambda alive: getattr(layouts.of(alive), field)
        )

    @property
    def cause_of_least(self) -> str:
        if self._field != "ram":
            return ""
        found = self._layouts.of(self.pricing.fewest)
        held = ", ".join(f"{n:,} of {name}" for name, n in found.alive.items())
        return f", at {found.layer}, which needs {held}"

    def used(self, alive: Array) -> float:
        return super().used(alive) + self._surplus

    def is_met_by(self, alive: Array, result: State) -> bool:
        """Tell whether a result fits, and count in from now on what it needs beyond its layout.

        Only calibration can tell that an end must stay floats.
        """
        real = getattr(memory_of(result), self._field)
        self._surplus = max(real - super().used(alive), 0)
        return bool(real <= self.limit)


def in_bytes(budget: Budget, state: State) -> Budget:
    """Return a budget whose fractions of a model's memory have become counts."""
    if budget.flash is None and budget.ram is None:
        return budget
    counts: dict[str, Any] = {
        # A count of 1 would be read as a fraction again.
        field: max(as_count(value, present), 2)
        for field, present in memory_of(state)._asdict().items()
        if (value := getattr(budget, field)) is not None
    }
    return replace(budget, **counts)


def memory_constraints(
    budget: Budget, state: State, pricing: Pricing, quantize: bool
) -> Iterator[Bytes]:
    """Yield the limits of a budget that is `in_bytes`."""
    layouts = _Layouts(state, pricing, quantize)
    if budget.flash is not None:
        yield Bytes(layouts, "flash", pricing.params, budget.flash)
    if budget.ram is not None:
        yield Bytes(layouts, "ram", Peak(pricing, quantize), budget.ram)
