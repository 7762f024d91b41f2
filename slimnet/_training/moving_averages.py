"""Running averages of variables and tensors."""

from __future__ import annotations

from typing import Any

from slimnet._graph.graph import GraphKeys
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import get_collection, name_scope
from slimnet._ops import arithmetic, sources
from slimnet._training.slots import create_filled_slot, create_slot
from slimnet._training.variable_lists import flat_variables, stored_name
from slimnet._training.wide import as_float64
from slimnet._variables.moving_average import assign_moving_average
from slimnet._variables.variable import Variable, global_variables, trainable_variables


class ExponentialMovingAverage:
    """Keeps ``average = decay * average + (1 - decay) * value`` for variables or tensors.

    Parameters
    ----------
    decay : float or scalar Tensor
    num_updates : int or scalar Tensor, optional
        Caps the decay at ``(1 + num_updates) / (10 + num_updates)``.
    zero_debias : bool
        The average of a tensor starts at zero; this divides that pull out.
    name : str
        Ends the names of the averages.

    Examples
    --------
    >>> x = sn.Variable(0.0)
    >>> averages = sn.train.ExponentialMovingAverage(0.75)
    >>> update = averages.apply([x])
    >>> with sn.Session() as session:
    ...     session.run(sn.global_variables_initializer())
    ...     x.load(8.0)
    ...     session.run(update)
    ...     print(session.run(averages.average(x)))
    2.0
    """

    def __init__(
        self,
        decay: Any,
        num_updates: Any = None,
        zero_debias: bool = False,
        name: str = "ExponentialMovingAverage",
    ) -> None:
        self._decay, self._num_updates, self._zero_debias = decay, num_updates, zero_debias
        self._name = name
        self._averages: dict[Variable | Tensor, Variable] = {}

    @property
    def name(self) -> str:
        """What the names of the averages end in."""
        return self._name

    def apply(self, var_list: Any = None) -> Operation:
        """Create the op that updates the averages of `var_list`, or of the trainable variables."""
        values = flat_variables(trainable_variables() if var_list is None else var_list)
        for value in values:
            if not isinstance(value, Variable | Tensor) or not value.dtype.is_floating:
                raise TypeError(f"only float variables and tensors are averaged, not {value!r:.80}")
            if value not in self._averages:
                self._averages[value] = self._create_average(value)
        with name_scope(self._name, values=values) as scope:
            decay = self._decay
            if self._num_updates is not None:
                count = as_float64(self._num_updates)
                decay = arithmetic.minimum(as_float64(decay), (1 + count) / (10 + count))
            updates = [
                assign_moving_average(
                    self._averages[x], x, decay, self._zero_debias and isinstance(x, Tensor)
                )
                for x in values
            ]
            return sources.group(*updates, name=scope)

    def _create_average(self, value: Variable | Tensor) -> Variable:
        if isinstance(value, Tensor):
            return create_filled_slot(value, self._name, 0)
        value.graph.add_to_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, value)
        return create_slot(value, self._name, value.initialized_value)

    def average(self, var: Variable | Tensor) -> Variable | None:
        """Return the variable that holds an average, or None before `apply`."""
        return self._averages.get(var)

    def average_name(self, var: Variable | Tensor) -> str:
        """Return the name of an average in checkpoints, even in a graph without it."""
        if var in self._averages:
            return stored_name(self._averages[var])
        return f"{stored_name(var) if isinstance(var, Variable) else var.op.name}/{self._name}"

    def variables_to_restore(self, moving_avg_variables: Any = None) -> dict[str, Any]:
        """Return a `Saver`'s ``var_list`` that restores variables from their averages.

        `moving_avg_variables` says which; the default is the trainable variables and those of
        ``GraphKeys.MOVING_AVERAGE_VARIABLES``. Other global variables are restored as they are.
        """
        if moving_avg_variables is None:
            others = get_collection(GraphKeys.MOVING_AVERAGE_VARIABLES)
            moving_avg_variables = trainable_variables() + others
        names = {x: self.average_name(x) for x in flat_variables(moving_avg_variables)}
        taken = set(names.values())
        plain = {x: stored_name(x) for x in global_variables() if stored_name(x) not in taken}
        groups: dict[str, list[Variable]] = {}
        for variable, name in (plain | names).items():
            groups.setdefault(name, []).append(variable)
        return {name: group if group[1:] else group[0] for name, group in groups.items()}
