"""Tells a network's weights from its other constants, in a graph that holds both alike.

A constant that says which it is, as those in our own files do, is taken at its word. Any other is
judged by its place:

- What a layer or a norm multiplies by or adds is a weight.
- What comes before the first layer prepares the data, and what comes after the last one decodes
  the result, as a detector's anchors do. Neither is trained.
- Between layers, what is added, multiplied or joined in is a weight, unless it is a single number,
  a first state of zeros, or a table that a formula has made.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.constants import is_uniform, variable_of
from slimnet._graph.operation import Operation, Tensor
from slimnet._network.inference import BATCH_NORM
from slimnet._network.layers import is_view
from slimnet._quantization.patterns import value_of

_ROLES = {"Add": "shift", "AddV2": "shift", "BiasAdd": "shift", "Sub": "shift", "Mul": "scale"}
_BOTH = frozenset(_ROLES.values())
# Converters spell a batch norm that they cannot fold as a product and a sum, under its name.
_NORM_NAME = re.compile(r"batch_?norm", re.IGNORECASE)
# So many entries along each axis tell enough of a large table.
_CORNER = 32

Use = tuple[Operation, int]
"""An op, and the place of one of its inputs."""


class Weights(NamedTuple):
    """What an input of an op is, if it is to be a variable. Equal ones are one variable.

    Attributes
    ----------
    source : Tensor
        The constant that holds the value, of which the input may be the transpose.
    is_trained : bool
        It is not for a batch norm's statistics, or for the weights of a frozen layer.
    layer : Hashable
        Keeps apart what an exporter has merged only because it was equal before training.
    """

    source: Tensor
    is_trained: bool
    layer: Hashable = None


class _Past(NamedTuple):
    """What has happened to a tensor.

    Attributes
    ----------
    layer : Operation or None
        The latest layer that it comes from.
    lacks : frozenset of str
        If it comes straight from a product or a norm, which of a scale and a shift it has not had.
    """

    layer: Operation | None = None
    lacks: frozenset[str] = frozenset()
    is_normalized: bool = False


def _float_constants(op: Operation, slots: Sequence[int]) -> list[int]:
    return [
        at for at in slots if op.inputs[at].op.type == "Const" and op.inputs[at].dtype.is_floating
    ]


def _layer_slots(op: Operation) -> list[int]:
    """Return the places of the constants that make an op a layer."""
    first = {"SequenceLSTM": 3, "SequenceGRU": 2, BATCH_NORM: 1, "MatMul": 0, "BatchMatMulV2": 0}
    if op.type in first:
        return _float_constants(op, range(first[op.type], len(op.inputs)))
    if op.type == "GatherV2":
        return _float_constants(op, [0] * (op.inputs[1].op.type != "Const"))
    return _float_constants(op, [form.weights for form in op.definition.layer_forms(op)])


def _is_wave_or_ramp(value: Array) -> bool:
    """Tell whether ``x[t - 1] + x[t + 1] = c * x[t]`` along some axis, as in a grid or a sine."""
    value = value[(slice(_CORNER),) * value.ndim]
    for axis in (axis for axis, size in enumerate(value.shape) if size > 4):
        lines = np.moveaxis(value, axis, 0).astype(np.float64)
        middle, sides = lines[1:-1], lines[:-2] + lines[2:]
        factors = (middle * sides).sum(0) / np.maximum(np.square(middle).sum(0), 1e-300)
        if np.abs(sides - factors * middle).max() <= 2e-3 * np.abs(lines).max():
            return True
    return False


def _is_designed(value: Array) -> bool:
    """Tell a mask, a grid or a table of sines. Training leaves no such order."""
    if not np.isfinite(value).all():
        return True
    if is_uniform(value):
        return False
    if len(np.unique(value.flat[:: 1 + value.size // _CORNER**3])) <= min(4, value.size // 3):
        return True
    return value.squeeze().ndim > 1 and _is_wave_or_ramp(value)


def _learns(op: Operation, x: Tensor, past: _Past, leads_to_layer: bool) -> bool:
    """Tell a layer from one that only decodes: by a table, or as the mean of a softmax."""
    value = value_of(x)
    if op.type == "GatherV2":
        return (leads_to_layer or past.layer is None) and not _is_designed(value)
    data = next((other for other in op.inputs if other.op.type != "Const"), x)
    while is_view(data.op) or data.op.type == "Transpose":
        data = data.op.inputs[0]
    if leads_to_layer or data.op.type != "Softmax":
        return True
    return is_uniform(value) or not _is_wave_or_ramp(value)


def _normalizes(op: Operation) -> bool:
    if op.type == "RealDiv":
        return op.inputs[1].op.type in ("Sqrt", "Pow")
    return op.type == "Rsqrt" or (op.type == "Reciprocal" and op.inputs[0].op.type == "Sqrt")


def _joined(pasts: Sequence[_Past]) -> _Past:
    layers = [past.layer for past in pasts if past.layer]
    return _Past(
        max(layers, key=lambda op: op.position, default=None),
        frozenset().union(*(past.lacks for past in pasts)),
        any(past.is_normalized for past in pasts),
    )


def _completes(op: Operation, value: Array, past: _Past) -> bool:
    """Tell the bias of a product, or the scale or the shift of a norm."""
    if _ROLES.get(op.type) not in past.lacks or not np.isfinite(value).all():
        return False
    if value.size == 1:
        return _ROLES[op.type] == "shift" and bool(
            past.layer and past.layer.outputs[0].shape[-1] == 1
        )
    return past.is_normalized or value.squeeze().ndim == 1


def _is_weight(op: Operation, x: Tensor, past: _Past, leads_to_layer: bool) -> bool:
    value = value_of(x)
    if op.type == "BiasAdd" or _completes(op, value, past):
        return True
    # An exporter writes the mask of an attention that has none as zeros.
    is_mask = not value.any() and any(y.type == "Softmax" for y in op.outputs[0].readers)
    if value.size < 2 or is_mask or _is_designed(value):
        return False
    if op.type in _ROLES and _NORM_NAME.search(f"{op.name} {x.op.name}"):
        return True
    if op.type in _ROLES:
        is_table = _ROLES[op.type] == "shift" and value.squeeze().ndim > 1
        return leads_to_layer and past.layer is not None and (is_table or bool(value.any()))
    # A class token or a learned first state is repeated for each example.
    return op.type in ("BroadcastTo", "Tile") and leads_to_layer and not is_uniform(value)


def _judged(operations: Sequence[Operation]) -> Iterator[tuple[Use, Weights]]:
    before_a_layer: set[Tensor] = set()
    for op in reversed(operations):
        if _layer_slots(op) or not before_a_layer.isdisjoint(op.outputs):
            before_a_layer.update(op.inputs)
    pasts: dict[Tensor, _Past] = {}
    for op in operations:
        past = _joined([pasts[x] for x in op.inputs])
        is_inner, slots = not before_a_layer.isdisjoint(op.outputs), _layer_slots(op)
        for slot in _float_constants(op, range(len(op.inputs))):
            x, variable = op.inputs[slot], variable_of(op.inputs[slot])
            if slot in slots:
                is_trained = _learns(op, x, past, is_inner) if variable is None else bool(variable)
                if is_trained or op.type != "GatherV2":
                    yield (op, slot), Weights(x, is_trained and (op.type != BATCH_NORM or slot < 3))
            elif variable:
                yield (op, slot), Weights(x, True)
            elif variable is None and _is_weight(op, x, past, is_inner):
                layer = past.layer and tuple(
                    past.layer.inputs[at] for at in _layer_slots(past.layer)
                )
                yield (op, slot), Weights(x, True, layer if is_uniform(value_of(x)) else None)
                past = past._replace(
                    lacks=past.lacks & {"shift"} if op.type == "Mul" else frozenset()
                )
        if slots:
            past = _Past(op, frozenset() if op.type == BATCH_NORM else _BOTH)
        elif _normalizes(op):
            past = _Past(past.layer, _BOTH, is_normalized=True)
        elif not (op.type in (*_ROLES, "RealDiv", "Transpose") or is_view(op)):
            past = _Past(past.layer)
        pasts.update(dict.fromkeys(op.outputs, past))


def _tied(sources: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """Find the weights that a file stores twice, for two layers that lay them out differently."""
    firsts: dict[Hashable, Tensor] = {}
    tied = {}
    for x in sources:
        value, variable = value_of(x), variable_of(x)
        if is_uniform(value):
            continue
        # Plain copies are one only if the file says so.
        for form in [value] * bool(variable) + [value.T] * (value.ndim == 2):
            first = firsts.get((variable, form.shape, form.flat[:64].tobytes()))
            if (
                first is not None
                and np.array_equal(value_of(first), form)
                and (variable or not np.array_equal(value, form))
            ):
                tied[x] = first
                break
        else:
            firsts.setdefault((variable, value.shape, value.flat[:64].tobytes()), x)
    return tied


def find_weights(operations: Sequence[Operation]) -> dict[Use, Weights]:
    """Return the inputs that are to be variables, given a graph's ops in order."""
    found = dict(_judged(operations))
    tied = _tied([*dict.fromkeys(item.source for item in found.values() if item.is_trained)])
    return {
        use: item._replace(source=tied.get(item.source, item.source)) for use, item in found.items()
    }
