"""The loss of each element, before weights and reductions, which both families of losses share."""

from __future__ import annotations

from typing import Any

from slimnet._base import dtypes
from slimnet._graph.op_def import contains_operand, convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import control_dependencies
from slimnet._ops import (
    activations,
    arithmetic,
    checks,
    joining,
    logic,
    reductions,
    shaping,
    softmax,
    sources,
    unary,
)


def floating(value: Any, what: str) -> Tensor:
    """Return a value as float32, or as float64 if it is a tensor of that type."""
    if value is None:
        raise ValueError(f"`{what}` must not be None")
    if not contains_operand(value):
        return convert_to_tensor(value, dtypes.float32)
    tensor = convert_to_tensor(value)
    return tensor if tensor.dtype.is_floating else logic.cast(tensor, dtypes.float32)


def like(value: Any, model: Tensor, what: str) -> Tensor:
    """Return a value in the type of `model`, with no rounding on the way."""
    if value is None:
        raise ValueError(f"`{what}` must not be None")
    return (
        logic.cast(value, model.dtype)
        if contains_operand(value)
        else convert_to_tensor(value, model.dtype)
    )


def paired(labels: Any, predictions: Any) -> tuple[Tensor, Tensor]:
    """Return labels and predictions in one type; raise ValueError if their shapes differ."""
    predictions = floating(predictions, "predictions")
    labels = like(labels, predictions, "labels")
    predictions.shape.assert_is_compatible_with(labels.shape)
    if labels.shape.is_fully_defined() and predictions.shape.is_fully_defined():
        return labels, predictions
    # A size that turns out to be 1 would broadcast. A plan settles this check once. The -1 after
    # each shape tells two ranks apart.
    sizes = [joining.concat([shaping.shape(x), [-1]], 0) for x in (labels, predictions)]
    rank = arithmetic.minimum(shaping.rank(labels), shaping.rank(predictions)) + 1
    same = reductions.reduce_all(logic.equal(sizes[0][:rank], sizes[1][:rank]))
    shown = ["labels and predictions differ in shape:", *map(shaping.shape, (labels, predictions))]
    with control_dependencies([checks.assert_that(same, shown, summarize=-1)]):
        return sources.identity(labels), predictions


def error(labels: Any, predictions: Any) -> Tensor:
    labels, predictions = paired(labels, predictions)
    return arithmetic.subtract(predictions, labels)


def squared_error(labels: Any, predictions: Any) -> Tensor:
    return arithmetic.squared_difference(*paired(labels, predictions)[::-1])


def log_loss(labels: Any, predictions: Any, epsilon: float) -> Tensor:
    labels, chances = paired(labels, predictions)
    if_true, if_false = unary.log(chances + epsilon), unary.log(1 - chances + epsilon)
    return unary.negative(labels * if_true + (1 - labels) * if_false)


def hinge(labels: Any, logits: Any) -> Tensor:
    labels, logits = paired(labels, logits)
    return activations.relu(1 - (2 * labels - 1) * logits)


def cosine_distance(labels: Any, predictions: Any, axis: int | None, keepdims: bool) -> Tensor:
    if axis is None:
        raise ValueError("cosine_distance needs an `axis`")
    return 1 - reductions.reduce_sum(
        arithmetic.multiply(*paired(labels, predictions)), axis, keepdims
    )


def sigmoid_cross_entropy(labels: Any, logits: Any, smoothing: float) -> Tensor:
    labels, logits = paired(labels, logits)
    if smoothing > 0:
        labels = labels * (1 - smoothing) + 0.5 * smoothing
    return softmax.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits, name="xentropy")


def softmax_cross_entropy(labels: Any, logits: Any, smoothing: float) -> Tensor:
    labels, logits = paired(labels, logits)
    if smoothing > 0:
        n_classes = logic.cast(shaping.shape(labels)[-1], logits.dtype)
        labels = labels * (1 - smoothing) + smoothing / n_classes
    return softmax.softmax_cross_entropy_with_logits(labels=labels, logits=logits, name="xentropy")


def sparse_softmax_cross_entropy(labels: Any, logits: Any) -> Tensor:
    if labels is None:
        raise ValueError("`labels` must not be None")
    labels, logits = convert_to_tensor(labels), floating(logits, "logits")
    if labels.sizes is None or logits.sizes is None:
        labels = shaping.reshape(labels, shaping.shape(logits)[:-1])
    elif len(labels.sizes) == len(logits.sizes):
        labels = shaping.squeeze(labels, [-1])
    return softmax.sparse_softmax_cross_entropy_with_logits(
        labels=labels, logits=logits, name="xentropy"
    )


def is_present(weights: Tensor) -> Tensor:
    """Return 1 for each weight that counts, and 0 for each that is zero."""
    return logic.cast(logic.not_equal(weights, 0), weights.dtype)


def scatter(error: Tensor, count: Tensor, axes: Any) -> Tensor:
    """Return ``sum(error ** 2) - sum(error) ** 2 / count`` along axes, which stay with size 1."""
    # Around the mean, a large common offset cancels before it is squared.
    mean = reductions.reduce_mean(error, axes, True)
    size = reductions.reduce_sum(sources.ones_like(error), axes, True)
    around_mean = reductions.reduce_sum(arithmetic.squared_difference(error, mean), axes, True)
    return around_mean + unary.square(mean) * size * (1 - arithmetic.div_no_nan(size, count))
