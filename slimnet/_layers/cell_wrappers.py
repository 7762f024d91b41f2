"""Cells that are made of other cells. Where they can, they run layer by layer."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

from slimnet._base import nest
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import get_default_graph
from slimnet._layers.cell import RNNCell, sizes_of
from slimnet._layers.lstm_cells import LSTMStateTuple
from slimnet._layers.sweep import Sweep, has_sequence_op
from slimnet._ops import joining, random, sources
from slimnet._variables.scope import variable_scope


def check_is_cell(name: str, cell: Any) -> None:
    """Raise TypeError unless something can serve as a cell."""
    needs = ("state_size", "output_size", "__call__")
    missing = [need for need in needs if not (hasattr(type(cell), need) or hasattr(cell, need))]
    if missing or isinstance(cell, type):
        lacks = f"has no {missing[0]}" if missing else "is a class"
        raise TypeError(f"{name} must be an RNNCell, but {cell!r:.80} {lacks}")


class MultiRNNCell(RNNCell):
    """A stack of cells, each of which reads the output of the one before.

    Parameters
    ----------
    cells : list of RNNCell
        One cell that stands twice shares its variables.
    state_is_tuple : bool
        Whether the state is a tuple of the cells' states, or those side by side in one tensor.

    Examples
    --------
    >>> cells = sn.nn.rnn_cell
    >>> stack = cells.MultiRNNCell([cells.LSTMCell(8), cells.GRUCell(4)])
    >>> stack.state_size, stack.output_size
    ((LSTMStateTuple(c=8, h=8), 4), 4)
    """

    def __init__(self, cells: Sequence[Any], state_is_tuple: bool = True) -> None:
        super().__init__()
        if not isinstance(cells, list | tuple):
            raise TypeError(f"cells must be a list or tuple, not {cells!r:.80}")
        if not cells:
            raise ValueError("Must specify at least one cell for MultiRNNCell.")
        for index, cell in enumerate(cells):
            check_is_cell(f"cells[{index}]", cell)
            if not state_is_tuple and isinstance(cell.state_size, list | tuple):
                raise ValueError(f"cells[{index}] has a tuple for its state; set state_is_tuple")
        self._cells, self._state_is_tuple = list(cells), state_is_tuple

    @property
    def state_size(self) -> Any:
        sizes = tuple(cell.state_size for cell in self._cells)
        return sizes if self._state_is_tuple else sum(sizes)

    @property
    def output_size(self) -> Any:
        return self._cells[-1].output_size

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        return self._joined([cell.zero_state(batch_size, dtype) for cell in self._cells])

    def _joined(self, states: list[Any]) -> Any:
        return tuple(states) if self._state_is_tuple else joining.concat(states, 1)

    def _through(self, run: Callable[..., Any], x: Any, state: Any) -> tuple[Any, Any]:
        if not self._state_is_tuple:
            state = joining.split(state, [cell.state_size for cell in self._cells], 1)
        if not isinstance(state, list | tuple) or len(state) != len(self._cells):
            raise ValueError(
                f"Expected state to be a tuple of length {len(self._cells)}, not {state!r:.200}"
            )
        states = list(state)
        for index, cell in enumerate(self._cells):
            with variable_scope(f"cell_{index}"):
                x, states[index] = run(cell, x, states[index])
        return x, self._joined(states)

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        return self._through(lambda cell, *given: cell(*given), inputs, state)

    @property
    def _has_sequence_op(self) -> bool:
        return any(map(has_sequence_op, self._cells)) and self._keeps(MultiRNNCell)

    def _sweep(self, x: Tensor, state: Any, sweep: Sweep) -> tuple[Any, Any]:
        with self._entered(x, sweep.step_shape(x)):
            return self._through(sweep.run, x, state)


class _Wrapper(RNNCell):
    """A cell that adds no scope and no variables to the one within it."""

    def __init__(self, cell: Any) -> None:
        super().__init__()
        check_is_cell("cell", cell)
        self.wrapped_cell = cell

    @property
    def state_size(self) -> Any:
        return self.wrapped_cell.state_size

    @property
    def output_size(self) -> Any:
        return self.wrapped_cell.output_size

    @property
    def variables(self) -> list[Any]:
        return list(self.wrapped_cell.variables)

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        return self.wrapped_cell.zero_state(batch_size, dtype)

    def _step(self, inputs: Any, state: Any, scope: Any) -> Any:
        return self.wrapped_cell(inputs, state, **({} if scope is None else {"scope": scope}))


class ResidualWrapper(_Wrapper):
    """Adds a cell's inputs to its outputs.

    Parameters
    ----------
    cell : RNNCell
    residual_fn : function, optional
        From one step's inputs and outputs to the result, in place of their sum.

    Examples
    --------
    >>> cell = sn.nn.rnn_cell.ResidualWrapper(sn.nn.rnn_cell.LSTMCell(5))
    >>> sn.nn.dynamic_rnn(cell, sn.zeros([2, 10, 5]), dtype=sn.float32)[0].shape
    TensorShape([2, 10, 5])
    """

    def __init__(self, cell: Any, residual_fn: Callable[[Any, Any], Any] | None = None) -> None:
        super().__init__(cell)
        self._residual_fn = residual_fn or _sum_of_like

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> tuple[Any, Any]:
        outputs, state = self._step(inputs, state, scope)
        return self._residual_fn(inputs, outputs), state

    @property
    def _has_sequence_op(self) -> bool:
        is_sum = self._residual_fn is _sum_of_like
        return is_sum and has_sequence_op(self.wrapped_cell) and self._keeps(ResidualWrapper)

    def _sweep(self, x: Tensor, state: Any, sweep: Sweep) -> tuple[Any, Any]:
        outputs, state = sweep.run(self.wrapped_cell, x, state)
        return _sum_of_like(sweep.zeroed(x), outputs), state


def _sum_of_like(inputs: Any, outputs: Any) -> Any:
    pairs = list(zip(nest.flatten(inputs), nest.flatten(outputs), strict=True))
    for x, y in pairs:
        if not x.shape.is_compatible_with(y.shape):
            raise ValueError(
                f"ResidualWrapper cannot add inputs of {x.shape} to outputs of {y.shape}"
            )
    return nest.pack_like(outputs, [x + y for x, y in pairs])


def _spares_contents(state: Any) -> Any:
    return LSTMStateTuple(c=False, h=True) if isinstance(state, LSTMStateTuple) else True


class DropoutWrapper(_Wrapper):
    """Applies dropout to a cell's inputs, outputs or state. `Model.predict` leaves it out.

    Parameters
    ----------
    cell : RNNCell
    input_keep_prob, output_keep_prob, state_keep_prob : float or scalar Tensor
        The chances to keep an element. An LSTM's `c` is never dropped.
    variational_recurrent : bool
        Whether one run drops the same elements at every step, and in every example.
    input_size : int, optional
        Needed for variational dropout of the inputs.
    dtype : DType, optional
        Needed for variational dropout.
    seed : int, optional
    dropout_state_filter_visitor : function, optional
        Given the state, and then each part of a nest for which it gives True, it says whether to
        drop there: with a boolean, or with booleans in the structure of that part.

    Examples
    --------
    >>> cell = sn.nn.rnn_cell.DropoutWrapper(sn.nn.rnn_cell.LSTMCell(50), output_keep_prob=0.5)
    >>> outputs, _ = sn.nn.dynamic_rnn(cell, sn.ones([20, 10, 5]), dtype=sn.float32)
    >>> with sn.Session() as session:
    ...     session.run(sn.global_variables_initializer())
    ...     print(np.mean(session.run(outputs) == 0).round(1))
    0.5
    """

    def __init__(
        self,
        cell: Any,
        input_keep_prob: Any = 1.0,
        output_keep_prob: Any = 1.0,
        state_keep_prob: Any = 1.0,
        variational_recurrent: bool = False,
        input_size: Any = None,
        dtype: Any = None,
        seed: int | None = None,
        dropout_state_filter_visitor: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__(cell)
        self._seed, self._filter = seed, dropout_state_filter_visitor or _spares_contents
        chances = {"input": input_keep_prob, "output": output_keep_prob, "state": state_keep_prob}
        self._chances = {}
        for place, keep in chances.items():
            if isinstance(keep, numbers.Real) and not 0 < float(keep) <= 1:
                raise ValueError(f"{place}_keep_prob must be above 0 and at most 1, not {keep}")
            if not isinstance(keep, numbers.Real) or keep != 1:
                self._chances[place] = keep
        self._masks = self._fixed_masks(input_size, dtype) if variational_recurrent else None

    def _fixed_masks(self, input_size: Any, dtype: Any) -> dict[str, list[Tensor]]:
        if dtype is None or (input_size is None and "input" in self._chances):
            raise ValueError(
                "variational_recurrent needs dtype, and input_size too if it drops inputs"
            )
        sizes = {"input": input_size, "output": self.output_size, "state": self.state_size}
        return {
            place: [
                self._dropout(sources.ones([1, *sizes_of(size)], dtype), place)
                for size in nest.flatten(sizes[place])
            ]
            for place in self._chances
        }

    def _dropout(self, x: Any, place: str) -> Tensor:
        # Ops with one seed would drop the same elements at every step.
        seed = None if self._seed is None else (self._seed << 20) + get_default_graph().version
        return random.dropout(x, self._chances[place], seed=seed)

    def _chosen(self, state: Any) -> list[bool]:
        """Return for each tensor of a state whether the filter lets it be dropped."""
        verdict, is_nest = self._filter(state), isinstance(state, list | tuple | dict)
        if not is_nest or verdict is False:
            return [bool(verdict)] * len(nest.flatten(state))
        parts = list(state.values() if isinstance(state, dict) else state)
        flags = [True] * len(parts) if verdict is True else nest.flatten(verdict)
        pairs = zip(flags, parts, strict=True)
        return [bool(flag) and inner for flag, part in pairs for inner in self._chosen(part)]

    def _dropped(self, value: Any, place: str) -> Any:
        if place not in self._chances:
            return value
        leaves = [convert_to_tensor(leaf) for leaf in nest.flatten(value)]
        for index, chosen in enumerate(self._chosen(value) if place == "state" else leaves):
            if chosen is not False:
                x, masks = leaves[index], self._masks
                leaves[index] = (
                    self._dropout(x, place) if masks is None else x * masks[place][index]
                )
        return nest.pack_like(value, leaves)

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> tuple[Any, Any]:
        outputs, state = self._step(self._dropped(inputs, "input"), state, scope)
        return self._dropped(outputs, "output"), self._dropped(state, "state")

    @property
    def _has_sequence_op(self) -> bool:
        spares_state = "state" not in self._chances
        return spares_state and has_sequence_op(self.wrapped_cell) and self._keeps(DropoutWrapper)

    def _sweep(self, x: Tensor, state: Any, sweep: Sweep) -> tuple[Any, Any]:
        outputs, state = sweep.run(self.wrapped_cell, self._dropped(x, "input"), state)
        return self._dropped(outputs, "output"), state
