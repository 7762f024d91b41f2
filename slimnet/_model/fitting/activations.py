"""Measures what flows through a network's tensors, channel by channel."""

from __future__ import annotations

from collections.abc import Container, Iterable

import numpy as np

from slimnet._data.examples import Examples
from slimnet._data.moments import Moments, MomentSums
from slimnet._graph.operation import Tensor
from slimnet._model.predictor import Predictor

# Each pixel of an image is a sample, and this many from a batch are plenty.
_ROWS_PER_BATCH = 512


def measure_moments(
    predictor: Predictor,
    tensors: Iterable[Tensor],
    examples: Examples,
    correlated: Container[Tensor | None] = (),
) -> dict[Tensor, Moments]:
    """Return the moments of some tensors of a predictor's network."""
    sums = {tensor: MomentSums(correlates=tensor in correlated) for tensor in tensors}
    rng, fetches = np.random.default_rng(0), list(sums)
    for columns in predictor.chunks(examples) if sums else ():
        feeds = predictor.feeds(columns)
        for each, array in zip(sums.values(), predictor.session.run(fetches, feeds), strict=True):
            rows = array.reshape(-1, array.shape[-1])
            is_few = len(rows) <= _ROWS_PER_BATCH
            each.add(rows if is_few else rows[rng.integers(len(rows), size=_ROWS_PER_BATCH)])
    return {tensor: each.moments() for tensor, each in sums.items()}
