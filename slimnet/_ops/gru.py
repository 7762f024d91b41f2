"""A GRU layer over a whole sequence, as one op."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import DType
from slimnet._base.gru_arrays import GruGradients, GruSteps
from slimnet._graph.channel_flow import Flow
from slimnet._graph.layer_form import LayerForm
from slimnet._graph.op_def import Gradients, Shapes, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import activations, joining, logic, reductions, shaping, sources
from slimnet._ops.arithmetic import bias_add
from slimnet._ops.composite import Composite, CompositeGrad
from slimnet._ops.families import known_sizes, layout_is_known
from slimnet._ops.gru_steps import GruBackward, GruForward
from slimnet._ops.matmul import matmul
from slimnet._ops.recurrence import as_rows, named_sizes, swap_time, without_padding
from slimnet._ops.scan_tracing import scan


class GruInputs(NamedTuple):
    """The inputs of a `SequenceGRU`, with None for those that it lacks."""

    x: Any
    h: Any
    kernel: Any
    bias: Any
    inner_bias: Any = None
    lengths: Any = None

    @classmethod
    def of(cls, inputs: Sequence[Tensor]) -> GruInputs:
        """Name an op's inputs. Their types tell the optional ones apart."""
        optional = list(inputs[4:])
        lengths = optional.pop() if optional and not optional[-1].dtype.is_floating else None
        if len(optional) > 1:
            raise ValueError("after its bias it takes only an inner bias and the lengths")
        return cls(*inputs[:4], *optional)._replace(lengths=lengths)

    @property
    def optional(self) -> list[Any]:
        """The optional inputs that are present, in order."""
        return [value for value in self[4:] if value is not None]


def _affine(parts: Sequence[Tensor], kernel: Tensor, bias: Tensor) -> Tensor:
    return bias_add(matmul(joining.concat(parts, 1), kernel), bias)


def _blocks(given: GruInputs) -> list[Tensor]:
    """Return the weights from the input to the gates and the candidate, then from the state."""
    n_inputs, n_gates = known_sizes(given.x)[2], 2 * known_sizes(given.h)[1]
    halves = slice(n_inputs), slice(n_inputs, None)
    return [given.kernel[at, to] for at in halves for to in (slice(n_gates), slice(n_gates, None))]


def _forward(op: Operation, given: GruInputs) -> GruSteps:
    """Build the forward pass. The gradient builds it again, and a plan keeps one of the two."""
    x, blocks, n_units = swap_time(op, given.x), _blocks(given), known_sizes(given.h)[1]
    biases = joining.split(given.bias, [2 * n_units, n_units])
    driven = [
        shaping.reshape(matmul(as_rows(x), weights) + bias, known_sizes(x)[:2] + known_sizes(bias))
        for weights, bias in zip(blocks, biases, strict=False)
    ]
    inputs = *driven, given.h, *blocks[2:], *given.optional
    return GruSteps(*GruForward.create(*inputs, reverse=op.attrs["reverse"]).outputs)


class SequenceGRU(Composite):
    """T steps of a GRU of U units, on B examples with I inputs.

    With ``W, R = split(kernel, [I, U])``, whose columns are those of z, r and n, each step does::

        z, r = sigmoid(x[t] @ W + bias + h @ R)
        n = tanh(x[t] @ W + bias + (r * h) @ R)                     without `inner_bias`
        n = tanh(x[t] @ W + bias + r * (h @ R + inner_bias))        with it
        h = y[t] = z * h + (1 - z) * n

    `x` is [T, B, I] if ``time_major``, else [B, T, I]. `h` is [B, U], `kernel` is [I + U, 3U],
    `bias` is [3U] and `inner_bias` is [U]. From step ``lengths[b]`` on, y is 0 and the state stays.

    The outputs are `y`, laid out like `x`, and the last `h`. With ``reverse`` the steps run from
    the last to the first, and each `y[t]` stays at its `t`.
    """

    inputs = "x:T h:T kernel:T bias:T optional:any*"
    attrs = {"reverse": False, "time_major": True}

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype] * 2

    def infer(self, op: Operation) -> Shapes:
        steps = "T B" if op.attrs["time_major"] else "B T"
        layouts = GruInputs(f"{steps} I", "B U", "K G", "G", "U", "B")
        found = named_sizes(GruInputs.of(op.inputs), layouts, n_gates=3)
        return [tuple(map(found.get, layout.split())) for layout in (f"{steps} U", "B U")]

    def spelled_out(self, op: Operation, *inputs: Tensor) -> Sequence[Tensor]:
        given = GruInputs.of(inputs)
        x, n_units = swap_time(op, given.x), given.kernel.shape[1] and given.kernel.shape[1] // 3
        n_units = n_units or shaping.shape(given.kernel)[1] // 3
        n_gates, masks = 2 * n_units, []
        to_gates, to_candidate = given.kernel[:, :n_gates], given.kernel[:, n_gates:]
        for_gates, for_candidate = given.bias[:n_gates], given.bias[n_gates:]
        if given.lengths is not None:
            times = shaping.expand_dims(sources.arange(shaping.shape(x)[0]), 1)
            masks = [shaping.expand_dims(times < given.lengths, 2)]
            x = logic.where_v2(masks[0], x, 0)

        def step(slices: list[Tensor], carries: list[Tensor]) -> tuple[list[Any], list[Any]]:
            (x, *taken), (h,) = slices, carries
            z, r = joining.split(activations.sigmoid(_affine([x, h], to_gates, for_gates)), 2, 1)
            if given.inner_bias is None:
                sums = _affine([x, r * h], to_candidate, for_candidate)
            else:
                sums = _affine([x], to_candidate[:-n_units], for_candidate)
                sums += r * _affine([h], to_candidate[-n_units:], given.inner_bias)
            y = z * h + (1 - z) * activations.tanh(sums)
            if taken:
                return [logic.where_v2(taken[0], y, 0)], [logic.where_v2(taken[0], y, h)]
            return [y], [y]

        (y,), (h,) = scan(step, [x, *masks], [given.h], op.attrs["reverse"])
        return [swap_time(op, y), h]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        forward = _forward(op, GruInputs.of(op.inputs))
        return [swap_time(op, forward.y), forward.last_h]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return SequenceGRUGrad.create(*sources.or_zeros(op, grads), *op.inputs, **op.attrs).outputs

    def channels(self, op: Operation, flow: Flow) -> None:
        given, (y, h) = GruInputs.of(op.inputs), op.outputs
        if not layout_is_known(op) or any(ranked(x)[-1] is None for x in given[:4]):
            return super().channels(op, flow)
        for sequence in (given.x, y):
            flow.pin(sequence, 0, 1)
        for tensor in (given.h, h, given.lengths):
            if tensor is not None:
                flow.pin(tensor, 0)
        for tensor in (given.h, y, given.inner_bias):
            if tensor is not None:
                flow.tie_axes(h, -1, tensor, -1)
        units = flow.elements(h, -1)
        read = np.concatenate([flow.elements(given.x, -1), units])
        flow.tie(read, flow.elements(given.kernel, 0))
        flow.tie(np.tile(units, 3), flow.elements(given.kernel, 1))
        return flow.tie_axes(given.kernel, 1, given.bias, 0)

    def layer_forms(self, op: Operation) -> Sequence[LayerForm]:
        return [LayerForm("recurrent", 0, 2, reads=0, writes=1, bias=3)]

    def flops(self, op: Operation) -> int:
        x, _, kernel = op.inputs[:3]
        return 2 * math.prod(known_sizes(x)[:2]) * math.prod(known_sizes(kernel))


class SequenceGRUGrad(CompositeGrad):
    """From the gradients of a `SequenceGRU`'s outputs, and its inputs, to those of its inputs."""

    inputs = "by_y:T by_h:T " + SequenceGRU.inputs
    attrs = SequenceGRU.attrs
    forward, n_grads = SequenceGRU(), 2

    def n_sources(self, op: Operation) -> int:
        return sum(x.dtype.is_floating for x in op.inputs[2:])

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        (by_y, by_h), given = op.inputs[:2], GruInputs.of(op.inputs[2:])
        x, blocks, forward = swap_time(op, given.x), _blocks(given), _forward(op, given)
        backward = GruGradients(*GruBackward.create(
            *forward[:4], swap_time(op, by_y), by_h, *blocks[2:], *given.optional,
            reverse=op.attrs["reverse"],
        ).outputs)  # fmt: skip
        by_gates, by_candidate, by_recalled = map(as_rows, backward[:3])
        read, earlier_h = as_rows(without_padding(x, given.lengths)), as_rows(forward.earlier_h)
        products = [(read, by_gates), (read, by_candidate), (earlier_h, by_gates)]
        resets_last = given.inner_bias is not None
        products += [
            (earlier_h, by_recalled) if resets_last else (as_rows(forward.recalled), by_candidate)
        ]
        parts = [matmul(a, b, True) for a, b in products]
        by_kernel = joining.concat([joining.concat(parts[:2], 1), joining.concat(parts[2:], 1)], 0)
        by_x = matmul(by_gates, blocks[0], transpose_b=True)
        by_x += matmul(by_candidate, blocks[1], transpose_b=True)
        sums = [reductions.reduce_sum(grad, 0) for grad in (by_gates, by_candidate, by_recalled)]
        return [
            swap_time(op, shaping.reshape(by_x, x.sizes)), backward.by_h, by_kernel,
            joining.concat(sums[:2], 0), *sums[2:] * resets_last,
        ]  # fmt: skip


def sequence_gru(
    given: GruInputs, *, time_major: bool = True, reverse: bool = False, name: str | None = None
) -> list[Tensor]:
    """Add a `SequenceGRU`, and return its outputs."""
    attrs = {"time_major": bool(time_major), "reverse": bool(reverse)}
    return SequenceGRU.create(*given[:4], *given.optional, name=name, **attrs).outputs[:]
