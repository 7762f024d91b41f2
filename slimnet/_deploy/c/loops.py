"""Nests of loops with constant bounds, over strided views of dense arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from textwrap import indent
from typing import Any, NamedTuple

Sizes = tuple[int, ...]


class View(NamedTuple):
    """Which elements of an array a loop visits."""

    sizes: Sizes
    strides: Sizes
    offset: int = 0

    @classmethod
    def of(cls, sizes: Sequence[int]) -> View:
        return cls(tuple(sizes), tuple(math.prod(sizes[at + 1 :]) for at in range(len(sizes))))

    def axes(self, order: Sequence[int]) -> View:
        """Keep these axes, in this order."""
        sizes, strides = (tuple(each[at] for at in order) for each in self[:2])
        return View(sizes, strides, self.offset)

    def spread(self, sizes: Sequence[int]) -> View:
        """Broadcast to a shape."""
        own = (step * (size > 1) for size, step in zip(*self[:2], strict=True))
        return View(tuple(sizes), (*[0] * (len(sizes) - len(self.sizes)), *own), self.offset)

    def part(self, index: Sequence[Any]) -> View:
        """Take an int or a slice along each of the first axes. An int leaves a size of 1."""
        sizes, strides, offset = list(self.sizes), list(self.strides), self.offset
        for axis, item in enumerate(index):
            places = range(sizes[axis])[
                item if isinstance(item, slice) else slice(item, item + 1 or None)
            ]
            offset += places.start * strides[axis]
            sizes[axis], strides[axis] = len(places), strides[axis] * places.step
        return View(tuple(sizes), tuple(strides), offset)


def merged(views: Sequence[View]) -> list[View]:
    """Return views of one shape with as few axes as give the same visits."""
    axes: list[tuple[int, list[int]]] = []
    for at, size in enumerate(views[0].sizes):
        strides = [view.strides[at] for view in views]
        if axes and axes[-1][1] == [size * step for step in strides]:
            axes[-1] = axes[-1][0] * size, strides
        elif size != 1:
            axes.append((size, strides))
    sizes = tuple(size for size, _ in axes)
    return [
        View(sizes, tuple(strides[at] for _, strides in axes), view.offset)
        for at, view in enumerate(views)
    ]


def total(*terms: str) -> str:
    """Return a sum, without its zeros."""
    return " + ".join(term for term in terms if term != "0").replace("+ -", "- ") or "0"


def scaled(term: str, factor: int) -> str:
    return "0" if factor == 0 or term == "0" else term if factor == 1 else f"{factor} * {term}"


class Nest:
    """Loops over some views of one shape.

    Attributes
    ----------
    places : list of str
        For each view, the index of the element that a turn is at.
    """

    def __init__(self, *views: View, letter: str = "i") -> None:
        fewer = merged(views)
        self._sizes = fewer[0].sizes
        self._counters = [f"{letter}{at or ''}" for at in range(len(self._sizes))]
        self.places = [
            total(str(view.offset), *map(scaled, self._counters, view.strides)) for view in fewer
        ]

    def around(self, *statements: str) -> str:
        """Return the loops, with this as their body."""
        code = "\n".join(statements)
        for depth, (i, size) in enumerate(
            zip(self._counters[::-1], self._sizes[::-1], strict=True)
        ):
            head, body = f"for (int32_t {i} = 0; {i} < {size}; {i}++)", indent(code, "    ")
            code = (
                f"{head} {{\n{body}\n}}" if len(statements) > 1 and not depth else f"{head}\n{body}"
            )
        return code
