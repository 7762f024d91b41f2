"""Merges scales and shifts, with each other and into weights, so that few layers round."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.affine import AFFINE_OPS, scale_and_shift
from slimnet._deploy.constants import FIXED, constant, variable_among, variable_of
from slimnet._deploy.exporting import lowering
from slimnet._deploy.exporting.lowering import Built
from slimnet._deploy.frozen import Frozen
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._ops import arithmetic, logic, shaping
from slimnet._quantization import patterns
from slimnet._quantization.parameters import sliding_of
from slimnet._quantization.patterns import is_constant, value_of


class Affine(NamedTuple):
    """``x * scale + shift``, with one number or one for each channel, and the ops that spell it."""

    x: Tensor
    scale: Array
    shift: Array
    ops: tuple[Operation, ...]

    @property
    def variable(self) -> str | None:
        return variable_among(x for op in self.ops for x in op.inputs if is_constant(x))


def _step(y: Tensor) -> Affine | None:
    op = y.op
    if op.type == "Cast" and patterns.is_pick(op):
        return Affine(op.inputs[0], np.ones(()), np.zeros(()), (op,))
    if (
        op.type not in AFFINE_OPS
        or not y.dtype.is_floating
        or sum(map(is_constant, op.inputs)) != 1
    ):
        return None
    x = op.inputs[is_constant(op.inputs[0])]
    found = scale_and_shift(op, x)
    return None if found is None else Affine(x, *found, (op,))


def _affine(y: Tensor, old: Tensor, frozen: Frozen) -> Affine:
    """Return the scales and shifts that end in `y`, the copy of `old`, and serve nothing else."""
    whole = Affine(y, np.ones(()), np.zeros(()), ())
    while (
        (step := _step(whole.x)) and (same := _step(old)) and same.ops[0].type == step.ops[0].type
    ):
        if whole.ops and not frozen.only_reader(old):
            break
        shift = step.shift * whole.scale + whole.shift
        whole, old = Affine(step.x, step.scale * whole.scale, shift, step.ops + whole.ops), same.x
    return whole


def _spelled(found: Affine, like: Tensor, name: str) -> Tensor:
    """Build it in the narrower of its two types. Vectors make the pattern of a depthwise layer."""
    x, scale, shift, _ = found
    x = logic.cast(x, like.dtype) if like.dtype.size < x.dtype.size else x
    scales, shifts = bool(np.any(scale != 1)), bool(shift.any())
    if scales and (scale.ndim or (shifts and shift.ndim)):
        (scale, shift), shifts = np.broadcast_arrays(scale, shift), True
    if scales:
        x = arithmetic.multiply(x, constant(scale, x.dtype, f"{name}/scale", FIXED), name)
    if shifts:
        x = arithmetic.AddV2.apply(x, constant(shift, x.dtype, f"{name}/shift", FIXED), name=name)
    return logic.cast(x, like.dtype)


def _shape_before(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Take a shape ahead of scales and shifts, which need then not be computed for it alone."""
    x = inputs[0]
    while step := _step(x):
        x = step.x
    return None if x is inputs[0] else [op.definition.apply(x, name=op.name, **op.attrs)]


def _merged(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Make one scale and one shift of several."""
    old, reader = op.outputs[0], frozen.only_reader(op.outputs[0])
    if not _step(old) or (reader and (_step(y := reader.outputs[0]) or patterns.prelu_of(y))):
        return None
    found = _affine(op.definition.apply(*inputs, name=op.name, **op.attrs), old, frozen)
    y = _spelled(found, old, op.name)
    spellings = found.ops, ancestors([y.op], [found.x])
    kinds = [[x.type for x in ops if x.type != "Const"] for ops in spellings]
    is_vector = found.scale.ndim or found.shift.ndim
    is_layer = patterns.linear_of(old) or (len(found.ops) == 1 and not found.scale.ndim)
    return [y] if (is_vector or y is found.x) and not is_layer and kinds[0] != kinds[1] else None


def is_padded(op: Operation) -> bool:
    """Tell whether some of a product's sums lack some inputs, which no bias could make up for."""
    if op.type in ("MatMul", "SequenceLSTM"):
        return False
    window = sliding_of(op, op.inputs[1].shape.as_list()[:2])
    is_plain = window.taps == (1, 1) and isinstance(window.paddings[0], str)
    return op.type == "Conv2DBackpropInput" or not (is_plain or window.paddings[0] == "VALID")


def product_reading(op: Operation | None, x: Tensor) -> bool:
    """Tell whether an op multiplies `x` by weights that could take in a factor for each channel."""
    if op is None or op.type in AFFINE_OPS:
        return False
    linear = patterns.linear_of(op.outputs[0])
    return linear.data is x if linear else patterns.is_plain_lstm(op) and op.inputs[0] is x


def _taken_in(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Let a product take in the scale before it, and the shift too unless it pads."""
    slot = 2 * (op.type == "Conv2DBackpropInput")
    old, y, view = op.inputs[slot], inputs[slot], None
    if not product_reading(op, old):
        return None
    if old.op.type == y.op.type == "Reshape" and old.shape[-1] == old.op.inputs[0].shape[-1]:
        old, y, view = old.op.inputs[0], y.op.inputs[0], y.op
    found, at = _affine(y, old, frozen), 3 if op.type == "SequenceLSTM" else 1
    if not frozen.only_reader(op.inputs[at]) or not (np.any(found.scale != 1) or found.shift.any()):
        return None
    x, shift = logic.cast(found.x, y.dtype), found.shift
    if is_padded(op) and shift.any():
        if found.scale.ndim or found.scale in (0, 1):
            return None
        x = _spelled(Affine(x, np.ones(()), shift / found.scale, ()), y, y.op.name)
        shift = np.zeros(())
    inputs[slot] = shaping.reshape(x, view.inputs[1]) if view else x
    weights, n_channels = value_of(inputs[at]).astype(np.float64), y.shape[-1] or 0
    scale, shift = (np.broadcast_to(k, n_channels) for k in (found.scale, shift))
    if linear := patterns.linear_of(op.outputs[0]):
        groups = linear.by_group(weights, n_channels)
        added = (groups * shift.reshape(len(groups), 1, 1, -1)).sum((2, 3)).ravel()
        weights = linear.as_stored(groups * scale.reshape(len(groups), 1, 1, -1))
    else:
        bias, added = inputs[4], shift @ weights[:n_channels]
        weights[:n_channels] *= scale[:, None]
        inputs[4] = constant(value_of(bias) + added, y.dtype, bias.op.name, variable_of(bias))
    inputs[at] = constant(weights, y.dtype, inputs[at].op.name, variable_of(inputs[at]))
    outputs = op.definition.create(*inputs, name=op.name, **op.attrs).outputs
    if linear and added.any():
        return [arithmetic.add(outputs[0], constant(added, y.dtype, f"{op.name}/shift", FIXED))]
    return outputs


def _with_bias(op: Operation, inputs: list[Tensor], frozen: Frozen) -> Built:
    """Give a layer a bias, to take what rounding shifts its sums by. It is no parameter."""
    y, reader = op.outputs[0], frozen.only_reader(op.outputs[0])
    if not patterns.linear_of(y) or (reader and reader.type == "BiasAdd"):
        return None
    zeros = constant(np.zeros(y.shape[-1] or 0), y.dtype, f"{op.name}/biases", FIXED)
    sums = op.definition.apply(*inputs, name=op.name, **op.attrs)
    return [arithmetic.bias_add(sums, zeros, name=f"{op.name}/BiasAdd")]


def with_fewer_layers(frozen: Frozen) -> Frozen:
    """Return the graph with scales and shifts merged, into weights where they can be."""
    products = *patterns.PRODUCTS, "SequenceLSTM"
    frozen = lowering.lowered(frozen, {"Shape": _shape_before})
    frozen = lowering.lowered(frozen, dict.fromkeys(products, _taken_in))
    frozen = lowering.lowered(frozen, dict.fromkeys((*AFFINE_OPS, "Cast"), _merged))
    return lowering.lowered(frozen, dict.fromkeys(patterns.PRODUCTS, _with_bias))
