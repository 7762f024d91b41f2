"""Keeps floats at an end whose features are in such different units that no one grid holds them.

That end gets a scale and a shift for each feature, and keeps any elementwise ops next to it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.constants import FIXED, constant
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.quantizing.merging import is_padded, product_reading
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._ops import arithmetic, sources
from slimnet._ops.families import Elementwise
from slimnet._quantization import patterns
from slimnet._quantization.ranges import Batches, Sensitivity, rounding_error
from slimnet._runtime.session import Session

# An end stays floats if its grid costs this share of the outputs' variance, and that can be mended.
TOLERANCE, GAIN = 1e-3, 4
_MOVES = "Reshape", "Transpose"


def _operand(op: Operation) -> Tensor | None:
    """Return the one tensor of floats that an elementwise op or a move works on."""
    varying = {x for x in patterns.floats_of(op) if not patterns.is_constant(x)}
    is_move = op.type in _MOVES and patterns.is_constant(op.inputs[1])
    is_plain = is_move or isinstance(op.definition, Elementwise)
    return (
        varying.pop()
        if is_plain and len(varying) == 1 and op.outputs[0].dtype.is_floating
        else None
    )


def inner_ends(frozen: Frozen) -> dict[Tensor, Tensor]:
    """Return for each end of floats the tensor at which its elementwise ops meet the layers."""
    found: dict[Tensor, Tensor] = {}
    for x in frozen.inputs:
        inner, is_measured = x, False
        while len(readers := frozen.value_readers(inner)) == 1:
            if readers[0] is None or _operand(readers[0]) is not inner:
                break
            # What reads the input's shape must still find it behind the cut.
            is_measured |= len(frozen.readers_of(inner)) > 1
            if is_measured and readers[0].type in _MOVES:
                break
            inner = readers[0].outputs[0]
        is_index = all(op and not op.outputs[0].dtype.is_floating for op in readers)
        found |= {x: inner} if x.dtype.is_floating and not is_index else {}
    for y in frozen.outputs:
        inner = y
        while inner not in found.values() and inner.op.type not in ("Sigmoid", "Relu", "Relu6"):
            before = inner.op.inputs[0] if inner.op.type == "LogSoftmax" else _operand(inner.op)
            if before is None or inner.op.type == "BiasAdd":
                break
            inner = before
        found |= {y: inner} if y.dtype.is_floating and y not in found else {}
    return found


class Cut(NamedTuple):
    """Where an end's floats stop. The integers there are of ``(tensor - centre) / span``."""

    tensor: Tensor
    centre: Array
    span: Array

    def inward(self, x: Tensor) -> Tensor:
        return self._applied(self._applied(x, "AddV2", -self.centre), "Mul", 1 / self.span)

    def outward(self, x: Tensor) -> Tensor:
        return self._applied(self._applied(x, "Mul", self.span), "AddV2", self.centre)

    def _applied(self, x: Tensor, kind: str, value: Array) -> Tensor:
        if np.all(value == (kind == "Mul")):
            return x
        name = f"{self.tensor.op.name}/{'scale' if kind == 'Mul' else 'shift'}"
        apply = arithmetic.multiply if kind == "Mul" else arithmetic.AddV2.apply
        return apply(x, constant(value, x.dtype, name, FIXED), name=name)


def _cut(
    frozen: Frozen, end: Tensor, inner: Tensor, measured: Mapping[Tensor, Sensitivity]
) -> Cut | None:
    inside, plain = measured[inner], Cut(inner, np.zeros(()), np.ones(()))
    lows, highs = (np.asarray(x, np.float64) for x in (inside.extent.lows, inside.extent.highs))
    if end in frozen.inputs:
        readers = frozen.value_readers(inner)
        scales = all(product_reading(op, inner) for op in readers)
        shifts = scales and not any(op and is_padded(op) for op in readers)
    else:
        core = inner.op.inputs[0] if inner.op.type == "Reshape" else inner
        scales = shifts = bool(patterns.linear_of(core)) and core.shape[-1] == inner.shape[-1]
    centre = (lows + highs) / 2 if shifts else np.zeros(len(lows))
    span = np.maximum(highs - centre, centre - lows)
    span = np.where(span > 0, span, np.where(centre, np.abs(centre), 1))
    # New examples pass the range either way, so only those that were seen are compared.
    options = [(inside.best(has_tails=False)[2], plain)]
    if scales and inner.shape[-1] and (inner.shape.rank or 0) > 1:
        width = 1 + bool(shifts or lows.min() < 0)
        exact = (centre.astype(inner.dtype.numpy), span.astype(inner.dtype.numpy))
        error = rounding_error(inside.gains * (highs > lows), width * span).sum()
        options.append((error, Cut(inner, *exact)))
    error, best = min(options, key=lambda option: option[0])
    return best if measured[end].best(has_tails=False)[2] > max(TOLERANCE, GAIN * error) else None


class FloatEnds:
    """Takes the ends that stay floats off a graph, and puts them back on its quantized form.

    Attributes
    ----------
    middle : Frozen
        What is to be quantized.
    """

    def __init__(self, frozen: Frozen, cuts: Mapping[Tensor, Cut]) -> None:
        self._frozen, self._cuts = frozen, cuts
        with Graph().as_default():
            given, inputs = {}, []
            for x in frozen.inputs:
                inner = cuts[x].tensor if x in cuts else x
                inputs.append(sources.placeholder(inner.dtype, inner.sizes, x.op.name))
                given[x] = inputs[-1]
                given[inner] = cuts[x].outward(inputs[-1]) if x in cuts else inputs[-1]
            inner_outputs = [cuts[y].tensor if self._has_tail(y) else y for y in frozen.outputs]
            pairs = zip(frozen.outputs, copied(inner_outputs, given), strict=True)
            outputs = [cuts[y].inward(new) if self._has_tail(y) else new for y, new in pairs]
        self.middle = frozen.refrozen(inputs, outputs)

    def _has_tail(self, y: Tensor) -> bool:
        return y in self._cuts and y not in self._frozen.inputs

    def _heads(self) -> tuple[list[Tensor], list[Tensor]]:
        old = self._frozen.inputs
        inputs = [sources.placeholder(x.dtype, x.sizes, x.op.name) for x in old]
        return inputs, [
            cut.inward(copied([cut.tensor], {x: new})[0]) if (cut := self._cuts.get(x)) else new
            for x, new in zip(old, inputs, strict=True)
        ]

    def for_middle(self, batches: Batches) -> Batches:
        """Return what `middle` takes for these examples."""
        if self._cuts.keys().isdisjoint(self._frozen.inputs):
            return batches
        with Graph().as_default(), Session() as session:
            inputs, heads = self._heads()
            return [session.run(heads, dict(zip(inputs, batch, strict=True))) for batch in batches]

    def around(self, middle: Frozen) -> Frozen:
        """Return the whole graph, with another in place of `middle`."""
        with Graph().as_default():
            inputs, heads = self._heads()
            outputs = copied(middle.outputs, dict(zip(middle.inputs, heads, strict=True)))
            for place, y in enumerate(self._frozen.outputs):
                if self._has_tail(y):
                    cut = self._cuts[y]
                    (outputs[place],) = copied([y], {cut.tensor: cut.outward(outputs[place])})
        return middle.with_ends(inputs, outputs)


def copied(outputs: Sequence[Tensor], given: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """Build some tensors in the default graph, from copies of others."""
    copies = dict(given)
    for op in ancestors([y.op for y in outputs if y not in given], given):
        new = op.definition.create(*(copies[x] for x in op.inputs), name=op.name, **op.attrs)
        for old, y in zip(op.outputs, new.outputs, strict=True):
            y.set_shape(old.sizes)
            copies[old] = y
    return [copies[y] for y in outputs]


def forced_cuts(frozen: Frozen) -> dict[Tensor, Cut]:
    """Return the cuts ahead of any last log-softmax, whose integers would be too coarse to use."""
    return {
        y: Cut(inner, np.zeros(()), np.ones(()))
        for y, inner in inner_ends(frozen).items()
        if y not in frozen.inputs
        and "LogSoftmax" in [op.type for op in ancestors([y.op], [inner])]
        and inner is not y
    }


def needed_cuts(
    frozen: Frozen, ends: Mapping[Tensor, Tensor], measured: Mapping[Tensor, Sensitivity]
) -> dict[Tensor, Cut]:
    """Return the cuts for some of `inner_ends`, given the sensitivity of those and the ends."""
    cuts = {end: cut for end, inner in ends.items() if (cut := _cut(frozen, end, inner, measured))}
    return cuts | forced_cuts(frozen)
