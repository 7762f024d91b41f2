"""Turns each limit of a `Budget` into a constraint on the cuts."""

from __future__ import annotations

from slimnet._model.budget import Budget, limits_of
from slimnet._model.shrinking.timing import latency_constraint
from slimnet._model.state import State
from slimnet._pruning.constraints import Constraint
from slimnet._pruning.pricing import Pricing


def constraints_of(budget: Budget, state: State, pricing: Pricing) -> list[Constraint]:
    """Return the constraints. Raise ValueError if no cut can meet one."""
    flops, params = limits_of(budget, pricing.cost(pricing.full))
    constraints = [
        Constraint(pricing, pricing.flops, flops, "FLOPs"),
        Constraint(pricing, pricing.params, params, "parameters"),
    ]
    if budget.latency is not None and budget.latency < 1:
        constraints.append(latency_constraint(state, pricing, float(budget.latency)))
    for each in constraints:
        if each.limit < each.least:
            channels = pricing.channels
            fixed = ((name, channels.why_fixed(name)) for name in channels.layers)
            notes = "".join(f"\n  {name}: {why}" for name, why in fixed if why)
            limit, least = (
                f"{x:.0f}" if x >= 100 else f"{x:.3g}" for x in (each.limit, each.least)
            )
            raise ValueError(
                f"the budget allows {limit} {each.unit}, but the least that this network can cost, "
                f"at its smallest widths, is {least} {each.unit}. What cannot be cut:{notes:.2000}"
            )
    return constraints
