"""Elementwise mathematical functions of one tensor."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from slimnet._base import dtypes
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import Function, operator


class Neg(Function):
    accepts = dtypes.NUMBERS
    ufunc = "negative"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return -grad


@operator("negative")
def negative(x: Any, name: str | None = None) -> Tensor:
    """Return ``-x``."""
    return Neg.apply(x, name=name)


class Abs(Function):
    accepts = dtypes.NUMBERS
    ufunc = "absolute"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad * sign(x)


@operator("absolute")
def absolute(x: Any, name: str | None = None) -> Tensor:
    """Return the magnitude of each element."""
    return Abs.apply(x, name=name)


class Sign(Function):
    accepts = dtypes.NUMBERS
    ufunc = "sign"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return None


@operator("sign")
def sign(x: Any, name: str | None = None) -> Tensor:
    """Return -1, 0 or 1 for each element, and NaN for NaN."""
    return Sign.apply(x, name=name)


class Square(Function):
    accepts = dtypes.NUMBERS
    ufunc = "square"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad * (2 * x)


@operator("square")
def square(x: Any, name: str | None = None) -> Tensor:
    """Return ``x * x``."""
    return Square.apply(x, name=name)


class Sqrt(Function):
    ufunc = "sqrt"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return 0.5 * grad / y


@operator("sqrt")
def sqrt(x: Any, name: str | None = None) -> Tensor:
    """Return the square root of each element."""
    return Sqrt.apply(x, name=name)


class Rsqrt(Function):
    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return 1 / xp.sqrt(arrays[0])

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return -0.5 * grad * y / x


def rsqrt(x: Any, name: str | None = None) -> Tensor:
    """Return ``1 / sqrt(x)``."""
    return Rsqrt.apply(x, name=name)


class Reciprocal(Function):
    ufunc = "reciprocal"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return -(grad * y) * y


@operator("reciprocal")
def reciprocal(x: Any, name: str | None = None) -> Tensor:
    """Return ``1 / x``."""
    return Reciprocal.apply(x, name=name)


class Exp(Function):
    ufunc = "exp"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad * y


@operator("exp")
def exp(x: Any, name: str | None = None) -> Tensor:
    """Return e to the power of each element."""
    return Exp.apply(x, name=name)


class Log(Function):
    ufunc = "log"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad / x


@operator("log")
def log(x: Any, name: str | None = None) -> Tensor:
    """Return the natural logarithm of each element."""
    return Log.apply(x, name=name)


class Floor(Function):
    ufunc = "floor"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return None


@operator("floor")
def floor(x: Any, name: str | None = None) -> Tensor:
    """Round each element down."""
    return Floor.apply(x, name=name)


class Ceil(Function):
    ufunc = "ceil"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return None


@operator("ceil")
def ceil(x: Any, name: str | None = None) -> Tensor:
    """Round each element up."""
    return Ceil.apply(x, name=name)


class Round(Function):
    ufunc = "rint"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return None


@operator("rint")
def round_half_even(x: Any, name: str | None = None) -> Tensor:
    """Round each element to the nearest integer, and halves to the even one."""
    return Round.apply(x, name=name)
