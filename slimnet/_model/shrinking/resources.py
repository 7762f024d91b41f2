"""Turns each limit of a `Budget` into a constraint on the cuts."""

from __future__ import annotations

from slimnet._model.budget import Budget, limits_of
from slimnet._model.shrinking.memory import memory_constraints
from slimnet._model.shrinking.timing import latency_constraint
from slimnet._model.state import State
from slimnet._pruning.constraints import Constraint
from slimnet._pruning.pricing import Pricing


def constraints_of(
    budget: Budget, state: State, pricing: Pricing, quantize: bool
) -> list[Constraint]:
    """Return the constraints. Raise ValueError if no cut can meet one."""
    flops, params = limits_of(budget, pricing.cost(pricing.full))
    constraints = [
        Constraint(pricing, pricing.flops, flops, "FLOPs"),
        Constraint(pricing, pricing.params, params, "parameters"),
    ]
    if budget.latency is not None and budget.latency < 1:
        constraints.append(latency_constraint(state, pricing, float(budget.latency)))
    constraints += memory_constraints(budget, state, pricing, quantize)
    for each in constraints:
        check_reachable(each)
    return constraints


def check_reachable(constraint: Constraint) -> None:
    """Raise ValueError if a limit is below what the smallest widths use."""
    if constraint.limit >= constraint.least:
        return
    channels, unit = constraint.pricing.channels, constraint.unit
    fixed = ((name, channels.why_fixed(name)) for name in channels.layers)
    notes = "".join(f"\n  {name}: {why}" for name, why in fixed if why)
    limit, least = (
        f"{x:.0f}" if x >= 100 else f"{x:.3g}" for x in (constraint.limit, constraint.least)
    )
    raise ValueError(
        f"the budget allows {limit} {unit}, but the least that this network can cost, at its "
        f"smallest widths, is {least} {unit}{constraint.cause_of_least}. "
        f"What cannot be cut:{notes:.2000}"
    )
