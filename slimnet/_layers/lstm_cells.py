"""The LSTM cells. They compute the same, and differ in their options and their variables."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from slimnet._graph.operation import Tensor
from slimnet._layers.cell import RNNCell, as_activation, as_width, input_width
from slimnet._layers.sweep import Sweep
from slimnet._ops import activations, joining, shaping
from slimnet._ops.lstm import LstmInputs, lstm_step, sequence_lstm
from slimnet._variables.initializers import Zeros
from slimnet._variables.partitioned import fixed_size_partitioner


class LSTMStateTuple(NamedTuple):
    """An LSTM's state: the cells' contents `c`, and the last output `h`.

    Examples
    --------
    >>> sn.nn.rnn_cell.LSTMCell(8, num_proj=3).state_size
    LSTMStateTuple(c=8, h=3)
    """

    c: Any
    h: Any

    @property
    def dtype(self) -> Any:
        """The type that both have."""
        if self.c.dtype != self.h.dtype:
            raise TypeError(f"Inconsistent internal state: {self.c.dtype} vs {self.h.dtype}")
        return self.c.dtype


def _as_bound(name: str, value: float | None) -> float:
    if value is not None and not value >= 0:
        raise ValueError(f"{name} cannot be negative, but is {value}")
    return math.inf if value is None else float(value)


def _shards(count: int | None) -> Any:
    return None if count is None else fixed_size_partitioner(count)


class LSTMCell(RNNCell):
    """Long short-term memory, with optional peepholes, projection and clips.

    Under `static_rnn` and `dynamic_rnn`, a layer of it is one op with native kernels, unless its
    activation is not tanh.

    Parameters
    ----------
    num_units : int
    use_peepholes : bool
        Whether each unit's gates see its contents.
    cell_clip : float, optional
        The greatest magnitude of the contents.
    initializer : optional
        For all variables but the bias, which starts at zero.
    num_proj : int, optional
        The width of a linear projection of the output, which the next step sees too.
    proj_clip : float, optional
        The greatest magnitude of the projected output.
    num_unit_shards, num_proj_shards : int, optional
        The number of parts that the kernel and the projection are stored in.
    forget_bias : float
        Added to the forget gate at each step. It is not part of the bias variable.
    state_is_tuple : bool
        Whether the state is an `LSTMStateTuple`, or `c` and `h` side by side in one tensor.
    activation : function or str, optional
        The default is tanh.
    reuse : bool, optional
        Whether its variables exist already.
    name, dtype, trainable
        As for `RNNCell`.

    Examples
    --------
    >>> cell = sn.nn.rnn_cell.LSTMCell(8, num_proj=3)
    >>> outputs, state = sn.nn.dynamic_rnn(cell, sn.zeros([2, 10, 5]), dtype=sn.float32)
    >>> outputs.shape, state.c.shape
    (TensorShape([2, 10, 3]), TensorShape([2, 8]))
    >>> [variable.op.name for variable in cell.variables]
    ['rnn/lstm_cell/kernel', 'rnn/lstm_cell/bias', 'rnn/lstm_cell/projection/kernel']
    """

    def __init__(
        self,
        num_units: int,
        use_peepholes: bool = False,
        cell_clip: float | None = None,
        initializer: Any = None,
        num_proj: int | None = None,
        proj_clip: float | None = None,
        num_unit_shards: int | None = None,
        num_proj_shards: int | None = None,
        forget_bias: float = 1.0,
        state_is_tuple: bool = True,
        activation: Any = None,
        reuse: Any = None,
        name: str | None = None,
        dtype: Any = None,
        *,
        trainable: bool = True,
    ) -> None:
        super().__init__(trainable, name, dtype, reuse)
        if num_proj is None and not (proj_clip is None and num_proj_shards is None):
            raise ValueError("proj_clip and num_proj_shards need a projection; give num_proj")
        self._num_units = as_width("num_units", num_units)
        self._num_proj = None if num_proj is None else as_width("num_proj", num_proj)
        self._use_peepholes, self._state_is_tuple = use_peepholes, state_is_tuple
        self._initializer, self._activation = initializer, as_activation(activation)
        self._unit_shards, self._proj_shards = _shards(num_unit_shards), _shards(num_proj_shards)
        self._settings: dict[str, Any] = {
            "forget_bias": float(forget_bias),
            "cell_clip": _as_bound("cell_clip", cell_clip),
            "proj_clip": _as_bound("proj_clip", proj_clip),
        }

    @property
    def output_size(self) -> int:
        return self._num_proj or self._num_units

    @property
    def state_size(self) -> Any:
        sizes = LSTMStateTuple(self._num_units, self.output_size)
        return sizes if self._state_is_tuple else sum(sizes)

    def _weight(self, name: str, shape: list[int], partitioner: Any = None) -> Any:
        return self.add_variable(
            name, shape, initializer=self._initializer, partitioner=partitioner
        )

    def _add_peepholes(self) -> None:
        gates = "fio" if self._use_peepholes else ""
        self._peepholes = {f"w_{g}": self._weight(f"w_{g}_diag", [self._num_units]) for g in gates}

    def build(self, inputs_shape: Any) -> None:
        units, rows = self._num_units, input_width(self, inputs_shape) + self.output_size
        self._kernel = self._weight("kernel", [rows, 4 * units], self._unit_shards)
        self._bias = self.add_variable("bias", [4 * units], initializer=Zeros)
        self._add_peepholes()
        self._proj_kernel = self._num_proj and self._weight(
            "projection/kernel", [units, self._num_proj], self._proj_shards
        )

    def _matrices(self) -> tuple[Any, Any, Any]:
        """Return the kernel, the bias and the projection, as the sequence op takes them."""
        return self._kernel, self._bias, self._proj_kernel

    def _operands(self, x: Tensor, state: Any) -> LstmInputs:
        if not self._state_is_tuple:
            state = joining.split(state, [self._num_units, self.output_size], 1)
        if not isinstance(state, list | tuple) or len(state) != 2:
            raise ValueError(f"the state of {self.name} is a pair (c, h), not {state!r:.200}")
        (c, h), (kernel, bias, projection) = state, self._matrices()
        return LstmInputs(x, h, c, kernel, bias, projection=projection, **self._peepholes)

    def _state(self, h: Tensor, c: Tensor) -> Any:
        return LSTMStateTuple(c, h) if self._state_is_tuple else joining.concat([c, h], 1)

    def call(self, inputs: Any, state: Any) -> tuple[Tensor, Any]:
        given = self._operands(inputs, state)
        h, c = lstm_step(given, activation=self._activation, **self._settings)
        return h, self._state(h, c)

    @property
    def _has_sequence_op(self) -> bool:
        return self._activation is activations.tanh and self._keeps(LSTMCell)

    def _sweep(self, x: Tensor, state: Any, sweep: Sweep) -> tuple[Tensor, Any]:
        with self._entered(x, sweep.step_shape(x)):
            given = self._operands(x, state)._replace(lengths=sweep.lengths)
            y, h, c = sequence_lstm(
                given, time_major=not sweep.time_axis, reverse=sweep.reverse, **self._settings
            )
            return y, self._state(h, c)


class BasicLSTMCell(LSTMCell):
    """An `LSTMCell` with no peepholes, projection or clips.

    Parameters
    ----------
    num_units, forget_bias, state_is_tuple, activation, reuse, name, dtype, trainable
        As for `LSTMCell`.

    Examples
    --------
    >>> cell = sn.nn.rnn_cell.BasicLSTMCell(4)
    >>> output, state = cell(sn.zeros([2, 3]), cell.zero_state(2, sn.float32))
    >>> cell.variables[0]
    <Variable 'basic_lstm_cell/kernel:0' shape=(7, 16) dtype=float32>
    """

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        state_is_tuple: bool = True,
        activation: Any = None,
        reuse: Any = None,
        name: str | None = None,
        dtype: Any = None,
        *,
        trainable: bool = True,
    ) -> None:
        super().__init__(
            num_units, forget_bias=forget_bias, state_is_tuple=state_is_tuple,
            activation=activation, reuse=reuse, name=name, dtype=dtype, trainable=trainable,
        )  # fmt: skip


class TFLiteLSTMCell(LSTMCell):
    """An `LSTMCell` that keeps a variable for each gate, laid out as TFLite lays them out.

    It is for checkpoints and code that use these variables. Any LSTM cell converts to TFLite.

    Parameters
    ----------
    num_units, use_peepholes, cell_clip, initializer, num_proj, proj_clip, forget_bias, ...
        As for `LSTMCell`.

    Examples
    --------
    >>> cell = TFLiteLSTMCell(4, name="rnn1")
    >>> output, state = cell(sn.zeros([2, 3]), cell.zero_state(2, sn.float32))
    >>> cell.variables[0]
    <Variable 'rnn1/input_to_input_w:0' shape=(4, 3) dtype=float32>
    """

    def build(self, inputs_shape: Any) -> None:
        units, gates = self._num_units, ("input", "forget", "cell", "output")
        widths = {"input": input_width(self, inputs_shape), "cell": self.output_size}
        self._gate_weights = {
            (source, gate): self._weight(f"{source}_to_{gate}_w", [units, width], self._unit_shards)
            for source, width in widths.items()
            for gate in gates
        }
        self._gate_biases = {
            gate: self.add_variable(f"{gate}_bias", [units], initializer=Zeros) for gate in gates
        }
        self._add_peepholes()
        self._proj_kernel = self._num_proj and self._weight(
            "projection/kernel", [self._num_proj, units], self._proj_shards
        )

    def _matrices(self) -> tuple[Any, Any, Any]:
        gates = "input", "cell", "forget", "output"
        halves = [
            joining.concat([self._gate_weights[source, gate] for gate in gates], 0)
            for source in ("input", "cell")
        ]
        return (
            shaping.transpose(joining.concat(halves, 1)),
            joining.concat([self._gate_biases[gate] for gate in gates], 0),
            self._num_proj and shaping.transpose(self._proj_kernel),
        )
