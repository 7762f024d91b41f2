"""Finds the logits behind an output that is a probability."""

from __future__ import annotations

import math

from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._network.channel_axes import channel_axis
from slimnet._network.layers import is_move, is_view, moved_from
from slimnet._ops.fake_quant import FakeQuant
from slimnet._ops.families import layout_is_known
from slimnet._ops.reductions import reduced_axes

_SCALING = "Mul", "RealDiv"
_MIXING = *_SCALING, "Add", "AddN", "AddV2", "Max", "Maximum", "Mean", "Minimum", "Pack"
_MOST_MIXING = 16
# A clip that only keeps a logarithm finite is so near to 0 or 1.
_CLIPPED = 2e-3


def _moved(op: Operation) -> list[Tensor]:
    """Return the floats that an op only rearranges or rounds; none if it computes."""
    if op.type == FakeQuant.type:
        return op.inputs[:1]
    return [x for x in op.inputs if x.dtype.is_floating] if is_move(op) else []


def squashing_of(y: Tensor) -> Operation | None:
    """Return the softmax or the sigmoid that `y` comes from, but for a change of layout.

    Where several are joined, they are all of one type, and one of them is returned.
    """
    if y.op.type in ("Softmax", "Sigmoid"):
        return y.op
    found = [squashing_of(x) for x in _moved(y.op)]
    return found[0] if len({op and op.type for op in found}) == 1 else None


def logits_behind(y: Tensor) -> Tensor:
    """Return the tensor from which only moves, and any softmax or sigmoid, lead to `y`."""
    return moved_from(squashing.inputs[0] if (squashing := squashing_of(y)) else y)


def _keeps_classes(op: Operation, parts: list[Tensor]) -> bool:
    """Tell whether an op leaves whole the rows of softmaxes, on the last axis."""
    sizes = op.outputs[0].sizes
    if not sizes or any(channel_axis(x) != -1 or x.shape[-1:] != sizes[-1:] for x in parts):
        return False
    if op.type == "Mean":
        return layout_is_known(op) and len(parts[0].shape) - 1 not in reduced_axes(op)
    if op.type in ("Max", "Maximum", "Minimum"):
        return op.type != "Max" and len(parts) == 1
    return op.type != "Pack" or op.attrs["axis"] not in (-1, len(sizes) - 1)


def _total_weight(y: Tensor, squashing: str, n_left: int) -> float:
    """Return how many probabilities of one type a tensor adds up to, or NaN if it does not."""
    op = y.op
    if found := squashing_of(y):
        return 1 if found.type == squashing else math.nan
    values = [(x, constant_value(x)) for x in op.inputs if x.dtype.is_floating]
    parts, numbers = [x for x, v in values if v is None], [v for _, v in values if v is not None]
    if not n_left or not parts or not (op.type in _MIXING or is_view(op)):
        return math.nan
    first = _total_weight(parts[0], squashing, n_left - 1)
    if math.isnan(first) or (squashing == "Softmax" and not _keeps_classes(op, parts)):
        return math.nan
    others = [_total_weight(x, squashing, n_left - 1) for x in parts[1:]]
    if not numbers and op.type.startswith("Add"):
        return first + sum(others)
    if not numbers:
        return first if op.type not in _SCALING and all(x == first for x in others) else math.nan
    number = numbers[0].item() if numbers[0].size == 1 else math.nan
    if op.type in _SCALING and number > 0 and (op.type == "Mul" or parts[0] is op.inputs[0]):
        return first * number if op.type == "Mul" else first / number
    bound = {"Maximum": 0, "Minimum": first}.get(op.type, math.nan)
    return first if abs(number - bound) < _CLIPPED else math.nan


def probabilities_of(y: Tensor) -> str | None:
    """Return the type of the softmaxes or sigmoids that `y` is, or is a mean or a clip of."""
    totals = {x: _total_weight(y, x, _MOST_MIXING) for x in ("Softmax", "Sigmoid")}
    return next((x for x, total in totals.items() if abs(total - 1) < _CLIPPED), None)


def before_squashing(y: Tensor) -> Tensor:
    """Build what `y` would be without the ops that `squashing_of` finds."""
    op = y.op
    if op.type in ("Softmax", "Sigmoid"):
        return op.inputs[0]
    if op.type == FakeQuant.type:
        return before_squashing(op.inputs[0])
    inputs = [before_squashing(x) if x.dtype.is_floating else x for x in op.inputs]
    logits = op.definition.create(*inputs, name="logits", **op.attrs).outputs[y.value_index]
    logits.set_shape(y.sizes)
    return logits
