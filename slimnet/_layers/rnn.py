"""Running a recurrent cell over sequences, in one direction or in both."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from slimnet._base import dtypes, nest, shapes
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Tensor
from slimnet._layers.cell_wrappers import check_is_cell
from slimnet._layers.sweep import Sweep, has_sequence_op, stacked, unstacked
from slimnet._ops import joining, logic, shaping
from slimnet._variables.scope import variable_scope


def _as_tensors(value: Any) -> Any:
    """Convert a nest of tensors or arrays. A nested list of numbers is one tensor."""
    if all(isinstance(leaf, int | float) for leaf in nest.flatten(value)):
        return convert_to_tensor(value)
    return nest.map_leaves(convert_to_tensor, value)


def _batch_size(inputs: Any, axis: int, least_rank: int) -> Any:
    """Return the batch size: a number if some input tells it, and otherwise a tensor."""
    leaves = nest.flatten(inputs)
    for x in leaves:
        if x.sizes is not None and len(x.sizes) < least_rank:
            raise ValueError(f"the inputs must have at least {least_rank} axes, but one is {x!r}")
    known = {x.sizes[axis] for x in leaves if x.sizes is not None} - {None}
    if len(known) > 1:
        raise ValueError(f"the inputs have different batch sizes: {sorted(known)}")
    return known.pop() if known else shaping.shape(leaves[0])[axis]


def _lengths(sequence_length: Any, batch_size: Any) -> Tensor | None:
    if sequence_length is None:
        return None
    lengths = convert_to_tensor(sequence_length, name="sequence_length")
    wanted = (None if isinstance(batch_size, Tensor) else batch_size,)
    if not shapes.compatible(lengths.sizes, wanted):
        raise ValueError(
            f"sequence_length must be a vector of the batch size, {shapes.describe(wanted)}, "
            f"but has the shape {lengths.shape}"
        )
    # One length for a whole batch must be an error in a run too, and would be broadcast.
    return shaping.reshape(logic.cast(lengths, dtypes.int32), [batch_size], "sequence_length")


def _first_state(cell: Any, initial_state: Any, batch_size: Any, dtype: Any) -> Any:
    if initial_state is None:
        if dtype is None:
            raise ValueError("If no initial_state is provided, dtype must be specified")
        return cell.zero_state(batch_size, dtypes.as_dtype(dtype))
    if not isinstance(cell.state_size, list | tuple | dict):
        return convert_to_tensor(initial_state)
    return nest.map_leaves(convert_to_tensor, initial_state)


def _static(
    cell: Any, inputs: Any, state: Any, dtype: Any, lengths: Any, scope: Any, reverse: bool = False
) -> tuple[list[Any], Any]:
    check_is_cell("cell", cell)
    if not isinstance(inputs, list | tuple):
        raise TypeError(f"inputs must be a list with a tensor for each step, not {inputs!r:.80}")
    if not inputs:
        raise ValueError("inputs must not be empty")
    with variable_scope(scope or "rnn", values=nest.flatten((inputs, state))):
        steps = [_as_tensors(step) for step in inputs]
        batch_size = _batch_size(steps, 0, least_rank=1)
        state = _first_state(cell, state, batch_size, dtype)
        sweep = Sweep(_lengths(lengths, batch_size), reverse, unrolls=True)
        if not (has_sequence_op(cell) and isinstance(steps[0], Operand)):
            return sweep.unroll(cell, steps, state)
        outputs, state = sweep.run(cell, stacked(steps), state)
        return unstacked(outputs), state


def _dynamic(
    cell: Any, inputs: Any, state: Any, dtype: Any, lengths: Any, scope: Any, time_major: bool,
    reverse: bool = False,
) -> tuple[Any, Any]:  # fmt: skip
    check_is_cell("cell", cell)
    with variable_scope(scope or "rnn", values=nest.flatten((inputs, state))):
        inputs = _as_tensors(inputs)
        batch_size = _batch_size(inputs, 1 if time_major else 0, least_rank=2)
        state = _first_state(cell, state, batch_size, dtype)
        time_axis = 0 if time_major else 1
        return Sweep(_lengths(lengths, batch_size), reverse, False, time_axis).run(
            cell, inputs, state
        )


def static_rnn(
    cell: Any,
    inputs: Sequence[Any],
    initial_state: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[list[Any], Any]:
    """Run a cell over a list of steps.

    Each LSTM or GRU layer becomes one op. Any other cell is called once for each step.

    Parameters
    ----------
    cell : RNNCell
    inputs : list of Tensor
        Each is ``[batch, features]``, or a nest of tensors that the cell takes.
    initial_state : optional
        In the structure of ``cell.state_size``. The default is zeros.
    dtype : DType, optional
        That of the state. Needed without `initial_state`.
    sequence_length : vector of int, optional
        From this step on, an example's output is zero and its state stays as it is.
    scope : str or VariableScope, optional
        The default is ``"rnn"``.

    Returns
    -------
    outputs : list of Tensor
    state
        The state after each example's last step.

    Examples
    --------
    >>> steps = sn.unstack(sn.placeholder(sn.float32, [None, 28, 5]), axis=1)
    >>> outputs, state = sn.nn.static_rnn(sn.nn.rnn_cell.LSTMCell(8), steps, dtype=sn.float32)
    >>> len(outputs), outputs[-1].shape
    (28, TensorShape([None, 8]))
    """
    return _static(cell, inputs, initial_state, dtype, sequence_length, scope)


def dynamic_rnn(
    cell: Any,
    inputs: Any,
    sequence_length: Any = None,
    initial_state: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[Any, Any]:
    """Run a cell over a tensor of sequences, whose length may differ from run to run.

    Each LSTM or GRU layer becomes one op. Any other cell is called once, and its ops are repeated.

    Parameters
    ----------
    cell : RNNCell
    inputs : Tensor
        ``[batch, time, features]``, or a nest of tensors that the cell takes.
    sequence_length, initial_state, dtype, scope
        As for `static_rnn`, which gives the variables the same names.
    parallel_iterations, swap_memory
        Hints that cannot change a result here. They are ignored.
    time_major : bool
        Whether the inputs and the outputs are ``[time, batch, features]``.

    Returns
    -------
    outputs : Tensor
    state
        The state after each example's last step.

    Examples
    --------
    >>> x = sn.placeholder(sn.float32, [None, None, 5])
    >>> outputs, state = sn.nn.dynamic_rnn(sn.nn.rnn_cell.GRUCell(8), x, dtype=sn.float32)
    >>> outputs.shape, state.shape
    (TensorShape([None, None, 8]), TensorShape([None, 8]))
    """
    return _dynamic(cell, inputs, initial_state, dtype, sequence_length, scope, time_major)


def static_bidirectional_rnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Sequence[Any],
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    sequence_length: Any = None,
    scope: Any = None,
) -> tuple[list[Any], Any, Any]:
    """Run one cell forwards over a list of steps, and one backwards from each example's end.

    Parameters
    ----------
    cell_fw, cell_bw : RNNCell
    inputs, initial_state_fw, initial_state_bw, dtype, sequence_length
        As for `static_rnn`.
    scope : str or VariableScope, optional
        The default is ``"bidirectional_rnn"``, with ``"fw"`` and ``"bw"`` inside.

    Returns
    -------
    outputs : list of Tensor
        At each step, the two cells' outputs side by side.
    state_fw, state_bw

    Examples
    --------
    >>> cells = sn.nn.rnn_cell.LSTMCell(8), sn.nn.rnn_cell.LSTMCell(4)
    >>> steps = [sn.zeros([2, 5])] * 10
    >>> outputs, _, _ = sn.nn.static_bidirectional_rnn(*cells, steps, dtype=sn.float32)
    >>> outputs[0].shape
    TensorShape([2, 12])
    """
    with variable_scope(scope or "bidirectional_rnn", values=nest.flatten(inputs)):
        forth, state_fw = _static(cell_fw, inputs, initial_state_fw, dtype, sequence_length, "fw")
        back, state_bw = _static(
            cell_bw, inputs, initial_state_bw, dtype, sequence_length, "bw", reverse=True
        )
        pairs = zip(nest.flatten(forth), nest.flatten(back), strict=True)
        joined = nest.pack_like(forth, [joining.concat(pair, -1) for pair in pairs])
        return joined, state_fw, state_bw


def bidirectional_dynamic_rnn(
    cell_fw: Any,
    cell_bw: Any,
    inputs: Any,
    sequence_length: Any = None,
    initial_state_fw: Any = None,
    initial_state_bw: Any = None,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    swap_memory: bool = False,
    time_major: bool = False,
    scope: Any = None,
) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """Run one cell forwards over sequences, and one backwards from each example's end.

    Parameters
    ----------
    cell_fw, cell_bw : RNNCell
    inputs, sequence_length, initial_state_fw, initial_state_bw, dtype, time_major
        As for `dynamic_rnn`.
    parallel_iterations, swap_memory
        Hints that cannot change a result here. They are ignored.
    scope : str or VariableScope, optional
        The default is ``"bidirectional_rnn"``, with ``"fw"`` and ``"bw"`` inside.

    Returns
    -------
    (outputs_fw, outputs_bw), (state_fw, state_bw)
        Both outputs are in the order of the inputs.

    Examples
    --------
    >>> cells = sn.nn.rnn_cell.LSTMCell(8), sn.nn.rnn_cell.LSTMCell(4)
    >>> outputs, _ = sn.nn.bidirectional_dynamic_rnn(*cells, sn.zeros([2, 10, 5]), dtype=sn.float32)
    >>> sn.concat(outputs, 2).shape
    TensorShape([2, 10, 12])
    """
    common = dtype, sequence_length
    with variable_scope(scope or "bidirectional_rnn", values=nest.flatten(inputs)):
        forth = _dynamic(cell_fw, inputs, initial_state_fw, *common, "fw", time_major)
        back = _dynamic(cell_bw, inputs, initial_state_bw, *common, "bw", time_major, reverse=True)
    return (forth[0], back[0]), (forth[1], back[1])
