"""Shapes that may be only partly known, and the arithmetic on them."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

from slimnet._base.limits import MAX_ELEMENTS, MAX_RANK

Sizes = tuple[int | None, ...]
"""The size of each axis, None where it is unknown. A whole shape of unknown rank is None."""


class Dimension(int):
    """A known size: an int with the ``value`` attribute that TensorFlow 1 code reads."""

    @property
    def value(self) -> int:
        return int(self)


class UnknownDimension:
    """What `TensorShape.dims` holds for a size that is not known."""

    value = None

    def __repr__(self) -> str:
        return "None"


def as_sizes(shape: Any) -> Sizes | None:
    """Read a TensorShape, a sequence of sizes or a single size."""
    if shape is None:
        return None
    if isinstance(shape, TensorShape):
        return shape.sizes
    items = shape if isinstance(shape, Iterable) else [shape]
    sizes = tuple(
        None if size is None or isinstance(size, UnknownDimension) else int(operator.index(size))
        for size in items
    )
    if any(size is not None and size < 0 for size in sizes):
        raise ValueError(f"a size cannot be negative, but the shape is {describe(sizes)}")
    return sizes


def describe(sizes: Iterable[int | None] | None) -> str:
    """Write a shape as error messages show it."""
    if sizes is None:
        return "<unknown rank>"
    return "[" + ", ".join("?" if size is None else str(size) for size in sizes) + "]"


def count(sizes: Sizes | None) -> int | None:
    """Return the number of elements, if it is known."""
    if sizes is None or None in sizes:
        return None
    return math.prod(sizes)  # type: ignore[arg-type]


class TooLargeError(ValueError):
    """A shape has more elements than any machine can hold."""


def check_limits(sizes: Sizes | None) -> None:
    """Raise ValueError for a shape that no tensor may have."""
    if sizes is None:
        return
    if len(sizes) > MAX_RANK:
        raise ValueError(f"a tensor has {len(sizes):,} axes, and the limit is {MAX_RANK}")
    # Even beside an empty axis, the others must be small enough to multiply.
    if math.prod(filter(None, sizes)) > MAX_ELEMENTS:
        raise TooLargeError(
            f"the shape {describe(sizes)} is past the limit of {MAX_ELEMENTS:,} elements"
        )


def ceil_div(a: int, b: int) -> int:
    """Divide, rounding up."""
    return -(-a // b)


def compatible(first: Sizes | None, second: Sizes | None) -> bool:
    """Tell whether one array could have both shapes."""
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a is None or b is None or a == b for a, b in zip(first, second, strict=True)
    )


def merge(first: Sizes | None, second: Sizes | None) -> Sizes | None:
    """Combine what two descriptions of one shape know."""
    if not compatible(first, second):
        raise ValueError(f"Incompatible shapes: {describe(first)} vs. {describe(second)}")
    if first is None or second is None:
        return second if first is None else first
    return tuple(b if a is None else a for a, b in zip(first, second, strict=True))


def broadcast(first: Sizes | None, second: Sizes | None) -> Sizes | None:
    """Return the shape that NumPy's broadcasting gives."""
    if first is None or second is None:
        return None
    result = []
    for a, b in zip_longest(reversed(first), reversed(second), fillvalue=1):
        if a == 1 or (a is None and b != 1):
            result.append(b)
        elif b is None or b in (1, a):
            result.append(a)
        else:
            raise ValueError(f"Incompatible shapes: {describe(first)} vs. {describe(second)}")
    return tuple(reversed(result))


def positive_axis(axis: Any, rank: int) -> int:
    """Check an axis, which may count from the end, and return it counted from the start."""
    index = int(operator.index(axis))
    if not -rank <= index < rank:
        raise ValueError(f"axis {index} is out of range for rank {rank}")
    return index % rank


class TensorShape:
    """A shape whose sizes, or even rank, may be unknown.

    Parameters
    ----------
    dims : sequence of int or None, or None
        The sizes, with None for an unknown one; None itself for an unknown rank.

    Examples
    --------
    >>> shape = sn.TensorShape([None, 28, 28])
    >>> shape.rank, shape[1:].as_list(), shape.is_fully_defined()
    (3, [28, 28], False)
    """

    __slots__ = ("sizes",)

    def __init__(self, dims: Any) -> None:
        self.sizes = as_sizes(dims)

    @property
    def rank(self) -> int | None:
        """The number of axes, or None."""
        return None if self.sizes is None else len(self.sizes)

    ndims = rank

    @property
    def dims(self) -> list[Dimension | UnknownDimension] | None:
        """The sizes, as objects with a ``value``."""
        if self.sizes is None:
            return None
        return [UnknownDimension() if size is None else Dimension(size) for size in self.sizes]

    def as_list(self) -> list[int | None]:
        """Return the sizes; the rank must be known."""
        if self.sizes is None:
            raise ValueError("the rank of this shape is unknown, so it has no list of sizes")
        return list(self.sizes)

    def num_elements(self) -> int | None:
        """Return the product of the sizes, or None."""
        return count(self.sizes)

    def is_fully_defined(self) -> bool:
        """Tell whether every size is known."""
        return count(self.sizes) is not None

    def is_compatible_with(self, other: Any) -> bool:
        """Tell whether one array could have both shapes."""
        return compatible(self.sizes, as_sizes(other))

    def assert_is_compatible_with(self, other: Any) -> None:
        """Raise ValueError unless one array could have both shapes."""
        self.merge_with(other)

    def assert_is_fully_defined(self) -> None:
        """Raise ValueError unless every size is known."""
        if not self.is_fully_defined():
            raise ValueError(f"the shape {self} is not fully defined")

    def assert_has_rank(self, rank: int) -> None:
        """Raise ValueError if the rank is known to be another."""
        self.with_rank(rank)

    def merge_with(self, other: Any) -> TensorShape:
        """Combine what both shapes know; raise ValueError if they disagree."""
        return TensorShape(merge(self.sizes, as_sizes(other)))

    def with_rank(self, rank: int) -> TensorShape:
        """Return the shape, known to have this rank."""
        if self.rank not in (None, rank):
            raise ValueError(f"the shape {self} must have rank {rank}")
        return self.merge_with([None] * rank)

    def with_rank_at_least(self, rank: int) -> TensorShape:
        """Return the shape; raise ValueError if its rank is known to be lower."""
        if self.rank is not None and self.rank < rank:
            raise ValueError(f"the shape {self} must have rank at least {rank}")
        return self

    def concatenate(self, other: Any) -> TensorShape:
        """Return the sizes of this shape followed by those of `other`."""
        sizes = as_sizes(other)
        return TensorShape(None if self.sizes is None or sizes is None else self.sizes + sizes)

    __add__ = concatenate

    def __radd__(self, other: Any) -> TensorShape:
        return TensorShape(other).concatenate(self)

    def __getitem__(self, key: int | slice) -> Any:
        if isinstance(key, slice):
            return TensorShape(None if self.sizes is None else self.sizes[key])
        size = None if self.sizes is None else self.sizes[key]
        return None if size is None else Dimension(size)

    def __iter__(self) -> Iterator[int | None]:
        return (None if size is None else Dimension(size) for size in self.as_list())

    def __len__(self) -> int:
        return len(self.as_list())

    def __bool__(self) -> bool:
        return self.sizes is not None

    def __eq__(self, other: object) -> bool:
        try:
            return self.sizes == as_sizes(other)
        except (TypeError, ValueError):
            return NotImplemented

    def __hash__(self) -> int:
        return hash(self.sizes)

    def __str__(self) -> str:
        return "<unknown>" if self.sizes is None else str(self.sizes)

    def __repr__(self) -> str:
        return f"TensorShape({None if self.sizes is None else list(self.sizes)})"
