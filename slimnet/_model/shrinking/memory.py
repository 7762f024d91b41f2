"""Budgets of flash and RAM: each cut is laid out as its C file would be."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from slimnet._base.dtypes import Array
from slimnet._deploy.c.footprint import Footprint, footprint
from slimnet._model.budget import Budget, as_count
from slimnet._model.memory import Memory, memory_of
from slimnet._model.state import State
from slimnet._pruning.constraints import Measured, remembering
from slimnet._pruning.peak import Peak
from slimnet._pruning.pricing import Price, Pricing
from slimnet._pruning.surgery import Surgery


class Bytes(Measured):
    """A limit on one field of `Memory`, by the layout of what the groups that stay leave."""

    def __init__(
        self, pricing: Pricing, price: Price, limit: float, field: str,
        lay_out: Callable[[Array], Footprint],
    ) -> None:  # fmt: skip
        self._lay_out, self._field, self._surplus = lay_out, field, 0
        unit = f"bytes of {'RAM' if field == 'ram' else field}"
        super().__init__(pricing, price, limit, unit, lambda alive: getattr(lay_out(alive), field))

    @property
    def cause_of_least(self) -> str:
        if self._field != "ram":
            return ""
        found = self._lay_out(self.pricing.fewest)
        held = ", ".join(f"{n:,} of {name}" for name, n in found.alive.items())
        return f", at {found.layer}, which needs {held}"

    def used(self, alive: Array) -> float:
        return super().used(alive) + self._surplus

    def is_met_by(self, alive: Array, result: Memory) -> bool:
        """Tell whether a result fits, and count in from now on what it needs beyond its layout.

        Only calibration can tell that an end must stay floats.
        """
        real = getattr(result, self._field)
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

    @remembering
    def lay_out(alive: Array) -> Footprint:
        cut = state.after(Surgery(pricing.channels, alive))
        return footprint(cut.network, cut.values, cut.interface, quantize=quantize)

    if budget.flash is not None:
        yield Bytes(pricing, pricing.params, budget.flash, "flash", lay_out)
    if budget.ram is not None:
        yield Bytes(pricing, Peak(pricing, quantize), budget.ram, "ram", lay_out)
