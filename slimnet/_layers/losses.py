"""The losses of `slimnet.losses`, which take the labels first, and the collections of losses."""

from __future__ import annotations

from typing import Any

from slimnet._graph.graph import GraphKeys
from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import control_dependencies, get_collection, graph_of, name_scope
from slimnet._layers import loss_terms as terms
from slimnet._ops import arithmetic, checks, logic, reductions, shaping, sources, unary
from slimnet._ops.families import either_name


class Reduction:
    """The ways in which weighted losses become one number.

    Attributes
    ----------
    NONE
        They keep their shape.
    SUM
    MEAN
        The sum over the sum of the weights.
    SUM_OVER_BATCH_SIZE
        The sum over the number of losses.
    SUM_BY_NONZERO_WEIGHTS, SUM_OVER_NONZERO_WEIGHTS
        The sum over the number of losses whose weight is not zero.

    Examples
    --------
    >>> loss = sn.losses.compute_weighted_loss([1.0, 2.0], reduction=sn.losses.Reduction.SUM)
    >>> print(sn.Session().run(loss))
    3.0
    """

    NONE = "none"
    SUM = "weighted_sum"
    MEAN = "weighted_mean"
    SUM_OVER_BATCH_SIZE = "weighted_sum_over_batch_size"
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"

    @classmethod
    def all(cls) -> tuple[str, ...]:
        """Return every reduction."""
        return cls.NONE, cls.SUM, cls.MEAN, cls.SUM_OVER_BATCH_SIZE, cls.SUM_BY_NONZERO_WEIGHTS

    @classmethod
    def validate(cls, key: str) -> None:
        """Raise ValueError unless `key` is a reduction."""
        if key not in cls.all():
            raise ValueError(f"Invalid Reduction Key {key!r}; it must be one of {cls.all()}")


def add_loss(loss: Tensor, loss_collection: str | None = GraphKeys.LOSSES) -> None:
    """Count a tensor among the losses that `get_total_loss` sums.

    Examples
    --------
    >>> sn.losses.add_loss(sn.constant(2.0))
    >>> print(sn.Session().run(sn.losses.get_total_loss()))
    2.0
    """
    if loss_collection:
        graph_of([loss]).add_to_collection(loss_collection, loss)


def get_losses(scope: str | None = None, loss_collection: str = GraphKeys.LOSSES) -> list[Tensor]:
    """Return the losses that were added, or those whose names start with `scope`.

    Examples
    --------
    >>> [sn.losses.log_loss([1.0], [0.5])] == sn.losses.get_losses()
    True
    """
    return get_collection(loss_collection, scope)


def get_regularization_losses(scope: str | None = None) -> list[Tensor]:
    """Return the penalties of the variables' regularizers.

    Examples
    --------
    >>> weights = sn.get_variable("weights", [2], regularizer=sn.slim.l2_regularizer(0.1))
    >>> sn.losses.get_regularization_losses()
    [<Tensor 'weights/Regularizer/l2_regularizer:0' shape=() dtype=float32>]
    """
    return get_collection(GraphKeys.REGULARIZATION_LOSSES, scope)


def get_regularization_loss(
    scope: str | None = None, name: str = "total_regularization_loss"
) -> Tensor:
    """Return the sum of `get_regularization_losses`, which is 0 if there are none.

    Examples
    --------
    >>> print(sn.Session().run(sn.losses.get_regularization_loss()))
    0.0
    """
    return arithmetic.add_n(get_regularization_losses(scope) or [sources.constant(0.0)], name)


def get_total_loss(
    add_regularization_losses: bool = True, name: str = "total_loss", scope: str | None = None
) -> Tensor:
    """Return the sum of `get_losses` and, by default, of `get_regularization_losses`.

    Examples
    --------
    >>> first, second = sn.losses.hinge_loss([1], [0.0]), sn.losses.hinge_loss([0], [2.0])
    >>> print(sn.Session().run(sn.losses.get_total_loss()))
    4.0
    """
    losses = get_losses(scope) + get_regularization_losses(scope) * bool(add_regularization_losses)
    if not losses:
        raise ValueError("the graph has no losses to sum; see `add_loss`")
    return arithmetic.add_n(losses, name)


def _spread(weights: Tensor, losses: Tensor) -> Tensor:
    """Give each loss a weight. NumPy's rule would let a vector weigh columns in place of rows."""
    message = "weights can not be broadcast to values."
    ranks = shaping.rank(weights), shaping.rank(losses)
    fits = logic.equal(ranks[0], 0) | logic.equal(*ranks)
    pairs = zip(weights.sizes or (), losses.sizes or (), strict=False)
    clashes = any(None not in pair and pair[0] not in (1, pair[1]) for pair in pairs)
    known = constant_value(fits)
    if clashes or (known is not None and not known):
        raise ValueError(f"{message} Their shapes are {weights.shape} and {losses.shape}.")
    with control_dependencies([checks.assert_that(fits, [message])] if known is None else []):
        return shaping.broadcast_to(weights, shaping.shape(losses))


def compute_weighted_loss(
    losses: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Weigh losses, reduce them, and add the result to a collection.

    Parameters
    ----------
    losses : Tensor
    weights : float or Tensor
        A scalar, or of the rank of `losses` with each size equal to theirs or 1.
    scope : str, optional
    loss_collection : str or None
    reduction : str
        One of `Reduction`. A mean over nothing is 0.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(sn.Session().run(sn.losses.compute_weighted_loss([1.0, 2.0, 9.0], [2, 2, 0])))
    3.0
    """
    Reduction.validate(reduction)
    with name_scope(scope, "weighted_loss", [losses, weights]):
        losses = terms.floating(losses, "losses")
        weights = terms.like(weights, losses, "weights")
        spread = _spread(weights, losses)
        loss: Tensor = losses * (weights if weights.sizes == () else spread)
        if reduction != Reduction.NONE:
            loss = reductions.reduce_sum(loss)
        if reduction == Reduction.SUM_OVER_BATCH_SIZE:
            loss = arithmetic.div_no_nan(
                loss, logic.cast(shaping.size(losses), losses.dtype), "value"
            )
        elif reduction in (Reduction.MEAN, Reduction.SUM_BY_NONZERO_WEIGHTS):
            counted = spread if reduction == Reduction.MEAN else terms.is_present(spread)
            loss = arithmetic.div_no_nan(loss, reductions.reduce_sum(counted), "value")
        add_loss(loss, loss_collection)
        return loss


def absolute_difference(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Add the loss ``|predictions - labels|``.

    The weights and what follows them are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.losses.absolute_difference([0.0, 0.0], [1.0, -3.0])
    >>> round(float(sn.Session().run(loss)), 3)
    2.0
    """
    with name_scope(scope, "absolute_difference", [predictions, labels, weights]) as name:
        losses = unary.absolute(terms.error(labels, predictions))
        return compute_weighted_loss(losses, weights, name, loss_collection, reduction)


def mean_squared_error(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Add the loss ``(predictions - labels) ** 2``.

    The weights and what follows them are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.losses.mean_squared_error([0.0, 0.0], [1.0, -3.0])
    >>> round(float(sn.Session().run(loss)), 3)
    5.0
    """
    with name_scope(scope, "mean_squared_error", [predictions, labels, weights]) as name:
        losses = terms.squared_error(labels, predictions)
        return compute_weighted_loss(losses, weights, name, loss_collection, reduction)


def log_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    epsilon: float = 1e-7,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Add the cross-entropy of predicted chances with labels from 0 to 1.

    `epsilon` is added within the logarithms.
    The weights and the rest are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.losses.log_loss([1.0], [0.5])
    >>> round(float(sn.Session().run(loss)), 3)
    0.693
    """
    with name_scope(scope, "log_loss", [predictions, labels, weights]) as name:
        losses = terms.log_loss(labels, predictions, epsilon)
        return compute_weighted_loss(losses, weights, name, loss_collection, reduction)


def sigmoid_cross_entropy(
    multi_class_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Add the cross-entropy of independent logits with labels from 0 to 1.

    `label_smoothing` moves the labels that far toward even chances.
    The weights and the rest are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.losses.sigmoid_cross_entropy([1.0], [0.0])
    >>> round(float(sn.Session().run(loss)), 3)
    0.693
    """
    with name_scope(
        scope, "sigmoid_cross_entropy_loss", [logits, multi_class_labels, weights]
    ) as name:
        losses = terms.sigmoid_cross_entropy(multi_class_labels, logits, label_smoothing)
        return compute_weighted_loss(losses, weights, name, loss_collection, reduction)


def softmax_cross_entropy(
    onehot_labels: Any,
    logits: Any,
    weights: Any = 1.0,
    label_smoothing: float = 0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Add the cross-entropy of each row of logits with a row of chances.

    `label_smoothing` moves the labels that far toward even chances.
    The weights and the rest are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.losses.softmax_cross_entropy([[0.0, 1.0]], [[3.0, 3.0]])
    >>> round(float(sn.Session().run(loss)), 3)
    0.693
    """
    with name_scope(scope, "softmax_cross_entropy_loss", [logits, onehot_labels, weights]) as name:
        losses = terms.softmax_cross_entropy(onehot_labels, logits, label_smoothing)
        return compute_weighted_loss(losses, weights, name, loss_collection, reduction)


def sparse_softmax_cross_entropy(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Add the cross-entropy of each row of logits with an integer label.

    The weights and what follows them are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.losses.sparse_softmax_cross_entropy([1], [[3.0, 3.0]])
    >>> round(float(sn.Session().run(loss)), 3)
    0.693
    """
    with name_scope(scope, "sparse_softmax_cross_entropy_loss", [logits, labels, weights]) as name:
        losses = terms.sparse_softmax_cross_entropy(labels, logits)
        weights = terms.like(weights, losses, "weights")
        if weights.sizes and losses.shape.rank == len(weights.sizes) - 1:
            weights = shaping.squeeze(weights, [-1])
        return compute_weighted_loss(losses, weights, name, loss_collection, reduction)


def hinge_loss(
    labels: Any,
    logits: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Add the hinge loss of logits with labels of 0 or 1.

    The weights and what follows them are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.losses.hinge_loss([1.0, 0.0], [2.0, 2.0])
    >>> round(float(sn.Session().run(loss)), 3)
    1.5
    """
    with name_scope(scope, "hinge_loss", [logits, labels, weights]) as name:
        losses = terms.hinge(labels, logits)
        return compute_weighted_loss(losses, weights, name, loss_collection, reduction)


def huber_loss(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    delta: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
) -> Tensor:
    """Add half the squared error up to an error of `delta`, and a straight line beyond it.

    The weights and what follows them are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.losses.huber_loss([0.0], [3.0])
    >>> round(float(sn.Session().run(loss)), 3)
    2.5
    """
    with name_scope(scope, "huber_loss", [predictions, labels, weights]) as name:
        distance = unary.absolute(terms.error(labels, predictions))
        near = arithmetic.minimum(distance, delta)
        losses = 0.5 * unary.square(near) + delta * (distance - near)
        return compute_weighted_loss(losses, weights, name, loss_collection, reduction)


def cosine_distance(
    labels: Any,
    predictions: Any,
    axis: int | None = None,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
    reduction: str = Reduction.SUM_BY_NONZERO_WEIGHTS,
    dim: int | None = None,
) -> Tensor:
    """Add 1 less the dot product along `axis`, or `dim`, of vectors that have unit length.

    The weights and what follows them are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.losses.cosine_distance([[1.0, 0.0]], [[0.6, 0.8]], axis=1)
    >>> round(float(sn.Session().run(loss)), 3)
    0.4
    """
    with name_scope(scope, "cosine_distance_loss", [predictions, labels, weights]) as name:
        losses = terms.cosine_distance(
            labels, predictions, either_name("axis", axis, "dim", dim), True
        )
        return compute_weighted_loss(losses, weights, name, loss_collection, reduction)


def mean_pairwise_squared_error(
    labels: Any,
    predictions: Any,
    weights: Any = 1.0,
    scope: str | None = None,
    loss_collection: str | None = GraphKeys.LOSSES,
) -> Tensor:
    """Add the mean squared error of the differences within each example, summed over examples.

    The weights and what follows them are as for `compute_weighted_loss`.

    Examples
    --------
    >>> loss = sn.losses.mean_pairwise_squared_error([[0.0, 0.0]], [[5.0, 7.0]])
    >>> round(float(sn.Session().run(loss)), 3)
    4.0
    """
    with name_scope(scope, "mean_pairwise_squared_error", [predictions, labels, weights]):
        error = terms.error(labels, predictions)
        weights = terms.like(weights, error, "weights")
        axes = sources.arange(1, shaping.rank(error))
        count = reductions.reduce_sum(terms.is_present(_spread(weights, error)), axes, True)
        spread = terms.scatter(error, count, axes)
        losses = 2 * arithmetic.div_no_nan(spread, arithmetic.maximum(count - 1, 0))
        loss = reductions.reduce_sum(losses * weights, name="value")
        add_loss(loss, loss_collection)
        return loss
