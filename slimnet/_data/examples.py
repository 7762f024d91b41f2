"""`Examples`: all that training and evaluation know of where their batches come from."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cuda.resident import mirrored
from slimnet._data.arrays import CHUNK_ELEMENTS
from slimnet._runtime._executor import Rows

Item = TypeVar("Item")

# A batch is quicker to gather if it needs no cast, but a copy of more might not fit in memory.
_MOST_ELEMENTS_TO_CAST = 1 << 22


class Column(NamedTuple):
    """One array of a batch: what it is for, and the name of its input, its output or its tensor."""

    role: Literal["input", "target", "weight", "taught", "hint", "trust"]
    name: str


TRUST = Column("trust", "")
"""For each example, a factor on all that a teacher gives for it."""

TRUST_IN_TARGETS = Column("trust", "targets")
"""For each example, a factor on its losses by the targets."""

Columns = dict[Column, Any]
Screen = Callable[[Columns], Array]
"""Tells for each example of a batch whether to leave it out."""


class Share(NamedTuple):
    """The replicas that a process computes for, and how many there are in all."""

    replicas: range = range(1)
    n_replicas: int = 1


ALONE = Share()


class Part(NamedTuple):
    """One replica's examples in a batch. Its columns are arrays, or `Rows` of arrays."""

    replica: int
    size: int
    columns: Columns


class Batch(NamedTuple):
    """The number of examples in a batch, and those of its parts that this process has."""

    size: int
    parts: list[Part]


def share_of(n_items: int, replica: int, n_replicas: int) -> slice:
    """Divide items into runs whose lengths differ by one at most, the longer ones first."""
    return slice(-(-n_items * replica // n_replicas), -(-n_items * (replica + 1) // n_replicas))


def divided(rows: Array, share: Share, read: Callable[[Array], Columns]) -> Batch:
    """Read each replica's share of some rows."""
    if share.n_replicas == 1:
        return Batch(len(rows), [Part(0, len(rows), read(rows))])
    shares = ((each, rows[share_of(len(rows), each, share.n_replicas)]) for each in share.replicas)
    return Batch(len(rows), [Part(each, len(own), read(own)) for each, own in shares if len(own)])


def as_arrays(columns: Columns) -> Columns:
    """Return columns with arrays in place of any `Rows`."""
    return {key: x.array[x.indices] if isinstance(x, Rows) else x for key, x in columns.items()}


def with_role(columns: Mapping[Column, Item], role: str) -> dict[str, Item]:
    """Return the columns of one role, by name."""
    return {key.name: value for key, value in columns.items() if key.role == role}


def count_of(columns: Columns) -> int:
    """Return the number of examples."""
    return int(next(iter(columns.values())).shape[0])


def prefetched(items: Iterable[Item]) -> Iterator[Item]:
    """Yield items, each of which is made in another thread while the one before is in use."""
    iterator = iter(items)
    # A loader forks its workers for its first item, and those of a pool's thread cannot exit.
    item = next(iterator, None)
    with ThreadPoolExecutor(1, "slimnet-reader") as pool:
        while item is not None:
            coming = pool.submit(next, iterator, None)
            yield item
            item = coming.result()


class Examples(ABC):
    """Checked examples. `len` counts them."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch_sizes(self, batch_size: int, is_even: bool = False) -> list[int]:
        """Return the size of each batch of an epoch, where the source leaves that to us.

        Batch norm makes nothing of a handful of examples, so with `is_even` the last two batches
        share theirs if the last would be less than half full.
        """

    @abstractmethod
    def batches(
        self, sizes: list[int], rng: np.random.Generator | None = None, share: Share = ALONE
    ) -> Iterator[Batch]:
        """Yield an epoch's batches: shuffled by `rng`, or in order."""

    @abstractmethod
    def split(self, n_examples: int, seed: Any) -> tuple[Examples, Examples]:
        """Return at most so many examples, drawn at random, and all the others."""

    @abstractmethod
    def fingerprint(self, dtypes: Mapping[Column, Any]) -> dict[str, int]:
        """Return a checksum, in these types, of each column that is the same in every epoch."""

    def sample(self, n_examples: int, seed: Any) -> Examples:
        """Return at most so many examples, drawn at random."""
        return self if n_examples >= len(self) else self.split(n_examples, seed)[0]

    def chunks(self, size: int | None = None) -> Iterator[Columns]:
        """Yield all the examples in order, as arrays of so many, or of what suits the cache."""
        size = size or self._chunk_size()
        return (as_arrays(batch.parts[0].columns) for batch in self.batches(self.batch_sizes(size)))

    def _chunk_size(self) -> int:
        return max(CHUNK_ELEMENTS // max(int(x[0].size) for x in self.first.values()), 1)

    @cached_property
    def first(self) -> Columns:
        """One example or more, which show the shapes and the types."""
        return next(self.chunks(1))

    def ready_to_feed(self, dtypes: Mapping[Column, Any], device: str) -> Examples:
        """Return the examples in the form from which batches of these types are soonest made."""
        return self


class Indexed(Examples):
    """Examples that can be read in any order.

    Attributes
    ----------
    rows : array of int, or range
        Which of the source's examples these are.
    """

    rows: Any

    @abstractmethod
    def read(self, rows: Array) -> Columns:
        """Return these examples of the source."""

    @abstractmethod
    def only(self, rows: Array) -> Self:
        """Return these examples of the source, unread."""

    def __len__(self) -> int:
        return len(self.rows)

    def batch_sizes(self, batch_size: int, is_even: bool = False) -> list[int]:
        edges = [*range(0, len(self), batch_size), len(self)]
        if is_even and len(edges) > 2 and 2 * (edges[-1] - edges[-2]) < batch_size:
            edges[-2] = (edges[-3] + edges[-1] + 1) // 2
        return [stop - start for start, stop in pairwise(edges)]

    def _rows_at(self, places: Array) -> Array:
        return places if isinstance(self.rows, range) else self.rows[places]

    def batches(
        self, sizes: list[int], rng: np.random.Generator | None = None, share: Share = ALONE
    ) -> Iterator[Batch]:
        order = self._rows_at(rng.permutation(len(self)) if rng else np.arange(len(self)))
        start = 0
        for size in sizes:
            yield divided(order[start : (start := start + size)], share, self.read)

    def split(self, n_examples: int, seed: Any) -> tuple[Examples, Examples]:
        places = np.random.default_rng(seed).choice(len(self), min(n_examples, len(self)), False)
        others = np.delete(np.arange(len(self)), places)
        return self.only(self._rows_at(places)), self.only(self._rows_at(others))

    def fingerprint(self, dtypes: Mapping[Column, Any]) -> dict[str, int]:
        # A data set may augment at random.
        few = self.sample(16, 0)
        once, again = (next(few.chunks(16)) for _ in range(2))
        sums = {key: 0 for key in dtypes if np.array_equal(once[key], again[key])}
        for chunk in self.chunks():
            for key, total in sums.items():
                sums[key] = zlib.crc32(np.ascontiguousarray(chunk[key], dtypes[key]).data, total)
        return {"/".join(key): total for key, total in sums.items()}


class Arrays(Indexed):
    """Examples in arrays, which may be memory-mapped. A batch is gathered straight into a plan."""

    def __init__(self, columns: Columns, rows: Any = None) -> None:
        self.columns = columns
        self.rows = range(count_of(columns)) if rows is None else rows

    def read(self, rows: Array) -> Columns:
        return {key: Rows(array, rows) for key, array in self.columns.items()}

    def only(self, rows: Array) -> Self:
        return type(self)(self.columns, rows)

    def chunks(self, size: int | None = None) -> Iterator[Columns]:
        if not isinstance(self.rows, range):
            return super().chunks(size)
        size = size or self._chunk_size()
        starts = range(0, len(self), size)
        return ({key: x[at : at + size] for key, x in self.columns.items()} for at in starts)

    def ready_to_feed(self, dtypes: Mapping[Column, Any], device: str) -> Examples:
        columns = dict(self.columns)
        for key, array in self.columns.items():
            if key.role != "input" and array.size <= _MOST_ELEMENTS_TO_CAST:
                columns[key] = array.astype(dtypes[key], copy=False)
            if device == "cuda":
                columns[key] = mirrored(columns[key], dtypes[key])
        return Arrays(columns, self.rows)


class Fetched(Indexed):
    """Examples that a function reads when they are needed, a batch ahead."""

    def __init__(self, fetch: Callable[[Array], Columns], rows: Any) -> None:
        self._fetch, self.rows = fetch, rows

    def read(self, rows: Array) -> Columns:
        return self._fetch(rows)

    def only(self, rows: Array) -> Self:
        return type(self)(self._fetch, rows)

    def batches(
        self, sizes: list[int], rng: np.random.Generator | None = None, share: Share = ALONE
    ) -> Iterator[Batch]:
        return prefetched(super().batches(sizes, rng, share))

    @cached_property
    def first(self) -> Columns:
        return self.read(self._rows_at(np.arange(1)))
