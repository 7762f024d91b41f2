"""The losses of `slimnet.slim.losses`, which take the predictions first."""

from __future__ import annotations

from typing import Any

from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._layers import loss_terms as terms
from slimnet._layers import losses as labels_first
from slimnet._layers.arg_scope import add_arg_scope
from slimnet._ops import arithmetic, logic, reductions, shaping, sources, unary
from slimnet._ops.families import either_name

add_loss = add_arg_scope(labels_first.add_loss)


def _aligned(weights: Any, losses: Tensor) -> tuple[Tensor, Tensor]:
    """Line weights up with the first axes of the losses; also return how many losses each has."""
    weights = terms.like(weights, losses, "weights")
    if losses.sizes is None or weights.sizes is None:
        raise ValueError(
            f"the ranks of the losses and the weights must be known: {losses!r}, {weights!r}"
        )
    rank, weights_rank = len(losses.sizes), len(weights.sizes)
    if weights_rank > max(rank, 1):
        weights, weights_rank = shaping.squeeze(weights, [-1]), weights_rank - 1
    sizes = shaping.shape(losses)
    if weights_rank > 1:
        weights = weights * sources.ones(sizes[weights_rank - 1 : weights_rank], losses.dtype)
    n_each = logic.cast(reductions.reduce_prod(sizes[weights_rank:]), losses.dtype)
    for _ in range(rank - weights_rank if weights_rank else 0):
        weights = shaping.expand_dims(weights, -1)
    return weights, n_each


def compute_weighted_loss(losses: Any, weights: Any = 1.0, scope: str | None = None) -> Tensor:
    """Sum weighted losses, divide by the number whose weight is not zero, and call `add_loss`.

    Parameters
    ----------
    losses : Tensor
    weights : float or Tensor
        A scalar, or with the first axes of `losses`: a vector has a weight for each example.
        As in Slim, a vector of one weight counts as one example, whatever the batch size.
    scope : str, optional

    Returns
    -------
    Tensor
        A scalar, which is 0 if all weights are.

    Examples
    --------
    >>> loss = sn.slim.losses.compute_weighted_loss([[1.0, 2.0], [9.0, 9.0]], [2, 0])
    >>> print(sn.Session().run(loss))
    3.0
    """
    with name_scope(scope, "weighted_loss", [losses, weights]):
        losses = terms.floating(losses, "losses")
        weights, n_each = _aligned(weights, losses)
        count = reductions.reduce_sum(terms.is_present(weights)) * n_each
        loss = arithmetic.div_no_nan(reductions.reduce_sum(losses * weights), count, "value")
        add_loss(loss)
        return loss


def absolute_difference(
    predictions: Any, labels: Any = None, weights: Any = 1.0, scope: str | None = None
) -> Tensor:
    """Add the loss ``|predictions - labels|``.

    The weights and what follows them are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.slim.losses.absolute_difference([1.0, -3.0], [0.0, 0.0])
    >>> round(float(sn.Session().run(loss)), 3)
    2.0
    """
    with name_scope(scope, "absolute_difference", [predictions, labels, weights]) as name:
        losses = unary.absolute(terms.error(labels, predictions))
        return compute_weighted_loss(losses, weights, name)


def mean_squared_error(
    predictions: Any, labels: Any = None, weights: Any = 1.0, scope: str | None = None
) -> Tensor:
    """Add the loss ``(predictions - labels) ** 2``.

    The weights and what follows them are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.slim.losses.mean_squared_error([1.0, -3.0], [0.0, 0.0])
    >>> round(float(sn.Session().run(loss)), 3)
    5.0
    """
    with name_scope(scope, "mean_squared_error", [predictions, labels, weights]) as name:
        losses = terms.squared_error(labels, predictions)
        return compute_weighted_loss(losses, weights, name)


def log_loss(
    predictions: Any,
    labels: Any = None,
    weights: Any = 1.0,
    epsilon: float = 1e-7,
    scope: str | None = None,
) -> Tensor:
    """Add the cross-entropy of predicted chances with labels from 0 to 1.

    `epsilon` is added within the logarithms.
    The weights and the rest are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.slim.losses.log_loss([0.5], [1.0])
    >>> round(float(sn.Session().run(loss)), 3)
    0.693
    """
    with name_scope(scope, "log_loss", [predictions, labels, weights]) as name:
        losses = terms.log_loss(labels, predictions, epsilon)
        return compute_weighted_loss(losses, weights, name)


def sigmoid_cross_entropy(
    logits: Any,
    multi_class_labels: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
) -> Tensor:
    """Add the cross-entropy of independent logits with labels from 0 to 1.

    `label_smoothing` moves the labels that far toward even chances.
    The weights and the rest are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.slim.losses.sigmoid_cross_entropy([0.0], [1.0])
    >>> round(float(sn.Session().run(loss)), 3)
    0.693
    """
    with name_scope(
        scope, "sigmoid_cross_entropy_loss", [logits, multi_class_labels, weights]
    ) as name:
        losses = terms.sigmoid_cross_entropy(multi_class_labels, logits, label_smoothing)
        return compute_weighted_loss(losses, weights, name)


def softmax_cross_entropy(
    logits: Any,
    onehot_labels: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
) -> Tensor:
    """Add the cross-entropy of each row of logits with a row of chances.

    `label_smoothing` moves the labels that far toward even chances.
    The weights and the rest are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.slim.losses.softmax_cross_entropy([[3.0, 3.0]], [[0.0, 1.0]])
    >>> round(float(sn.Session().run(loss)), 3)
    0.693
    """
    with name_scope(scope, "softmax_cross_entropy_loss", [logits, onehot_labels, weights]) as name:
        losses = terms.softmax_cross_entropy(onehot_labels, logits, label_smoothing)
        return compute_weighted_loss(losses, weights, name)


def sparse_softmax_cross_entropy(
    logits: Any, labels: Any, weights: Any = 1.0, scope: str | None = None
) -> Tensor:
    """Add the cross-entropy of each row of logits with an integer label.

    The weights and what follows them are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.slim.losses.sparse_softmax_cross_entropy([[3.0, 3.0]], [1])
    >>> round(float(sn.Session().run(loss)), 3)
    0.693
    """
    with name_scope(scope, "sparse_softmax_cross_entropy_loss", [logits, labels, weights]) as name:
        losses = terms.sparse_softmax_cross_entropy(labels, logits)
        return compute_weighted_loss(losses, weights, name)


def hinge_loss(logits: Any, labels: Any = None, scope: str | None = None) -> Tensor:
    """Return the hinge loss of each logit with a label of 0 or 1. It joins no collection.

    Examples
    --------
    >>> sn.Session().run(sn.slim.losses.hinge_loss([2.0, 2.0], [1.0, 0.0]))
    array([0., 3.], dtype=float32)
    """
    with name_scope(scope, "hinge_loss", [logits, labels]):
        return terms.hinge(labels, logits)


def cosine_distance(
    predictions: Any,
    labels: Any = None,
    axis: int | None = None,
    weights: Any = 1.0,
    scope: str | None = None,
    dim: int | None = None,
) -> Tensor:
    """Add 1 less the dot product along `axis`, or `dim`, of vectors that have unit length.

    The weights and what follows them are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.slim.losses.cosine_distance([[0.6, 0.8]], [[1.0, 0.0]], axis=1)
    >>> round(float(sn.Session().run(loss)), 3)
    0.4
    """
    with name_scope(scope, "cosine_distance_loss", [predictions, labels, weights]) as name:
        losses = terms.cosine_distance(
            labels, predictions, either_name("axis", axis, "dim", dim), False
        )
        return compute_weighted_loss(losses, weights, name)


def mean_pairwise_squared_error(
    predictions: Any, labels: Any = None, weights: Any = 1.0, scope: str | None = None
) -> Tensor:
    """Add twice the variance of the errors within each example, summed over examples.

    The weights and what follows them are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.slim.losses.mean_pairwise_squared_error([[5.0, 7.0]], [[0.0, 0.0]])
    >>> round(float(sn.Session().run(loss)), 3)
    2.0
    """
    with name_scope(scope, "mean_pairwise_squared_error", [predictions, labels, weights]):
        error = terms.error(labels, predictions)
        weights = _aligned(weights, error)[0]
        axes = list(range(1, len(error.shape)))
        present = terms.is_present(weights) * sources.ones_like(error)
        count = reductions.reduce_sum(present, axes, True)
        losses = 2 * arithmetic.div_no_nan(terms.scatter(error, count, axes), count)
        loss = reductions.reduce_sum(losses * weights, name="value")
        add_loss(loss)
        return loss
