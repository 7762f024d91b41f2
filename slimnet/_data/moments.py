"""The mean and the spread of each channel of some data, which may come in pieces."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate
from operator import mul
from typing import NamedTuple

import numpy as np

from slimnet._base.dtypes import Array

# A normal variable has a kurtosis of 3, and one that is on a thirtieth of the time has 30.
_ORDINARY_KURTOSIS = 30
_MOST_ROUNDING = 1e-3


def as_columns(array: Array) -> Array:
    """Return a matrix with a column for each channel. A vector is one channel."""
    return array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1)


def with_channels(array: Array, shape: Iterable[int | None] | None) -> Array:
    """Give an array one channel if its declared shape leaves the last axis open, as for time.

    The places along such an axis are all of a kind, and batches may differ in their number.
    """
    return array[..., None] if array.ndim > 1 and [*(shape or ())][-1:] == [None] else array


def varies(columns: Array) -> Array:
    """Tell for each column whether its values differ by more than a few roundings."""
    least, most = columns.min(0).astype(float), columns.max(0).astype(float)
    rounding = np.finfo(columns.dtype if columns.dtype.kind == "f" else float).eps
    return most / 2 - least / 2 > 2 * rounding * np.maximum(-least, most)  # type: ignore[no-any-return]


def is_blurred_in_float32(columns: Array) -> bool:
    """Tell whether float32 rounds away what sets a column's values apart, as for timestamps."""
    exact = columns.astype(float)
    with np.errstate(over="ignore"):
        errors = np.abs(exact.astype(np.float32) - exact).max(0)
        return bool(np.any(varies(columns) & (errors > _MOST_ROUNDING * np.ptp(exact, axis=0))))


class Moments(NamedTuple):
    """The mean, the standard deviation and the kurtosis of each channel; perhaps their correlation.

    The deviation is 0 where a channel is constant up to rounding. `neighbours` has, for each axis
    of an image or a sequence, the mean correlation of a channel with itself one step further on.
    """

    mean: Array
    std: Array
    kurtosis: Array
    correlation: Array | None = None
    neighbours: Array | None = None

    @property
    def reach(self) -> Array:
        """The deviation, but more for a channel that is seldom on, and may yet be on far more."""
        reach: Array = self.std * np.maximum(self.kurtosis / _ORDINARY_KURTOSIS, 1)
        return reach


class MomentSums:
    """Takes in arrays whose last axis runs over channels. No scale or offset upsets it."""

    def __init__(self, order: int = 4, correlates: bool = False) -> None:
        self._products: Array | float | None = 0.0 if correlates else None
        self._order, self._count = order, 0.0

    def add(self, array: Array, weights: Array | None = None) -> None:
        """Take in some examples, each perhaps with a weight."""
        rows = as_columns(array).astype(np.float64)
        factors = np.ones(len(rows)) if weights is None else weights.repeat(len(rows) // len(array))
        if not self._count:
            # Measuring from one of the values makes the spread of a constant exactly 0.
            self._origin, self._sums = rows[factors.argmax()].copy(), np.zeros((4, rows.shape[1]))
            self._precision = np.finfo(array.dtype if array.dtype.kind == "f" else float).eps
        rows -= self._origin
        with np.errstate(all="ignore"):
            for total, terms in zip(
                self._sums, accumulate([rows] * self._order, mul), strict=False
            ):
                total += np.einsum("i,ij->j", factors, terms)
            if self._products is not None:
                self._products += (rows.T * factors) @ rows
        self._count += factors.sum(dtype=float)

    def moments(self) -> Moments:
        with np.errstate(all="ignore"):
            m1, m2, m3, m4 = self._sums / self._count
            mean, variance = self._origin + m1, np.maximum(m2 - m1**2, 0)
            kurtosis = (m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4) / variance**2
            is_spread = np.isfinite(variance) & (variance > np.square(4 * self._precision * mean))
            correlation = None
            if self._products is not None:
                covariance = self._products / self._count - np.outer(m1, m1)
                scales = np.sqrt(np.outer(variance, variance))
                correlation = np.where(
                    np.outer(is_spread, is_spread), covariance / scales, np.eye(len(m1))
                )
            return Moments(
                np.nan_to_num(mean, posinf=0, neginf=0),
                np.where(is_spread, np.sqrt(variance), 0),
                np.where(is_spread & np.isfinite(kurtosis) & (self._order == 4), kurtosis, 0),
                correlation,
            )
