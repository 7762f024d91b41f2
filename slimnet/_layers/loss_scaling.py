"""From a loss for each example to the loss of a training step."""

from __future__ import annotations

from typing import Any

from slimnet._base import dtypes, errors
from slimnet._graph.op_def import constant_value, convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import control_dependencies, name_scope
from slimnet._layers.loss_terms import like
from slimnet._ops import arithmetic, checks, logic, reductions, shaping, sources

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


def _checked_batch_size(value: Any) -> Tensor:
    size = convert_to_tensor(value, name="global_batch_size")
    message = "global_batch_size must be scalar."
    size = _require(logic.equal(shaping.rank(size), 0), message, ValueError(message), size)
    if not size.dtype.is_integer:
        raise TypeError(f"global_batch_size must be an int, not {size.dtype.name}.")
    message = "global_batch_size must be non-negative."
    error = errors.InvalidArgumentError(None, None, message)
    return _require(reductions.reduce_all(size >= 0), message, error, size)


def _weighted(losses: Tensor, sample_weight: Any) -> Tensor:
    """Multiply by weights whose axes line up with the first axes of the losses."""
    weights = like(sample_weight, losses, "sample_weight")
    rank, weights_rank = losses.shape.rank, weights.shape.rank
    if rank is not None and weights_rank:
        if weights_rank == rank + 1:
            weights = shaping.squeeze(weights, [-1])
        for _ in range(rank - weights_rank):
            weights = shaping.expand_dims(weights, -1)
    # Weights must not spread the losses over more elements than they have.
    return shaping.reshape(losses * weights, shaping.shape(losses))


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
        The default is the size of the first axis. A size of 0 gives a loss of 0.

    Returns
    -------
    Tensor
        A scalar.

    Examples
    --------
    >>> print(sn.Session().run(sn.nn.compute_average_loss([1.0, 2.0, 3.0], global_batch_size=4)))
    1.5
    """
    with name_scope("compute_average_loss", values=[per_example_loss]):
        losses = convert_to_tensor(per_example_loss)
        if not losses.dtype.is_floating:
            losses = logic.cast(losses, dtypes.float32)
        error = ValueError(f"{_NEEDS_BATCH_AXIS} Received {losses!r}.")
        losses = _require(shaping.rank(losses) >= 1, _NEEDS_BATCH_AXIS, error, losses)
        if global_batch_size is None:
            size = shaping.shape(losses)[0]
        else:
            size = _checked_batch_size(global_batch_size)
        if sample_weight is not None:
            losses = _weighted(losses, sample_weight)
        return arithmetic.div_no_nan(reductions.reduce_sum(losses), logic.cast(size, losses.dtype))
