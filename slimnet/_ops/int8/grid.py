"""The numbers that a tensor of integers stands for."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array


def round_half_away(x: Any) -> Array:
    """Round as C's ``round`` does."""
    whole = np.trunc(x)
    return np.asarray(whole + np.copysign(np.abs(x - whole) >= 0.5, x))


class Grid(NamedTuple):
    """The integer `q` stands for ``scale * (q - zero_point)``. A float32 holds `scale` exactly."""

    scale: float
    zero_point: int
    dtype: str = "int8"

    @property
    def limits(self) -> tuple[int, int]:
        """The least integer and the greatest."""
        return int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max)

    def quantize(self, x: Any) -> Array:
        """Return the nearest integers, by a division in float32 whose ties go away from zero."""
        with np.errstate(over="ignore"):
            steps = np.clip(np.asarray(x, np.float32) / np.float32(self.scale), -1e6, 1e6)
        return np.asarray(
            np.clip(round_half_away(steps) + self.zero_point, *self.limits), self.dtype
        )

    def dequantize(self, q: Any) -> Array:
        """Return what integers stand for, in float32."""
        return np.asarray((np.asarray(q, np.float32) - self.zero_point) * np.float32(self.scale))

    def as_type(self, dtype: str) -> Grid:
        """Return the same numbers on the other type of byte."""
        return Grid(self.scale, self.zero_point - self.limits[0] + np.iinfo(dtype).min, dtype)

    @classmethod
    def spanning(cls, low: float, high: float) -> Grid:
        """Return a grid of int8 from `low` to `high`, to half a step. It always holds 0."""
        low, high = min(low, 0.0), max(high, 0.0)
        scale = max(np.float32((high - low) / 255), np.finfo(np.float32).tiny) if high > low else 1
        return cls(float(scale), int(np.clip(round(-128 - low / float(scale)), -128, 127)))
