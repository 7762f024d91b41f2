"""The launches of ``indexed_rows.cu``, which sort indices so that nothing is added atomically."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from slimnet._base.shapes import ceil_div
from slimnet._cuda.declarations import N_PARTS
from slimnet._cuda.driver import Gpu
from slimnet._cuda.launch import Grid, Launch, Step, blocks_for, launch, together

RUN = 1024
"""The entries that one block sorts."""

# Up to so many terms are left to one thread.
_LEAST_CHUNK = 32


def _sorted(gpu: Gpu, indices: Any, n_rows: int, limit: int | None) -> tuple[Any, list[Launch]]:
    """Return room for the entries, and what sorts them. With no `limit`, no index fails."""
    size = indices.size
    entries, spare = (gpu.empty((size,), np.uint64) for _ in range(2))
    launches = [launch(
        "SortRuns", indices.dtype, Grid(ceil_div(size, RUN), tile=(RUN,)), entries=entries,
        indices=indices, failed=None if limit is None else gpu.failed, size=size, n_rows=n_rows,
        limit=limit or 0,
    )]  # fmt: skip
    for doubling in range(((size - 1) // RUN).bit_length()):
        launches.append(launch(
            "MergeRuns", entries.dtype, blocks_for(size), out=spare, entries=entries, size=size,
            length=RUN << doubling,
        ))  # fmt: skip
        entries, spare = spare, entries
    return entries, launches


def sum_by_index(
    gpu: Gpu, out: Any, distinct: Any, values: Any, indices: Any, n_rows: int, limit: int
) -> Step:
    """Sum `values`, of [outer, indices, inner], into the rows of `out` that the indices name.

    Given `distinct`, the sums stand side by side instead, and that gets the index of each.
    """
    (outer, size, inner), n_places = values.shape, min(indices.size, n_rows)
    entries, launches = _sorted(gpu, indices, n_rows, limit)
    rows = gpu.empty((n_places,), np.int64) if distinct is None else distinct
    starts, n_runs = gpu.empty((n_places + 1,), np.int32), ceil_div(size + 1, RUN)
    listing = {"entries": entries, "size": size, "n_rows": n_rows, "n_places": n_places}
    listing["counts"] = gpu.empty((n_runs,), np.int32) if n_runs > 1 else None
    list_rows = partial(launch, "ListRows", entries.dtype, Grid(n_runs, tile=(RUN,)), **listing)
    if n_runs > 1:
        launches.append(list_rows(rows=None, starts=None))
    launches.append(list_rows(rows=rows, starts=starts))

    # With chunks of the square root, no thread adds more than three times so many terms.
    chunk, chunks = max(math.isqrt(size), _LEAST_CHUNK), None
    in_order = {"values": values, "entries": entries, "n_indices": size}
    in_order |= {"inner": inner, "chunk": chunk}
    if size > 2 * chunk:
        chunks = gpu.empty((outer, size // chunk, inner), np.float64)
        launches.append(launch(
            "SumChunks", out.dtype, blocks_for(chunks.size), chunks=chunks, sorted=in_order,
            size=chunks.size, n_chunks=size // chunk,
        ))  # fmt: skip
    n_sums = outer * n_places * inner
    return Step(*launches, launch(
        "SumRows", out.dtype, blocks_for(n_sums), out=out, rows=rows, starts=starts, chunks=chunks,
        sorted=in_order, size=n_sums, n_rows=n_rows, is_packed=distinct is not None,
        n_places=n_places,
    ))  # fmt: skip


def scatter(gpu: Gpu, table: Any, rows: Any, indices: Any) -> Step:
    """``table[indices] = rows``, passing over an index out of range."""
    entries, launches = _sorted(gpu, indices, len(table), None)
    return Step(*launches, launch(
        "ScatterRows", table.dtype, blocks_for(rows.size), table=table, rows=rows, entries=entries,
        n_indices=indices.size, n_rows=len(table), inner=table.size // len(table),
    ))  # fmt: skip


def gather_from_parts(gpu: Gpu, out: Any, parts: Sequence[Any], **indices: Any) -> Step:
    """Take rows of the concatenation of `parts`, none of which is empty."""
    edges = list(accumulate(map(len, parts), initial=0))
    return Step(together(
        launch(
            "GatherFromParts", out.dtype, blocks_for(out.size), out=out, **indices,
            parts=parts[first : first + N_PARTS], edges=edges[first : first + N_PARTS + 1],
            failed=gpu.failed, n_rows=edges[-1], size=out.size,
            inner=parts[0].size // len(parts[0]),
        )
        for first in range(0, len(parts), N_PARTS)
    ))  # fmt: skip
