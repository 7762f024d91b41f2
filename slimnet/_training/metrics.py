"""Means that build up over many runs. Their sums are float64 local variables, so none drifts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from slimnet._base import dtypes
from slimnet._graph.graph import GraphKeys
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import add_to_collections, control_dependencies, name_scope
from slimnet._ops import arithmetic, checks, logic, reductions, shaping, sources
from slimnet._training.wide import as_float64
from slimnet._variables.variable import Variable

Metric = tuple[Tensor, Tensor]
Keys = Iterable[str] | None


def _same_rank(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Drop a last axis of size 1 that only one of the two has."""
    if x.sizes is not None and y.sizes is not None:
        if len(x.sizes) == len(y.sizes) + 1 and x.sizes[-1] in (1, None):
            return shaping.squeeze(x, [-1]), y
        if len(y.sizes) == len(x.sizes) + 1 and y.sizes[-1] in (1, None):
            return x, shaping.squeeze(y, [-1])
    return x, y


def _spread(weights: Any, values: Tensor) -> Tensor:
    """Give each value its weight."""
    wide = as_float64(weights)
    if wide.sizes and values.sizes is not None:
        extra_axes = len(wide.sizes) - len(values.sizes)
        if extra_axes == -1:
            wide = shaping.expand_dims(wide, -1)
        elif extra_axes == 1:
            wide = shaping.squeeze(wide, [-1])
        elif extra_axes:
            raise ValueError(f"weights of shape {wide.shape} do not fit values of {values.shape}")
    return shaping.broadcast_to(wide, shaping.shape(values))


def streaming_mean(
    values: Any,
    weights: Any = None,
    metrics_collections: Keys = None,
    updates_collections: Keys = None,
    name: str | None = None,
) -> Metric:
    """Create the mean of all the values that the runs of an update op have seen.

    Parameters
    ----------
    values : Tensor
    weights : Tensor, optional
        A scalar, or a tensor of the values' rank that broadcasts to them.
    metrics_collections, updates_collections : sequence of str, optional
        Collections for the two results.
    name : str, optional

    Returns
    -------
    mean : Tensor
        The float32 mean so far; 0 before the first value.
    update_op : Tensor
        Takes in the values of a run, and gives the new mean.

    Examples
    --------
    >>> x = sn.placeholder(sn.float32, [None])
    >>> mean, update = sn.slim.metrics.streaming_mean(x)
    >>> with sn.Session() as session:
    ...     session.run(sn.local_variables_initializer())
    ...     print(session.run(update, {x: [1, 2]}), session.run(update, {x: [6]}))
    1.5 3.0
    """
    with name_scope(name, "mean", [values, weights]):
        keys = [GraphKeys.LOCAL_VARIABLES, GraphKeys.METRIC_VARIABLES]
        total = Variable(0.0, False, keys, name="total", dtype=dtypes.float64)
        count = Variable(0.0, False, keys, name="count", dtype=dtypes.float64)
        terms = as_float64(values)
        if weights is None:
            weight = as_float64(shaping.size(terms, out_type=dtypes.int64))
        else:
            each = _spread(weights, terms)
            terms, weight = terms * each, reductions.reduce_sum(each)
        mean = _ratio(total, count, "value")
        new_total = total.assign_add(reductions.reduce_sum(terms))
        update = _ratio(new_total, count.assign_add(weight), "update_op")
        add_to_collections(metrics_collections or (), mean)
        add_to_collections(updates_collections or (), update)
        return mean, update


def _ratio(total: Any, count: Any, name: str) -> Tensor:
    return logic.cast(arithmetic.div_no_nan(total, count), dtypes.float32, name)


def streaming_accuracy(
    predictions: Any,
    labels: Any,
    weights: Any = None,
    metrics_collections: Keys = None,
    updates_collections: Keys = None,
    name: str | None = None,
) -> Metric:
    """Create the share of predictions that equal their labels, over the runs of an update op.

    Parameters
    ----------
    predictions, labels : Tensor
        Of one shape, but for a last axis of size 1. The predictions are cast to the labels' type.
    weights, metrics_collections, updates_collections, name
        As for `streaming_mean`.

    Returns
    -------
    accuracy, update_op : Tensor

    Examples
    --------
    >>> accuracy, update = sn.slim.metrics.streaming_accuracy([1, 2, 3, 4], [1, 2, 3, 0])
    >>> with sn.Session() as session:
    ...     session.run(sn.local_variables_initializer())
    ...     print(session.run(update))
    0.75
    """
    with name_scope(name, "accuracy", [predictions, labels, weights]) as scope:
        guesses, truths = _same_rank(convert_to_tensor(predictions), convert_to_tensor(labels))
        message = "the predictions and the labels must have one shape"
        if not guesses.shape.is_compatible_with(truths.shape):
            raise ValueError(f"{scope[:-1]}: {message}, not {guesses.shape} and {truths.shape}")
        is_right = logic.equal(logic.cast(guesses, truths.dtype), truths)
        # Sizes that are known only when fed might broadcast, and count every pair.
        size = shaping.size(is_right)
        fits = logic.equal(shaping.size(guesses), size) & logic.equal(shaping.size(truths), size)
        with control_dependencies([checks.assert_that(fits, [message])]):
            is_right = sources.identity(is_right)
        return streaming_mean(is_right, weights, metrics_collections, updates_collections, scope)


def aggregate_metrics(*value_update_tuples: Metric) -> tuple[list[Tensor], list[Tensor]]:
    """Sort metrics into a list of values and a list of update ops.

    Examples
    --------
    >>> values, updates = sn.slim.metrics.aggregate_metrics(sn.slim.metrics.streaming_mean(1.0))
    >>> values[0].name, updates[0].name
    ('mean/value:0', 'mean/update_op:0')
    """
    if not value_update_tuples:
        raise ValueError("Expected at least one value_tensor/update_op pair")
    return [value for value, _ in value_update_tuples], [op for _, op in value_update_tuples]


def aggregate_metric_map(
    names_to_tuples: Mapping[str, Metric],
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Sort named metrics into a dict of values and a dict of update ops.

    Examples
    --------
    >>> metrics = {"loss": sn.slim.metrics.streaming_mean(1.0)}
    >>> sn.slim.metrics.aggregate_metric_map(metrics)[1]["loss"].name
    'mean/update_op:0'
    """
    items = names_to_tuples.items()
    return {name: pair[0] for name, pair in items}, {name: pair[1] for name, pair in items}
