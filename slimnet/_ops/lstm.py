"""An LSTM layer over a whole sequence, as one op."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import DType
from slimnet._base.recurrence import Backward, Forward
from slimnet._graph.channel_flow import Flow
from slimnet._graph.layer_form import LayerForm
from slimnet._graph.op_def import Gradients, OpDef, Shapes, ranked
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import activations, arithmetic, joining, logic, reductions, shaping, sources
from slimnet._ops.families import known_sizes, layout_is_known
from slimnet._ops.lstm_steps import (
    OPTIONAL_INPUTS,
    SETTINGS,
    LstmBackward,
    LstmForward,
    optional_names,
)
from slimnet._ops.matmul import matmul
from slimnet._ops.recurrence import as_rows, named_sizes, swap_time, without_padding

_N_REQUIRED = 5


class LstmInputs(NamedTuple):
    """The inputs of a `SequenceLSTM`, with None for those that it lacks."""

    x: Any
    h: Any
    c: Any
    kernel: Any
    bias: Any
    w_i: Any = None
    w_f: Any = None
    w_o: Any = None
    projection: Any = None
    projection_bias: Any = None
    lengths: Any = None

    @classmethod
    def of(cls, op: Operation, values: Sequence[Any] | None = None) -> LstmInputs:
        """Name an op's inputs, or `values` that stand for them."""
        values = op.inputs if values is None else values
        names = [*cls._fields[:_N_REQUIRED], *optional_names(op)]
        if len(values) != len(names):
            raise ValueError(f"its attributes call for {len(names)} inputs, not {len(values)}")
        return cls(**dict(zip(names, values, strict=True)))

    @property
    def optional(self) -> list[Any]:
        """The optional inputs that are present, in order."""
        return [value for value in self[_N_REQUIRED:] if value is not None]


def _checked_sizes(op: Operation, given: LstmInputs) -> dict[str, int]:
    """Return those of the sizes T, B, I, U and P that are known, or say which input is wrong."""
    if not (op.attrs["cell_clip"] >= 0 and op.attrs["proj_clip"] >= 0):
        raise ValueError("cell_clip and proj_clip cannot be negative")
    has_clip = op.attrs["proj_clip"] < math.inf
    if given.projection is None and (has_clip or given.projection_bias is not None):
        raise ValueError("proj_clip and a projection's bias need a projection")
    out = "U" if given.projection is None else "P"
    x_axes = "T B I" if op.attrs["time_major"] else "B T I"
    layouts = LstmInputs(x_axes, f"B {out}", "B U", "K G", "G", "U", "U", "U", "U P", "P", "B")
    return named_sizes(given, layouts, n_gates=4)


def _step_attrs(op: Operation) -> dict[str, Any]:
    return {name: op.attrs[name] for name in LstmForward.attrs}


def _forward(op: Operation, given: LstmInputs) -> Forward:
    """Build the forward pass. The gradient builds it again, and a plan keeps one of the two."""
    x = swap_time(op, given.x)
    n_steps, batch, n_inputs = known_sizes(x)
    driven = matmul(as_rows(x), given.kernel[:n_inputs]) + given.bias
    driven = shaping.reshape(driven, [n_steps, batch, *known_sizes(given.bias)])
    inputs = driven, given.h, given.c, given.kernel[n_inputs:], *given.optional
    return Forward(*LstmForward.create(*inputs, **_step_attrs(op)).outputs)


class SequenceLSTM(OpDef):
    """T steps of an LSTM of U units, on B examples with I inputs and P outputs. Each step does::

        i, j, f, o = split(concat([x[t], h], 1) @ kernel + bias, 4, 1)
        c = clip(sigmoid(f + forget_bias + w_f * c) * c + sigmoid(i + w_i * c) * tanh(j), cell_clip)
        h = y[t] = clip(sigmoid(o + w_o * c) * tanh(c) @ projection + projection_bias, proj_clip)

    `LstmInputs.of` names the inputs. Those after `bias` are present if their attribute is true.

    =================  ===========================================================================
    x                  [T, B, I] if ``time_major``, else [B, T, I]
    h, c               The first state: [B, P] and [B, U]
    kernel, bias       [I + P, 4U] and [4U]
    w_i, w_f, w_o      ``use_peepholes``: each [U]
    projection         ``use_projection``: [U, P]. Without it P is U.
    projection_bias    ``use_projection_bias``: [P]
    lengths            ``use_lengths``: int32 [B]. From that step on, y is 0 and the state stays.
    =================  ===========================================================================

    The outputs are `y`, laid out like `x`, and the last `h` and `c`. An absent clip is infinite.
    With ``reverse`` the steps run from the last to the first, and each `y[t]` stays at its `t`.
    """

    inputs = "x:T h:T c:T kernel:T bias:T optional:any*"
    attrs = LstmForward.attrs | {"time_major": True}

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype] * 3

    def infer(self, op: Operation) -> Shapes:
        found = _checked_sizes(op, LstmInputs.of(op))
        layouts = "TBP" if op.attrs["time_major"] else "BTP", "BP", "BU"
        return [tuple(map(found.get, layout)) for layout in layouts]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        forward = _forward(op, LstmInputs.of(op))
        return [swap_time(op, forward.y), forward.last_h, forward.last_c]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return SequenceLSTMGrad.create(*sources.or_zeros(op, grads), *op.inputs, **op.attrs).outputs

    def channels(self, op: Operation, flow: Flow) -> None:
        given, (y, h, c) = LstmInputs.of(op), op.outputs
        widths = [given.x, given.h, given.c, given.kernel]
        if not layout_is_known(op) or any(ranked(tensor)[-1] is None for tensor in widths):
            return super().channels(op, flow)
        flow.pin(given.x, 0, 1)
        flow.pin(y, 0, 1)
        for state in (given.h, given.c, h, c, *[given.lengths] * op.attrs["use_lengths"]):
            flow.pin(state, 0)
        for like, tensors in (
            (c, [given.c, given.w_i, given.w_f, given.w_o]),
            (h, [given.h, y, c if given.projection is None else given.projection]),
            (h, [given.projection_bias]),
            (given.kernel, [given.bias]),
        ):
            for tensor in tensors:
                if tensor is not None:
                    flow.tie_axes(like, -1, tensor, -1)
        read = np.concatenate([flow.elements(given.x, -1), flow.elements(h, -1)])
        flow.tie(read, flow.elements(given.kernel, 0))
        flow.tie(np.tile(flow.elements(c, -1), 4), flow.elements(given.kernel, 1))
        if given.projection is not None:
            flow.tie_axes(c, -1, given.projection, 0)
        return None

    def layer_forms(self, op: Operation) -> Sequence[LayerForm]:
        at = LstmInputs.of(op, range(len(op.inputs)))
        gates = LayerForm("recurrent", at.x, at.kernel, reads=0, writes=1, bias=at.bias)
        if at.projection is None:
            return [gates]
        projection = gates._replace(data=None, weights=at.projection, bias=at.projection_bias)
        return [gates._replace(output=2), projection]

    def flops(self, op: Operation) -> int:
        given = LstmInputs.of(op)
        weights = [tensor for tensor in (given.kernel, given.projection) if tensor is not None]
        n_weights = sum(math.prod(known_sizes(tensor)) for tensor in weights)
        return 2 * math.prod(known_sizes(given.x)[:2]) * n_weights


class SequenceLSTMGrad(OpDef):
    """From the gradients of a `SequenceLSTM`'s outputs, and its inputs, to those of its inputs."""

    inputs = "by_y:T by_h:T by_c:T " + SequenceLSTM.inputs
    attrs = SequenceLSTM.attrs

    def _sources(self, op: Operation) -> list[Tensor]:
        return op.inputs[3 : len(op.inputs) - op.attrs["use_lengths"]]

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype] * len(self._sources(op))

    def infer(self, op: Operation) -> Shapes:
        found = _checked_sizes(op, LstmInputs.of(op, op.inputs[3:]))
        layouts = "TBP" if op.attrs["time_major"] else "BTP", "BP", "BU"
        for grad, layout in zip(op.inputs, layouts, strict=False):
            shapes.merge(grad.sizes, tuple(map(found.get, layout)))
        return [tensor.sizes for tensor in self._sources(op)]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        (by_y, by_h, by_c), given = op.inputs[:3], LstmInputs.of(op, op.inputs[3:])
        x, forward = swap_time(op, given.x), _forward(op, given)
        n_inputs, n_units = known_sizes(x)[2], known_sizes(given.c)[1]
        backward = Backward(*LstmBackward.create(
            forward.gates, forward.y, forward.earlier_c, swap_time(op, by_y), by_h, by_c,
            given.kernel[n_inputs:], *given.optional, **_step_attrs(op),
        ).outputs)  # fmt: skip
        by_gates = as_rows(backward.by_gates)
        x = without_padding(x, given.lengths)
        by_kernel = [matmul(as_rows(read), by_gates, True) for read in (x, forward.earlier_h)]
        by_x = matmul(by_gates, given.kernel[:n_inputs], False, True)
        by_vectors = [reductions.reduce_sum(backward.by_vectors, 0)]
        if op.attrs["use_peepholes"]:
            by_vectors = joining.split(by_vectors[0], [4 * n_units] + [n_units] * 3)
        grads = [swap_time(op, shaping.reshape(by_x, x.sizes)), backward.by_h, backward.by_c]
        grads += [joining.concat(by_kernel, 0), *by_vectors]
        if op.attrs["use_projection"]:
            grads.append(matmul(as_rows(forward.unprojected), as_rows(backward.by_projected), True))
        if op.attrs["use_projection_bias"]:
            grads.append(reductions.reduce_sum(backward.by_projected, [0, 1]))
        return grads


def sequence_lstm(
    given: LstmInputs, *, time_major: bool = True, name: str | None = None, **settings: Any
) -> list[Tensor]:
    """Add a `SequenceLSTM`, and return its outputs. A setting that is None has its default."""
    attrs = {key: type(SETTINGS[key])(x) for key, x in settings.items() if x is not None}
    for flag, names in OPTIONAL_INPUTS.items():
        attrs[flag] = getattr(given, names[0]) is not None
    inputs = *given[:_N_REQUIRED], *given.optional
    return SequenceLSTM.create(*inputs, name=name, time_major=bool(time_major), **attrs).outputs[:]


def _clipped(x: Tensor, bound: float) -> Tensor:
    return x if bound == math.inf else arithmetic.minimum(arithmetic.maximum(x, -bound), bound)


def lstm_step(
    given: LstmInputs,
    forget_bias: float,
    cell_clip: float,
    proj_clip: float,
    activation: Any = activations.tanh,
) -> tuple[Tensor, Tensor]:
    """Build one step on an `x` of [B, I] from TensorFlow's ops, and return the new `h` and `c`."""
    gates = matmul(joining.concat([given.x, given.h], 1), given.kernel)
    i, j, f, o = joining.split(arithmetic.bias_add(gates, given.bias), 4, 1)
    if given.w_i is not None:
        i, f = i + given.w_i * given.c, f + given.w_f * given.c
    kept = activations.sigmoid(f + forget_bias) * given.c
    c = _clipped(kept + activations.sigmoid(i) * activation(j), cell_clip)
    h = activations.sigmoid(o if given.w_o is None else o + given.w_o * c) * activation(c)
    if given.projection is not None:
        h = matmul(h, given.projection)
        h = _clipped(h if given.projection_bias is None else h + given.projection_bias, proj_clip)
    return h, c


def unrolled_lstm(op: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Build a `SequenceLSTM`'s outputs on `inputs` from TensorFlow's ops. T must be known."""
    given, axis = LstmInputs.of(op, inputs), int(not op.attrs["time_major"])
    steps = joining.unstack(given.x, axis=axis, name=f"{op.name}/steps")
    settings = [op.attrs[name] for name in ("forget_bias", "cell_clip", "proj_clip")]
    for t in range(len(steps))[:: -1 if op.attrs["reverse"] else 1]:
        h, c = lstm_step(given._replace(x=steps[t]), *settings)
        steps[t] = h
        if given.lengths is not None:
            taken = shaping.expand_dims(t < given.lengths, 1)
            steps[t] = logic.where_v2(taken, h, 0.0)
            h, c = logic.where_v2(taken, h, given.h), logic.where_v2(taken, c, given.c)
        given = given._replace(h=h, c=c)
    return [joining.stack(steps, axis), given.h, given.c]
