"""The losses of a `Model`: which targets each takes, and how it scores outputs against them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array
from slimnet._data.arrays import check_finite, chunks, first_fraction, with_example_shape
from slimnet._graph.operation import Tensor
from slimnet._ops import arithmetic, reductions, softmax


class Outputs(NamedTuple):
    """The shape and the type of what a network gives for one example."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def mean_per_example(losses: Tensor) -> Tensor:
    """Average over all axes but the first: over pixels, or over several targets."""
    rank = len(losses.sizes or ())
    return reductions.reduce_mean(losses, list(range(1, rank))) if rank > 1 else losses


class Loss:
    """Unless a subclass says otherwise, the targets have the shape and the type of the outputs."""

    name: ClassVar[str]

    def targets(self, y: Array, outputs: Outputs, name: str) -> Array:
        """Check finite targets, and return a view in the shape that `build` takes.

        They keep their type, since a cast of memory-mapped targets might not fit in memory.
        """
        targets = with_example_shape(y, outputs.shape)
        if targets is None:
            raise ValueError(
                f"{name} has shape {y.shape}, but the loss {self.name!r} needs targets like the "
                f"network's outputs, of shape {outputs.shape} for each example"
            )
        return targets

    def label_type(self, targets: Array, outputs: Outputs) -> np.dtype[Any]:
        """Return the type in which `build` takes these checked targets."""
        return outputs.dtype

    def build(self, labels: Tensor, outputs: Tensor) -> Tensor:
        """Add the ops that give one loss for each example."""
        raise NotImplementedError

    def hits(self, targets: Array, outputs: Array) -> Array | None:
        """Return whether each prediction is right, or None if the loss is not a classifier's."""
        return None

    def probabilities(self, outputs: Array) -> Array:
        """Turn a classifier's outputs into probabilities."""
        raise ValueError(
            "predict_proba needs the loss 'cross_entropy' or 'binary_cross_entropy', but this "
            f"model's is {self.name!r}; use predict"
        )


class MeanSquaredError(Loss):
    name = "mse"

    def build(self, labels: Tensor, outputs: Tensor) -> Tensor:
        return mean_per_example(arithmetic.squared_difference(outputs, labels))


class BinaryCrossEntropy(Loss):
    name = "binary_cross_entropy"

    def targets(self, y: Array, outputs: Outputs, name: str) -> Array:
        targets = super().targets(y, outputs, name)
        if targets.min() < 0 or targets.max() > 1:
            bad = targets.min() if targets.min() < 0 else targets.max()
            raise ValueError(f"{name} has the label {bad:g}, but binary labels lie from 0 to 1")
        return targets

    def build(self, labels: Tensor, outputs: Tensor) -> Tensor:
        return mean_per_example(
            softmax.sigmoid_cross_entropy_with_logits(labels=labels, logits=outputs)
        )

    def hits(self, targets: Array, outputs: Array) -> Array:
        return np.where(targets > 0.5, outputs > 0, outputs <= 0)

    def probabilities(self, outputs: Array) -> Array:
        small = np.exp(-np.abs(outputs))
        return np.where(outputs < 0, small, 1) / (1 + small)  # type: ignore[no-any-return]


class CrossEntropy(Loss):
    name = "cross_entropy"

    def targets(self, y: Array, outputs: Outputs, name: str) -> Array:
        n_classes = _n_classes(outputs.shape)
        if y.shape[1:] == outputs.shape:
            for start, chunk in chunks(y):
                is_bad = (np.abs(chunk.sum(-1, np.float64) - 1) > 1e-2) | (chunk < 0).any(-1)
                if is_bad.any():
                    raise ValueError(
                        f"{name}[{start + np.argwhere(is_bad)[0, 0]}] is not one-hot: labels of "
                        "the outputs' shape must be probabilities that sum to 1"
                    )
            return y
        labels = with_example_shape(y, outputs.shape[:-1])
        if labels is None:
            raise ValueError(
                f"{name} has shape {y.shape}, but each example needs integer labels of shape "
                f"{outputs.shape[:-1]} or one-hot labels of shape {outputs.shape}"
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

    def label_type(self, targets: Array, outputs: Outputs) -> np.dtype[Any]:
        return outputs.dtype if targets.ndim > len(outputs.shape) else np.dtype(np.int64)

    def build(self, labels: Tensor, outputs: Tensor) -> Tensor:
        if labels.dtype is dtypes.int64:
            losses = softmax.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=outputs)
        else:
            losses = softmax.softmax_cross_entropy_with_logits(labels=labels, logits=outputs)
        return mean_per_example(losses)

    def hits(self, targets: Array, outputs: Array) -> Array:
        labels = targets.argmax(-1) if targets.ndim == outputs.ndim else targets
        hits: Array = (outputs.argmax(-1) == labels) & ~np.isnan(outputs).any(-1)
        return hits

    def probabilities(self, outputs: Array) -> Array:
        _n_classes(outputs.shape[1:])
        powers: Array = np.exp(outputs - outputs.max(-1, keepdims=True))
        powers /= powers.sum(-1, keepdims=True)
        return powers


def _n_classes(shape: tuple[int, ...]) -> int:
    if not shape or shape[-1] < 2:
        raise ValueError(
            "the loss 'cross_entropy' needs an output for each of two or more classes; for a "
            "single output, give the model loss='binary_cross_entropy' or loss='mse'"
        )
    return shape[-1]


NAMED_LOSSES: dict[str, Callable[[], Loss]] = {
    kind.name: kind for kind in (CrossEntropy, BinaryCrossEntropy, MeanSquaredError)
}


def checked_targets(loss: Loss, y: Array, n_examples: int, outputs: Outputs, name: str) -> Array:
    """Return the targets for so many examples, or raise ValueError with what is wrong."""
    if not y.ndim or len(y) != n_examples:
        length = f"has length {len(y)}" if y.ndim else "is a single number"
        raise ValueError(f"there are {n_examples} examples, but {name} {length}")
    if not n_examples:
        raise ValueError(f"there are no examples: {name} is empty")
    check_finite(y, outputs.dtype, name)
    return loss.targets(y, outputs, name)
