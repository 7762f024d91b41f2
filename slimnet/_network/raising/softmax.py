"""Finds a softmax or its logarithm around a sum of exponentials, as JAX's exporters write them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from slimnet._graph.operation import Operation, Tensor
from slimnet._network.raising.facts import Facts, Lookup, NoMatchError, kind, require
from slimnet._network.raising.polynomial import OPERATIONS, Polynomial
from slimnet._ops import softmax
from slimnet._ops.shaping import Reshaping

# An element, its row's maximum, its exponential after any shift by that, the sum of those over the
# row, and the logarithm of the sum.
_X, _MAX, _POWER, _SUM, _LOG = map(Polynomial.symbol, ("x", "max", "power", "sum", "log"))
_SOFTMAX = _POWER * Polynomial.symbol("sum", -1)
# What exporters do to the maximum: keep gradients from it, and guard against a row of -inf.
_GUARDS = "Maximum", "Select", "SelectV2", "StopGradient"


class SoftmaxMatch(NamedTuple):
    inputs: tuple[Tensor]
    outputs: tuple[Tensor]
    core: tuple[Tensor]
    axis: int
    is_log: bool

    def build(self, facts: Facts, lookup: Lookup) -> Sequence[Tensor]:
        function = softmax.log_softmax if self.is_log else softmax.softmax
        return [function(lookup(self.inputs[0]), self.axis)]


def _is_reshaped(y: Tensor) -> bool:
    return isinstance(y.op.definition, Reshaping) or y.op.type == "Identity"


def _is_for_rows(value: Polynomial) -> bool:
    return value.symbols.isdisjoint(("x", "power"))


def _is_maximum(facts: Facts, y: Tensor, x: Tensor) -> bool:
    """Tell whether a tensor is made of a maximum of `x` and nothing else."""
    if not _is_reshaped(y) and kind(y) not in _GUARDS:
        return kind(y) == "Max" and y.op.inputs[0] is x
    varying = [
        each
        for each in y.op.inputs
        if each.dtype.is_floating and facts.value(each) is None and kind(each) != "ZerosLike"
    ]
    return len(varying) == 1 and _is_maximum(facts, varying[0], x)


class _Rows:
    """Follows a sum of exponentials along one axis."""

    def __init__(self, facts: Facts, total: Tensor, axis: int) -> None:
        self.facts, self.total, self.axis = facts, total, axis
        powers = total.op.inputs[0]
        self.x, self.whole = powers.op.inputs[0], facts.sizes(powers)
        self.given, self.shifted = {powers: _POWER}, _X
        if kind(self.x) == "Sub":
            x, shift = self.x.op.inputs
            if _is_maximum(facts, shift, x) and self.meets_rows(shift):
                self.x, self.shifted, self.given[shift] = x, _X - _MAX, _MAX
                while _is_reshaped(shift):
                    self.given[shift := shift.op.inputs[0]] = _MAX
        self.given |= {self.x: _X, powers.op.inputs[0]: self.shifted}

    def meets_rows(self, x: Tensor) -> bool:
        """Tell whether each of a tensor's numbers is broadcast over a row of its own."""
        sizes, wanted = self.facts.sizes(x), list(self.whole)
        wanted[self.axis] = 1
        return [*[1] * (len(wanted) - len(sizes)), *sizes] == wanted

    def operand(self, x: Tensor, known: dict[Tensor, Polynomial]) -> Polynomial:
        if (found := known.get(x, self.given.get(x))) is not None:
            return found
        if _is_reshaped(x) and self.given.get(x.op.inputs[0]) is _MAX:
            return _MAX
        if (number := self.facts.number(x)) is None:
            raise NoMatchError
        return Polynomial.number(number)

    def value(self, y: Tensor, a: Polynomial, b: Polynomial) -> Polynomial:
        if (name := kind(y)) in OPERATIONS:
            return OPERATIONS[name](a, b)
        if name == "Log" and a.is_close(_SUM):
            return _LOG
        if name == "Exp" and a.is_close(self.shifted - _LOG):
            return _SOFTMAX
        if name not in ("RealDiv", "Reciprocal") or (inverse := b.inverse()) is None:
            raise NoMatchError
        return a * inverse if name == "RealDiv" else inverse

    def step(self, y: Tensor, known: dict[Tensor, Polynomial]) -> Polynomial:
        sizes = self.facts.sizes(y)
        if _is_reshaped(y) or kind(y) == "Sum":
            require(_is_for_rows(value := self.operand(y.op.inputs[0], known)))
        else:
            operands = [self.operand(x, known) for x in y.op.inputs]
            value = self.value(y, operands[0], operands[-1])
        if _is_for_rows(value):
            require(math.prod(sizes) == math.prod(self.facts.sizes(self.total)))
            return value
        pairs = zip(y.op.inputs, operands, strict=True)
        require(all(self.meets_rows(x) for x, own in pairs if own.symbols and _is_for_rows(own)))
        require(sizes == self.whole)
        return value

    def matches(self) -> Iterator[SoftmaxMatch]:
        for y, value in self.facts.follow(self.total, _SUM, self.step).items():
            if (is_log := value.is_close(self.shifted - _LOG)) or value.is_close(_SOFTMAX):
                yield SoftmaxMatch((self.x,), (y,), (self.total,), self.axis, is_log)


def find_softmax(facts: Facts, op: Operation) -> SoftmaxMatch:
    """Return the softmax, or its logarithm, that a sum is part of."""
    require(kind(op.inputs[0]) == "Exp")
    axes: Any = facts.value(op.inputs[1])
    require(axes is not None and axes.size == 1)
    sizes = facts.sizes(op.inputs[0])
    require(sizes and sizes[axis := axes.item() % len(sizes)] > 1)
    matches = _Rows(facts, op.outputs[0], axis).matches()
    found = [match for match in matches if facts.serves_only(match.core, match.outputs)]
    require(found)
    return found[-1]
