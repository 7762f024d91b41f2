"""Building the tensor that takes one training step and gives the loss."""

from __future__ import annotations

import enum
import logging
from collections.abc import Iterable
from typing import Any, Final

from slimnet._graph.graph import GraphKeys
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import control_dependencies, get_collection, graph_of, name_scope
from slimnet._ops import arithmetic, checks, logic, sources
from slimnet._ops.indexed_slices import IndexedSlices, map_values
from slimnet._training import summaries
from slimnet._training.clipping import clip_by_global_norm, clip_by_norm, global_norm
from slimnet._training.optimizer import Optimizer, Pairs
from slimnet._training.replica_sums import note_sum, one_of_several, summed
from slimnet._training.variable_lists import flat_variables
from slimnet._variables.global_step import get_or_create_global_step
from slimnet._variables.variable import Variable, trainable_variables

logger = logging.getLogger("slimnet")


class _Default(enum.Enum):
    DEFAULT = "default"

    def __repr__(self) -> str:
        return "<default>"


DEFAULT: Final = _Default.DEFAULT
"""The default of an argument for which None means "none at all"."""


def clip_gradient_norms(gradients_to_variables: Pairs, max_norm: Any) -> list[tuple[Any, Variable]]:
    """Clip each gradient by its own norm; within a strategy's `run`, by that of its sum.

    Parameters
    ----------
    gradients_to_variables : sequence of (Tensor or None, Variable)
    max_norm : float or scalar Tensor

    Returns
    -------
    list of (Tensor or None, Variable)

    Examples
    --------
    >>> ((grad, _),) = sn.slim.learning.clip_gradient_norms([([6.0, 8.0], None)], 5.0)
    >>> sn.Session().run(grad)
    array([3., 4.], dtype=float32)
    """
    pairs = list(gradients_to_variables)
    if one_of_several() is None:
        return [(None if g is None else clip_by_norm(g, max_norm), v) for g, v in pairs]
    terms = [None if grad is None else convert_to_tensor(grad) for grad, _ in pairs]
    clipped = []
    for term, total, (_, variable) in zip(terms, summed(terms), pairs, strict=True):
        if term is not None:
            term = sources.identity(term)
            note_sum(term, total)
            (term,), _ = clip_by_global_norm([term], max_norm)
        clipped.append((term, variable))
    return clipped


def multiply_gradients(
    grads_and_vars: list[tuple[Any, Variable]], gradient_multipliers: dict[Any, Any]
) -> list[tuple[Any, Variable]]:
    """Multiply the gradients of some variables.

    Parameters
    ----------
    grads_and_vars : list of (Tensor or None, Variable)
    gradient_multipliers : dict
        From a variable, or the name of its op, to a number or a tensor.

    Returns
    -------
    list of (Tensor or None, Variable)

    Examples
    --------
    >>> pairs = [(sn.constant(2.0), sn.Variable(0.0, name="bias"))]
    >>> print(sn.Session().run(sn.slim.learning.multiply_gradients(pairs, {"bias": 10})[0][0]))
    20.0
    """
    if not isinstance(grads_and_vars, list):
        raise ValueError("`grads_and_vars` must be a list.")
    if not gradient_multipliers:
        raise ValueError("`gradient_multipliers` is empty.")
    if not isinstance(gradient_multipliers, dict):
        raise ValueError("`gradient_multipliers` must be a dict.")
    pairs = []
    for grad, variable in grads_and_vars:
        factor = gradient_multipliers.get(variable, gradient_multipliers.get(variable.op.name))
        if factor is not None:
            if grad is None:
                raise ValueError(f"Requested multiple of `None` gradient, for {variable.op.name}.")
            grad = convert_to_tensor(grad)
            factor = logic.cast(factor, grad.dtype) if isinstance(factor, Operand) else factor
            grad = map_values(arithmetic.multiply, grad, factor, name="mul")
        pairs.append((grad, variable))
    return pairs


def add_gradients_summaries(grads_and_vars: Pairs) -> list[Tensor]:
    """Create a histogram of each gradient, and a scalar summary of its norm.

    Parameters
    ----------
    grads_and_vars : sequence of (Tensor or None, Variable)

    Returns
    -------
    list of Tensor

    Examples
    --------
    >>> pairs = [(sn.constant(2.0), sn.Variable(0.0, name="bias"))]
    >>> [summary.op.name for summary in sn.slim.learning.add_gradients_summaries(pairs)]
    ['bias/gradient', 'bias/gradient_norm']
    """
    return _gradient_summaries(grads_and_vars, "/")


def _gradient_summaries(pairs: Pairs, separator: str) -> list[Tensor]:
    made = []
    for grad, variable in pairs:
        if grad is not None:
            name = f"{variable.op.name}{separator}gradient"
            made.append(
                summaries.histogram(name, grad.values if isinstance(grad, IndexedSlices) else grad)
            )
            made.append(summaries.scalar(f"{name}_norm", global_norm([grad])))
    return made


def create_train_op(
    total_loss: Any,
    optimizer: Optimizer,
    global_step: Any = DEFAULT,
    update_ops: Iterable[Any] | None = None,
    variables_to_train: Any = None,
    clip_gradient_norm: Any = 0,
    summarize_gradients: bool = False,
    gate_gradients: int = Optimizer.GATE_OP,
    aggregation_method: Any = None,
    colocate_gradients_with_ops: bool = False,
    gradient_multipliers: dict[Any, Any] | None = None,
    check_numerics: bool = True,
) -> Tensor:
    """Create the tensor that updates the variables and gives the loss from before the update.

    Parameters
    ----------
    total_loss : Tensor
    optimizer : Optimizer
    global_step : Variable or None, optional
        Counts the steps. The default is the graph's global step, made if need be.
    update_ops : sequence of Operation, optional
        Run with each step. The default is ``GraphKeys.UPDATE_OPS``.
    variables_to_train : sequence of Variable, optional
        The default is the trainable variables.
    clip_gradient_norm : float
        If positive, each gradient is clipped to this norm, after any multiplier.
    summarize_gradients : bool
        Add a histogram and a norm of each gradient to the summaries.
    gate_gradients, aggregation_method, colocate_gradients_with_ops
        Hints that cannot change a result here. They are ignored.
    gradient_multipliers : dict, optional
        As for `multiply_gradients`.
    check_numerics : bool
        Fail a step whose loss is NaN or infinite, before any variable changes.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> x = sn.Variable(3.0)
    >>> train_op = sn.slim.learning.create_train_op(x * x, sn.train.GradientDescentOptimizer(0.25))
    >>> with sn.Session() as session:
    ...     session.run(sn.global_variables_initializer())
    ...     print(session.run(train_op), session.run(train_op))
    9.0 2.25
    """
    with graph_of([total_loss]).as_default() as graph:
        if global_step is DEFAULT:
            global_step = get_or_create_global_step()
        loss = _after_updates(total_loss, update_ops)
        pairs = optimizer.compute_gradients(
            loss,
            _trainable(variables_to_train),
            gate_gradients=gate_gradients,
            aggregation_method=aggregation_method,
            colocate_gradients_with_ops=colocate_gradients_with_ops,
        )
        if gradient_multipliers:
            with name_scope("multiply_grads"):
                pairs = multiply_gradients(pairs, gradient_multipliers)
        if isinstance(clip_gradient_norm, Operand) or clip_gradient_norm > 0:
            with name_scope("clip_grads"):
                pairs = clip_gradient_norms(pairs, clip_gradient_norm)
        if summarize_gradients:
            with name_scope("summarize_grads"):
                _gradient_summaries(pairs, "_")
        update = optimizer.apply_gradients(pairs, global_step=global_step)
        with name_scope("train_op"):
            if check_numerics:
                loss = checks.check_numerics(loss, "LossTensor is inf or nan")
            with control_dependencies([update]):
                train_op = sources.identity(loss, "control_dependency")
        graph.add_to_collection(GraphKeys.TRAIN_OP, train_op)
    return train_op


def _after_updates(loss: Any, update_ops: Iterable[Any] | None) -> Any:
    collected = get_collection(GraphKeys.UPDATE_OPS)
    chosen = collected if update_ops is None else list(update_ops)
    if not set(chosen).issuperset(collected):
        logger.warning("update_ops in create_train_op leaves out some of GraphKeys.UPDATE_OPS")
    if not chosen:
        return loss
    with control_dependencies([sources.group(*chosen, name="update_barrier")]):
        return sources.identity(loss, "control_dependency")


def _trainable(variables_to_train: Any) -> list[Variable]:
    if variables_to_train is None:
        return trainable_variables()
    variables, collected = flat_variables(variables_to_train), set(trainable_variables())
    for variable in variables:
        if not getattr(variable, "trainable", False) and variable not in collected:
            raise ValueError(f"variables_to_train has {variable!r:.80}, which is not trainable")
    return variables
