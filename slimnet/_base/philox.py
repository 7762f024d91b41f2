"""The random stream that every device reproduces: Philox 4x32 with ten rounds.

Block `i` of draw `n` has the counter ``(i low, i high, n low, n high)``, and the 64-bit key is
split the same way. A block gives four float32 or two float64 uniform numbers.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

from slimnet._base.shapes import ceil_div

_LOW = 0xFFFFFFFF


def words(xp: ModuleType, key: int, draw: int, n_blocks: int) -> Any:
    """Return the ``[n_blocks, 4]`` random words of a draw, held in uint64."""
    index = xp.arange(n_blocks, dtype="uint64")
    a, b = index & _LOW, index >> 32
    c, d = xp.full_like(a, draw & _LOW), xp.full_like(a, draw >> 32 & _LOW)
    key_low, key_high = key & _LOW, key >> 32 & _LOW
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = (
            second >> 32 ^ b ^ key_low,
            second & _LOW,
            first >> 32 ^ d ^ key_high,
            first & _LOW,
        )
        key_low, key_high = (key_low + 0x9E3779B9) & _LOW, (key_high + 0xBB67AE85) & _LOW
    return xp.stack([a, b, c, d], 1)


def uniform(xp: ModuleType, state: Any, count: int, dtype: Any) -> Any:
    """Return `count` numbers in [0, 1), from the high 24 or 53 bits of one or two words."""
    key, draw = state.tolist()
    if dtype == "float32":
        return (words(xp, key, draw, ceil_div(count, 4)).ravel()[:count] >> 8).astype(
            dtype
        ) * 2.0**-24
    pairs = words(xp, key, draw, ceil_div(count, 2)).reshape(-1, 2)[:count]
    return ((pairs[:, 0] << 32 | pairs[:, 1]) >> 11).astype(dtype) * 2.0**-53


def normal(xp: ModuleType, state: Any, count: int, dtype: Any, bound: float = float("inf")) -> Any:
    """Return standard normal numbers within ±`bound`, by Box and Muller's method.

    Number `i` is made from block `i` alone, as two float64 uniforms give a radius and an angle.
    One that is out of bounds is made again with the key increased by one, and so on.
    """
    result = xp.full(count, xp.inf)
    attempt = 0
    while count and (pending := ~(xp.abs(result) < bound)).any():
        pairs = uniform(xp, state + xp.asarray([attempt, 0]), 2 * count, "float64").reshape(-1, 2)
        radius, angle = xp.sqrt(-2 * xp.log1p(-pairs[pending, 0])), 2 * xp.pi * pairs[pending, 1]
        result[pending] = radius * xp.cos(angle)
        attempt += 1
    return result.astype(dtype)
