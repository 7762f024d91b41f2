"""Elementwise functions as TensorFlow Lite's own operators compute them, which is not exactly.

Each takes int8 values as int64, less their zero point, and gives the same before any clamp.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._ops.int8 import fixed_point
from slimnet._ops.int8.fixed_point import ONE, Rescaling, halved
from slimnet._ops.int8.grid import Grid, round_half_away

PROBABILITIES, SIGNED_UNIT = Grid(1 / 256, -128), Grid(1 / 128, 0)
FIXED_GRIDS = {"Softmax": PROBABILITIES, "Sigmoid": PROBABILITIES, "Tanh": SIGNED_UNIT}
"""The only grids on which these ops give their results."""

_SHORT = 2**15 - 1


def _ratio(x: Grid, y: Grid, factor: float = 1) -> Rescaling:
    return Rescaling.of(np.float32(x.scale) * np.float32(factor) / np.float32(y.scale))


def _saturating(q: Array, x: Grid, function: Callable[[Any], Any]) -> Any:
    """Apply an odd function, from Q4 to 8 bits, which is at its limits beyond about ±15."""
    rescaling = Rescaling.of(x.scale * 2**27)
    radius = np.floor(15 * 2.0 ** (27 - rescaling.shift))
    is_inside = np.abs(q) < radius
    return np.where(is_inside, function(rescaling(q * is_inside)), np.where(q > 0, 256, -256))


def _sigmoid(q: Array, x: Grid, y: Grid, alpha: float) -> Any:
    def function(a: Array) -> Any:
        above = fixed_point.reciprocal(fixed_point.exp_of_negative(-np.abs(a), 4))
        return halved(np.select([a > 0, a < 0], [above, ONE - above], 1 << 30), 23)

    return _saturating(q, x, function)


def _tanh(q: Array, x: Grid, y: Grid, alpha: float) -> Any:
    def function(a: Array) -> Any:
        twice = fixed_point.twice_reciprocal(fixed_point.exp_of_negative(-np.abs(a), 5))
        return halved(np.sign(a) * fixed_point.doubled(twice - (1 << 29), 2), 24)

    return _saturating(q, x, function)


def _hard_swish(q: Array, x: Grid, y: Grid, alpha: float) -> Any:
    """All of it is in 16 bits."""

    def times(a: Any, rescaling: Rescaling) -> Any:
        return (a * min((rescaling.multiplier + (1 << 15)) >> 16, _SHORT) + (1 << 14)) >> 15

    def doubled(a: Any, n_times: Any) -> Any:
        return np.clip(a << n_times, -_SHORT - 1, _SHORT)

    fine = Grid(x.scale / 128, 0)
    to_output, to_gate = _ratio(fine, y), _ratio(fine, Grid(3 / 32768, 0))
    gate = times(doubled(q << 7, max(to_gate.shift - 1, 0)), to_gate)
    gate = doubled(gate, 1) if to_gate.shift > 0 else halved(gate, -to_gate.shift)
    product = ((gate + (1 << 15)) >> 1) * times(q << 7, to_output)
    return halved(np.sign(product) * (np.abs(product) >> 15), -to_output.shift)


def _leaky_relu(q: Array, x: Grid, y: Grid, alpha: float) -> Any:
    slope = _ratio(x, y, abs(alpha))
    slope = slope._replace(multiplier=int(np.sign(alpha)) * slope.multiplier)
    return np.where(q >= 0, _ratio(x, y)(q), slope(q))


def _elu(q: Array, x: Grid, y: Grid, alpha: float) -> Any:
    real = x.dequantize(q + x.zero_point)
    below = np.exp(np.minimum(real, 0), dtype=np.float64).astype(np.float32) - 1
    return round_half_away(np.where(real < 0, below, real) * (1 / np.float32(y.scale)))


def _rsqrt(q: Array, x: Grid, y: Grid, alpha: float) -> Any:
    root = fixed_point.inverse_root(np.maximum(q, 0))
    scale = Rescaling.of(1 / (np.sqrt(np.float32(x.scale)) * np.float32(y.scale)))
    roots = root._replace(shift=root.shift + 20)(1)
    return np.where(q > 0, scale._replace(shift=scale.shift - 20)(roots), 256)


BUILTINS: dict[str, Callable[[Array, Grid, Grid, float], Any]] = {
    "Abs": lambda q, x, y, alpha: _ratio(x, y)(np.abs(q)),
    "Elu": _elu,
    "HardSwish": _hard_swish,
    "Identity": lambda q, x, y, alpha: Rescaling.of(x.scale / y.scale)(q),
    "LeakyRelu": _leaky_relu,
    "Relu": lambda q, x, y, alpha: np.maximum(_ratio(x, y)(q), 0),
    "Rsqrt": _rsqrt,
    "Sigmoid": _sigmoid,
    "Tanh": _tanh,
}


def is_builtin(function: str, x: Grid, y: Grid) -> bool:
    """Tell whether TensorFlow Lite has an operator for a type of op between these grids."""
    if function == "HardSwish":
        return x.scale < 128 * y.scale
    return function in BUILTINS and FIXED_GRIDS.get(function, y) == y


def _knots() -> Array:
    """The sigmoid at each 24th, raised by half of what a chord between two of them sags."""
    y = 1 / (1 + np.exp(-np.arange(256) / 24))
    knots = np.rint(2**16 * (y - y * (1 - y) * (1 - 2 * y) / (16 * 24**2))).astype(np.int64)
    return np.append(knots[:-1], 2**16 - 1)


SIGMOID_KNOTS = _knots()
"""What the 16-bit functions interpolate, as 256 fractions of 2¹⁶."""


def _interpolated(thirds: Array, n_bits: int, top: int) -> Any:
    index, part = np.divmod(np.abs(thirds), 1 << n_bits)
    below, above = (SIGMOID_KNOTS[np.minimum(index + k, 255)] for k in (0, 1))
    return np.where(index < 255, (below << n_bits) + part * (above - below), top)


def sigmoid16(x: Array) -> Any:
    """From int16 in steps of 2⁻¹² to steps of 2⁻¹⁵."""
    y = _interpolated(3 * x, 9, _SHORT << 10)
    return (np.where(x >= 0, y, (1 << 25) - y - 1) + (1 << 9)) >> 10


def tanh16(x: Array, exponent: int = -12) -> Any:
    """From int16 in steps of ``2 ** exponent`` to steps of 2⁻¹⁵."""
    shift = exponent + 12
    thirds = 3 * x << shift if shift >= 0 else (3 * x + (1 << (-shift - 1))) >> -shift
    y = _interpolated(thirds, 8, 0xFFFF << 8) - (1 << 23)
    return (np.where(thirds >= 0, y, -y - 1) + (1 << 7)) >> 8
