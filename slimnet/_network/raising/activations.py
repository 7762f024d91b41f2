"""Finds GELU and the sigmoid by their values, since they have too many spellings for a list.

Only smooth ops on one tensor and on numbers count, so a few dozen values tell the function.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Operation, Tensor
from slimnet._network.raising.facts import Facts, Lookup, NoMatchError, kind, require
from slimnet._ops import activations, gated

CURVES = "Erf", "Erfc", "Sigmoid", "Tanh"
_ARITHMETIC = "AddV2", "Identity", "Mul", "Neg", "Pow", "RealDiv", "Reciprocal", "Square", "Sub"
_MOST_STEPS = 8
_POINTS = np.r_[np.linspace(-6.1, 6.3, 25), -40, 30]
_GELU = {
    False: _POINTS * [math.erfc(-x / math.sqrt(2)) / 2 for x in _POINTS],
    True: _POINTS * (1 + np.tanh(math.sqrt(2 / math.pi) * (_POINTS + 0.044715 * _POINTS**3))) / 2,
}


class GeluMatch(NamedTuple):
    inputs: tuple[Tensor]
    outputs: tuple[Tensor]
    core: tuple[Tensor]
    approximate: bool
    factor: float

    def build(self, facts: Facts, lookup: Lookup) -> Sequence[Tensor]:
        y = gated.gelu(lookup(self.inputs[0]), self.approximate)
        return [y if self.factor == 1 else y * self.factor]


class SigmoidMatch(NamedTuple):
    inputs: tuple[Tensor]
    outputs: tuple[Tensor]
    core: tuple[Tensor]

    def build(self, facts: Facts, lookup: Lookup) -> Sequence[Tensor]:
        return [activations.sigmoid(lookup(self.inputs[0]))]


def _arguments(facts: Facts, y: Tensor) -> Iterator[Tensor]:
    """Yield what could be the function's input, given that of its curve."""
    for _ in range(_MOST_STEPS):
        others = [x for x in y.op.inputs if facts.number(x) is None]
        if kind(y) not in _ARITHMETIC or not others:
            return
        yield (y := others[0])


def _values(facts: Facts, x: Tensor, curve: Tensor) -> dict[Tensor, Array]:
    """Return what arithmetic and one curve make of `_POINTS` in place of `x`."""

    def step(y: Tensor, known: dict[Tensor, Array]) -> Array:
        require((y is curve or kind(y) in _ARITHMETIC) and y.sizes == x.sizes)
        operands = [known.get(operand, facts.number(operand)) for operand in y.op.inputs]
        require(all(operand is not None for operand in operands))
        with np.errstate(all="ignore"):
            return np.asarray(y.op.definition.compute(np, y.op, *map(np.asarray, operands)))

    return facts.follow(x, _POINTS, step)


def _tolerance(x: Tensor) -> float:
    """Return how far constants may be rounded: to the graph's type, and to no fewer digits."""
    return 4 * float(np.finfo(x.dtype.numpy).eps)


def _matches(facts: Facts, x: Tensor, curve: Tensor) -> Iterator[GeluMatch]:
    tolerance, approximate = _tolerance(x), curve.op.type in ("Sigmoid", "Tanh")
    for y, values in _values(facts, x, curve).items():
        factor = float(values[-1] / _POINTS[-1])
        allowed = tolerance * abs(factor) * np.maximum(abs(_POINTS), 1)
        if 0 < abs(factor) < math.inf and np.all(
            abs(values - factor * _GELU[approximate]) <= allowed
        ):
            factor = 1 if abs(factor - 1) <= tolerance else factor
            yield GeluMatch((x,), (y,), (curve,), approximate, factor)


def find_gelu(facts: Facts, op: Operation) -> GeluMatch:
    """Return the GELU that one of the `CURVES` is part of."""
    for x in _arguments(facts, op.inputs[0]):
        if found := list(_matches(facts, x, op.outputs[0])):
            return min(found, key=lambda match: match.factor != 1)
    raise NoMatchError


def find_sigmoid(facts: Facts, op: Operation) -> SigmoidMatch:
    """Return the sigmoid that an exponential is part of."""
    for x in (op.inputs[0], *_arguments(facts, op.inputs[0])):
        for y, values in _values(facts, x, op.outputs[0]).items():
            if np.allclose(values, 1 / (1 + np.exp(-_POINTS)), _tolerance(x), 0):
                return SigmoidMatch((x,), (y,), (op.outputs[0],))
    raise NoMatchError
