"""The fixed-point arithmetic that TensorFlow Lite specifies, on arrays of int64.

In a number of format Qn the 32 bits are a sign, n whole bits and 31 - n of fraction.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array

ONE = 2**31 - 1
"""The nearest that Q0 comes to 1."""


def fixed(number: float, n_whole: int = 0) -> int:
    """Return a constant in the format Q`n_whole`."""
    return round(number * 2.0 ** (31 - n_whole))


def times(a: Any, b: Any) -> Any:
    """Multiply. The product has the whole bits of both factors, and its ties go up."""
    return (a * b + (1 << 30)) >> 31


def halved(x: Any, n_times: Any) -> Any:
    """Divide by a power of two. Ties go away from zero."""
    half = (np.int64(1) << n_times) >> 1
    return (x + half - ((x < 0) & (half > 0))) >> n_times


def doubled(x: Any, n_times: int) -> Any:
    """Multiply by a power of two, and saturate."""
    return np.clip(x << n_times, -ONE - 1, ONE)


def bit_length(x: Any) -> Array:
    """Return how many bits positive integers take."""
    return np.asarray(np.frexp(x)[1], np.int64)


class Rescaling(NamedTuple):
    """The factor ``multiplier * 2 ** (shift - 31)``, or one for each channel.

    `multiplier` is from 0 to 2³¹ - 1, and `shift` from -31 to 30.
    """

    multiplier: Any
    shift: Any

    @classmethod
    def of(cls, factor: Any) -> Rescaling:
        """Split factors that are not negative."""
        fraction, exponent = np.frexp(np.minimum(np.asarray(factor, np.float64), 2.0**30 - 1))
        multiplier = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
        carry = multiplier >> 31
        shift = exponent + carry
        return cls((multiplier >> carry) * (shift >= -31), shift * (shift >= -31))

    def __call__(self, x: Any) -> Any:
        """Scale integers. It rounds twice, and 32 bits wrap around as they do on a device."""
        shifted = (np.asarray(x, np.int64) << np.maximum(self.shift, 0)).astype(np.int32)
        product = times(shifted.astype(np.int64), self.multiplier)
        return halved(product, np.maximum(-self.shift, 0))

    def divided(self, count: int) -> Rescaling:
        """Return the factor that makes a mean of a sum of so many."""
        extra = min(count.bit_length() - 1, 32, 31 + int(self.shift))
        return Rescaling((int(self.multiplier) << extra) // count, int(self.shift) - extra)


def exp_of_negative(x: Any, n_whole: int) -> Any:
    """Return, in Q0, the exponential of numbers up to 0."""
    quarter = 1 << (29 - n_whole)
    part = (x & (quarter - 1)) - quarter
    # The part above -1/4 goes by Taylor's series around -1/8, and the rest by its bits.
    t = doubled(part, n_whole) + fixed(1 / 8)
    square = times(t, t)
    higher = times(halved(times(square, square), 2) + times(square, t), fixed(1 / 3))
    centre = fixed(math.exp(-1 / 8))
    result = centre + times(centre, t + halved(higher + square, 1))
    for power in range(-2, min(n_whole, 5)):
        has_bit = (part - x) & (1 << (31 - n_whole + power))
        result = np.where(has_bit, times(result, fixed(math.exp(-(2.0**power)))), result)
    if n_whole > 5:
        result = np.where(x < fixed(-32, n_whole), 0, result)
    return np.where(x == 0, ONE, result)


def twice_reciprocal(x: Any) -> Any:
    """Return ``2 / (1 + x)`` in Q2, for `x` from 0 to 1 in Q0, by three of Newton's steps."""
    half = (x + ONE + 1) >> 1
    guess = fixed(48 / 17, 2) + times(half, fixed(-32 / 17, 2))
    for _ in range(3):
        guess = guess + doubled(times(guess, fixed(1, 2) - times(half, guess)), 2)
    return guess


def reciprocal(x: Any) -> Any:
    """Return ``1 / (1 + x)``, in Q0."""
    return doubled(twice_reciprocal(x), 1)


def inverse_root(x: Any) -> Rescaling:
    """Return the factor ``1 / sqrt(x)`` for integers from 0 to 2²⁹. That of 0 is that of 1."""
    n_pairs = (31 - bit_length(np.maximum(x, 2))) // 2 - 1
    half, guess = halved(np.maximum(x, 2) << 2 * n_pairs >> 1, 1), fixed(1, 3)
    for _ in range(5):
        cube = doubled(times(times(guess, guess), guess), 6)
        guess = doubled(times(fixed(1.5, 3), guess) - times(half, cube), 3)
    root = times(guess, fixed(math.sqrt(0.5))) << np.maximum(n_pairs - 11, 0)
    return Rescaling(np.where(x > 1, root, ONE), np.where(x > 1, np.minimum(n_pairs - 11, 0), 0))
