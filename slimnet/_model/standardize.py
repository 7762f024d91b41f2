"""Shifts and scales a network's inputs, and its targets, with variables that are set from data."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.arrays import chunks
from slimnet._graph.operation import Tensor
from slimnet._variables.variable import Variable

INPUT = "standardize/input_mean", "standardize/input_scale"
TARGET = "standardize/target_mean", "standardize/target_scale"


def _variables(names: tuple[str, str], like: Tensor) -> list[Variable]:
    sizes = (like.sizes or ())[1:][-1:]
    return [
        Variable(np.full(sizes, value, like.dtype.numpy), trainable=False, name=name + "/")
        for value, name in enumerate(names)
    ]


def standardized(x: Tensor) -> Tensor:
    """Give each feature, or each channel of an image, a mean of 0 and a spread of 1."""
    mean, scale = _variables(INPUT, x)
    return (x - mean) / scale


def in_target_units(y: Tensor) -> Tensor:
    """Undo for a network's outputs what `standardized` would do to the targets."""
    mean, scale = _variables(TARGET, y)
    return y * scale + mean


def in_network_units(y: Tensor) -> Tensor:
    """Return the tensor that `in_target_units` made `y` of."""
    for _ in range(2):
        y = y.op.inputs[0] if y.op.inputs else y
    return y


def _mean_and_scale(data: Array, like: Array, weights: Array | None) -> tuple[Array, Array]:
    axes, count = tuple(range(data.ndim - like.ndim)), data.size // like.size
    # Measuring from one of the values makes the spread of a constant feature exactly 0.
    origin = data[(0,) * len(axes)].astype(like.dtype).astype(np.float64)

    def mean_of(function: Callable[[Array], Array]) -> Array:
        total = np.zeros(like.shape)
        for start, chunk in chunks(data):
            terms = function(chunk.astype(like.dtype) - origin)
            if weights is not None:
                terms = (terms.T * weights[start : start + len(chunk)]).T
            total += terms.sum(axes)
        return total / count

    offset = mean_of(lambda values: values)
    scale = np.asarray(np.sqrt(mean_of(lambda values: np.square(values - offset))), like.dtype)
    return np.asarray(origin + offset, like.dtype), np.where(scale > 0, scale, 1)


def learned(
    values: Mapping[str, Array], x: Array, targets: Array, weights: Array | None = None
) -> dict[str, Array]:
    """Return values for those of these variables that the model has and that nothing has set.

    The examples' `weights` have a mean of 1.
    """
    found: dict[str, Array] = {}
    for (mean, scale), data in ((INPUT, x), (TARGET, targets)):
        if mean in values and np.all(values[mean] == 0) and np.all(values[scale] == 1):
            found[mean], found[scale] = _mean_and_scale(data, values[mean], weights)
    return found
