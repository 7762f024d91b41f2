"""Translations of the ops that repeat elements, or make as many as a size says."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.onnx.read.translation import Translation, stored, translates
from slimnet._deploy.onnx.read.values import (
    OPEN_BATCH,
    BatchSizeError,
    Constant,
    MixesExamplesError,
    Operand,
    Value,
    check_sizes,
)
from slimnet._deploy.open_sizes import (
    OpenSize,
    OpenSizeError,
    Size,
    as_operand,
    factor_of,
    is_open,
    value_of,
)
from slimnet._ops import arithmetic, joining, shaping, sources


def _tiled(value: Value, repeats: list[int]) -> Value:
    if len(repeats) != value.rank or (value.has_examples and repeats[value.batch] != 1):
        raise MixesExamplesError
    check_sizes(repeats)
    if max(repeats, default=1) == 1:
        return value
    return value.holding(joining.tile(value.tensor, [repeats[axis] for axis in value.axes]))


def _broadcast_size(old: Size, asked: Size) -> Size:
    if old == asked or 1 in (old, asked):
        return old if asked == 1 else asked
    if isinstance(old, OpenSize) and isinstance(asked, OpenSize):
        return value_of(arithmetic.maximum(old.tensor, asked.tensor))
    if not is_open([old, asked]):
        raise ValueError(f"a size of {old} cannot be expanded to {asked}")
    return old if isinstance(old, int) else asked


def _expanded(t: Translation, x: Value, asked: Sequence[Size]) -> Value:
    """Broadcast to sizes that may be open. What has no axis for the examples may get one."""
    x = x.of_rank(len(asked))
    asked = [*[1] * (x.rank - len(asked)), *asked]
    sizes = list(map(_broadcast_size, x.shape, asked))
    if x.has_examples and sizes[x.batch] != x.n_rows:
        raise MixesExamplesError
    if x.has_examples and not is_open([*x.shape, *sizes]):
        return _tiled(x, [new // old for new, old in zip(sizes, x.shape, strict=True)])
    if x.has_examples:
        # The copies of a tile are cut together, as the heads that share one of keys must be.
        repeats = [
            new if old == 1 and isinstance(new, int) and axis != x.axes[-1] else 1
            for axis, (new, old) in enumerate(zip(sizes, x.shape, strict=True))
        ]
        x = _tiled(x, repeats)
    if tuple(sizes) == x.shape:
        return x
    counts = [at for at, n in enumerate(sizes) if factor_of(n) % OPEN_BATCH == 0]
    if x.has_examples:
        batch, n_rows, rows = x.batch, x.n_rows, x.rows
    elif counts and t.n_examples == OPEN_BATCH:
        batch, n_rows = counts[0], sizes[counts[0]]
        rows = t.examples.rows * as_operand(n_rows // OPEN_BATCH)
    else:
        batch, n_rows, rows = x.batch, 1, None
    if t.n_examples == OPEN_BATCH and counts not in ([], [batch]):
        raise BatchSizeError
    wanted = [rows if axis == batch else as_operand(sizes[axis]) for axis in x.axes]
    return x.holding(shaping.broadcast_to(x.tensor, wanted), batch=batch, n_rows=n_rows)


@translates("Expand")
def _expand(t: Translation, x: Operand, shape: Operand) -> Value:
    return _expanded(t, t.in_graph(x), t.sizes(shape))


@translates("ConstantOfShape")
def _fill(t: Translation, shape: Operand, *, value: Array | None = None) -> Value:
    number = np.zeros((), "float32") if value is None else value.reshape(())
    return _expanded(t, t.in_graph(Constant(number)), t.sizes(shape))


@translates("Tile")
def _tile(t: Translation, x: Operand, repeats: Operand) -> Value:
    value, counts = t.in_graph(x), t.sizes(repeats)
    if not is_open(counts) and (value.has_examples or not stored(repeats).counts_examples):
        return _tiled(value, t.amounts(repeats))
    if any(1 not in pair for pair in zip(counts, value.shape, strict=True)):
        raise OpenSizeError("it repeats several elements an open number of times")
    return _expanded(t, value, counts)


@translates("Range")
def _range(t: Translation, start: Operand, limit: Operand, delta: Operand) -> Value:
    bounds: Any = [shaping.reshape(t.in_graph(stored(x)).tensor, []) for x in (start, limit, delta)]
    return t.for_all(sources.arange(*bounds))
