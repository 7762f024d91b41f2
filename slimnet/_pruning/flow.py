"""Collects what the ops' channel rules say, in a union-find."""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Tensor
from slimnet._pruning._union_find import UnionFind


class Ties:
    """The `Flow` that the rules talk to.

    Attributes
    ----------
    runs : dict
        The first element and the size of each (tensor, axis) that a rule has mentioned.
    reason : int or None
        What pins are put down to. While it is None, they are ignored.
    """

    def __init__(self) -> None:
        self.sets = UnionFind()
        self.runs: dict[tuple[Tensor, int], tuple[int, int]] = {}
        self.reason: int | None = None

    def _run(self, tensor: Tensor, axis: int) -> tuple[int, int]:
        if not tensor.sizes:
            return 0, 0
        key = tensor, axis % len(tensor.sizes)
        run = self.runs.get(key)
        if run is None:
            size = tensor.sizes[axis] or 0
            run = self.runs[key] = self.sets.add(size), size
        return run

    def _pin(self, start: int, count: int) -> None:
        if self.reason is not None:
            self.sets.pin(start, count, self.reason)

    def elements(self, tensor: Tensor, axis: int) -> Array:
        start, count = self._run(tensor, axis)
        return np.arange(start, start + count, dtype=np.intp)

    def tie(self, first: Array, second: Array) -> None:
        if len(first) and len(second):
            self.sets.tie(first, second)
        else:
            # One side has a size that is known only in a run, so the other must stay whole.
            for element in (*first, *second):
                self._pin(element, 1)

    def tie_axes(self, first: Tensor, first_axis: int, second: Tensor, second_axis: int) -> None:
        one, other = self._run(first, first_axis), self._run(second, second_axis)
        if one[1] == other[1]:
            self.sets.tie_ranges(one[0], *other)
        else:
            self._pin(*one)
            self._pin(*other)

    def pin(self, tensor: Tensor, *axes: int) -> None:
        for axis in axes or range(len(tensor.sizes or ())):
            self._pin(*self._run(tensor, axis))

    def is_pinned(self, tensor: Tensor, axis: int) -> bool:
        return self.sets.all_pinned(*self._run(tensor, axis))
