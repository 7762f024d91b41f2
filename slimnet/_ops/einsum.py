"""Einstein summation, as a sequence of matrix products."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from slimnet._base.shapes import Sizes
from slimnet._graph.op_def import contains_operand, convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import logic, reductions, shaping, sources
from slimnet._ops.matmul import matmul

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
# Stands for an unknown size in choosing the order of the products.
_TYPICAL_SIZE = 32

# A letter, or for an axis within an ellipsis its number from the end.
Label = str | int


class _Term(NamedTuple):
    """A tensor with a label for each axis."""

    tensor: Tensor
    labels: list[Label]

    def sizes(self, labels: Sequence[Label]) -> list[Any]:
        """Return the size along each label, 1 for one that the term lacks."""
        own = dict(zip(self.labels, shaping.sizes_of(self.tensor), strict=True))
        return [own.get(label, 1) for label in labels]

    def arranged(self, labels: Sequence[Label]) -> Tensor:
        """Return the tensor with its axes in this order, and new ones for the labels it lacks."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        x = self.tensor if order == sorted(order) else shaping.transpose(self.tensor, order)
        return x if len(order) == len(labels) else shaping.reshape(x, self.sizes(labels))

    def summed(self, kept: Collection[Label]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        tensor = reductions.reduce_sum(self.tensor, axes) if axes else self.tensor
        return _Term(tensor, [label for label in self.labels if label in kept])


def _labels(text: str, n_unnamed: int) -> list[Label]:
    before, ellipsis, after = text.partition("...")
    return [*before, *range(-n_unnamed if ellipsis else 0, 0), *after]


def parsed(equation: str, sizes: Sequence[Sizes]) -> tuple[list[list[Label]], list[Label]]:
    """Return the labels of operands of these shapes, and those of the output."""
    left, arrow, right = "".join(equation.split()).partition("->")
    texts = left.split(",")
    if not all(_TERM.fullmatch(text) for text in (*texts, right)):
        raise ValueError("a term is letters, with at most one ellipsis")
    if len(texts) != len(sizes):
        raise ValueError(f"it has {len(texts)} terms, but there are {len(sizes)} operands")
    terms, most_unnamed = [], 0
    for text, shape in zip(texts, sizes, strict=True):
        n_unnamed = len(shape) - len(text.replace("...", ""))
        if n_unnamed < 0 or (n_unnamed and "..." not in text):
            raise ValueError(f"the term {text!r} does not fit an operand of shape {tuple(shape)}")
        terms.append(_labels(text, n_unnamed))
        most_unnamed = max(most_unnamed, n_unnamed)
    if not arrow:
        right = "..." + "".join(sorted(c for c, n in Counter(left).items() if n == 1 and c != ","))
    if most_unnamed and "..." not in right:
        raise ValueError("the output needs an ellipsis for the axes that the operands' stand for")
    output = _labels(right, most_unnamed)
    if len(set(output)) < len(output) or not set(right) <= {*left, "."}:
        raise ValueError("each letter of the output must be there once, and be an operand's")
    return terms, output


def _diagonal(term: _Term) -> _Term:
    """Return a term in which no label is repeated."""
    x, labels = term.tensor, list(term.labels)
    for axis in reversed(range(len(labels))):
        first = labels.index(labels[axis])
        if first == axis:
            continue
        sizes = shaping.sizes_of(x)
        if isinstance(sizes[first], int) and sizes[first] != sizes[axis]:
            raise ValueError(f"a diagonal needs equal sizes, but the shape is {term.tensor.shape}")
        rows, columns = (
            shaping.reshape(sources.arange(sizes[first]), [-1] + [1] * (len(labels) - at - 1))
            for at in (first, axis)
        )
        x = reductions.reduce_sum(logic.where_v2(logic.equal(rows, columns), x, 0), axis)
        del labels[axis]
    return _Term(x, labels)


def _label_sizes(terms: list[_Term]) -> dict[Label, int | None]:
    found: dict[Label, set[int | None]] = {}
    for tensor, labels in terms:
        for label, size in zip(labels, tensor.sizes or (), strict=True):
            found.setdefault(label, set()).add(size)
    sizes: dict[Label, int | None] = {}
    for label, options in found.items():
        known = sorted(size for size in options if size is not None and size != 1)
        if len(known) > 1:
            axis = repr(label) if isinstance(label, str) else "an axis of the ellipsis"
            raise ValueError(f"Incompatible shapes: {axis} has the sizes {known}")
        sizes[label] = known[0] if known else None if None in options else 1
    return sizes


def _product(a: _Term, b: _Term, kept: Collection[Label]) -> _Term:
    a, b = a.summed({*kept, *b.labels}), b.summed({*kept, *a.labels})
    stack = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = [*stack, *rows, *columns]
    # Unknown inner sizes may turn out to broadcast, and flattening would hide that they differ.
    is_fixed = all(isinstance(size, int) for size in a.sizes(inner) + b.sizes(inner))
    if not inner or not (rows or columns) or (len(inner) > 1 and not is_fixed):
        both = labels + inner
        return _Term(a.arranged(both) * b.arranged(both), both).summed(labels)

    def matrices(term: _Term, down: list[Label], across: list[Label]) -> Tensor:
        sizes = [*term.sizes(stack), math.prod(term.sizes(down)), math.prod(term.sizes(across))]
        return shaping.reshape(term.arranged(stack + down + across), sizes)

    # A matrix that lies the other way is read as it is.
    turn_a, turn_b = a.labels == stack + inner + rows, b.labels == stack + columns + inner
    product = matmul(
        matrices(a, inner, rows) if turn_a else matrices(a, rows, inner),
        matrices(b, columns, inner) if turn_b else matrices(b, inner, columns),
        turn_a,
        turn_b,
    )
    sizes = [*shaping.sizes_of(product)[:-2], *a.sizes(rows), *b.sizes(columns)]
    return _Term(shaping.reshape(product, sizes), labels)


def contracted(labelled: Sequence[tuple[Tensor, list[Label]]], output: list[Label]) -> Tensor:
    """Multiply tensors with a label for each axis, and sum over those that `output` lacks."""
    terms = [_diagonal(_Term(*pair)) for pair in labelled]
    sizes = _label_sizes(terms)
    # An axis of size 1 that broadcasts is as good as absent.
    terms = [
        term.summed([label for label, size in zip(term.labels, term.tensor.sizes or (), strict=True)
                     if size != 1 or sizes[label] == 1])
        for term in terms
    ]  # fmt: skip

    def count(labels: Collection[Label]) -> int:
        return math.prod(sizes[label] or _TYPICAL_SIZE for label in labels)

    def needed_after(pair: tuple[int, int]) -> set[Label]:
        others = (term.labels for index, term in enumerate(terms) if index not in pair)
        return set(output).union(*others)

    def growth(pair: tuple[int, int]) -> int:
        a, b = (terms[index].labels for index in pair)
        return count({*a, *b} & needed_after(pair)) - count(a) - count(b)

    while len(terms) > 1:
        first, second = pair = min(itertools.combinations(range(len(terms)), 2), key=growth)
        terms[first] = _product(terms[first], terms[second], needed_after(pair))
        del terms[second]
    return terms[0].summed(output).arranged(output)


def einsum(equation: str, *inputs: Any, name: str | None = None) -> Tensor:
    """Multiply tensors and sum over the indices that the output lacks, as NumPy's does.

    Of three or more operands, the pair whose product is smallest is multiplied first.

    Parameters
    ----------
    equation : str
        Such as ``"bij,bjk->bik"``. An ellipsis, a repeated letter and an implicit output work.
    *inputs : Tensor
        Of one type, and of known rank.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.einsum("ij,j->i", [[1.0, 2.0], [3.0, 4.0]], [1.0, 10.0]))
    array([21., 43.], dtype=float32)
    """
    if not isinstance(equation, str):
        raise TypeError(f"einsum: the equation must be a string, not {equation!r:.80}")
    with name_scope(name, "einsum", inputs) as scope:
        types = [convert_to_tensor(x).dtype for x in inputs if contains_operand(x)]
        try:
            tensors = [convert_to_tensor(x, types[0] if types else None) for x in inputs]
            terms, output = parsed(equation, [shaping.static_sizes(x) for x in tensors])
            return sources.identity(contracted([*zip(tensors, terms, strict=True)], output), scope)
        except ValueError as error:
            raise ValueError(f"einsum({equation!r}): {error}") from None
