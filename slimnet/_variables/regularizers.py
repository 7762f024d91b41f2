"""Functions from weights to a penalty, which is added to the loss."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from slimnet._graph.graph import GraphKeys
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import add_to_collection, get_collection, name_scope
from slimnet._ops import arithmetic, reductions, sources, unary

Regularizer = Callable[[Any], Tensor | None]


def _scaled(
    measure: Callable[[Tensor], Tensor], scale: Any, scope: str | None, default_name: str
) -> Regularizer:
    if isinstance(scale, numbers.Integral):
        raise ValueError(f"scale cannot be an integer: {scale}")
    if isinstance(scale, numbers.Real) and not float(scale) >= 0:
        raise ValueError(f"Setting a scale less than 0 on a regularizer: {scale}")

    def regularizer(weights: Any) -> Tensor | None:
        if isinstance(scale, numbers.Real) and scale == 0:
            return None
        with name_scope(scope, default_name, [weights]) as name:
            weights = convert_to_tensor(weights)
            factor = convert_to_tensor(scale, weights.dtype, "scale")
            return arithmetic.multiply(factor, measure(weights), name)

    return regularizer


def l1_regularizer(scale: Any, scope: str | None = None) -> Regularizer:
    """Return the function ``scale * sum(abs(weights))``.

    Parameters
    ----------
    scale : float or Tensor
        With 0.0 the function returns None, which means no penalty.
    scope : str, optional

    Examples
    --------
    >>> print(sn.Session().run(sn.slim.l1_regularizer(0.5)([3.0, -4.0])))
    3.5
    """
    return _scaled(
        lambda weights: reductions.reduce_sum(unary.absolute(weights)),
        scale, scope, "l1_regularizer",
    )  # fmt: skip


def l2_regularizer(scale: Any, scope: str | None = None) -> Regularizer:
    """Return the function ``scale * sum(weights ** 2) / 2``.

    Parameters
    ----------
    scale, scope
        As for `l1_regularizer`.

    Examples
    --------
    >>> print(sn.Session().run(sn.slim.l2_regularizer(0.5)([3.0, -4.0])))
    6.25
    """
    return _scaled(l2_loss, scale, scope, "l2_regularizer")


def l1_l2_regularizer(
    scale_l1: Any = 1.0, scale_l2: Any = 1.0, scope: str | None = None
) -> Regularizer | None:
    """Return the sum of `l1_regularizer` and `l2_regularizer`.

    Examples
    --------
    >>> print(sn.Session().run(sn.slim.l1_l2_regularizer(0.5, 0.5)([3.0, -4.0])))
    9.75
    """
    parts = [l1_regularizer(scale_l1), l2_regularizer(scale_l2)]
    return sum_regularizer(parts, scope or "l1_l2_regularizer")


def sum_regularizer(
    regularizer_list: Iterable[Regularizer | None], scope: str | None = None
) -> Regularizer | None:
    """Return the sum of the regularizers that are not None, or None if there is none.

    Examples
    --------
    >>> twice = sn.slim.sum_regularizer([sn.slim.l1_regularizer(1.0)] * 2)
    >>> print(sn.Session().run(twice([3.0, -4.0])))
    14.0
    """
    parts = [part for part in regularizer_list if part is not None]

    def regularizer(weights: Any) -> Tensor | None:
        with name_scope(scope, "sum_regularizer", [weights]) as name:
            penalties = [penalty for part in parts if (penalty := part(weights)) is not None]
            return arithmetic.add_n(penalties, name) if penalties else None

    return regularizer if parts else None


def apply_regularization(
    regularizer: Regularizer, weights_list: Sequence[Any] | None = None
) -> Tensor:
    """Sum a penalty over weights, and add it to the graph's regularization losses.

    Parameters
    ----------
    regularizer : function
        From a tensor to a scalar.
    weights_list : list of Tensor, optional
        The default is the collection ``GraphKeys.WEIGHTS``.

    Examples
    --------
    >>> total = sn.slim.apply_regularization(sn.slim.l1_regularizer(1.0), [sn.ones([3])])
    >>> print(sn.Session().run(total))
    3.0
    """
    weights_list = weights_list or get_collection(GraphKeys.WEIGHTS)
    if not weights_list:
        raise ValueError("No weights to regularize.")
    with name_scope("get_regularization_penalty", values=weights_list) as scope:
        given = (penalty for penalty in map(regularizer, weights_list) if penalty is not None)
        penalties = [convert_to_tensor(penalty) for penalty in given]
        for penalty in penalties:
            if penalty.sizes != ():
                raise ValueError(f"regularizer must return a scalar Tensor, not {penalty!r}")
        total = arithmetic.add_n(penalties or [sources.zeros([], weights_list[0].dtype)], scope)
        add_to_collection(GraphKeys.REGULARIZATION_LOSSES, total)
        return total


def l2_loss(t: Any, name: str | None = None) -> Tensor:
    """Return half the sum of the squares.

    Examples
    --------
    >>> print(sn.Session().run(sn.nn.l2_loss([3.0, 4.0])))
    12.5
    """
    with name_scope(name, "L2Loss", [t]) as scope:
        return arithmetic.multiply(reductions.reduce_sum(unary.square(t)), 0.5, scope)
