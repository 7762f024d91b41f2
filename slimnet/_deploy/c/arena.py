"""Gives each block its offset in an arena that is as small as a short search can make it.

Two blocks that are needed at once must not touch, unless one is written over the other as that is
read. Either way, the difference of their offsets must stay out of one interval. For a size of
arena, blocks are placed in their order, each at an end of a gap, and dead ends are backed out of.
The size is found by bisection. Nothing depends on anything but sizes and steps.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from slimnet._deploy.c.program import Block

ALIGNMENT = 16
_TRIES_PER_BLOCK, _MOST_BISECTIONS = 12, 10


class Arena(NamedTuple):
    """A plan. `peak` has the blocks of the step that needs the most bytes, the newest last."""

    n_bytes: int
    offsets: dict[Block, int]
    peak: list[Block]


class _Conflict(NamedTuple):
    """A block's offset, less that of an earlier one, is at most `below` or at least `above`."""

    earlier: int
    below: int
    above: int


def _rounded(n_bytes: int, unit: int) -> int:
    return n_bytes + -n_bytes % unit


class _Search:
    def __init__(self, blocks: Sequence[Block], unit: int) -> None:
        self.sizes = [_rounded(block.n_bytes, unit) for block in blocks]
        self.conflicts: list[list[_Conflict]] = []
        self.least, self.peak = 0, list[Block]()
        alive: list[int] = []
        for at, block in enumerate(blocks):
            alive = [k for k in alive if blocks[k].last >= block.first]
            conflicts = []
            for k in alive:
                below, above = -self.sizes[at], self.sizes[k]
                if blocks[k].last == block.first and (overlap := block.overlaps.get(blocks[k])):
                    below = max(below, -_rounded(overlap.lead, unit))
                    above = min(above, _rounded(overlap.lag or above, unit))
                conflicts.append(_Conflict(k, below, above))
            self.conflicts.append(conflicts)
            alive.append(at)
            shared = max((self._shared(at, each) for each in conflicts), default=0)
            if (needed := sum(self.sizes[k] for k in alive) - shared) > self.least:
                self.least, self.peak = needed, [blocks[k] for k in alive]

    def _shared(self, at: int, conflict: _Conflict) -> int:
        own, other = self.sizes[at], self.sizes[conflict.earlier]
        return min(max(own + conflict.below, other - conflict.above), own, other)

    def _choices(self, at: int, offsets: list[int], size: int) -> list[int]:
        """Return the ends of the gaps that a block fits, those nearest the arena's ends last."""
        barred = sorted(
            (offsets[k] + low, offsets[k] + high) for k, low, high in self.conflicts[at]
        )
        start, top, ends = 0, size - self.sizes[at], set()
        for low, high in (*barred, (top, top)):
            if start <= min(low, top):
                ends |= {start, min(low, top)}
            start = max(start, high)
        return sorted(ends, key=lambda offset: (min(offset, top - offset), offset), reverse=True)

    def stacked(self) -> list[int]:
        """Put each block as low as it fits."""
        offsets: list[int] = []
        size = sum(self.sizes)
        for at in range(len(self.sizes)):
            offsets.append(min(self._choices(at, offsets, size)))
        return offsets

    def within(self, size: int) -> list[int] | None:
        """Return offsets in an arena of this size, if they are found soon."""
        offsets, stack, seen = list[int](), list[list[int]](), set()
        for _ in range(_TRIES_PER_BLOCK * len(self.sizes) + 200):
            if (at := len(offsets)) == len(self.sizes):
                return offsets
            # What comes later depends only on the blocks that are still needed.
            state = at, *(offsets[each.earlier] for each in self.conflicts[at])
            stack.append([] if state in seen else self._choices(at, offsets, size))
            seen.add(state)
            while not stack[-1]:
                stack.pop()
                if not stack:
                    return None
                offsets.pop()
            offsets.append(stack[-1].pop())
        return None

    def extent(self, offsets: list[int]) -> int:
        return _rounded(max(map(sum, zip(offsets, self.sizes, strict=True)), default=0), ALIGNMENT)


def plan_arena(blocks: Sequence[Block], unit: int) -> Arena:
    """Place blocks at multiples of `unit`."""
    # A step's scratch goes ahead of its output, which can then settle against it or the input.
    real = sorted((x for x in blocks if x.n_bytes), key=lambda x: (x.first, bool(x.overlaps)))
    search = _Search(real, unit)
    best, low = search.stacked(), _rounded(search.least, ALIGNMENT)
    size = low
    for _ in range(_MOST_BISECTIONS):
        if low >= search.extent(best):
            break
        if offsets := search.within(size):
            best = offsets
        else:
            low = size + ALIGNMENT
        size = (low + search.extent(best) - 1) // (2 * ALIGNMENT) * ALIGNMENT
    places = dict.fromkeys(blocks, 0) | dict(zip(real, best, strict=True))
    return Arena(max(search.extent(best), ALIGNMENT), places, search.peak)
