"""Lays out a layer's weights for the tiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cpu.arrays import aligned_empty
from slimnet._cpu.int8.isa import ROW_VECTORS, Table


class Weights(NamedTuple):
    """Those of a product, of [outputs, rows, columns, inputs], with what follows their sums.

    Attributes
    ----------
    zero_point : int
        That of the input.
    packed : dict
        Keeps what is made of them, for the next plan.
    """

    values: Array
    bias: Array
    multipliers: Array
    shifts: Array
    zero_point: int
    packed: dict[Any, Any]


class Panel(NamedTuple):
    """The output channels that one tile computes."""

    start: int
    width: int
    weights: Array
    factors: Array


def _kept(pack: Callable[..., list[Panel]]) -> Callable[..., list[Panel]]:
    @wraps(pack)
    def panels(table: Table, weights: Weights, *part: Any) -> list[Panel]:
        if (key := (table.name, pack, *part)) not in weights.packed:
            weights.packed[key] = pack(table, weights, *part)
        return weights.packed[key]  # type: ignore[no-any-return]

    return panels


def _padded(x: Array, *multiples: int) -> Array:
    return np.pad(x, [(0, -size % unit) for size, unit in zip(x.shape, multiples, strict=True)])


def _bytes(parts: Sequence[Array], dtype: Any) -> Array:
    whole = aligned_empty((sum(part.size for part in parts),), dtype)
    np.concatenate([part.ravel() for part in parts], out=whole)
    return whole


def _factors(
    table: Table, weights: Weights, channels: slice, rows: Array, offset: int, unit: int
) -> Array:
    """The input's zero point, and what staging adds, go into the bias."""
    sums = rows.reshape(len(rows), -1).sum(1, dtype=np.int64)
    bias = weights.bias[channels] - (weights.zero_point + offset) * sums
    vectors = bias, weights.multipliers[channels], weights.shifts[channels]
    return table.factors(*(_padded(x, unit) for x in vectors))


@_kept
def product_panels(
    table: Table, weights: Weights, group: int, n_groups: int, rows: Sequence[int],
    columns: Sequence[int], run: int, by_rows: bool,
) -> list[Panel]:  # fmt: skip
    """Pack some taps of one group. The inputs of each `run` of taps lie side by side."""
    n_outputs = len(weights.bias) // n_groups
    channels = slice(group * n_outputs, (group + 1) * n_outputs)
    taps = weights.values[channels][:, list(rows)][:, :, list(columns)]
    # A stride can leave some outputs of a transposed convolution with nothing but their bias.
    taps = taps if taps.size else np.zeros((n_outputs, 1, run, 1), np.int8)
    runs = taps.reshape(n_outputs, -1, run * taps.shape[3])
    width = table.lanes * (ROW_VECTORS if by_rows else table.tile_vectors)
    unit, starts = width if by_rows else table.lanes, range(0, len(runs), width)
    words = _padded(runs, unit, 1, table.group)
    words = words.reshape(len(words), -1, table.group)
    panels = [words[at : at + width].swapaxes(0, 1) for at in starts]
    if by_rows and table.group == 2:
        pairs = (x.reshape(len(x), -1, 2, 2 * table.lanes) for x in panels)
        panels = [np.stack([x[:, :, 0] ^ -128, x[:, :, 1]], -1) for x in pairs]
    packed = _bytes(panels, np.int16 if table.group == 2 and not by_rows else np.int8)
    factors = _factors(table, weights, channels, runs, table.offset, unit)
    return [
        Panel(
            at, min(width, len(runs) - at), packed[at * words[0].size :].view(np.uint8),
            factors[at // table.lanes * table.factor_bytes :],
        )
        for at in starts
    ]  # fmt: skip


@_kept
def winograd_panels(table: Table, weights: Weights) -> list[Panel]:
    spread = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.float32)
    values, width = weights.values, 2 * table.lanes
    planes = np.kron(spread, spread) @ _padded(values.reshape(len(values), 9, -1), width, 1, 2)
    words = planes.astype(np.int16).reshape(-1, width, 16, planes.shape[2] // 2, 2)
    packed = _bytes([words.transpose(0, 2, 3, 1, 4)], np.int16).view(np.uint8)
    return [Panel(0, len(values), packed, _factors(table, weights, slice(None), values, 0, width))]


@_kept
def depthwise_panels(table: Table, weights: Weights) -> list[Panel]:
    width, rows = 2 * table.lanes, weights.values.reshape(len(weights.values), -1)
    taps, starts = _padded(rows, width, 2), range(0, len(rows), width)
    packed = _bytes([taps[at : at + width].T for at in starts], np.int16)
    table.interleave(packed)
    factors = _factors(table, weights, slice(None), rows, 0, width)
    return [
        Panel(
            at, min(width, len(rows) - at), packed[at * taps.shape[1] :].view(np.uint8),
            factors[at // table.lanes * table.factor_bytes :],
        )
        for at in starts
    ]  # fmt: skip
