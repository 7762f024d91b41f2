"""Translations of recurrent layers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.onnx.read.translation import Translation, computed, stored, translates
from slimnet._deploy.onnx.read.values import Constant, MixesExamplesError, Operand, Value
from slimnet._formats.onnx_file import LSTM_GATES
from slimnet._graph.operation import Tensor
from slimnet._ops import joining, shaping
from slimnet._ops.activations import relu, tanh
from slimnet._ops.arithmetic import bias_add
from slimnet._ops.gru import SequenceGRU
from slimnet._ops.lstm import LstmInputs, sequence_lstm
from slimnet._ops.matmul import matmul

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class _Layer:
    """What each kind of layer does before and after the steps. Its input is ``[T, B, I]``."""

    def __init__(
        self, t: Translation, x: Operand, w: Operand, r: Operand, bias: Operand | None,
        lengths: Operand | None, gates: Sequence[int], direction: str, layout: int,
    ) -> None:  # fmt: skip
        if direction not in _DIRECTIONS:
            raise ValueError(f"there is no direction {direction!r}")
        self.t, self.layout, self.reverses = t, layout, _DIRECTIONS[direction]
        self.x = (computed(x).transposed([1, 0, 2]) if layout else computed(x)).arranged()
        if self.x.rank != 3 or self.x.batch != 1:
            raise MixesExamplesError
        if lengths is not None and set(t.amounts(lengths)) != {self.x.shape[0]}:
            raise ValueError("sequence_lens is not supported")
        self.n_units = r.shape[-1]
        rows = len(self.reverses), len(gates) * self.n_units
        biases = np.zeros((rows[0], 2 * rows[1])) if bias is None else stored(bias).data
        expected = (*rows, self.x.shape[2]), (*rows, self.n_units), (rows[0], 2 * rows[1])
        if (w.shape, r.shape, biases.shape) != expected:
            raise ValueError(f"its weights must have the shapes {expected}")
        order = np.arange(rows[1]).reshape(len(gates), -1)[list(gates)].ravel()
        joined = np.concatenate([stored(w).data, stored(r).data], 2)
        self.kernels: Array = joined[:, order].transpose(0, 2, 1)
        self.biases: Array = biases.reshape(rows[0], 2, -1)[:, :, order]
        self.scope = t.scope(stored(w), shares=False)

    def first_state(self, given: Operand | None, index: int) -> Tensor:
        if given is None:
            return self.t.for_each_example(Constant(np.zeros((1, self.n_units))), 0, self.x.rows)
        if isinstance(given, Value):
            given = given.transposed([1, 0, 2]) if self.layout else given
            if given.batch != 1:
                raise MixesExamplesError
            state: Tensor = given.arranged().tensor[index]
            return state
        states = given.data.swapaxes(0, 1) if self.layout else given.data
        row = Constant(states[index]).for_one_example(0, self.x.n_rows)
        return self.t.for_each_example(given.holding(row), 0, self.x.rows)

    def outputs(self, run: Callable[[int, str], Sequence[Tensor]]) -> list[Value]:
        """Run each direction, given its index and its scope, and join what they give."""
        names = ["/forward", "/backward"] if len(self.reverses) == 2 else [""]
        ys, *states = zip(*(run(i, self.scope + n) for i, n in enumerate(names)), strict=True)

        def joined(parts: Sequence[Tensor], axis: int) -> Tensor:
            return joining.stack(parts, axis) if parts[1:] else shaping.expand_dims(parts[0], axis)

        y = self.x.holding(joined(ys, 2), axes=(0, 2, 1, 3), batch=2, layer=self.scope)
        last = [self.x.holding(joined(s, 1), axes=(1, 0, 2), layer=self.scope) for s in states]
        if self.layout:
            return [y.transposed([2, 0, 1, 3]), *(state.transposed([1, 0, 2]) for state in last)]
        return [y, *last]


def _check_activations(given: Sequence[str], usual: list[str]) -> None:
    if given and [name.lower() for name in given] not in (usual, usual * 2):
        raise ValueError(f"the activations {list(given)} are not supported")


@translates("LSTM")
def _lstm(
    t: Translation, x: Operand, w: Operand, r: Operand, bias: Any = None, lengths: Any = None,
    h: Any = None, c: Any = None, peepholes: Any = None, *, activations: Sequence[str] = (),
    direction: str = "forward", hidden_size: int = 0, input_forget: int = 0, layout: int = 0,
) -> list[Value]:  # fmt: skip
    _check_activations(activations, ["sigmoid", "tanh", "tanh"])
    if input_forget:
        raise ValueError("input_forget is not supported")
    layer = _Layer(t, x, w, r, bias, lengths, LSTM_GATES, direction, layout)

    def run(index: int, scope: str) -> list[Tensor]:
        optional = {}
        if peepholes is not None:
            vectors = zip("iof", np.split(stored(peepholes).data[index], 3), strict=True)
            optional = {
                f"w_{g}": t.weights(f"{scope}/w_{g}_diag", v, peepholes, g) for g, v in vectors
            }
        given = LstmInputs(
            layer.x.tensor, layer.first_state(h, index), layer.first_state(c, index),
            t.weights(f"{scope}/kernel", layer.kernels[index], stored(w)),
            t.weights(f"{scope}/bias", layer.biases[index].sum(0), bias), **optional,
        )  # fmt: skip
        return sequence_lstm(given, name=f"{scope}/LSTM", reverse=layer.reverses[index])

    return layer.outputs(run)


@translates("GRU")
def _gru(
    t: Translation, x: Operand, w: Operand, r: Operand, bias: Any = None, lengths: Any = None,
    first: Any = None, *, activations: Sequence[str] = (), direction: str = "forward",
    hidden_size: int = 0, layout: int = 0, linear_before_reset: int = 0,
) -> list[Value]:  # fmt: skip
    _check_activations(activations, ["sigmoid", "tanh"])
    layer = _Layer(t, x, w, r, bias, lengths, range(3), direction, layout)
    n_units = layer.n_units

    def run(index: int, scope: str) -> Sequence[Tensor]:
        kernel = t.weights(f"{scope}/kernel", layer.kernels[index], stored(w))
        biases, inner_bias = layer.biases[index].astype(np.float64), []
        if linear_before_reset:
            inner = biases[1, 2 * n_units :].copy()
            inner_bias = [t.weights(f"{scope}/candidate_bias", inner, bias, "candidate")]
            biases[1, 2 * n_units :] = 0
        return SequenceGRU.create(
            layer.x.tensor, layer.first_state(first, index), kernel,
            t.weights(f"{scope}/bias", biases.sum(0), bias), *inner_bias,
            name=f"{scope}/GRU", reverse=layer.reverses[index],
        ).outputs  # fmt: skip

    return layer.outputs(run)


@translates("RNN")
def _rnn(
    t: Translation, x: Operand, w: Operand, r: Operand, bias: Any = None, lengths: Any = None,
    first: Any = None, *, activations: Sequence[str] = ("Tanh",), direction: str = "forward",
    hidden_size: int = 0, layout: int = 0,
) -> list[Value]:  # fmt: skip
    is_relu = activations[0].lower() == "relu"
    _check_activations(activations, ["relu" if is_relu else "tanh"])
    layer = _Layer(t, x, w, r, bias, lengths, [0], direction, layout)

    def run(index: int, scope: str) -> Sequence[Tensor]:
        t.reserve(10_000 * operator.index(layer.x.shape[0]))
        kernel = t.weights(f"{scope}/kernel", layer.kernels[index], stored(w))
        offset = t.weights(f"{scope}/bias", layer.biases[index].sum(0), bias)
        steps, h = joining.unstack(layer.x.tensor), layer.first_state(first, index)
        for at in range(len(steps))[:: -1 if layer.reverses[index] else 1]:
            total = bias_add(matmul(joining.concat([steps[at], h], 1), kernel), offset)
            steps[at] = h = relu(total) if is_relu else tanh(total)
        return joining.stack(steps), h

    return layer.outputs(run)
