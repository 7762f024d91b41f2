"""Examples that come in batches of their source's own making, as from a PyTorch loader."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import (
    ALONE,
    Batch,
    Column,
    Columns,
    Examples,
    Screen,
    Share,
    count_of,
    divided,
    prefetched,
)

# What is kept of one pass, from which samples are drawn.
_KEPT_EXAMPLES, _KEPT_BYTES = 4096, 1 << 26


class _Survey(NamedTuple):
    """What one pass finds: each batch's size, and some batches drawn at random."""

    sizes: list[int]
    kept: list[Columns]


def _taken(columns: Columns, rows: Array | slice) -> Columns:
    return {key: array[rows] for key, array in columns.items()}


def _hashes(arrays: Iterable[Array]) -> list[int]:
    """Return a number for each example, which is all that tells it in a source that shuffles."""
    return [hash(tuple(x.tobytes() for x in rows)) for rows in zip(*arrays, strict=True)]


class Stream(Examples):
    """The source decides the batches and their order. It is read once ahead, to count it.

    Parameters
    ----------
    open_pass : function
        Returns the checked batches of one more epoch.
    """

    def __init__(self, open_pass: Callable[[], Iterable[Columns]]) -> None:
        self._open_pass = open_pass

    @cached_property
    def _survey(self) -> _Survey:
        rng, sizes = np.random.default_rng(0), []
        kept: list[tuple[float, Columns]] = []
        for columns in prefetched(self._open_pass()):
            sizes.append(count_of(columns))
            n_bytes = sum(array.nbytes for array in columns.values())
            n_kept = max(min(_KEPT_EXAMPLES // max(sizes[0], 1), _KEPT_BYTES // max(n_bytes, 1)), 1)
            if (lot := rng.random()) < (kept[-1][0] if len(kept) >= n_kept else 1):
                # A loader may fill the same buffers again.
                kept.append((lot, {key: array.copy() for key, array in columns.items()}))
                kept = sorted(kept, key=lambda entry: entry[0])[:n_kept]
        if not sum(sizes):
            raise ValueError("there are no examples: the source of batches is empty")
        return _Survey(sizes, [columns for _, columns in kept])

    def __len__(self) -> int:
        return sum(self._survey.sizes)

    def batch_sizes(self, batch_size: int, is_even: bool = False) -> list[int]:
        return self._survey.sizes

    def batches(
        self, sizes: list[int], rng: np.random.Generator | None = None, share: Share = ALONE
    ) -> Iterator[Batch]:
        n_batches = 0
        for n_batches, columns in enumerate(prefetched(self._open_pass()), 1):
            if n_batches > len(sizes):
                break
            yield divided(np.arange(count_of(columns)), share, partial(_taken, columns))
        if n_batches != len(sizes):
            raise ValueError(
                f"the source gave {len(sizes)} batches at first, and then another number; "
                "it must start anew each time that it is iterated, as a generator does not"
            )

    def chunks(self, size: int | None = None) -> Iterator[Columns]:
        for columns in prefetched(self._open_pass()):
            count = count_of(columns)
            for start in range(0, count, size or count):
                yield _taken(columns, slice(start, start + (size or count)))

    @cached_property
    def first(self) -> Columns:
        return next(iter(self._open_pass()))

    def _drawn(self, n_examples: int) -> list[Columns]:
        drawn = []
        for columns in self._survey.kept:
            if n_examples > 0:
                drawn.append(_taken(columns, slice(n_examples)))
            n_examples -= count_of(columns)
        return drawn

    def sample(self, n_examples: int, seed: Any) -> Examples:
        return Stream(partial(iter, self._drawn(n_examples)))

    @property
    def kept(self) -> Examples:
        """The examples from which samples are drawn."""
        return Stream(partial(iter, self._survey.kept))

    def split(self, n_examples: int, seed: Any) -> tuple[Examples, Examples]:
        drawn = self._drawn(n_examples)
        inputs = [key for key in self.first if key.role == "input"]
        held = {each for columns in drawn for each in _hashes(columns[key] for key in inputs)}

        def are_held(columns: Columns) -> Array:
            return np.array([each in held for each in _hashes(columns[x] for x in inputs)], bool)

        return Stream(partial(iter, drawn)), self.without(are_held)

    def without(self, screen: Screen) -> Stream:
        """Return a stream of the other examples, in as many batches of the same sizes."""

        def others() -> Iterator[Columns]:
            # The rest of a batch takes the place of those left out, so that its plan still fits.
            for columns in self._open_pass():
                if len(rows := np.flatnonzero(~screen(columns))):
                    yield _taken(columns, np.resize(rows, count_of(columns)))

        return _Rest(others, self._survey.sizes)

    def fingerprint(self, dtypes: Mapping[Column, Any]) -> dict[str, int]:
        def sums() -> Counter[str]:
            totals: Counter[str] = Counter()
            for columns in self.chunks():
                for key, dtype in dtypes.items():
                    rows = np.ascontiguousarray(columns[key], dtype)
                    totals["/".join(key)] += sum(zlib.crc32(row.tobytes()) for row in rows)
            return totals

        return dict(sums().items() & sums().items())


class _Rest(Stream):
    """What a screen leaves. A batch that was left out whole is made up for by the last one."""

    def __init__(self, open_pass: Callable[[], Iterable[Columns]], sizes: list[int]) -> None:
        def filled() -> Iterator[Columns]:
            columns, n_left = None, len(sizes)
            for columns in open_pass():
                n_left -= 1
                yield columns
            yield from [columns] * n_left if columns else ()

        super().__init__(filled)
