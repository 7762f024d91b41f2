"""The cells whose state is their output: the plain one and the gated recurrent unit."""

from __future__ import annotations

from typing import Any

from slimnet._graph.operation import Tensor
from slimnet._layers.cell import RNNCell, as_activation, as_width, input_width
from slimnet._layers.sweep import Sweep
from slimnet._ops import activations, arithmetic, joining
from slimnet._ops.gru import GruInputs, sequence_gru
from slimnet._ops.matmul import matmul
from slimnet._variables.initializers import Ones, Zeros


def _affine(inputs: Any, state: Any, kernel: Any, bias: Any) -> Tensor:
    return arithmetic.bias_add(matmul(joining.concat([inputs, state], 1), kernel), bias)


class _SimpleCell(RNNCell):
    def __init__(
        self,
        num_units: int,
        activation: Any = None,
        reuse: Any = None,
        name: str | None = None,
        dtype: Any = None,
        *,
        trainable: bool = True,
    ) -> None:
        super().__init__(trainable, name, dtype, reuse)
        self._num_units = as_width("num_units", num_units)
        self._activation = as_activation(activation)

    @property
    def state_size(self) -> int:
        return self._num_units

    @property
    def output_size(self) -> int:
        return self._num_units


class BasicRNNCell(_SimpleCell):
    """A cell whose output and next state are ``activation([inputs, state] @ kernel + bias)``.

    Parameters
    ----------
    num_units : int
    activation : function or str, optional
        The default is tanh.
    reuse : bool, optional
        Whether its variables exist already.
    name, dtype, trainable
        As for `RNNCell`.

    Examples
    --------
    >>> cell = sn.nn.rnn_cell.BasicRNNCell(4)
    >>> output, state = cell(sn.zeros([2, 3]), cell.zero_state(2, sn.float32))
    >>> cell.variables[0]
    <Variable 'basic_rnn_cell/kernel:0' shape=(7, 4) dtype=float32>
    """

    def build(self, inputs_shape: Any) -> None:
        units = self._num_units
        self._kernel = self.add_variable("kernel", [input_width(self, inputs_shape) + units, units])
        self._bias = self.add_variable("bias", [units], initializer=Zeros)

    def call(self, inputs: Any, state: Any) -> tuple[Tensor, Tensor]:
        output = self._activation(_affine(inputs, state, self._kernel, self._bias))
        return output, output


class GRUCell(_SimpleCell):
    """The gated recurrent unit, with the reset gate applied before the candidate's product.

    Under `static_rnn` and `dynamic_rnn`, a layer of it is one op with native kernels, unless its
    activation is not tanh.

    Parameters
    ----------
    num_units : int
    activation : function or str, optional
        That of the candidate. The default is tanh.
    reuse : bool, optional
        Whether its variables exist already.
    kernel_initializer, bias_initializer : optional
        By default the gates' bias starts at 1, and the candidate's at 0.
    name, dtype, trainable
        As for `RNNCell`.

    Examples
    --------
    >>> cell = sn.nn.rnn_cell.GRUCell(4)
    >>> output, state = cell(sn.zeros([2, 3]), cell.zero_state(2, sn.float32))
    >>> [variable.op.name for variable in cell.variables[::2]]
    ['gru_cell/gates/kernel', 'gru_cell/candidate/kernel']
    """

    def __init__(
        self,
        num_units: int,
        activation: Any = None,
        reuse: Any = None,
        kernel_initializer: Any = None,
        bias_initializer: Any = None,
        name: str | None = None,
        dtype: Any = None,
        *,
        trainable: bool = True,
    ) -> None:
        super().__init__(num_units, activation, reuse, name, dtype, trainable=trainable)
        self._kernel_initializer, self._bias_initializer = kernel_initializer, bias_initializer

    def build(self, inputs_shape: Any) -> None:
        rows = input_width(self, inputs_shape) + self._num_units

        def weights(scope: str, width: int, default: Any) -> tuple[Any, Any]:
            of_kernel, of_bias = self._kernel_initializer, self._bias_initializer or default
            return (
                self.add_variable(f"{scope}/kernel", [rows, width], initializer=of_kernel),
                self.add_variable(f"{scope}/bias", [width], initializer=of_bias),
            )

        self._gates = weights("gates", 2 * self._num_units, Ones)
        self._candidate = weights("candidate", self._num_units, Zeros)

    def call(self, inputs: Any, state: Any) -> tuple[Tensor, Tensor]:
        gates = activations.sigmoid(_affine(inputs, state, *self._gates))
        reset, kept = joining.split(gates, 2, 1)
        candidate = self._activation(_affine(inputs, reset * state, *self._candidate))
        output = kept * state + (1 - kept) * candidate
        return output, output

    @property
    def _has_sequence_op(self) -> bool:
        return self._activation is activations.tanh and self._keeps(GRUCell)

    def _sweep(self, x: Tensor, state: Any, sweep: Sweep) -> tuple[Tensor, Any]:
        with self._entered(x, sweep.step_shape(x)):
            # The op has the reset gate second.
            kernel, bias = (
                joining.concat([*joining.split(gates, 2, axis)[::-1], candidate], axis)
                for axis, gates, candidate in zip((1, 0), self._gates, self._candidate, strict=True)
            )
            given = GruInputs(x, state, kernel, bias, lengths=sweep.lengths)
            y, h = sequence_gru(given, time_major=not sweep.time_axis, reverse=sweep.reverse)
            return y, h
