"""From a loss for each example to the loss of a training step."""

from __future__ import annotations

from typing import Any

from slimnet._base import dtypes, errors
from slimnet._graph.op_def import constant_value, convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._graph.replicas import count_replicas
from slimnet._graph.scopes import control_dependencies, name_scope
from slimnet._layers.loss_terms import like
from slimnet._ops import arithmetic, checks, joining, logic, reductions, shaping, sources
from slimnet._ops.weighted_sum import WeightedSum

_NEEDS_BATCH_AXIS = (
    "Invalid value passed for `per_example_loss`. Expected a tensor with at least rank 1."
)


def _require(condition: Tensor, message: str, error: Exception, value: Tensor) -> Tensor:
    """Raise `error` if the condition is known to fail; else return `value`, checked when run."""
    known = constant_value(condition)
    if known is None:
        with control_dependencies([checks.assert_that(condition, [message])]):
            return sources.identity(value)
    if not known:
        raise error
    return value


def _floats(value: Any) -> Tensor:
    losses = convert_to_tensor(value)
    return losses if losses.dtype.is_floating else logic.cast(losses, dtypes.float32)


def _checked_batch_size(value: Any) -> Tensor:
    size = convert_to_tensor(value, name="global_batch_size")
    message = "global_batch_size must be scalar."
    size = _require(logic.equal(shaping.rank(size), 0), message, ValueError(message), size)
    if not size.dtype.is_integer:
        raise TypeError(f"global_batch_size must be an int, not {size.dtype.name}.")
    message = "global_batch_size must be non-negative."
    error = errors.InvalidArgumentError(None, None, message)
    return _require(reductions.reduce_all(size >= 0), message, error, size)


def _aligned(sample_weight: Any, losses: Tensor) -> Tensor:
    """Return weights whose axes line up with the first axes of the losses."""
    weights = like(sample_weight, losses, "sample_weight")
    rank, weights_rank = losses.shape.rank, weights.shape.rank
    if rank is None or weights_rank is None:
        n_missing = arithmetic.maximum(shaping.rank(losses) - shaping.rank(weights), 0)
        ones = sources.ones([n_missing], dtypes.int32)
        return shaping.reshape(weights, joining.concat([shaping.shape(weights), ones], 0))
    if weights_rank == rank + 1 and weights.shape.as_list()[-1] in (1, None):
        return shaping.squeeze(weights, [-1])
    for _ in range(rank - weights_rank if weights_rank else 0):
        weights = shaping.expand_dims(weights, -1)
    return weights


def compute_average_loss(
    per_example_loss: Any, sample_weight: Any = None, global_batch_size: Any = None
) -> Tensor:
    """Sum losses, and divide by the number of examples in the whole batch.

    Parameters
    ----------
    per_example_loss : Tensor
        Its first axis runs over the examples. Further axes are summed.
    sample_weight : Tensor, optional
        One weight for all, for each example, or for each loss.
    global_batch_size : int or Tensor, optional
        The number of examples in all replicas together; 0 gives a loss of 0. The default is the
        size of the first axis times the number of replicas, which is right only for equal shares.

    Returns
    -------
    Tensor
        A scalar. Its sum over the replicas is the mean loss.

    Raises
    ------
    RuntimeError
        Without a `global_batch_size`, within a strategy's `scope` but outside its `run`.

    Examples
    --------
    >>> print(sn.Session().run(sn.nn.compute_average_loss([1.0, 2.0, 3.0], global_batch_size=4)))
    1.5
    """
    n_replicas = count_replicas("compute_average_loss") if global_batch_size is None else 1
    with name_scope("compute_average_loss", values=[per_example_loss]):
        losses = _floats(per_example_loss)
        error = ValueError(f"{_NEEDS_BATCH_AXIS} Received one of shape {losses.shape}.")
        losses = _require(shaping.rank(losses) >= 1, _NEEDS_BATCH_AXIS, error, losses)
        if global_batch_size is None:
            size = shaping.shape(losses)[0] * n_replicas
        else:
            size = _checked_batch_size(global_batch_size)
        if sample_weight is None:
            total = reductions.reduce_sum(losses)
        else:
            total = WeightedSum.apply(losses, _aligned(sample_weight, losses))
        return arithmetic.div_no_nan(total, logic.cast(size, losses.dtype))


def scale_regularization_loss(regularization_loss: Any) -> Tensor:
    """Sum regularization losses, and divide by the number of replicas.

    Every replica computes the same penalty, and their gradients are added up.

    Parameters
    ----------
    regularization_loss : Tensor, or a list of them

    Returns
    -------
    Tensor
        A scalar.

    Raises
    ------
    RuntimeError
        Within a strategy's `scope` but outside its `run`.

    Examples
    --------
    >>> strategy = sn.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    >>> shares = strategy.run(sn.nn.scale_regularization_loss, args=[[1.0, 2.0]])
    >>> print(*sn.Session().run(strategy.experimental_local_results(shares)))
    1.5 1.5
    """
    n_replicas = count_replicas("scale_regularization_loss")
    with name_scope("scale_regularization_loss", values=[regularization_loss]):
        return reductions.reduce_sum(_floats(regularization_loss)) / n_replicas
