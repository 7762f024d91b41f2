"""A GRU layer over a whole sequence. It is one op, so that an exporter can write one node."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import DType
from slimnet._graph.autodiff import gradients
from slimnet._graph.channel_flow import Flow
from slimnet._graph.layer_form import LayerForm
from slimnet._graph.op_def import Gradients, OpDef, Shapes, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import activations, joining, shaping, sources
from slimnet._ops.families import known_sizes
from slimnet._ops.matmul import matmul


class SequenceGRU(OpDef):
    """T steps of a GRU of U units, on B examples with I inputs. All sizes but B must be known.

    With ``W, R = split(kernel, [I, U])``, whose columns are those of z, r and n, each step does::

        z, r = sigmoid(x[t] @ W + bias + h @ R)
        n = tanh(x[t] @ W + bias + (r * h) @ R)                     without `inner_bias`
        n = tanh(x[t] @ W + bias + r * (h @ R + inner_bias))        with it
        h = y[t] = z * h + (1 - z) * n

    `x` is [T, B, I], `h` is [B, U], `kernel` is [I + U, 3U], `bias` is [3U] and `inner_bias` is
    [U]. The outputs are `y` and the last `h`. With ``reverse`` the steps run from the last to the
    first, and each `y[t]` stays at its `t`.
    """

    inputs = "x:T h:T kernel:T bias:T inner_bias:T*"
    attrs = {"reverse": False}

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype] * 2

    def infer(self, op: Operation) -> Shapes:
        x, h, *weights = op.inputs
        (n_steps, batch, n_inputs), (_, n_units) = ranked(x, 3), ranked(h, 2)
        if not (n_steps and n_inputs and n_units):
            raise ValueError("the numbers of steps, inputs and units must be known, and not 0")
        wanted = [(n_inputs + n_units, 3 * n_units), (3 * n_units,), (n_units,)]
        if [tensor.sizes for tensor in weights] != wanted[: len(weights)]:
            raise ValueError(f"its weights must have the shapes {wanted}")
        state: Any = shapes.merge(h.sizes, (batch, n_units))
        return [(n_steps, *state), state]

    def _unrolled(self, op: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
        x, h, kernel, bias, *inner_bias = inputs
        (n_steps, _, n_inputs), n_units = known_sizes(x), known_sizes(h)[1]
        by_x, by_h = joining.split(kernel, [n_inputs, n_units])
        to_gates, to_candidate = joining.split(by_h, [2 * n_units, n_units], 1)
        driven = matmul(shaping.reshape(x, [-1, n_inputs]), by_x) + bias
        steps = joining.unstack(shaping.reshape(driven, [n_steps, -1, 3 * n_units]))
        for t in range(n_steps)[:: -1 if op.attrs["reverse"] else 1]:
            gates, candidate = joining.split(steps[t], [2 * n_units, n_units], 1)
            update, reset = joining.split(activations.sigmoid(gates + matmul(h, to_gates)), 2, 1)
            if inner_bias:
                candidate += reset * (matmul(h, to_candidate) + inner_bias[0])
            else:
                candidate += matmul(reset * h, to_candidate)
            candidate = activations.tanh(candidate)
            steps[t] = h = candidate + update * (h - candidate)
        return [joining.stack(steps), h]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        with name_scope(op.name + "/"):
            return self._unrolled(op, op.inputs)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        # This builds the steps again, and a plan keeps one of the two.
        copies = [sources.identity(x) for x in op.inputs]
        outputs = self._unrolled(op, copies)
        return gradients(outputs, copies, sources.or_zeros(op, grads), stop_gradients=copies)

    def channels(self, op: Operation, flow: Flow) -> None:
        (x, first, kernel, bias, *inner_bias), (y, h) = op.inputs, op.outputs
        for sequence in (x, y):
            flow.pin(sequence, 0, 1)
        for state in (first, h):
            flow.pin(state, 0)
        for tensor in (first, y, *inner_bias):
            flow.tie_axes(h, -1, tensor, -1)
        units = flow.elements(h, -1)
        flow.tie(np.concatenate([flow.elements(x, -1), units]), flow.elements(kernel, 0))
        flow.tie(np.tile(units, 3), flow.elements(kernel, 1))
        flow.tie_axes(kernel, 1, bias, 0)

    def layer_forms(self, op: Operation) -> Sequence[LayerForm]:
        return [LayerForm("recurrent", 0, 2, reads=0, writes=1, bias=3)]

    def flops(self, op: Operation) -> int:
        x, _, kernel = op.inputs[:3]
        return 2 * math.prod(known_sizes(x)[:2]) * math.prod(known_sizes(kernel))
