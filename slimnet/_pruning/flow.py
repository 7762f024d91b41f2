"""Collects what the ops' channel rules say, in a union-find."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.channel_flow import Part
from slimnet._graph.operation import Tensor
from slimnet._pruning._union_find import UnionFind


class _Choice(NamedTuple):
    tensor: Tensor
    axis: int
    parts: Sequence[Part]
    is_split: bool
    reason: int | None


def _are_one_group(first: Array, second: Array) -> bool:
    """Tell whether to tie these pairs would tie them all."""
    distinct, numbers = np.unique(np.concatenate([first, second]), return_inverse=True)
    sets = UnionFind()
    sets.add(len(distinct))
    sets.tie(*np.split(numbers, 2))
    return len(np.unique(sets.resolve()[0])) == 1


class Ties:
    """The `Flow` that the rules talk to. `settle` comes after the last of them.

    Attributes
    ----------
    runs : dict
        The first element and the size of each (tensor, axis) that a rule has mentioned.
    reason : int or None
        What pins are put down to. While it is None, they are ignored.
    mixed : list of array
        Unless `is_exact`, the elements of each axis that an op mixes.
    places : list of array
        The elements of each first head. With `by_place`, each is tied to the same place in the
        other heads, and not to the rest of its own.
    """

    def __init__(self, is_exact: bool = True, by_place: bool = False) -> None:
        self.sets, self.is_exact, self._by_place = UnionFind(), is_exact, by_place
        self.mixed: list[Array] = []
        self.places: list[Array] = []
        self.runs: dict[tuple[Tensor, int], tuple[int, int]] = {}
        self.reason: int | None = None
        self._choices: list[_Choice] = []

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

    def repeat(self, tensor: Tensor, axis: int, period: int) -> None:
        if not self.is_exact and (tensor, axis) not in self.runs:
            self.runs[tensor, axis] = self.sets.add(period), period
            # Stored runs count on the groups that were exact when they began.
            self.mix(tensor, axis)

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

    def mix(self, tensor: Tensor, *axes: int) -> None:
        for axis in axes:
            if self.is_exact:
                self.pin(tensor, axis)
            elif self.reason is not None:
                self.mixed.append(self.elements(tensor, axis))

    def tie_heads(self, n_heads: int, *pairs: Sequence[Tensor]) -> None:
        heads = self.elements(pairs[0][0], -1).reshape(n_heads, -1)[:, 0]
        for pair in pairs:
            self.places.append(places := self.elements(pair[0], -1).reshape(n_heads, -1)[0])
            firsts = np.tile(places, n_heads) if self._by_place else heads.repeat(len(places))
            for x in pair:
                self.tie(firsts, self.elements(x, -1))
                if len(places if self._by_place else heads) == 1:
                    self.pin(x, -1)

    def tie_one(self, tensor: Tensor, axis: int, parts: Sequence[Part], is_split: bool) -> None:
        choice = _Choice(tensor, axis, parts, is_split, self.reason)
        if len(parts) == 1:
            self._decide(choice)
        else:
            self._choices.append(choice)

    def settle(self) -> None:
        """Make the choices that `tie_one` has put off, first those that pins or ties decide."""
        while self._choices:
            choices, self._choices = self._choices, []
            for choice in choices:
                if self._is_pinned(choice.tensor, choice.axis) or len(self._free(choice)) < 2:
                    self._decide(choice)
                else:
                    self._choices.append(choice)
            if len(self._choices) == len(choices):
                self._decide(self._choices.pop(0))

    def _is_pinned(self, tensor: Tensor, axis: int) -> bool:
        return self.sets.all_pinned(*self._run(tensor, axis))

    def _free(self, choice: _Choice) -> list[Part]:
        free = [part for part in choice.parts if not self._is_pinned(part.tensor, part.axis)]
        if len(free) < 2:
            return free
        # Channels that are tied by head go with the axis of heads: any other would tie them all.
        roots = self._roots(choice.tensor, choice.axis)
        free = [
            part
            for part in free
            if not _are_one_group(roots, self._roots(part.tensor, part.axis)[part.indices])
        ] or free
        mixed = [self.sets.root(int(x[0])) for x in self.mixed if len(x)]
        return sorted(free, key=lambda x: bool(np.isin(mixed, self._roots(x.tensor, x.axis)).any()))

    def _roots(self, tensor: Tensor, axis: int) -> Array:
        return np.fromiter(map(self.sets.root, self.elements(tensor, axis).tolist()), np.intp)

    def _decide(self, choice: _Choice) -> None:
        self.reason, tied = choice.reason, self._free(choice)[:1]
        if not tied:
            # Tying it all the same hands on the reason, towards the layer that comes before.
            tied = list(choice.parts if choice.is_split else choice.parts[:1])
            self.pin(choice.tensor, choice.axis)
        for part in choice.parts:
            if any(part is other for other in tied):
                spread = self.elements(part.tensor, part.axis)[part.indices]
                self.tie(spread, self.elements(choice.tensor, choice.axis))
            else:
                self.pin(part.tensor, part.axis)
