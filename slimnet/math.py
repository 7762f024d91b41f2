"""Elementwise functions and reductions, under the names of ``tf.math``."""

from slimnet._base.unsupported import no_attribute as _no_attribute
from slimnet._ops.activations import sigmoid, softplus, softsign, tanh
from slimnet._ops.arithmetic import (
    add,
    add_n,
    divide,
    floordiv,
    floormod,
    maximum,
    minimum,
    multiply,
    squared_difference,
    subtract,
)
from slimnet._ops.arithmetic import div_no_nan as divide_no_nan
from slimnet._ops.arithmetic import divide as truediv
from slimnet._ops.arithmetic import floormod as mod
from slimnet._ops.arithmetic import power as pow
from slimnet._ops.indexed_slices import scalar_mul
from slimnet._ops.logic import (
    equal,
    greater,
    greater_equal,
    is_finite,
    is_inf,
    is_nan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
)
from slimnet._ops.norm import l2_normalize
from slimnet._ops.picking import unsorted_segment_sum
from slimnet._ops.reductions import (
    argmax,
    argmin,
    reduce_all,
    reduce_any,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_prod,
    reduce_sum,
)
from slimnet._ops.shorthands import log_sigmoid
from slimnet._ops.softmax import log_softmax, softmax
from slimnet._ops.sorting import top_k
from slimnet._ops.special import erf, erfc
from slimnet._ops.statistics import (
    count_nonzero,
    cumsum,
    in_top_k,
    reduce_logsumexp,
    reduce_std,
    reduce_variance,
    zero_fraction,
)
from slimnet._ops.trigonometry import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    sin,
    sinh,
    tan,
)
from slimnet._ops.unary import absolute as abs
from slimnet._ops.unary import (
    ceil,
    exp,
    expm1,
    floor,
    log,
    log1p,
    negative,
    reciprocal,
    rsqrt,
    sign,
    sqrt,
    square,
)
from slimnet._ops.unary import round_half_even as rint
from slimnet._ops.unary import round_half_even as round

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "add_n",
    "argmax",
    "argmin",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "ceil",
    "cos",
    "cosh",
    "count_nonzero",
    "cumsum",
    "divide",
    "divide_no_nan",
    "equal",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "floor",
    "floordiv",
    "floormod",
    "greater",
    "greater_equal",
    "in_top_k",
    "is_finite",
    "is_inf",
    "is_nan",
    "l2_normalize",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log_sigmoid",
    "log_softmax",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "not_equal",
    "pow",
    "reciprocal",
    "reduce_all",
    "reduce_any",
    "reduce_logsumexp",
    "reduce_max",
    "reduce_mean",
    "reduce_min",
    "reduce_prod",
    "reduce_std",
    "reduce_sum",
    "reduce_variance",
    "rint",
    "round",
    "rsqrt",
    "scalar_mul",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "softmax",
    "softplus",
    "softsign",
    "sqrt",
    "square",
    "squared_difference",
    "subtract",
    "tan",
    "tanh",
    "top_k",
    "truediv",
    "unsorted_segment_sum",
    "zero_fraction",
]


def __getattr__(name: str) -> object:
    raise _no_attribute(__name__, name)
