"""The update that moves a variable a little toward a value."""

from __future__ import annotations

from typing import Any

from slimnet._graph.op_def import contains_operand
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import logic, state
from slimnet._ops.updates import ApplyGradientDescent
from slimnet._variables.initializers import Zeros
from slimnet._variables.scope import get_variable, no_regularizer, variable_scope
from slimnet._variables.variable import Variable


def assign_moving_average(
    variable: Variable, value: Any, decay: Any, zero_debias: bool = True, name: str | None = None
) -> Tensor:
    """Set a variable to ``decay * variable + (1 - decay) * value``, and return its new value.

    With `zero_debias`, two more variables keep an average that starts at zero and a count of its
    updates, and `variable` gets that average with the pull toward zero divided out.
    """
    with name_scope(name, "AssignMovingAvg", [variable]) as scope:
        if contains_operand(decay):
            decay = logic.cast(decay, variable.dtype)
        if not zero_debias:
            # A step of descent toward the value is one pass, and the sum is TensorFlow's.
            return ApplyGradientDescent.write(variable, 1 - decay, variable - value, name=scope)
        biased, count = _debiasing_variables(variable)
        average = assign_moving_average(biased, value, decay, zero_debias=False)
        weight = 1 - decay ** count.assign_add(1.0)
        return state.assign(variable, average / weight, name=scope)


def _debiasing_variables(variable: Variable) -> list[Variable]:
    with variable_scope(variable.op.name, initializer=Zeros(), regularizer=no_regularizer) as scope:
        # Each update has a pair of its own, even where the average itself is shared.
        scope.reuse, scope.partitioner = False, None
        taken = {other.op.name for other in scope.global_variables()}
        n_pairs = sum(f"{scope.name}/local_step" in name for name in taken)
        suffix = f"_{n_pairs}" if n_pairs else ""
        return [
            get_variable(name + suffix, shape, variable.dtype, trainable=False)
            for name, shape in (("biased", variable.shape), ("local_step", []))
        ]
