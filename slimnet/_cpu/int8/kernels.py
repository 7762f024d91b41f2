"""What the integer layers call to get their steps. A method gives None if it has no kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._base.windows import Slide, Window
from slimnet._cpu import strided
from slimnet._cpu.arrays import as_matrix, as_vector
from slimnet._cpu.int8 import gathering, isa, lstm, maps, packing
from slimnet._cpu.int8.convolution import PRODUCTS_PER_CYCLE, Convolution, grid_offsets
from slimnet._cpu.int8.packing import Weights
from slimnet._cpu.int8.products import Product
from slimnet._cpu.loop import Step
from slimnet._cpu.threads import threads_for


class Clamp(NamedTuple):
    """The output's zero point and its bounds."""

    zero_point: int
    low: int
    high: int

    def after(self, shifts: Any) -> tuple[int, int, int, bool]:
        """Add whether the simple rescaling will do."""
        return *self, self.low >= self.zero_point and bool(np.all(shifts < 0))


def _has_room(multipliers: Any, shifts: Any, reach: Any) -> bool:
    """Tell whether sums up to `reach` can be shifted left as the vector functions do."""
    return bool(np.all((shifts < 0) | (multipliers == 0) | (reach * 2.0**shifts < 2**30)))


def _fits(weights: Weights) -> bool:
    if "fits" not in weights.packed:
        rows = np.abs(weights.values.reshape(len(weights.bias), -1), dtype=np.int16)
        reach = np.abs(weights.bias, dtype=np.int64) + 255 * rows.sum(1, dtype=np.int64)
        weights.packed["fits"] = _has_room(weights.multipliers, weights.shifts, reach)
    return bool(weights.packed["fits"])


def _stretches_of(walk: Slide) -> Array:
    """Return the first pixel of each of a pool's windows, and the one past its last."""
    starts = np.arange(walk.steps) * walk.stride - walk.pad
    return np.asarray(np.clip(np.stack([starts, starts + walk.taps], 1), 0, walk.size))


class Int8Kernels:
    """Makes steps that are bound to arrays, which are contiguous and not empty."""

    def __init__(self, threads: int) -> None:
        self._most_threads, self._table = threads, isa.table()

    def _threads(self, cycles: float) -> int:
        return threads_for(cycles, self._most_threads)

    def quantize(self, out: Array, x: Array, scale: float, zero_point: int) -> Step | None:
        if out.dtype != np.int8 or x.dtype != np.float32:
            return None
        out, x, threads = as_vector(out), as_vector(x), self._threads(x.size)
        return maps.Quantize(self._table, out, x, scale, zero_point, threads)

    def dequantize(self, out: Array, x: Array, scale: float, zero_point: int) -> Step | None:
        if x.dtype != np.int8:
            return None
        return maps.Dequantize(
            as_vector(out), as_vector(x), scale, zero_point, self._threads(x.size)
        )

    def look_up(self, out: Array, x: Array, table: Array) -> Step | None:
        """`table` starts with the result for the least input."""
        if out.itemsize != 1 or x.itemsize != 1:
            return None
        by_bits = np.roll(table, 128 * (x.dtype == np.int8))
        out, x, by_bits = (as_vector(array).view(np.uint8) for array in (out, x, by_bits))
        return maps.LookUp(self._table, out, x, by_bits, self._threads(x.size / 2))

    def pairwise(
        self, function: str, out: Array, a: Array, b: Array, zero_points: Sequence[int],
        rescalings: Sequence[Any], clamp: Clamp,
    ) -> Step | None:  # fmt: skip
        """One of `maps.FUNCTIONS`, broadcast. The two rescalings are as `sn_pairwise` has them."""
        multipliers, shifts = np.array(rescalings, np.int64).T
        is_product = function in ("Mul", "Prelu")
        most_result = 255**2 << 14 if function == "SquaredDifference" else 2**28
        reach = [2**16] * 2 if is_product else [2**28, most_result]
        if not _has_room(multipliers, shifts, np.array(reach)):
            return None
        *outer, rows, columns = (axis[:1] + axis[2:] for axis in strided.merged_axes([out, a, b]))
        starts = [
            grid_offsets(np.zeros(1), *(np.arange(x[0]) * x[k] for x in outer)) for k in (1, 2)
        ]
        lanes = self._table.lanes
        factors = self._table.factors(
            [0] * 2 * lanes, multipliers.repeat(lanes), shifts.repeat(lanes)
        )
        out, a, b = map(as_vector, (out, a, b))
        return maps.Pairwise(
            self._table, function, out, a, b, np.stack(starts, 1), (rows, columns), zero_points,
            factors, clamp.after(shifts[1]), self._threads(out.size),
        )  # fmt: skip

    def dense(self, out: Array, x: Array, weights: Weights, clamp: Clamp) -> Step | None:
        """Along the last axis. The weights have one tap."""
        out, x = (as_matrix(array)[None, :, None] for array in (out, x))
        window = Slide(x.shape[1], 1, 1, 1, 0, x.shape[1]), Slide(1, 1, 1, 1, 0, 1)
        return self.convolve(out, x, weights, window, clamp)

    def convolve(
        self, out: Array, x: Array, weights: Weights, window: Window, clamp: Clamp,
        is_transposed: bool = False,
    ) -> Step | None:  # fmt: skip
        if not _fits(weights):
            return None
        work = Convolution(self._table, out, x, weights, window, is_transposed)
        threads = self._threads(work.cycles)
        return Product(
            self._table, as_vector(out), x.reshape(*x.shape[:2], -1), work.margins,
            weights.zero_point, work.parts(threads), clamp.after(weights.shifts), work.kind,
            threads,
        )  # fmt: skip

    def pool(self, out: Array, x: Array, window: Window, is_mean: bool, clamp: Clamp) -> Step:
        rows, columns = map(_stretches_of, window)
        return gathering.Pool(out, x, rows, columns, is_mean, *clamp[1:], self._threads(x.size / 2))

    def sum(
        self, out: Array, x: Array, axes: Sequence[int], zero_point: int, rescaling: Any,
        clamp: Clamp,
    ) -> Step | None:  # fmt: skip
        first, end = min(axes, default=0), max(axes, default=-1) + 1
        count = math.prod(x.shape[axis] for axis in axes)
        if count != math.prod(x.shape[first:end]) or count >= 1 << 23:
            return None
        x = x.reshape(math.prod(x.shape[:first]), count, -1)
        threads, limits = self._threads(x.size / 2), clamp.after(rescaling.shift)
        return gathering.Sum(out.reshape(len(x), -1), x, zero_point, rescaling, limits, threads)

    def softmax(self, out: Array, x: Array, exponentials: Array) -> Step:
        return gathering.Softmax(
            as_matrix(out), as_matrix(x), exponentials, self._threads(5 * x.size)
        )

    def resize(self, out: Array, x: Array, rows: Any, columns: Any) -> Step:
        rows, columns = (np.stack(each, 1).astype(np.intp) for each in (rows, columns))
        return gathering.Resize(out, x, rows, columns, self._threads(2 * out.size))

    def matrix_product(
        self, out: Array, a: Array, b: Array, transposed: Sequence[bool],
        zero_points: Sequence[int], rescaling: Any, clamp: Clamp,
    ) -> Step:  # fmt: skip
        numbers = (np.arange(x[..., 0, 0].size).reshape(x.shape[:-2]) for x in (a, b))
        pairs = np.stack(np.broadcast_arrays(*numbers), -1).reshape(-1, 2)
        out, a, b = (x.reshape(-1, *x.shape[-2:]) for x in (out, a, b))
        a, b = a.swapaxes(1, 2) if transposed[0] else a, b if transposed[1] else b.swapaxes(1, 2)
        threads = self._threads(out.size * (4 + a.shape[2] / 8))
        limits = clamp.after(rescaling.shift)
        return gathering.MatrixProduct(out, a, b, pairs, zero_points, rescaling, limits, threads)

    def lstm(
        self, outputs: Sequence[Array], inputs: Sequence[Array], weights: Sequence[Weights],
        functions: Array, rescalings: Sequence[Any], cell_limits: Any, clamp: Clamp,
    ) -> Step | None:  # fmt: skip
        """`outputs` and `inputs` are a sequence, with its examples first, then `h` and `c`."""
        if not all(map(_fits, weights)):
            return None
        sides = []
        for side in weights:
            (first, *_) = packing.product_panels(self._table, side, 0, 1, (0,), (0,), 1, False)
            sides.append(lstm.Side(self._table, first.weights, first.factors, side.values.shape[3]))
        cycles = inputs[0][..., 0].size * sum(x.values.size for x in weights) / PRODUCTS_PER_CYCLE
        (y, h, c), (x, first_h, first_c), (driving, recurrent) = outputs, inputs, sides
        return lstm.Lstm(
            y, h, c, x, first_h, first_c, driving, recurrent, functions, rescalings, cell_limits,
            clamp.after(0), self._threads(cycles),
        )  # fmt: skip
