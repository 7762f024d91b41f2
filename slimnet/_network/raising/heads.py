"""How attention's operands and its result lie in the tensors around it.

The four *roles* of an axis are, in this order, the example, the step, the head and the column.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise, permutations
from typing import Any, NamedTuple

from slimnet._graph.operation import Tensor
from slimnet._network.raising.facts import Extent, Facts, Lookup, NoMatchError, kind, require
from slimnet._network.raising.views import View, moved, picked_from, rearranged_from
from slimnet._ops import joining, shaping
from slimnet._ops.shaping import sizes_of

IN_ORDER, _TIME_FIRST, _HEADS_FIRST = (0, 1, 2, 3), (1, 0, 2, 3), (0, 2, 1, 3)
_MOST_MOVES = 24


def factor_of(facts: Facts, y: Tensor) -> tuple[Tensor, float] | None:
    """Return a tensor and a number whose product is `y`."""
    if kind(y) in ("Mul", "RealDiv"):
        for x, other in (y.op.inputs, y.op.inputs[::-1])[: 1 + (kind(y) == "Mul")]:
            number = facts.number(other)
            if number and math.isfinite(number) and facts.sizes(x) == facts.sizes(y):
                return x, number if kind(y) == "Mul" else 1 / number
    return None


def as_heads(view: View, n_heads: int) -> View:
    """Return a stack of matrices, each one head of one example, by its four roles."""
    *stack, length, size = view.sizes
    return view.reshaped([math.prod(stack) // n_heads, n_heads, length, size]).transposed(
        _HEADS_FIRST
    )


class Chain(NamedTuple):
    """A tensor, the moves and factors that lead from it to an operand, and their product."""

    source: Tensor
    steps: tuple[Tensor, ...]
    factor: float

    def view(self, facts: Facts) -> View:
        """Return the operand as a view of the source."""
        view = View.whole(facts.sizes(self.source))
        for y in self.steps:
            view = view if picked_from(y) is None else moved(facts, view, y)
        return view

    @property
    def n_copies(self) -> int:
        """How many of the steps are a pass over memory."""
        return sum(not y.op.definition.view and kind(y) != "Identity" for y in self.steps)


def chains_to(facts: Facts, y: Tensor, scales: bool) -> Iterator[Chain]:
    """Yield longer and longer chains that end at `y`, through factors too if it `scales`."""
    chain = Chain(y, (), 1.0)
    while len(chain.steps) < _MOST_MOVES:
        yield chain
        y = chain.source
        source, factor = (scales and factor_of(facts, y)) or (picked_from(y), 1.0)
        if source is None or y.op.control_inputs:
            return
        chain = Chain(source, (y, *chain.steps), chain.factor * factor)


class Operand(NamedTuple):
    """The queries, the keys or the values, within a tensor that may hold more.

    Attributes
    ----------
    order : tuple of int
        The roles as they lie in the source.
    size : int
        The columns of a head.
    width, start, stride : int
        The source's columns at one step, the first of the operand's, and those from head to head.
    """

    chain: Chain
    order: tuple[int, ...]
    size: int
    width: int
    start: int
    stride: int

    @property
    def has_rows(self) -> bool:
        return self.order in (IN_ORDER, _TIME_FIRST)


def _operand(facts: Facts, chain: Chain, view: View) -> Operand:
    (batch, length, n_heads, size), strides = view.sizes, view.strides
    width, rest = divmod(math.prod(facts.sizes(chain.source)), batch * length)
    stride = strides[2] or size
    fits = view.offset + n_heads * size <= width if stride == size else (
        n_heads * stride == width and view.offset + size <= stride
    )  # fmt: skip
    layouts = {IN_ORDER: (length * width, width), _TIME_FIRST: (width, batch * width)}
    for order, wanted in layouts.items() if fits and not rest else ():
        if all(own in (None, n) for own, n in zip(strides, (*wanted, stride, 1), strict=True)):
            return Operand(chain, order, size, width, view.offset, stride)
    require(not rest and width == n_heads * size)
    roles = sorted(IN_ORDER, key=lambda role: -(strides[role] or 0))
    return Operand(chain, tuple(roles), size, width, 0, size)


def find_operand(facts: Facts, y: Tensor, by_roles: Any, scales: bool) -> Operand:
    """Return the source that saves most. `by_roles` gives a view of `y` its four roles."""
    found = []
    for chain in chains_to(facts, y, scales):
        with suppress(NoMatchError):
            found.append(_operand(facts, chain, by_roles(chain.view(facts))))
    require(found)

    def merit(operand: Operand) -> tuple[Any, ...]:
        sizes = facts.sizes(operand.chain.source)
        is_ready = len(sizes) == 3 and sizes[-1] == operand.width
        return operand.chain.n_copies, is_ready, len(operand.chain.steps)

    return max(found, key=merit)


def _is_fixed(extent: Extent) -> bool:
    return len(set(extent)) == 1


def _length(facts: Facts, lookup: Lookup, chain: Chain, extent: Extent) -> Any:
    """Return the number of steps. An open one is taken from a tensor that stays, if one has it."""
    if _is_fixed(extent):
        return extent[0]
    lineage = [chain.source]
    while len(lineage) < _MOST_MOVES and (inputs := lineage[-1].op.inputs):
        lineage.append(next((x for x in inputs if x.size is None), inputs[0]))
    for x in (*lineage, *chain.steps):
        with suppress(NoMatchError, ValueError):
            return shaping.shape(lookup(x))[facts.extents(x).index(extent)]
    raise AssertionError("an operand has an axis of its steps")


def _side_by_side(x: Tensor, width: int) -> Tensor:
    return shaping.reshape(x, [-1, sizes_of(x)[1], width])


def built_operands(
    facts: Facts,
    lookup: Lookup,
    operands: Sequence[Operand],
    lengths: Sequence[Extent],
    n_heads: int,
) -> list[Tensor]:
    """Build each operand as [examples, steps, heads * columns]."""
    parts: dict[Any, dict[range, Tensor]] = {}
    by_head: dict[Tensor, Tensor] = {}
    results = []

    def columns_of(operand: Operand) -> range:
        is_dense = operand.stride == operand.size
        return (
            range(operand.start, operand.start + n_heads * operand.size)
            if is_dense
            else range(operand.width)
        )

    def place_of(operand: Operand) -> Any:
        return operand.chain.source, operand.order, operand.width

    for operand, extent in zip(operands, lengths, strict=True):
        (chain, order, size, width, start, stride), place = operand, place_of(operand)
        if place not in parts:
            x, extents = lookup(chain.source), facts.extents(chain.source)
            is_ready = operand.has_rows and len(extents) == 3 and extents[order.index(1)] == extent
            if not (is_ready and set(extents[2]) == {width}):
                sizes = -1, _length(facts, lookup, chain, extent), n_heads, size
                wanted = [sizes[role] for role in order]
                x = shaping.reshape(x, [*wanted[:2], width] if operand.has_rows else wanted)
            if order != IN_ORDER:
                x = shaping.transpose(x, [order.index(role) for role in range(len(x.shape))])
            x = x if operand.has_rows else _side_by_side(x, width)
            spans = {columns_of(other) for other in operands if place_of(other) == place}
            parts[place] = _split(x, sorted(spans, key=lambda span: span.start), width)
        x = parts[place][columns_of(operand)]
        if stride != size:
            if x not in by_head:
                by_head[x] = shaping.reshape(x, [-1, sizes_of(x)[1], n_heads, stride])
            x = _side_by_side(by_head[x][..., start : start + size], n_heads * size)
        results.append(x)
    return results


def _split(x: Tensor, spans: Sequence[range], width: int) -> dict[range, Tensor]:
    """Take some columns. One split has a cheaper gradient than several slices."""
    edges = [range(0), *spans, range(width, width + 1)]
    if len(spans) > 1 and all(left.stop == right.start for left, right in pairwise(edges)):
        return dict(zip(spans, joining.split(x, list(map(len, spans)), 2), strict=True))
    return {span: x if len(span) == width else x[..., span.start : span.stop] for span in spans}


class Result(NamedTuple):
    """A tensor that is the result with its roles in this `order`, and in any shape."""

    tensor: Tensor
    order: tuple[int, ...]

    def built(self, facts: Facts, y: Tensor, length: Extent, n_heads: int) -> Tensor:
        """Build it from the result as [examples, steps, heads * columns]."""
        extents, (_, steps, width) = facts.extents(self.tensor), sizes_of(y)
        if self.order != IN_ORDER:
            heads = shaping.reshape(y, [-1, steps, n_heads, width // n_heads])
            y = shaping.transpose(heads, self.order)
        elif extents[1:] == [length, (width,) * len(length)]:
            return y
        sizes = [n[0] if _is_fixed(n) else steps if n == length else -1 for n in extents]
        return shaping.reshape(y, sizes)


def find_result(
    facts: Facts, y: Tensor, view: View, sizes: Sequence[int], length: Extent, core: Tensor,
    others: Sequence[Tensor] = (),
) -> Result:  # fmt: skip
    """Return the best of the moves of `y`, which is this `view` of a result of four `sizes`.

    Beside that, `core` may serve only some `others`.
    """
    whole, found = View.whole(sizes), []
    for depth in range(_MOST_MOVES):
        extents = facts.extents(y)
        n_unknown = sum(not _is_fixed(n) and n != length for n in extents)
        orders = [x for x in permutations(IN_ORDER) if whole.transposed(x).flat == view.flat]
        if orders and n_unknown < 2 and facts.serves_only([core], [y, *others]):
            is_ready = view.sizes == (*sizes[:2], sizes[2] * sizes[3])
            found.append(((orders[0] == IN_ORDER, is_ready, depth), Result(y, orders[0])))
        readers = facts.readers(y)
        if len(readers) != 1 or readers[0].control_inputs or len(readers[0].outputs) != 1:
            break
        source, (y,) = y, readers[0].outputs
        try:
            require(rearranged_from(y) is source)
            view = moved(facts, view, y)
        except NoMatchError:
            break
    require(found)
    return max(found, key=lambda pair: pair[0])[1]
