"""Measures what flows through a network's tensors, channel by channel."""

from __future__ import annotations

from collections.abc import Container, Iterable

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Examples
from slimnet._data.moments import Moments, MomentSums, as_columns, with_channels
from slimnet._graph.operation import Tensor
from slimnet._model.predictor import Predictor

# Each pixel of an image is a sample, and this many from a batch are plenty.
_ROWS_PER_BATCH = 512
_IMAGES_FOR_NEIGHBOURS = 8


def _with_neighbours(images: Array) -> Array:
    """Return, for each inner axis, how the channels correlate with their next step along it."""
    found, others = np.zeros(max(images.ndim - 2, 0)), tuple(range(images.ndim - 1))
    variance = images.var(others, dtype=float)
    varies = np.isfinite(variance) & (variance > 0)
    for axis in range(1, images.ndim - 1):
        if images.shape[axis] > 1 and varies.any():
            steps = np.square(np.diff(images, axis=axis), dtype=float).mean(others)
            found[axis - 1] = 1 - np.mean(steps[varies] / variance[varies]) / 2
    return found.clip(0, 1)


def measure_moments(
    predictor: Predictor,
    tensors: Iterable[Tensor],
    examples: Examples,
    correlated: Container[Tensor | None] = (),
) -> dict[Tensor, Moments]:
    """Return the moments of some tensors of a predictor's network."""
    sums = {tensor: MomentSums(correlates=tensor in correlated) for tensor in tensors}
    rng, fetches, neighbours = np.random.default_rng(0), list(sums), {}
    for columns in predictor.chunks(examples) if sums else ():
        feeds = predictor.feeds(columns)
        for tensor, array in zip(fetches, predictor.session.run(fetches, feeds), strict=True):
            if tensor in correlated and tensor not in neighbours:
                neighbours[tensor] = _with_neighbours(array[:_IMAGES_FOR_NEIGHBOURS])
            rows = as_columns(with_channels(array, tensor.sizes))
            is_few = len(rows) <= _ROWS_PER_BATCH
            picked = rows if is_few else rows[rng.integers(len(rows), size=_ROWS_PER_BATCH)]
            sums[tensor].add(picked)
    return {x: each.moments()._replace(neighbours=neighbours.get(x)) for x, each in sums.items()}
