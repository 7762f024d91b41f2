"""What a convolution or a matrix product does to its results while it still holds them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple


class Epilogue(NamedTuple):
    """Gives ``clip(product + bias + addend, low, high)``, and zero where `gate` is not positive.

    `bias` has one value for each channel; `addend` and `gate` have the output's shape. If
    `moments` is given, its two arrays receive each channel's mean and biased variance.
    """

    bias: Any = None
    addend: Any = None
    gate: Any = None
    low: float = -math.inf
    high: float = math.inf
    moments: Any = None
