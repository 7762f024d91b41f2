"""Holds back what is learned from a channel that hardly varies in the examples at hand.

A PReLU or a gate that is off still leaks, and an input that is held steady still has noise. In
units of so small a spread, a channel would get weights a thousand times too large for the first
example that moves it. Only its weights show this: they were trained for all that it can give.
"""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array

# A channel that adds this share of what an average one adds to a layer's sums is half trusted.
_FAINT = 0.3


def damping(weights: Array, spreads: Array, summed: tuple[int, ...] = (0,)) -> Array:
    """Return a factor up to 1 for each of the inputs' spreads, which broadcast to the weights.

    `summed` has the axes that add up in one output. No input's or output's scale matters.
    """
    parts = np.multiply(weights, spreads, dtype=float)
    parts *= parts
    typical = parts.mean(summed, keepdims=True)
    np.divide(parts, typical, out=parts, where=typical > 0)
    sizes = np.broadcast_shapes(spreads.shape, (1,) * parts.ndim)
    others = tuple(axis for axis, n in enumerate(sizes) if n == 1)
    shares = parts.mean(others).reshape(spreads.shape)
    # Weights of zero, such as those that `widen` adds, tell nothing.
    return np.where(shares > 0, np.sqrt(shares / (shares + _FAINT**2)), 1)
