"""Functions in terms of others, for runtimes that lack them.

Each keeps its relative accuracy near zero and in its tails, and has a finite gradient wherever
the function has, since a file may be loaded and trained again.
"""

from __future__ import annotations

import math
from typing import Any

from slimnet._graph.operation import Tensor
from slimnet._ops.activations import relu, tanh
from slimnet._ops.arithmetic import clip_by_value, maximum, minimum
from slimnet._ops.logic import cast, equal, where_v2
from slimnet._ops.trigonometry import Cos, Sin
from slimnet._ops.unary import exp, log, round_half_even, sqrt, square

# Of the Chebyshev fit in Numerical Recipes, section 6.2, whose relative error is 1.2e-7.
_ERFC = (
    0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807, -0.18628806, 0.09678418,
    0.37409196, 1.00002368, -1.26551223,
)  # fmt: skip
# Beyond this, the square of a number swallows 1, and may overflow.
_LARGE = 2.0**30


def _polynomial(x: Tensor, coefficients: Any) -> Any:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = x * total + coefficient
    return total


def log1p(x: Tensor) -> Any:
    # Runtimes' logarithms are good near 1 only to an absolute error, so a series takes that part.
    near = clip_by_value(x, -1 / 16, 1 / 16)
    z, n_terms = near / (near + 2), 6 if x.dtype.name == "float64" else 2
    series = z * _polynomial(square(z), [2 / (2 * n + 1) for n in reversed(range(n_terms))])
    return series + log((1 + x) / (1 + near))


def expm1(x: Tensor) -> Any:
    near = clip_by_value(x, -1, 1)
    grown = exp(near)
    return tanh(near * 0.5) * (grown + 1) + (exp(x) - grown)


def softplus(x: Tensor) -> Any:
    positive = maximum(x, 0)
    return positive + log1p(exp(x - 2 * positive))


def elu(x: Tensor) -> Any:
    return relu(x) + expm1(minimum(x, 0))


def tan(x: Tensor) -> Any:
    return Sin.apply(x) / Cos.apply(x)


def cosh(x: Tensor) -> Any:
    return (exp(x) + exp(-x)) * 0.5


def sinh(x: Tensor) -> Any:
    return tanh(x) * cosh(x)


def asinh(x: Tensor) -> Any:
    sign = where_v2(x < 0, cast(-1, x.dtype), 1)
    size = x * sign
    near = minimum(size, _LARGE)
    rest = log(maximum(size, _LARGE) / _LARGE)
    return sign * (log1p(near + square(near) / (1 + sqrt(1 + square(near)))) + rest)


def acosh(x: Tensor) -> Any:
    return log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))


def atanh(x: Tensor) -> Any:
    return (log1p(x) - log1p(-x)) * 0.5


def erfc(x: Tensor) -> Any:
    t = 1 / (1 + 0.5 * abs(x))
    tail = t * exp(_polynomial(t, _ERFC) - square(x))
    return where_v2(x < 0, 2 - tail, tail)


def erf(x: Tensor) -> Any:
    near = clip_by_value(x, -0.5, 0.5)
    terms = [(-1) ** n / math.factorial(n) / (n + 0.5) / math.sqrt(math.pi) for n in range(6)]
    return where_v2(equal(near, x), near * _polynomial(square(near), terms[::-1]), 1 - erfc(x))


def div_no_nan(x: Tensor, y: Tensor) -> Any:
    is_zero = equal(y, 0)
    return where_v2(is_zero, 0, x / where_v2(is_zero, 1, y))


def floor_divide(x: Tensor, y: Tensor) -> Any:
    """Divide floats as Python does: ``1.0 // 0.1`` is 9, though the quotient rounds to 10."""
    return where_v2(equal(y, 0), x / y, round_half_even((x - x % y) / y))


def whole_power(x: Tensor, y: Tensor) -> Any:
    """Raise int64 exactly, by squaring."""
    # Past 63, only the powers of 0, 1 and -1 fit, and for those only the parity counts.
    exponent = where_v2(y > 63, 62 + y % 2, y)
    result = where_v2(equal(exponent % 2, 1), x, 1)
    for bit in (2, 4, 8, 16, 32):
        x = x * x
        result = where_v2(exponent % (2 * bit) >= bit, result * x, result)
    return result
