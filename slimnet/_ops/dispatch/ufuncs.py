"""NumPy's and SciPy's ufuncs, and the functions that act on each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._graph.operand import FUNCTIONS, OPERATORS
from slimnet._graph.operation import Tensor
from slimnet._ops import (  # noqa: F401
    activations,
    arithmetic,
    joining,
    logic,
    reductions,
    shaping,
    sources,
    special,
    statistics,
    trigonometry,
    unary,
)
from slimnet._ops.dispatch.layout import broadcast_arrays
from slimnet._ops.dispatch.promotion import as_tensor, implements, is_weak, promoted, rank_of

Builder = Callable[..., Tensor]


def _pairs(x: Tensor, y: Tensor) -> Tensor:
    return joining.stack(list(broadcast_arrays(x, y)))


def _truncated(x: Tensor) -> Tensor:
    return logic.where_v2(x < 0, unary.ceil(x), unary.floor(x))


def _log_of_sum(x: Tensor, y: Tensor) -> Tensor:
    is_first = x > y
    greater, lesser = logic.where_v2(is_first, x, y), logic.where_v2(is_first, y, x)
    # Equal infinities have no difference.
    gap = logic.where_v2(logic.equal(x, y) & logic.is_inf(x), 0, lesser - greater)
    return greater + activations.softplus(gap)


def _power_in_float64(x: Tensor, y: Tensor) -> Tensor:
    return arithmetic.power(logic.cast(x, dtypes.float64), logic.cast(y, dtypes.float64))


def _times_log(x: Tensor, y: Tensor) -> Tensor:
    # The logarithm must not see the zero, or its slope would be NaN there.
    is_zero = logic.equal(x, 0) & logic.equal(y, 0)
    return arithmetic.multiply(x, unary.log(logic.where_v2(is_zero, 1, y)))


# The ufuncs that are no single op. Their arguments are floats.
_COMPOSED: dict[str, Builder] = {
    "cbrt": lambda x: unary.sign(x) * abs(x) ** (1 / 3),
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "degrees": lambda x: x * (180 / math.pi),
    "exp2": lambda x: arithmetic.power(2, x),
    "log2": lambda x: unary.log(x) / math.log(2),
    "log10": lambda x: unary.log(x) / math.log(10),
    "fabs": unary.absolute,
    "float_power": _power_in_float64,
    "hypot": lambda x, y: statistics.norm(_pairs(x, y), axis=0),
    "logaddexp": _log_of_sum,
    "trunc": _truncated,
    "expit": activations.sigmoid,
    "log_expit": lambda x: -activations.softplus(-x),
    "logit": lambda x: unary.log(x / (1 - x)),
    "ndtr": lambda x: 0.5 * special.erfc(x * -math.sqrt(0.5)),
    "xlogy": _times_log,
}
_ON_BOOLEANS = {
    "add": "logical_or",
    "maximum": "logical_or",
    "bitwise_or": "logical_or",
    "multiply": "logical_and",
    "minimum": "logical_and",
    "bitwise_and": "logical_and",
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}
_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_KEEP_INTEGERS = _COMPARISONS | {
    "add", "subtract", "multiply", "floor_divide", "remainder", "power", "matmul", "maximum",
    "minimum", "negative", "absolute", "sign", "square",
}  # fmt: skip
_LEAVE_INTEGERS = frozenset({"floor", "ceil", "trunc"})
# Up to this exponent a few products are as exact as the library's power, and far quicker.
_MOST_FACTORS = 8
# What a ufunc's method is, as a function whose first arguments are the array and the axis.
_METHODS: dict[tuple[str, str], Any] = {
    ("add", "reduce"): np.sum,
    ("multiply", "reduce"): np.prod,
    ("maximum", "reduce"): np.max,
    ("minimum", "reduce"): np.min,
    ("logical_and", "reduce"): np.all,
    ("logical_or", "reduce"): np.any,
    ("add", "accumulate"): np.cumsum,
    ("logaddexp", "reduce"): lambda x, axis, keepdims=False: statistics.reduce_logsumexp(
        as_tensor(x, floating=True), axis, keepdims
    ),
}


def _constant_power(x: Tensor, exponent: float) -> Tensor | None:
    if exponent == 0.5:
        return unary.sqrt(x)
    if exponent == -1:
        return unary.reciprocal(x)
    if exponent not in range(1, _MOST_FACTORS + 1):
        return None
    result = x
    for bit in f"{int(exponent):b}"[1:]:
        result = unary.square(result)
        if bit == "1":
            result = arithmetic.multiply(result, x)
    return result


def _built(name: str, inputs: tuple[Any, ...]) -> Tensor:
    if name.startswith("logical_") and name in OPERATORS:
        return OPERATORS[name](*(as_tensor(x, dtypes.bool_) for x in inputs))
    if name in _COMPARISONS:
        # A number need not fit a narrow integer type to be compared with it.
        inputs = tuple(np.int64(x) if type(x) is int and abs(x) < 2**63 else x for x in inputs)
    tensors = promoted(*inputs)
    x = tensors[0]
    if name in ("positive", "conjugate") or (name in _LEAVE_INTEGERS and not x.dtype.is_floating):
        return sources.identity(x)
    if x.dtype.is_bool and name in _ON_BOOLEANS:
        return OPERATORS[_ON_BOOLEANS[name]](*tensors)
    if name == "power" and x.dtype.is_floating and isinstance(inputs[1], int | float):
        product = _constant_power(x, inputs[1])
        if product is not None:
            return sources.identity(product)
    builder = _COMPOSED.get(name) or OPERATORS.get(name)
    if builder is None:
        raise TypeError(f"slimnet has no op for the ufunc {name!r} on {x.dtype.name} tensors")
    if name not in _KEEP_INTEGERS and not x.dtype.is_floating:
        tensors = promoted(*inputs, floating=True)
    return builder(*tensors)


@implements("ufunc")
def apply_ufunc(name: str, method: str, /, *inputs: Any, **options: Any) -> Any:
    """Build what a ufunc, or one of its methods, computes."""
    if "out" in options:
        raise TypeError(
            f"{name} cannot write a tensor into `out`; in place of `array += tensor`, "
            "write `array = array + tensor`"
        )
    if (name, method) in _METHODS:
        return _METHODS[name, method](inputs[0], options.pop("axis", 0), **options)
    if method not in ("__call__", "outer"):
        raise TypeError(f"slimnet has no op for {name}.{method}")
    if options:
        raise TypeError(f"{name} on tensors does not take the argument {next(iter(options))!r}")
    if method == "outer":
        x, y = promoted(*inputs)
        inputs = x[(..., *[None] * rank_of(y))], y
    result = _built(name, inputs)
    if result.dtype.is_floating and all(is_weak(x) or isinstance(x, np.number) for x in inputs):
        result.stands_for_float = True  # type: ignore[attr-defined]
    return result


def call_ufunc(name: str, *inputs: Any) -> Any:
    """Do what NumPy's ufunc of this name does to tensors."""
    return FUNCTIONS["ufunc"]((name, "__call__", *inputs), {})


@implements(np.where)
def where(condition: Any, *branches: Any) -> Any:
    mask = as_tensor(condition, dtypes.bool_)
    if len(branches) == 2:
        chosen, other = promoted(*branches)
        return logic.where_v2(mask, chosen, other)
    if branches:
        raise ValueError("where: give both x and y, or neither")
    return nonzero(mask)


@implements(np.nonzero)
def nonzero(a: Any) -> tuple[Tensor, ...]:
    x = as_tensor(a)
    return tuple(joining.unstack(logic.where_v2(x), rank_of(x), axis=1))


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for name, bound in (("maximum", a_min), ("maximum", min), ("minimum", a_max), ("minimum", max)):
        a = a if bound is None else call_ufunc(name, a, bound)
    return a


@implements(np.round, np.around)
def round_to(a: Any, decimals: int = 0) -> Tensor:
    x, factor = as_tensor(a), 10.0 ** abs(decimals)
    if decimals >= 0:
        return unary.round_half_even(x * factor) / factor if x.dtype.is_floating else x
    return logic.cast(unary.round_half_even(as_tensor(x, floating=True) / factor) * factor, x.dtype)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Tensor:
    x, y = promoted(a, b, floating=True)
    return ((abs(x - y) <= atol + rtol * abs(y)) & logic.is_finite(y)) | logic.equal(x, y)


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Tensor:
    return reductions.reduce_all(isclose(a, b, rtol, atol))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any) -> Tensor:
    x, y = promoted(a1, a2)
    if not x.shape.is_compatible_with(y.shape):
        return as_tensor(False)
    has_same_shape = reductions.reduce_all(logic.equal(shaping.shape(x), shaping.shape(y)))
    return has_same_shape & reductions.reduce_all(logic.equal(x, y))


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Tensor:
    coefficients, at = promoted(p, x)
    total = sources.zeros_like(at)
    for coefficient in coefficients:
        total = total * at + coefficient
    return total


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True) -> Tensor:
    return sources.identity(as_tensor(x, dtype))


@implements(np.copy, np.real)
def copy(a: Any) -> Tensor:
    return sources.identity(a)


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    x = as_tensor(a)
    value = as_tensor(fill_value, x.dtype if dtype is None else dtype)
    return shaping.broadcast_to(value, shaping.shape(x))


@implements(np.zeros_like)
def zeros_like(a: Any, dtype: Any = None) -> Tensor:
    return full_like(a, 0, dtype)


@implements(np.ones_like)
def ones_like(a: Any, dtype: Any = None) -> Tensor:
    return full_like(a, 1, dtype)
