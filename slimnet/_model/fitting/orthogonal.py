"""Muon's step (Jordan et al., 2024), in which all directions of a layer's weights move alike.

Adam evens out single weights, but a few directions of a filter still take most of its step. After
a cut, the many weak directions have as much to learn, and few steps in which to do it.
"""

from __future__ import annotations

import math

import numpy as np

from slimnet._graph.operation import Tensor
from slimnet._model.fitting.units import pixels_of
from slimnet._network.layers import Layer
from slimnet._ops import reductions, shaping, unary
from slimnet._ops.arithmetic import maximum
from slimnet._ops.families import known_sizes
from slimnet._ops.matmul import matmul

# Each turn of this odd polynomial triples a small singular value, and keeps the others near 1.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315
_N_TURNS = 4
_MOST_CHANNELS_PER_PIXEL = 2


def is_worth_orthogonalizing(layer: Layer) -> bool:
    """Tell whether a layer has so many pixels that the turns add little to its step."""
    *taps, n_outputs = known_sizes(layer.weights)
    rank = min(math.prod(taps), n_outputs)
    return layer.kind == "convolution" and 1 < rank <= _MOST_CHANNELS_PER_PIXEL * pixels_of(layer)


def orthogonalized(filters: Tensor) -> Tensor:
    """Build filters with these singular vectors, equal singular values and a mean square of 1."""
    x = shaping.reshape(filters, [-1, known_sizes(filters)[-1]])
    n_rows, n_columns = known_sizes(x)
    is_tall, identity = n_rows >= n_columns, np.eye(min(n_rows, n_columns), dtype=x.dtype.numpy)
    x *= unary.rsqrt(maximum(reductions.reduce_sum(x * x), np.finfo(x.dtype.numpy).tiny))
    for _ in range(_N_TURNS):
        square = matmul(x, x, is_tall, not is_tall)
        factor = matmul(square, _QUINTIC * square + _CUBIC * identity) + _LINEAR * identity
        x = matmul(x, factor) if is_tall else matmul(factor, x)
    return shaping.reshape(x * math.sqrt(max(n_rows, n_columns)), filters.shape)
