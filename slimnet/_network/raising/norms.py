"""Finds layer norm and RMS norm, by working out what each op computes from a row's moments."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from slimnet._base import shapes
from slimnet._graph.operation import Operation, Tensor
from slimnet._network.raising.facts import Facts, Lookup, NoMatchError, kind, require
from slimnet._network.raising.polynomial import OPERATIONS, Monomial, Polynomial
from slimnet._network.raising.views import View, moved, rearranged_from
from slimnet._ops import shaping
from slimnet._ops.layer_norm import LayerNorm, RMSNorm

ROOTS = "Pow", "Rsqrt", "Sqrt"
_MOST_STEPS, _MOST_TERMS = 12, 12
_POWERS = {"Square": 2, "Sqrt": 0.5, "Rsqrt": -0.5, "Reciprocal": -1}
_ARITHMETIC = *OPERATIONS, *_POWERS, "Maximum", "Pow", "RealDiv", "Relu", "SquaredDifference"

# An element, and the means of its row and of the row's squares. TensorFlow's `moments` takes no
# gradient through the mean in the variance, where it would be zero anyway.
_X, _MEAN, _SQUARES, _HELD_MEAN = map(Polynomial.symbol, ("x", "mean", "squares", "held mean"))
_MEANS: dict[Monomial, Polynomial] = {frozenset([("x", 1)]): _MEAN, frozenset([("x", 2)]): _SQUARES}
_VARIANCES = (
    _SQUARES - _MEAN * _MEAN,
    _SQUARES - _MEAN * _HELD_MEAN - _MEAN * _HELD_MEAN + _HELD_MEAN * _HELD_MEAN,
)


class _Spread(NamedTuple):
    """The symbol for the root of `epsilon` and a row's variance, or of its mean square."""

    epsilon: float
    centres: bool


class _Term(NamedTuple):
    """A tensor's elements, each from the row and the column of the input where `view` puts it."""

    value: Polynomial
    view: View


class NormMatch(NamedTuple):
    """`x` has its axes from `axis` on normalized, once they are put in this `order`."""

    x: Tensor
    scale: Tensor | None
    offset: Tensor | None
    order: list[int]
    axis: int
    spread: _Spread
    outputs: tuple[Tensor]
    core: tuple[Tensor]

    @property
    def inputs(self) -> Sequence[Tensor]:
        return [x for x in (self.x, self.scale, self.offset) if x is not None]

    def build(self, facts: Facts, lookup: Lookup) -> Sequence[Tensor]:
        is_turned = self.order != sorted(self.order)

        def vector(given: Tensor | None, default: int) -> object:
            if given is None:
                return default
            sizes = facts.sizes(given)
            wanted = (math.prod(sizes),) if is_turned else sizes[self.axis :]
            return lookup(given) if wanted == sizes else shaping.reshape(lookup(given), wanted)

        x = shaping.transpose(lookup(self.x), self.order) if is_turned else lookup(self.x)
        vectors = [vector(self.scale, 1), *[vector(self.offset, 0)] * self.spread.centres]
        definition = LayerNorm if self.spread.centres else RMSNorm
        y = definition.apply(x, *vectors, self.spread.epsilon, axis=self.axis)
        return [shaping.transpose(y, np.argsort(self.order).tolist()) if is_turned else y]


class _Rows:
    """Follows a tensor whose last axes, in some `order` of them, make rows of `width` elements."""

    def __init__(self, facts: Facts, x: Tensor, order: list[int], width: int) -> None:
        self.facts, self.x, self.order, self.width = facts, x, order, width
        sizes = [facts.sizes(x)[axis] for axis in order]
        axes = [axis for axis in range(-len(sizes), 0) if math.prod(sizes[axis:]) == width]
        require(axes)
        self.axis, self.whole = axes[-1], View.whole(sizes).transposed(np.argsort(order).tolist())
        self.tolerance = 4 * float(np.finfo(x.dtype.numpy).eps)

    def operand(self, x: Tensor, known: dict[Tensor, _Term]) -> _Term:
        """Return what is known of a tensor, or take it for a number, a scale or an offset."""
        if x in known:
            return known[x]
        if (number := self.facts.number(x)) is not None:
            require(math.isfinite(number))
            return _Term(Polynomial.number(number), View(()))
        require(shapes.count(x.sizes) and len(x.shape) <= len(self.order))
        view = View.whole(self.facts.sizes(x))
        pairs = zip(view.axes[::-1], self.whole.axes[::-1], strict=False)
        require(all(own in ((), runs) for own, runs in pairs) and view.flat <= ((self.width, 1),))
        return _Term(Polynomial.symbol(x), view)

    def mean(self, y: Tensor, x: _Term) -> _Term:
        listed: Any = self.facts.value(y.op.inputs[1])
        require(listed is not None)
        axes = set(np.ravel(listed) % len(x.view.axes))
        runs = [run for axis in axes for run in x.view.axes[axis]]
        require(math.prod(size for size, _ in runs) == self.width)
        require(all(size * stride <= self.width for size, stride in runs))
        require(x.value.symbols <= {"x", "mean", "held mean"})
        total = Polynomial()
        for monomial, coefficient in x.value.terms.items():
            own = frozenset(pair for pair in monomial if pair[0] == "x")
            require(not own or own in _MEANS)
            term = Polynomial([(monomial - own, coefficient * self.width ** (kind(y) == "Sum"))])
            total += term * _MEANS[own] if own else term
        view = View(tuple(runs for axis, runs in enumerate(x.view.axes) if axis not in axes))
        return _Term(total, view.reshaped(self.facts.sizes(y)))

    def spread(self, square: Polynomial) -> _Spread:
        rest = square - Polynomial.number(square.constant)
        centres = any(rest.is_close(variance, self.tolerance) for variance in _VARIANCES)
        require(square.constant >= 0 and (centres or rest.is_close(_SQUARES, self.tolerance)))
        return _Spread(square.constant, centres)

    def power(self, base: Polynomial, exponent: float) -> Polynomial:
        if abs(exponent) == 0.5:
            return Polynomial.symbol(self.spread(base), int(2 * exponent))
        if exponent == 2:
            return base * base
        inverse = base.inverse()
        if exponent != -1 or inverse is None:
            raise NoMatchError
        require(all(isinstance(symbol, _Spread) for symbol in base.symbols))
        return inverse

    def value(self, name: str, a: Polynomial, b: Polynomial) -> Polynomial:
        if name in OPERATIONS:
            return OPERATIONS[name](a, b)
        if name in _POWERS or (name == "Pow" and not b.symbols):
            return self.power(a, _POWERS.get(name, b.constant))
        if name == "RealDiv":
            return a * self.power(b, -1)
        if name == "Neg":
            return b - a
        if name == "SquaredDifference":
            return (a - b) * (a - b)
        # A variance is not negative, but for rounding.
        require(name in ("Maximum", "Relu") and not (a.terms and b.terms))
        self.spread(a + b)
        return a + b

    def step(self, y: Tensor, known: dict[Tensor, _Term]) -> _Term:
        name, first = kind(y), known.get(y.op.inputs[0])
        if first and rearranged_from(y) is not None:
            return _Term(first.value, moved(self.facts, first.view, y))
        if first and name in ("Mean", "Sum"):
            return self.mean(y, first)
        if first and name == "StopGradient" and first.value.is_close(_MEAN):
            return _Term(_HELD_MEAN, first.view)
        require(name in (*_ARITHMETIC, "Neg"))
        a, b, *_ = *(self.operand(x, known) for x in y.op.inputs), _Term(Polynomial(), View(()))
        pairs = list(zip_longest(a.view.axes[::-1], b.view.axes[::-1], fillvalue=()))
        require(all(left == right or not (left and right) for left, right in pairs))
        view = View(tuple(left or right for left, right in reversed(pairs)))
        value = self.value(name, a.value, b.value)
        require(len(value.terms) <= _MOST_TERMS)
        return _Term(value, view.reshaped(self.facts.sizes(y)))

    def matches(self, root: Tensor) -> Iterator[NormMatch]:
        """Yield each result, in order, that is a norm of the rows."""
        whole = self.whole
        for y, (value, view) in self.facts.follow(self.x, _Term(_X, whole), self.step).items():
            spreads = [symbol for symbol in value.symbols if isinstance(symbol, _Spread)]
            if view != whole or len(spreads) != 1:
                continue
            (spread,), vectors = spreads, [x for x in value.symbols if isinstance(x, Tensor)]
            normal = (_X - _MEAN if spread.centres else _X) * Polynomial.symbol(spread, -1)
            for scale in (None, *vectors):
                for offset in (None, *vectors * spread.centres):
                    wanted = normal if scale is None else normal * Polynomial.symbol(scale)
                    wanted = wanted if offset is None else wanted + Polynomial.symbol(offset)
                    if value.is_close(wanted, self.tolerance):
                        yield NormMatch(
                            self.x, scale, offset, self.order, self.axis, spread, (y,), (root,)
                        )


def _upstream(facts: Facts, y: Tensor) -> Iterator[Tensor]:
    """Yield a tensor, and those that arithmetic and moves make it from, along the largest."""
    for _ in range(_MOST_STEPS):
        yield y
        sources = [x for x in y.op.inputs if x.dtype.is_floating and facts.number(x) is None]
        if not sources or (kind(y) not in _ARITHMETIC and rearranged_from(y) is None):
            return
        y = max(sources, key=lambda x: math.inf if None in (x.sizes or [None]) else x.size or 0)


def find_norm(facts: Facts, op: Operation) -> NormMatch:
    """Return the norm that one of the `ROOTS` is part of."""
    *_, moment = _upstream(facts, op.inputs[0])
    require(
        kind(moment) in ("Mean", "Sum") and (op.type != "Pow" or facts.number(op.inputs[1]) != 2)
    )
    squares = moment.op.inputs[0]
    width = math.prod(facts.sizes(squares)) // math.prod(facts.sizes(moment))
    require(width > 1)
    found: list[NormMatch] = []
    channels_first: list[NormMatch] = []
    for x in _upstream(facts, squares):
        with suppress(NoMatchError):
            found += _Rows(facts, x, list(range(len(facts.sizes(x)))), width).matches(op.outputs[0])
        # Channels that are not last are worth two transposes. Their scale tells them from pixels.
        if not found and width in (sizes := facts.sizes(x))[1:-1]:
            order = list(range(len(sizes)))
            order.append(order.pop(sizes.index(width, 1)))
            turned = _Rows(facts, x, order, width).matches(op.outputs[0])
            channels_first += [match for match in turned if match.scale is not None]
    found = [
        match for match in found or channels_first if facts.serves_only(match.core, match.outputs)
    ]
    require(found)
    return max(
        found,
        key=lambda match: (
            match.spread.centres,
            len(match.inputs),
            facts.order[match.outputs[0].op],
        ),
    )
