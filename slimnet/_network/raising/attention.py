"""Finds attention: a product, factors and masks, a softmax, and a second product."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from slimnet._graph.operation import Operation, Tensor
from slimnet._network.raising import heads
from slimnet._network.raising.facts import Facts, Lookup, NoMatchError, kind, require
from slimnet._network.raising.heads import Chain, Operand, Result
from slimnet._network.raising.views import View, rearranged_from
from slimnet._ops import joining, logic, shaping
from slimnet._ops.attention import Attention, as_terms
from slimnet._ops.shaping import sizes_of

_MOST_STEPS = 12
# Beside any score that float32 can tell from its neighbours, so low a term is minus infinity.
_NEVER = -1e30


class _Mask(NamedTuple):
    """What is added to the scores times `factor`, or chooses between them and `fill`.

    Attributes
    ----------
    scores : Tensor
        Those that it is applied to.
    keeps : bool or None
        Where the mask is this, or a number as true as this, a score stays. None if it is added.
    is_merged, is_turned : bool
        Whether its first axis runs over both examples and heads, and whether keys come first.
    """

    tensor: Tensor
    scores: Tensor
    factor: float = 1.0
    fill: float = -math.inf
    keeps: bool | None = None
    is_merged: bool = False
    is_turned: bool = False

    def built(self, lookup: Lookup, n_heads: int) -> Tensor:
        x = lookup(self.tensor)
        if self.is_turned:
            x = x.mT if len(x.shape) > 1 else shaping.reshape(x, [-1, 1])
        x = shaping.reshape(x, [-1, n_heads, *sizes_of(x)[1:]]) if self.is_merged else x
        if self.keeps is None:
            return x if self.factor == 1 else x * self.factor
        x = x if x.dtype.is_bool else x > 0
        return x if self.keeps else logic.logical_not(x)


class AttentionMatch(NamedTuple):
    """`steps` has a tensor and an axis for the queries' length and for the keys'.

    `shapes` are what the graph has taken of the scores: [examples, heads, queries, keys].
    """

    operands: tuple[Operand, ...]
    steps: tuple[tuple[Tensor, int], ...]
    result: Result
    core: tuple[Tensor]
    scale: float
    masks: tuple[_Mask, ...]
    attrs: dict[str, Any]
    shapes: tuple[Tensor, ...] = ()

    @property
    def inputs(self) -> Sequence[Tensor]:
        sources = [operand.chain.source for operand in self.operands]
        return list(dict.fromkeys([*sources, *(mask.tensor for mask in self.masks)]))

    @property
    def outputs(self) -> Sequence[Tensor]:
        return [*self.shapes, self.result.tensor]

    def build(self, facts: Facts, lookup: Lookup) -> Sequence[Tensor]:
        n_queries, n_keys = (facts.extents(x)[at] for x, at in self.steps)
        n_heads = self.attrs["num_heads"]
        operands = heads.built_operands(
            facts, lookup, self.operands, [n_queries, n_keys, n_keys], n_heads
        )
        masks = [mask.built(lookup, n_heads) for mask in self.masks]
        if len(masks) > 1:
            terms = [as_terms(mask, operands[0]) for mask in masks]
            masks = [sum(terms[1:], terms[0])]
        scale = self.scale * math.prod(operand.chain.factor for operand in self.operands)
        y = Attention.apply(*operands, scale, *masks, **self.attrs)
        shapes = []
        for old in self.shapes:
            (n_examples, rows, _), (_, columns, _) = map(sizes_of, operands[:2])
            shapes.append(
                logic.cast(joining.stack([n_examples, n_heads, rows, columns]), old.dtype)
            )
        return [*shapes, self.result.built(facts, y, n_queries, n_heads)]


class _Scores(NamedTuple):
    """The way from a product to a softmax. The chain's steps include those of the masks."""

    chain: Chain
    masks: tuple[_Mask, ...]


def _fill_beside(facts: Facts, kept: Tensor, added: Tensor) -> float | None:
    """Return the number that ``scores * kept + added`` chooses, as tf2onnx writes a `where`."""
    ones, terms = facts.value(kept), facts.value(added)
    if (
        ones is None
        or terms is None
        or ones.shape != terms.shape
        or not np.isin(ones, (0, 1)).all()
    ):
        return None
    return float(terms.min()) if np.array_equal(terms, np.where(ones, 0, terms.min())) else None


def _ways_back(facts: Facts, y: Tensor, factor: float) -> Iterator[tuple[Tensor, float, Any]]:
    """Yield each input that could be the scores, with the factor on it and any mask."""
    if (source := rearranged_from(y)) is not None:
        yield source, 1.0, None
    elif scaled := heads.factor_of(facts, y):
        yield *scaled, None
    elif kind(y) == "AddV2":
        for x, other in (y.op.inputs, y.op.inputs[::-1]):
            yield x, 1.0, _Mask(other, y, factor)
            for scores, kept in (x.op.inputs, x.op.inputs[::-1]) if kind(x) == "Mul" else ():
                if (fill := _fill_beside(facts, kept, other)) is not None:
                    yield scores, 1.0, _Mask(kept, y, fill=fill * factor, keeps=True)
    elif kind(y) == "Sub":
        yield y.op.inputs[0], 1.0, _Mask(y.op.inputs[1], y, -factor)
    elif kind(y) == "SelectV2":
        condition, *branches = y.op.inputs
        for keeps, (x, other) in ((True, branches), (False, branches[::-1])):
            if (fill := facts.number(other)) is not None and fill * factor < math.inf:
                yield x, 1.0, _Mask(condition, y, fill=fill * factor, keeps=keeps)


def _scores(facts: Facts, found: _Scores) -> _Scores:
    """Go on backwards to the product."""
    (y, steps, factor), masks = found
    if kind(y) == "BatchMatMulV2":
        return found
    require(len(steps) < _MOST_STEPS)
    for x, own, mask in _ways_back(facts, y, factor):
        with suppress(NoMatchError):
            require(mask is None or facts.sizes(x) == facts.sizes(y))
            chain = Chain(x, (y, *steps), factor * own)
            return _scores(facts, _Scores(chain, (mask, *masks) if mask else masks))
    raise NoMatchError


def _is_turned(view: View, rows: int, columns: int) -> bool:
    """Tell whether a stack of matrices is its source with each one transposed, or just that."""
    n_matrices = math.prod(view.sizes) // (rows * columns)
    require(view.sizes[-2:] == (rows, columns))
    is_turned = view.flat != View.whole(view.sizes).flat
    require(not is_turned or view.flat == View.whole([n_matrices, columns, rows]).swapped().flat)
    return is_turned


def _without_nan(facts: Facts, y: Tensor) -> Tensor | None:
    """Return `x` if `y` is ``where(is_nan(x), 0, x)``, as PyTorch writes for a row with no keys."""
    if kind(y) != "SelectV2":
        return None
    condition, zero, x = y.op.inputs
    is_guard = kind(condition) == "IsNan" and condition.op.inputs[0] is x
    return x if is_guard and facts.number(zero) == 0 else None


def _weights(facts: Facts, y: Tensor) -> tuple[Chain, bool]:
    """Return the chain from a softmax to `y`, and whether it turns NaN into zeros."""
    steps: tuple[Tensor, ...] = ()
    is_guarded = False
    while kind(y) != "Softmax":
        guarded, scaled = _without_nan(facts, y), heads.factor_of(facts, y)
        # Dropout at inference multiplies by 1.
        sources = guarded, rearranged_from(y), scaled[0] if scaled and scaled[1] == 1 else None
        source = next((x for x in sources if x is not None), None)
        if source is None or len(steps) > _MOST_STEPS:
            raise NoMatchError
        y, steps, is_guarded = source, (y, *steps), is_guarded or guarded is not None
    return Chain(y, steps, 1.0), is_guarded


def _is_causal(facts: Facts, mask: _Mask, is_alone: bool) -> bool:
    value, lengths = facts.value(mask.tensor), facts.sizes(mask.scores)[-2:]
    if value is None or value.shape[-2:] != lengths or 1 in lengths:
        return False
    is_added, value = mask.keeps is None, value.mT if mask.is_turned else value
    terms = value * mask.factor if is_added else np.where(value == mask.keeps, 0, mask.fill)
    # Beside another mask, a finite term could be all that is left in a row.
    is_closed = terms <= (_NEVER if is_alone else -math.inf)
    return bool(np.all(np.where(np.tri(*terms.shape[-2:]), terms == 0, is_closed)))


def _masking(
    facts: Facts, scores: _Scores, lengths: tuple[int, ...], n_heads: int
) -> tuple[tuple[_Mask, ...], dict[str, Any]]:
    """Return the masks as the op takes them, and its attributes."""
    given, steps = [], scores.chain.steps
    for mask in (x for x in scores.masks if x.keeps is not None or facts.number(x.tensor) != 0):
        later = Chain(mask.scores, steps[steps.index(mask.scores) + 1 :], 1.0)
        is_turned = _is_turned(later.view(facts), *lengths)
        require(facts.sizes(mask.scores)[-2:] == lengths[:: -1 if is_turned else 1])
        given.append(mask._replace(is_turned=is_turned))
    causal = [mask for mask in given if _is_causal(facts, mask, len(given) == 1)]
    masks = []
    for mask in (mask for mask in given if mask not in causal):
        own, stack = facts.sizes(mask.tensor)[:-2], facts.sizes(mask.scores)[:-2]
        is_merged = len(stack) == 1 and math.prod(own) > 1
        require(is_merged or stack[1:] == (n_heads,) or (math.prod(own) == 1 and len(own) < 3))
        masks.append(mask._replace(is_merged=is_merged))
    fill = max((mask.fill for mask in masks), default=-math.inf)
    if fill > -math.inf:
        # A file holds it in float32. That rounds only a fill so low that its value is no matter.
        rounded = float(np.float32(max(fill, float(np.finfo(np.float32).min))))
        require(len(given) == 1 and (rounded == fill or fill < -1e4))
        fill = rounded
    return tuple(masks), {"num_heads": n_heads, "causal": bool(causal), "fill": fill}


def _matrices(
    product: Operation, slot: int, is_turned: bool, n_heads: int
) -> Callable[[View], View]:
    """Return what gives its roles to a product's operand, which holds steps along its rows."""
    is_turned ^= product.attrs["adj_y" if slot else "adj_x"]
    return lambda view: heads.as_heads(view.swapped() if is_turned else view, n_heads)


def _head_counts(facts: Facts, weights: Tensor, operand: Tensor, size: int) -> Iterator[int]:
    """Yield how many heads there may be. Where they share an axis with the examples, guess."""
    *stack, _, _ = facts.sizes(weights)
    if len(stack) > 1:
        yield stack[-1]
        return
    for chain in heads.chains_to(facts, operand, False):
        n_heads, rest = divmod(facts.sizes(chain.source)[-1], size)
        if n_heads > 1 and not rest and stack[0] % n_heads == 0:
            yield n_heads
    yield 1


def _checked(facts: Facts, match: AttentionMatch) -> AttentionMatch:
    # An input that is also on another's way would get a share of that one's gradient.
    require(not {y for operand in match.operands for y in operand.chain.steps} & {*match.inputs})
    return match


def _around_softmax(facts: Facts, second: Operation, slot: int) -> AttentionMatch:
    chain, is_guarded = _weights(facts, second.inputs[slot])
    weights = chain.source
    scores = _scores(facts, _Scores(Chain(weights.op.inputs[0], (), 1.0), ()))
    first, (*stack, n_queries, n_keys) = scores.chain.source.op, facts.sizes(weights)
    for product in (first, second):
        stacks = {facts.sizes(x)[:-2] for x in product.inputs}
        require(stack and len(stacks) == 1 and stacks.pop())
    # As the second operand, the weights are transposed, and so are the values and the result.
    view = chain.view(facts)
    view = view.swapped() if second.attrs["adj_y" if slot else "adj_x"] != bool(slot) else view
    require(not _is_turned(view, n_queries, n_keys))
    is_turned = _is_turned(scores.chain.view(facts), n_queries, n_keys)
    lengths = (n_keys, n_queries) if is_turned else (n_queries, n_keys)
    require(facts.sizes(first.outputs[0])[-2:] == lengths)

    # A file's open lengths are known anew wherever a mask has been broadcast.
    is_plain = len(stack) == 2 and all(rearranged_from(x) is None for x in scores.chain.steps)
    shapes = tuple(y for mask in scores.masks if is_plain for y in facts.shapes_taken(mask.scores))
    y, values = second.outputs[0], second.inputs[1 - slot]
    size = facts.sizes(y)[-1 - slot]
    for n_heads in _head_counts(facts, weights, values, size):
        with suppress(NoMatchError):
            operands = [
                heads.find_operand(facts, x, _matrices(first, at, bool(at), n_heads), True)
                for at, x in list(enumerate(first.inputs))[:: -1 if is_turned else 1]
            ]
            by_roles = _matrices(second, 1 - slot, bool(slot), n_heads)
            operands.append(heads.find_operand(facts, values, by_roles, False))
            require(len(stack) > 1 or n_heads == 1 or operands[2].has_rows)
            sizes = math.prod(stack) // n_heads, n_queries, n_heads, size
            view = View.whole(sizes).transposed([0, 2, 3, 1] if slot else [0, 2, 1, 3])
            result = heads.find_result(
                facts, y, view.reshaped(facts.sizes(y)), sizes, facts.extents(weights)[-2],
                first.outputs[0], shapes,
            )  # fmt: skip
            masks, attrs = _masking(facts, scores, (n_queries, n_keys), n_heads)
            return _checked(facts, AttentionMatch(
                tuple(operands), ((weights, -2), (weights, -1)), result, (first.outputs[0],),
                scores.chain.factor, masks, attrs | {"empty_is_zero": is_guarded}, shapes,
            ))  # fmt: skip
    raise NoMatchError


def find_attention(facts: Facts, op: Operation) -> AttentionMatch:
    """Return the attention whose weights a product applies to the values."""
    require(op.outputs[0].dtype.is_floating)
    with suppress(NoMatchError):
        return _around_softmax(facts, op, 0)
    return _around_softmax(facts, op, 1)


def find_detours(facts: Facts, op: Operation) -> AttentionMatch:
    """Return an attention that is one op already, without the transposes to and from it."""
    (queries, keys, _, scale, *mask), (y,), n_heads = op.inputs, op.outputs, op.attrs["num_heads"]
    require(y.shape.rank == 3)

    def by_roles(view: View) -> View:
        return view.reshaped([*view.sizes[:2], n_heads, view.sizes[2] // n_heads])

    operands = tuple(heads.find_operand(facts, x, by_roles, False) for x in op.inputs[:3])
    whole = View.whole(facts.sizes(y))
    result = heads.find_result(facts, y, whole, by_roles(whole).sizes, facts.extents(y)[1], y)
    steps, number = [x for operand in operands for x in operand.chain.steps], facts.number(scale)
    require(number is not None and any(kind(x) == "Transpose" for x in (*steps, result.tensor)))
    return _checked(facts, AttentionMatch(
        operands, ((queries, 1), (keys, 1)), result, (y,), number or 0.0,
        tuple(_Mask(x, y) for x in mask), op.attrs,
    ))  # fmt: skip
