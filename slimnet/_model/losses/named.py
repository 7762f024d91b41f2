"""The losses of a `Model`: which targets each takes, and how it scores outputs against them.

A classifier's loss gets logits, with the classes on their last axis. `Output` sees to both.
"""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array
from slimnet._data.arrays import chunks, first_fraction, with_example_shape
from slimnet._graph.operation import Tensor
from slimnet._ops import arithmetic, reductions, softmax

Shape = tuple[Any, ...]


def mean_per_example(losses: Tensor) -> Tensor:
    """Average over all axes but the first: over pixels, or over several targets."""
    rank = len(losses.sizes or ())
    return reductions.reduce_mean(losses, list(range(1, rank))) if rank > 1 else losses


class Loss:
    """Unless a subclass says otherwise, the targets have the shape and the type of the outputs.

    Attributes
    ----------
    squashing : str or None
        For a classifier, the type of the op that turns its logits into probabilities.
    is_regression : bool
        Whether it measures differences in the targets' units.
    """

    name: ClassVar[str]
    squashing: ClassVar[str | None] = None
    is_regression: ClassVar[bool] = False

    def targets(self, y: Array, shape: Shape, dtype: Any, name: str) -> Array:
        """Check finite targets, and return a view in the shape that `build` takes.

        They keep their type, since a cast of memory-mapped targets might not fit in memory.
        """
        targets = with_example_shape(y, shape)
        if targets is None:
            raise ValueError(
                f"{name} has shape {y.shape}, but the loss {self.name!r} needs targets like the "
                f"network's outputs, of shape {shape} for each example"
            )
        return targets

    def takes_integers(self, targets: Array, shape: Shape) -> bool:
        """Tell whether `build` takes these checked targets as int64, and not as floats."""
        return False

    def build(self, labels: Tensor, outputs: Tensor) -> Tensor:
        """Add the ops that give a loss for each example, or for each of its pixels or targets."""
        raise NotImplementedError

    def hits(self, targets: Array, logits: Array) -> Array | None:
        """Return whether each prediction is right, or None if the loss is not a classifier's."""
        return None

    def probabilities(self, logits: Array) -> Array:
        """Turn a classifier's logits into probabilities."""
        raise ValueError(
            "predict_proba needs the loss 'cross_entropy' or 'binary_cross_entropy', but this "
            f"model's is {self.name!r}; use predict"
        )


class MeanSquaredError(Loss):
    name, is_regression = "mse", True

    def build(self, labels: Tensor, outputs: Tensor) -> Tensor:
        return arithmetic.squared_difference(outputs, labels)


class MeanAbsoluteError(Loss):
    name, is_regression = "mae", True

    def build(self, labels: Tensor, outputs: Tensor) -> Tensor:
        return abs(outputs - labels)


class Huber(Loss):
    """Half the squared error up to an error of 1, and a straight line beyond."""

    name, is_regression = "huber", True

    def build(self, labels: Tensor, outputs: Tensor) -> Tensor:
        errors = outputs - labels
        slopes = arithmetic.clip_by_value(errors, -1.0, 1.0)
        losses: Tensor = slopes * (errors - slopes / 2)
        return losses


class BinaryCrossEntropy(Loss):
    name, squashing = "binary_cross_entropy", "Sigmoid"

    def targets(self, y: Array, shape: Shape, dtype: Any, name: str) -> Array:
        targets = super().targets(y, shape, dtype, name)
        if targets.min() < 0 or targets.max() > 1:
            bad = targets.min() if targets.min() < 0 else targets.max()
            raise ValueError(f"{name} has the label {bad:g}, but binary labels lie from 0 to 1")
        return targets

    def build(self, labels: Tensor, outputs: Tensor) -> Tensor:
        return softmax.sigmoid_cross_entropy_with_logits(labels=labels, logits=outputs)

    def hits(self, targets: Array, logits: Array) -> Array:
        return np.where(targets > 0.5, logits > 0, logits <= 0)

    def probabilities(self, logits: Array) -> Array:
        small = np.exp(-np.abs(logits))
        return np.where(logits < 0, small, 1) / (1 + small)  # type: ignore[no-any-return]


class CrossEntropy(Loss):
    name, squashing = "cross_entropy", "Softmax"

    def targets(self, y: Array, shape: Shape, dtype: Any, name: str) -> Array:
        n_classes = _n_classes(shape)
        if y.shape[1:] == shape:
            if (row := first_not_one_hot(y)) is not None:
                raise ValueError(
                    f"{name}[{row}] is not one-hot: labels of the outputs' shape must be "
                    "probabilities that sum to 1"
                )
            return y
        labels = with_example_shape(y, shape[:-1])
        if labels is None:
            raise ValueError(
                f"{name} has shape {y.shape}, but each example needs integer labels of shape "
                f"{shape[:-1]} or one-hot labels of shape {shape}"
            )
        if (fraction := first_fraction(labels)) is not None:
            raise ValueError(
                f"{name} has the label {fraction}, which is not a whole number; "
                "for regression, give the model loss='mse'"
            )
        for bad in (int(labels.min()), int(labels.max())):
            if not 0 <= bad < n_classes:
                raise ValueError(
                    f"{name} has the label {bad}, but the network has {n_classes} classes, "
                    f"so labels run from 0 to {n_classes - 1}"
                )
        return labels

    def takes_integers(self, targets: Array, shape: Shape) -> bool:
        return targets.ndim == len(shape)

    def build(self, labels: Tensor, outputs: Tensor) -> Tensor:
        if labels.dtype is dtypes.int64:
            return softmax.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=outputs)
        return softmax.softmax_cross_entropy_with_logits(labels=labels, logits=outputs)

    def hits(self, targets: Array, logits: Array) -> Array:
        labels = targets.argmax(-1) if targets.ndim == logits.ndim else targets
        hits: Array = (logits.argmax(-1) == labels) & ~np.isnan(logits).any(-1)
        return hits

    def probabilities(self, logits: Array) -> Array:
        _n_classes(logits.shape[1:])
        powers: Array = np.exp(logits - logits.max(-1, keepdims=True))
        powers /= powers.sum(-1, keepdims=True)
        return powers


def first_not_one_hot(y: Array) -> int | None:
    """Return the first example whose labels are not probabilities along their last axis."""
    for start, chunk in chunks(y):
        is_bad = (np.abs(chunk.sum(-1, np.float64) - 1) > 1e-2) | (chunk < 0).any(-1)
        if is_bad.any():
            return start + int(np.argwhere(is_bad)[0, 0])
    return None


def _n_classes(shape: Shape) -> int:
    if not shape or shape[-1] < 2:
        raise ValueError(
            "the loss 'cross_entropy' needs an output for each of two or more classes; for a "
            "single output, give the model loss='binary_cross_entropy' or loss='mse'"
        )
    return int(shape[-1])


NAMED_LOSSES = {
    kind.name: kind
    for kind in (CrossEntropy, BinaryCrossEntropy, MeanSquaredError, MeanAbsoluteError, Huber)
}
