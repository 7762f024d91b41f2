"""Keeps a session's latest plans, as many as are cheap to keep."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item")

# Batches that are padded to their longest example come in hundreds of shapes, in no order, and an
# epoch would compile most of them again. But each plan of a large model has a copy of its weights.
LEAST_PLANS, MOST_PLANS, MOST_BYTES = 32, 256, 1 << 28


class PlanCache(Generic[Item]):
    """Drops the least recently used first."""

    def __init__(self) -> None:
        self._items: OrderedDict[Hashable, tuple[Item, int]] = OrderedDict()

    def values(self) -> list[Item]:
        """Return the items, the most recently used last."""
        return [item for item, _ in self._items.values()]

    def get(self, key: Hashable) -> Item | None:
        if (found := self._items.get(key)) is None:
            return None
        self._items.move_to_end(key)
        return found[0]

    def add(self, key: Hashable, item: Item, n_bytes: int) -> bool:
        """Keep an item that holds so much memory, and tell whether another had to go."""
        items = self._items
        items[key] = item, n_bytes
        n_before, total = len(items), sum(size for _, size in items.values())
        while len(items) > (LEAST_PLANS if total > MOST_BYTES else MOST_PLANS):
            total -= items.popitem(last=False)[1][1]
        return len(items) < n_before

    def clear(self) -> None:
        self._items.clear()
