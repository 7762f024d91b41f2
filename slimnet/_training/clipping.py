"""Scaling gradients down to a norm. Norms and factors are float64, so no square overflows."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from slimnet._base import dtypes
from slimnet._graph.op_def import constant_value, convert_to_tensor
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import arithmetic, logic, reductions, sources, unary
from slimnet._ops.indexed_slices import map_values, stored_values
from slimnet._training.replica_sums import note_sum, one_of_several, summed
from slimnet._training.wide import as_float64


def _listed(t_list: Iterable[Any]) -> list[Any]:
    if isinstance(t_list, Operand | str):
        raise TypeError(f"t_list must be a sequence of tensors, not {t_list!r}")
    return list(t_list)


def _converted(values: list[Any]) -> list[Tensor | None]:
    return [None if value is None else convert_to_tensor(value) for value in values]


def _wide_norm(tensors: list[Tensor | None]) -> tuple[Tensor, dtypes.DType]:
    """Return the float64 norm of the tensors, and the type in which to report it."""
    present = [stored_values(tensor) for tensor in tensors if tensor is not None]
    if not present:
        return convert_to_tensor(0.0, dtypes.float64), dtypes.float32
    is_wide = any(tensor.dtype is dtypes.float64 for tensor in present)
    return reductions.GlobalNorm.apply(*present), dtypes.float64 if is_wide else dtypes.float32


def _factor(norm: Tensor, clip_norm: Any) -> Tensor:
    """Return min(1, clip_norm / norm), or NaN if the norm is not finite."""
    limit = as_float64(clip_norm)
    known = constant_value(limit)
    if known is not None and not (known >= 0).all():
        raise ValueError(f"clip_norm must be zero or more, not {known}")
    # The bounds keep limits of zero and of infinity from giving 0/0 and inf/inf.
    limit = arithmetic.minimum(limit, sys.float_info.max)
    floor = arithmetic.maximum(limit, sys.float_info.min)
    factor: Tensor = limit / arithmetic.maximum(norm, floor) + (norm - norm)
    return factor


def _scaled(x: Tensor, factor: Tensor) -> Tensor:
    return map_values(arithmetic.multiply, x, factor, name="mul")


def global_norm(t_list: Iterable[Any], name: str | None = None) -> Tensor:
    """Compute the Euclidean norm of several tensors taken together.

    Parameters
    ----------
    t_list : sequence of Tensor
        An entry that is None is left out. Of `IndexedSlices` each row counts by itself, as in
        TensorFlow, even where another has the same index.
    name : str, optional

    Returns
    -------
    Tensor
        A scalar. It is right even where the squares would overflow or underflow.

    Examples
    --------
    >>> print(sn.Session().run(sn.global_norm([[3.0], None, [4.0]])))
    5.0
    """
    values = _listed(t_list)
    with name_scope(name, "global_norm", values):
        return logic.cast(*_wide_norm(_converted(values)), name="global_norm")


def clip_by_global_norm(
    t_list: Iterable[Any], clip_norm: Any, use_norm: Any = None, name: str | None = None
) -> tuple[list[Any], Tensor]:
    """Scale several tensors by one factor, so that their global norm is at most `clip_norm`.

    If the norm is infinite or NaN, every element of the result is NaN. Within a strategy's `run`
    the norm is that of the sums over all replicas, so it is those sums that are clipped.

    Parameters
    ----------
    t_list : sequence of Tensor
        An entry that is None stays None.
    clip_norm : float or scalar Tensor
    use_norm : float or scalar Tensor, optional
        The global norm, if it is known already.
    name : str, optional

    Returns
    -------
    clipped : list of Tensor
    norm : Tensor
        The global norm before clipping.

    Examples
    --------
    >>> clipped, norm = sn.clip_by_global_norm([[3e30, 4e30]], 5.0)
    >>> print(*sn.Session().run([clipped[0], norm]))
    [3. 4.] 5e+30
    """
    values = _listed(t_list)
    with name_scope(name, "clip_by_global_norm", values):
        tensors = _converted(values)
        sums = summed(tensors)
        if use_norm is None:
            wide_norm, dtype = _wide_norm(sums)
            norm = logic.cast(wide_norm, dtype, name="global_norm")
        else:
            wide_norm, norm = as_float64(use_norm), convert_to_tensor(use_norm)
        factor = _factor(wide_norm, clip_norm)
        used_types = dict.fromkeys(tensor.dtype for tensor in sums if tensor is not None)
        factors = {dtype: logic.cast(factor, dtype) for dtype in used_types}
        # A plan applies a product with a scalar inside the optimizer's update.
        clipped = [None if x is None else _scaled(x, factors[x.dtype]) for x in tensors]
        for term, total in zip(clipped, sums, strict=True) if one_of_several() else ():
            if term is not None:
                note_sum(term, _scaled(total, factors[total.dtype]))
        return clipped, norm


def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """Scale a tensor so that its Euclidean norm is at most `clip_norm`.

    Parameters
    ----------
    t : Tensor
        Of `IndexedSlices`, the rows are clipped before those of one index add up.
    clip_norm : float or Tensor
    axes : int or sequence of int, optional
        The axes that a norm is taken over; each slice along the others is clipped by itself.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.clip_by_norm([[6.0, 8.0], [0.0, 1.0]], 5.0, axes=[1]))
    array([[3., 4.],
           [0., 1.]], dtype=float32)
    """

    def clip(x: Tensor, limit: Any, name: str | None) -> Tensor:
        norm = _wide_norm([x])[0] if axes is None else _norms_over(x, axes)
        clipped = arithmetic.multiply(x, logic.cast(_factor(norm, limit), x.dtype), name)
        clipped.set_shape(x.shape)
        return clipped

    with name_scope(name, "clip_by_norm", [t]) as scope:
        return map_values(clip, convert_to_tensor(t, name="t"), clip_norm, name=scope)


def _norms_over(x: Tensor, axes: Any) -> Tensor:
    if not x.dtype.is_floating:
        raise TypeError(f"clip_by_norm takes float32 and float64 tensors, not {x!r}")
    x = logic.cast(x, dtypes.float64)
    largest = reductions.reduce_max(unary.absolute(x), axes, keepdims=True)
    unit = sources.stop_gradient(arithmetic.maximum(largest, sys.float_info.min))
    squares = reductions.reduce_sum(unary.square(x / unit), axes, keepdims=True)
    # Only a slice of zeros sums to less than one, and there the root would have no slope.
    return arithmetic.multiply(unit, unary.sqrt(arithmetic.maximum(squares, 1.0)))


def clip_gradients_by_global_norm(
    gradients_variables: Iterable[tuple[Any, Any]], clip_norm: Any = 20.0
) -> tuple[list[tuple[Any, Any]], Tensor]:
    """Clip the gradients of a loss that may leave some variables out.

    A gradient that is None stays None, and one of zeros stays zeros, as
    `MultitaskOptimizerWrapper` needs.

    Parameters
    ----------
    gradients_variables : sequence of (Tensor or None, Variable)
    clip_norm : float or scalar Tensor

    Returns
    -------
    pairs : list of (Tensor or None, Variable)
    norm : Tensor
        The global norm before clipping.

    Examples
    --------
    >>> a, b = sn.Variable([0.0, 0.0]), sn.Variable(0.0)
    >>> pairs, norm = sn.train.clip_gradients_by_global_norm([([6.0, 8.0], a), (None, b)], 5.0)
    >>> print(sn.Session().run(pairs[0][0]), pairs[1][0])
    [3. 4.] None
    """
    pairs = list(gradients_variables)
    clipped, norm = clip_by_global_norm([grad for grad, _ in pairs], clip_norm)
    return [(grad, variable) for grad, (_, variable) in zip(clipped, pairs, strict=True)], norm
