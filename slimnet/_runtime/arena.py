"""Places buffers in one block of memory, so that those not alive together share their bytes."""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from dataclasses import dataclass

ALIGNMENT = 64


@dataclass(eq=False)
class Buffer:
    """Bytes that are needed from step `first` through step `last`."""

    nbytes: int
    first: int
    last: int
    offset: int = 0

    @property
    def span(self) -> int:
        return -(-self.nbytes // ALIGNMENT) * ALIGNMENT


def place(buffers: Iterable[Buffer]) -> int:
    """Give each buffer an offset, in the smallest gap that holds it, and return the total size."""
    events = sorted(
        (event for b in buffers if b.nbytes for event in ((b.first, False, b), (b.last, True, b))),
        key=lambda event: event[:2],
    )
    gaps = _Gaps()
    for _, is_release, buffer in events:
        if is_release:
            gaps.give_back(buffer.offset, buffer.offset + buffer.span)
        else:
            buffer.offset = gaps.take(buffer.span)
    return gaps.top


class _Gaps:
    """The free stretches below `top`, found by size and by either end."""

    def __init__(self) -> None:
        self.top = 0
        self.by_size: list[tuple[int, int]] = []
        self.end_of: dict[int, int] = {}
        self.start_of: dict[int, int] = {}

    def _remove(self, start: int) -> int:
        end = self.end_of.pop(start)
        del self.start_of[end]
        del self.by_size[bisect.bisect_left(self.by_size, (end - start, start))]
        return end

    def give_back(self, start: int, end: int) -> None:
        if end in self.end_of:
            end = self._remove(end)
        if start in self.start_of:
            start = self.start_of[start]
            self._remove(start)
        self.end_of[start], self.start_of[end] = end, start
        bisect.insort(self.by_size, (end - start, start))

    def take(self, size: int) -> int:
        index = bisect.bisect_left(self.by_size, (size, 0))
        if index < len(self.by_size):
            start = self.by_size[index][1]
        else:
            start = self.start_of.get(self.top, self.top)
        end = self._remove(start) if start in self.end_of else start
        if start + size < end:
            self.give_back(start + size, end)
        self.top = max(self.top, start + size)
        return start
