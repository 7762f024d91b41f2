"""Short forms that TensorFlow 1 programs use for a cast or a dense layer."""

from __future__ import annotations

from typing import Any

from slimnet._base import dtypes
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import arithmetic, logic
from slimnet._ops.matmul import matmul


def to_float(x: Any, name: str = "ToFloat") -> Tensor:
    """Cast to float32.

    Examples
    --------
    >>> sn.to_float([1, 2]).dtype
    slimnet.float32
    """
    return logic.cast(x, dtypes.float32, name)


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


def xw_plus_b(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    """Return ``x @ weights + biases``.

    Examples
    --------
    >>> sn.Session().run(sn.nn.xw_plus_b([[1.0, 2.0]], [[3.0], [4.0]], [0.5]))
    array([[11.5]], dtype=float32)
    """
    with name_scope(name, "xw_plus_b", [x, weights, biases]) as scope:
        return arithmetic.bias_add(matmul(x, weights), biases, name=scope)
