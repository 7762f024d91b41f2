"""Regularizers of one op: a penalty for each channel, and whether the channel is alive."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import DType
from slimnet._graph.operation import Tensor
from slimnet._ops import arithmetic, joining, logic, reductions, slicing, sources, unary


class OpRegularizer:
    """The interface of a regularizer of the channels of one op.

    Attributes
    ----------
    regularization_vector : Tensor
        A float for each channel: how much of it is in use.
    alive_vector : Tensor
        A boolean for each channel.

    Examples
    --------
    >>> class Gates(sn.morph.OpRegularizer):
    ...     def __init__(self, gates):
    ...         self.regularization_vector, self.alive_vector = gates, gates > 0.1
    >>> sn.Session().run(Gates(sn.constant([0.0, 0.5])).alive_vector)
    array([False,  True])
    """

    regularization_vector: Tensor
    alive_vector: Tensor


class OpRegularizerDecorator(OpRegularizer):
    """A regularizer that wraps another. A subclass overrides the vector that it changes.

    Give the subclass to a network regularizer as its `regularizer_decorator`: it is then called on
    the regularizer of each source, with `decorator_parameters` as keywords.

    Parameters
    ----------
    regularizer_object : OpRegularizer

    Examples
    --------
    >>> class Root(sn.morph.OpRegularizerDecorator):
    ...     @property
    ...     def regularization_vector(self):
    ...         return sn.sqrt(self.regularizer_object.regularization_vector)
    >>> y = sn.matmul([[1.0]], [[4.0, 9.0]])
    >>> sizes = sn.morph.GroupLassoActivationRegularizer([y.op], 0.1, regularizer_decorator=Root)
    >>> print(sn.Session().run(sizes.get_regularization_term()))
    5.0
    """

    def __init__(self, regularizer_object: OpRegularizer) -> None:
        self.regularizer_object = regularizer_object

    # Not properties, so that a subclass may either assign the vectors or define properties.
    def __getattr__(self, name: str) -> Tensor:
        if name not in ("regularization_vector", "alive_vector"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        vector: Tensor = getattr(self.regularizer_object, name)
        return vector


class Vectors(OpRegularizer):
    """A regularizer that is given its two vectors."""

    def __init__(self, regularization_vector: Tensor, alive_vector: Tensor) -> None:
        self.regularization_vector, self.alive_vector = regularization_vector, alive_vector


class MaxGroupingRegularizer(OpRegularizer):
    """The largest penalty of several; a channel is alive if it is in any of them."""

    def __init__(self, regularizers_to_group: Sequence[OpRegularizer]) -> None:
        penalties = [each.regularization_vector for each in regularizers_to_group]
        alive = [each.alive_vector for each in regularizers_to_group]
        self.regularization_vector = reduce(arithmetic.maximum, penalties)
        self.alive_vector = reduce(logic.logical_or, alive)


def gamma_l1(gamma: Tensor, threshold: float) -> OpRegularizer:
    """Penalize the magnitude of each of a batch norm's factors."""
    magnitude = unary.absolute(gamma)
    return Vectors(magnitude, magnitude > threshold)


def group_lasso(weights: Tensor, axis: int, threshold: float, l1_fraction: float) -> OpRegularizer:
    """Penalize the root mean square, and the mean magnitude, of each channel's weights."""
    others = [other for other in range(len(weights.sizes or ())) if other != axis]
    mean_square = reductions.reduce_mean(unary.square(weights), others)
    # The root's slope at zero is infinite, and would turn a dead channel's weights into NaN.
    is_zero = logic.cast(logic.equal(mean_square, 0.0), weights.dtype)
    norm = unary.sqrt(mean_square + is_zero) - is_zero
    if l1_fraction:
        mean_magnitude = reductions.reduce_mean(unary.absolute(weights), others)
        norm = l1_fraction * mean_magnitude + (1 - l1_fraction) * norm
    return Vectors(norm, norm > threshold)


def always_alive(size: int, dtype: DType) -> OpRegularizer:
    """Stand in for channels that nothing regularizes."""
    return Vectors(sources.zeros([size], dtype), sources.ones([size], dtypes.bool_))


def part_of(whole: OpRegularizer, start: int, size: int) -> OpRegularizer:
    """Return the regularizer of a range of another's channels."""
    part = slice(start, start + size)
    return Vectors(whole.regularization_vector[part], whole.alive_vector[part])


def joined(parts: Sequence[OpRegularizer], sizes: Sequence[int]) -> OpRegularizer:
    """Return the regularizer of several ranges of channels, one after the other."""
    distinct, starts, total = [], {}, 0
    for part, size in zip(parts, sizes, strict=True):
        if id(part) not in starts:
            distinct.append(part)
            starts[id(part)], total = total, total + size
    vectors = [
        joining.concat([part.regularization_vector for part in distinct], 0),
        joining.concat([part.alive_vector for part in distinct], 0),
    ]
    if len(distinct) < len(parts):
        # A flattened image repeats its channels for each pixel: one gather, not a copy for each.
        ranges = [starts[id(part)] + np.arange(n) for part, n in zip(parts, sizes, strict=True)]
        vectors = [slicing.gather(vector, np.concatenate(ranges)) for vector in vectors]
    return Vectors(*vectors)
