"""Short forms that TensorFlow 1 programs use for a cast, a division or a dense layer."""

from __future__ import annotations

from typing import Any

from slimnet._base import dtypes
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import activations, arithmetic, logic, reductions, unary
from slimnet._ops.matmul import matmul


def to_float(x: Any, name: str = "ToFloat") -> Tensor:
    """Cast to float32.

    Examples
    --------
    >>> sn.to_float([1, 2]).dtype
    slimnet.float32
    """
    return logic.cast(x, dtypes.float32, name)


def to_double(x: Any, name: str = "ToDouble") -> Tensor:
    """Cast to float64.

    Examples
    --------
    >>> sn.to_double([1, 2]).dtype
    slimnet.float64
    """
    return logic.cast(x, dtypes.float64, name)


def to_int32(x: Any, name: str = "ToInt32") -> Tensor:
    """Cast to int32.

    Examples
    --------
    >>> sn.to_int32([1.5]).dtype
    slimnet.int32
    """
    return logic.cast(x, dtypes.int32, name)


def to_int64(x: Any, name: str = "ToInt64") -> Tensor:
    """Cast to int64.

    Examples
    --------
    >>> sn.to_int64([1.5]).dtype
    slimnet.int64
    """
    return logic.cast(x, dtypes.int64, name)


def div(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Divide as Python 2 does: floats by `divide`, and integers by `floordiv`.

    Examples
    --------
    >>> print(*sn.Session().run([sn.div(7, 2), sn.div(7.0, 2)]))
    3 3.5
    """
    with name_scope(name, "div", [x, y]) as scope:
        is_whole = arithmetic.multiply(x, y).dtype.is_integer
        return (arithmetic.floordiv if is_whole else arithmetic.divide)(x, y, scope)


def realdiv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x / y`` of floats.

    Examples
    --------
    >>> print(sn.Session().run(sn.realdiv(7.0, 2.0)))
    3.5
    """
    return arithmetic.RealDiv.apply(x, y, name=name)


def log_sigmoid(x: Any, name: str | None = None) -> Tensor:
    """Return the logarithm of `sigmoid`, without its underflow.

    Examples
    --------
    >>> print(sn.Session().run(sn.log_sigmoid(-500.0)))
    -500.0
    """
    with name_scope(name, "LogSigmoid", [x]) as scope:
        return unary.negative(activations.softplus(-convert_to_tensor(x)), scope)


def arg_max(
    input: Any, dimension: Any, output_type: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """Call `argmax`.

    Examples
    --------
    >>> print(sn.Session().run(sn.arg_max([1, 9, 5], 0)))
    1
    """
    return reductions.argmax(input, dimension, name, output_type=output_type)


def arg_min(
    input: Any, dimension: Any, output_type: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    """Call `argmin`.

    Examples
    --------
    >>> print(sn.Session().run(sn.arg_min([1, 9, 5], 0)))
    0
    """
    return reductions.argmin(input, dimension, name, output_type=output_type)


def is_tensor(x: Any) -> bool:
    """Tell whether a value is a tensor or a variable.

    Examples
    --------
    >>> sn.is_tensor(sn.Variable(1.0)), sn.is_tensor([1.0])
    (True, False)
    """
    return isinstance(x, Operand)


def xw_plus_b(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    """Return ``x @ weights + biases``.

    Examples
    --------
    >>> sn.Session().run(sn.nn.xw_plus_b([[1.0, 2.0]], [[3.0], [4.0]], [0.5]))
    array([[11.5]], dtype=float32)
    """
    with name_scope(name, "xw_plus_b", [x, weights, biases]) as scope:
        return arithmetic.bias_add(matmul(x, weights), biases, name=scope)
