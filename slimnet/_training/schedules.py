"""Learning rates that follow from the global step.

They are computed in float64, where every step number is exact, and then cast to the rate's type.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from slimnet._base import dtypes
from slimnet._graph.op_def import constant_value, convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import arithmetic, logic, sources, unary
from slimnet._ops.trigonometry import Cos
from slimnet._training.wide import as_float64

# Far less than one step, but more than the rounding that would put a restart one step late.
_RESTART_MARGIN = 1e-12


def _type_of(rate: Any) -> dtypes.DType:
    is_wide = hasattr(rate, "dtype") and rate.dtype == "float64"
    return dtypes.float64 if is_wide else dtypes.float32


def _schedule(name: str, formula: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """Apply a formula to the rate, the step, a positive number of steps, and its own arguments."""
    if arguments[1] is None:
        raise ValueError(f"global_step is required for {name}")
    with name_scope(name, values=arguments) as scope:
        wide = [as_float64(argument) for argument in arguments]
        period = constant_value(wide[2])
        if period is not None and not (period > 0).all():
            raise ValueError(f"{name}: the number of decay steps must be positive, not {period}")
        return sources.identity(logic.cast(formula(*wide), _type_of(arguments[0])), scope)


def _periods(step: Tensor, decay_steps: Tensor, staircase: bool) -> Any:
    return unary.floor(step / decay_steps) if staircase else step / decay_steps


def _half_cosine(fraction: Any) -> Any:
    """Fall from 1 to 0 as `fraction` goes from 0 to 1."""
    return 0.5 * (1 + Cos.apply(math.pi * fraction))


def exponential_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    """``learning_rate * decay_rate ** (global_step / decay_steps)``.

    Parameters
    ----------
    learning_rate, global_step, decay_steps, decay_rate : number or scalar Tensor
    staircase : bool
        Round ``global_step / decay_steps`` down.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(sn.Session().run(sn.train.exponential_decay(1.0, 20, 10, 0.5)))
    0.25
    """
    return _schedule(
        name or "ExponentialDecay",
        lambda rate, step, steps, decay: rate * decay ** _periods(step, steps, staircase),
        *(learning_rate, global_step, decay_steps, decay_rate),
    )


def natural_exp_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    """``learning_rate * exp(-decay_rate * global_step / decay_steps)``.

    Parameters
    ----------
    learning_rate, global_step, decay_steps, decay_rate : number or scalar Tensor
    staircase : bool
        Round ``global_step / decay_steps`` down.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(sn.Session().run(sn.train.natural_exp_decay(1.0, 20, 10, 0.5)))
    0.36787945
    """
    return _schedule(
        name or "NaturalExpDecay",
        lambda rate, step, steps, decay: (
            rate * unary.exp(-decay * _periods(step, steps, staircase))
        ),
        *(learning_rate, global_step, decay_steps, decay_rate),
    )


def inverse_time_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    decay_rate: Any,
    staircase: bool = False,
    name: str | None = None,
) -> Tensor:
    """``learning_rate / (1 + decay_rate * global_step / decay_steps)``.

    Parameters
    ----------
    learning_rate, global_step, decay_steps, decay_rate : number or scalar Tensor
    staircase : bool
        Round ``global_step / decay_steps`` down.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(sn.Session().run(sn.train.inverse_time_decay(1.0, 20, 10, 0.5)))
    0.5
    """
    return _schedule(
        name or "InverseTimeDecay",
        lambda rate, step, steps, decay: rate / (1 + decay * _periods(step, steps, staircase)),
        *(learning_rate, global_step, decay_steps, decay_rate),
    )


def polynomial_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    end_learning_rate: Any = 0.0001,
    power: Any = 1.0,
    cycle: bool = False,
    name: str | None = None,
) -> Tensor:
    """Fall to `end_learning_rate` as ``(1 - global_step / decay_steps) ** power``, and stay there.

    Parameters
    ----------
    learning_rate, global_step, decay_steps, end_learning_rate, power : number or scalar Tensor
    cycle : bool
        Instead of staying, aim at the next multiple of `decay_steps`.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(sn.Session().run(sn.train.polynomial_decay(1.0, 5, 10, 0.5)))
    0.75
    """

    def formula(rate: Any, step: Any, steps: Any, end: Any, exponent: Any) -> Any:
        if cycle:
            steps = steps * arithmetic.maximum(unary.ceil(step / steps), 1)
        return (rate - end) * (1 - arithmetic.minimum(step, steps) / steps) ** exponent + end

    arguments = learning_rate, global_step, decay_steps, end_learning_rate, power
    return _schedule(name or "PolynomialDecay", formula, *arguments)


def cosine_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    alpha: Any = 0.0,
    name: str | None = None,
) -> Tensor:
    """Fall along half a cosine to ``alpha * learning_rate`` at `decay_steps`, and stay there.

    Parameters
    ----------
    learning_rate, global_step, decay_steps, alpha : number or scalar Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(sn.Session().run(sn.train.cosine_decay(1.0, 5, 10)))
    0.5
    """

    def formula(rate: Any, step: Any, steps: Any, least: Any) -> Any:
        return rate * ((1 - least) * _half_cosine(arithmetic.minimum(step, steps) / steps) + least)

    return _schedule(name or "CosineDecay", formula, learning_rate, global_step, decay_steps, alpha)


def cosine_decay_restarts(
    learning_rate: Any,
    global_step: Any,
    first_decay_steps: Any,
    t_mul: Any = 2.0,
    m_mul: Any = 1.0,
    alpha: Any = 0.0,
    name: str | None = None,
) -> Tensor:
    """Repeat `cosine_decay` (Loshchilov and Hutter, 2017).

    Parameters
    ----------
    learning_rate, global_step, first_decay_steps, alpha : number or scalar Tensor
    t_mul, m_mul : number or scalar Tensor
        Each fall is `t_mul` times as long as the one before, and `m_mul` times as high.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(sn.Session().run(sn.train.cosine_decay_restarts(1.0, 20, 10)))
    0.5
    """

    def formula(rate: Any, step: Any, steps: Any, growth: Any, shrinkage: Any, least: Any) -> Any:
        elapsed, is_even = step / steps, logic.equal(growth, 1)
        # The lengths of the falls are a geometric series.
        position = unary.log(1 - elapsed * (1 - growth)) / unary.log(growth)
        n_falls = unary.floor(logic.where_v2(is_even, elapsed, position) + _RESTART_MARGIN)
        start = logic.where_v2(is_even, n_falls, (1 - growth**n_falls) / (1 - growth))
        height = shrinkage**n_falls * _half_cosine((elapsed - start) / growth**n_falls)
        return rate * ((1 - least) * height + least)

    arguments = learning_rate, global_step, first_decay_steps, t_mul, m_mul, alpha
    return _schedule(name or "SGDRDecay", formula, *arguments)


def linear_cosine_decay(
    learning_rate: Any,
    global_step: Any,
    decay_steps: Any,
    num_periods: Any = 0.5,
    alpha: Any = 0.0,
    beta: Any = 0.001,
    name: str | None = None,
) -> Tensor:
    """Multiply a linear fall by a cosine (Bello et al., 2017).

    Parameters
    ----------
    learning_rate, global_step, decay_steps : number or scalar Tensor
    num_periods, alpha, beta : number or scalar Tensor
        The cosine's periods within `decay_steps`; what is added to the fall, and to the product.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(sn.Session().run(sn.train.linear_cosine_decay(1.0, 5, 10)))
    0.251
    """

    def formula(rate: Any, step: Any, steps: Any, periods: Any, offset: Any, least: Any) -> Any:
        done = arithmetic.minimum(step, steps) / steps
        return rate * ((offset + 1 - done) * _half_cosine(2 * periods * done) + least)

    arguments = learning_rate, global_step, decay_steps, num_periods, alpha, beta
    return _schedule(name or "LinearCosineDecay", formula, *arguments)


def piecewise_constant(
    x: Any,
    boundaries: Sequence[Any],
    values: Sequence[Any],
    name: str | None = None,
) -> Tensor:
    """Give ``values[0]`` up to and at ``boundaries[0]``, then ``values[1]``, and so on.

    Parameters
    ----------
    x : scalar Tensor
        Usually the global step.
    boundaries : sequence of numbers or scalar Tensors
        Increasing.
    values : sequence of numbers or scalar Tensors
        One more than the boundaries.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(sn.Session().run(sn.train.piecewise_constant(15, [10, 20], [1.0, 0.5, 0.1])))
    0.5
    """
    if len(boundaries) != len(values) - 1:
        raise ValueError("The length of boundaries should be 1 less than the length of values")
    with name_scope(name, "PiecewiseConstant", [x]) as scope:
        position, limits = as_float64(x), [as_float64(boundary) for boundary in boundaries]
        known = [float(at) for at in map(constant_value, limits) if at is not None]
        if known != sorted(known):
            raise ValueError(f"the boundaries must increase, but they are {known}")
        dtype = convert_to_tensor(list(values)).dtype
        value = convert_to_tensor(values[0], dtype)
        for limit, later in zip(limits, values[1:], strict=True):
            value = logic.where_v2(position > limit, convert_to_tensor(later, dtype), value)
        return sources.identity(value, scope)
