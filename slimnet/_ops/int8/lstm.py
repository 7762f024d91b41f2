"""The integer LSTM, which has 8-bit weights and outputs, and 16-bit gates and cells."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._base.shapes import Sizes
from slimnet._cpu.int8.kernels import Int8Kernels
from slimnet._cpu.int8.packing import Weights
from slimnet._graph.op_def import Shapes
from slimnet._ops.int8.fixed_point import Rescaling
from slimnet._ops.int8.functions import sigmoid16, tanh16
from slimnet._ops.int8.grid import Grid
from slimnet._ops.int8.layers import IntegerLayer

CELL_EXPONENTS = range(-15, 1)
"""The powers of two that a step of the cells may be."""


def _short(x: Any) -> Array:
    return np.asarray(np.clip(x, -(2**15), 2**15 - 1))


@cache
def _functions(cell_exponent: int) -> Array:
    """Return the gates' two functions and the cells' one, for each int16 by its bits."""
    x = np.arange(1 << 16).astype(np.int16).astype(np.int64)
    return np.array([sigmoid16(x), tanh16(x), tanh16(x, cell_exponent)]).astype(np.int16)


@dataclass(frozen=True, eq=False, kw_only=True)
class Lstm(IntegerLayer):
    """A layer of U units over sequences of I features, with the gates in the order i, j, f, o.

    The operands are `x`, and perhaps a first `h` and `c`, which are otherwise zero. The outputs
    are `y`, and the last `h` and `c`. `h` is on the output's grid, and `c` on `cell`.

    Attributes
    ----------
    weights, recurrent_weights : array of int8
        [4, U, I] and [4, U, U].
    weight_scales : array of float32
        [2, 4]: one for each of those matrices.
    bias : array of int32
        [4, U], in steps of the input's scale times that of the gate's `weights`.
    cell_exponent : int
        A step of the cells is 2 to this power.
    cell_clip : float
        The greatest magnitude of a cell, or infinity.
    time_major : bool
        Whether `x` and `y` have the steps on their first axis, and the examples on the second.
    name : str
        That of the weights.
    """

    name: str = ""
    weights: Array
    recurrent_weights: Array
    weight_scales: Array
    bias: Array
    cell_exponent: int
    cell_clip: float = math.inf
    time_major: bool = False

    @property
    def cell(self) -> Grid:
        return Grid(2.0**self.cell_exponent, 0, "int16")

    @property
    def outputs(self) -> tuple[Grid, ...]:
        return self.output, self.output, self.cell

    @cached_property
    def gate_rescaling(self) -> Rescaling:
        """[2, 4]: from the sums of each matrix to steps of 2⁻¹²."""
        scales = np.array([[self.inputs[0].scale], [self.output.scale]], np.float32)
        return Rescaling.of((scales * self.weight_scales).astype(np.float64) * 2**12)

    @cached_property
    def rescalings(self) -> list[Rescaling]:
        """Of ``f * c`` and of ``i * j`` to the cells' grid, and of ``o * tanh(c)`` to `h`'s."""
        factors = 2.0**-15, 2.0**-30 / self.cell.scale, 2.0**-30 / self.output.scale
        return list(map(Rescaling.of, factors))

    @property
    def cell_limits(self) -> tuple[int, int]:
        if self.cell_clip == math.inf:
            return self.cell.limits
        bound = int(min(self.cell_clip / self.cell.scale, 2**15 - 1))
        return -bound, bound

    def infer(self, *sizes: Sizes) -> Shapes:
        n_units = self.bias.shape[1]
        return [(*sizes[0][:2], n_units), *[(sizes[0][self.time_major], n_units)] * 2]

    def _gates(self, side: int, x: Array, bias: Any) -> Array:
        weights = self.recurrent_weights if side else self.weights
        sums = np.tensordot(x.astype(float), weights, (-1, -1)).astype(np.int64) + bias
        return _short(Rescaling(*(part[side, :, None] for part in self.gate_rescaling))(sums))

    def compute(self, *arrays: Array) -> Any:
        x, *state = self.centred(*arrays)
        driven = self._gates(0, x if self.time_major else x.swapaxes(0, 1), self.bias)
        h, c = state or [np.zeros((driven.shape[1], driven.shape[3]), np.int64)] * 2
        y, (keep, write, show) = np.empty((len(driven), *h.shape), np.int8), self.rescalings
        for step, part in enumerate(driven):
            i, j, f, o = _short(part + self._gates(1, h, 0)).swapaxes(0, 1)
            c = _short(keep(sigmoid16(f) * c)) + _short(write(sigmoid16(i) * tanh16(j)))
            c = np.clip(c, *self.cell_limits)
            y[step] = self.finished(show(sigmoid16(o) * tanh16(c, self.cell_exponent)))
            h = y[step].astype(np.int64) - self.output.zero_point
        return [y if self.time_major else y.swapaxes(0, 1), self.finished(h), c]

    @cached_property
    def for_kernels(self) -> list[Weights]:
        """Those of the inputs, and those of the state."""
        n_units, sides = self.bias.shape[1], []
        for side, (values, grid) in enumerate(
            [(self.weights, self.inputs[0]), (self.recurrent_weights, self.output)]
        ):
            multipliers, shifts = (part[side].repeat(n_units) for part in self.gate_rescaling)
            rows, bias = values.reshape(4 * n_units, 1, 1, -1), self.bias.ravel() * (not side)
            sides.append(Weights(rows, bias, multipliers, shifts, grid.zero_point, {}))
        return sides

    def bind(self, kernels: Int8Kernels, outputs: list[Array], inputs: list[Array]) -> Any:
        (y, h, c), (x, *state) = outputs, inputs
        x, y = (each.swapaxes(0, 1) if self.time_major else each for each in (x, y))
        state = state or [np.full(h.shape, self.output.zero_point, np.int8), np.zeros_like(c)]
        return kernels.lstm(
            (y, h, c), (x, *state), self.for_kernels, _functions(self.cell_exponent),
            self.rescalings, self.cell_limits, self.clamp,
        )  # fmt: skip
