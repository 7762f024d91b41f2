"""Elementwise mathematical functions of one tensor."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from slimnet._base import dtypes
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import indexed_slices
from slimnet._ops.families import Function, operator


class Neg(Function):
    accepts = dtypes.NUMBERS
    ufunc = "negative"
    passes_rows = True

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return -grad


@operator("negative")
def negative(x: Any, name: str | None = None) -> Tensor:
    """Return ``-x``.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.negative([1, -2]))
    array([-1,  2], dtype=int32)
    """
    return indexed_slices.map_values(Neg.apply, x, name=name)


class Abs(Function):
    accepts = dtypes.NUMBERS
    ufunc = "absolute"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad * sign(x)


@operator("absolute")
def absolute(x: Any, name: str | None = None) -> Tensor:
    """Return the magnitude of each element.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.abs([1, -2]))
    array([1, 2], dtype=int32)
    """
    return Abs.apply(x, name=name)


class Sign(Function):
    accepts = dtypes.NUMBERS
    ufunc = "sign"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return None


@operator("sign")
def sign(x: Any, name: str | None = None) -> Tensor:
    """Return -1, 0 or 1 for each element, and NaN for NaN.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.sign([3, 0, -2]))
    array([ 1,  0, -1], dtype=int32)
    """
    return Sign.apply(x, name=name)


class Square(Function):
    accepts = dtypes.NUMBERS
    ufunc = "square"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad * (2 * x)


@operator("square")
def square(x: Any, name: str | None = None) -> Tensor:
    """Return ``x * x``.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.square([3, -2]))
    array([9, 4], dtype=int32)
    """
    return Square.apply(x, name=name)


class Sqrt(Function):
    ufunc = "sqrt"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return 0.5 * grad / y


@operator("sqrt")
def sqrt(x: Any, name: str | None = None) -> Tensor:
    """Return the square root of each element.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.sqrt([4.0, 9.0]))
    array([2., 3.], dtype=float32)
    """
    return Sqrt.apply(x, name=name)


class Rsqrt(Function):
    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return 1 / xp.sqrt(arrays[0])

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return -0.5 * grad * y / x


def rsqrt(x: Any, name: str | None = None) -> Tensor:
    """Return ``1 / sqrt(x)``.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.rsqrt([4.0, 16.0]))
    array([0.5 , 0.25], dtype=float32)
    """
    return Rsqrt.apply(x, name=name)


class Reciprocal(Function):
    ufunc = "reciprocal"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return -(grad * y) * y


@operator("reciprocal")
def reciprocal(x: Any, name: str | None = None) -> Tensor:
    """Return ``1 / x``.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.reciprocal([2.0, 4.0]))
    array([0.5 , 0.25], dtype=float32)
    """
    return Reciprocal.apply(x, name=name)


class Exp(Function):
    ufunc = "exp"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad * y


@operator("exp")
def exp(x: Any, name: str | None = None) -> Tensor:
    """Return e to the power of each element.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.exp([0.0, -np.inf]))
    array([1., 0.], dtype=float32)
    """
    return Exp.apply(x, name=name)


class Log(Function):
    ufunc = "log"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad / x


@operator("log")
def log(x: Any, name: str | None = None) -> Tensor:
    """Return the natural logarithm of each element.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.log([1.0, 0.0]))
    array([  0., -inf], dtype=float32)
    """
    return Log.apply(x, name=name)


class Log1p(Function):
    ufunc = "log1p"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad / (1 + x)


@operator("log1p")
def log1p(x: Any, name: str | None = None) -> Tensor:
    """Return ``log(1 + x)``, accurately even where `x` is tiny.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.log1p([0.0, 1e-20]))
    array([0.e+00, 1.e-20], dtype=float32)
    """
    return Log1p.apply(x, name=name)


class Expm1(Function):
    ufunc = "expm1"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad * exp(x)


@operator("expm1")
def expm1(x: Any, name: str | None = None) -> Tensor:
    """Return ``exp(x) - 1``, accurately even where `x` is tiny.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.expm1([0.0, 1e-20]))
    array([0.e+00, 1.e-20], dtype=float32)
    """
    return Expm1.apply(x, name=name)


class Floor(Function):
    ufunc = "floor"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return None


@operator("floor")
def floor(x: Any, name: str | None = None) -> Tensor:
    """Round each element down.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.floor([1.5, -1.5]))
    array([ 1., -2.], dtype=float32)
    """
    return Floor.apply(x, name=name)


class Ceil(Function):
    ufunc = "ceil"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return None


@operator("ceil")
def ceil(x: Any, name: str | None = None) -> Tensor:
    """Round each element up.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.ceil([1.5, -1.5]))
    array([ 2., -1.], dtype=float32)
    """
    return Ceil.apply(x, name=name)


class Round(Function):
    ufunc = "rint"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return None


@operator("rint")
def round_half_even(x: Any, name: str | None = None) -> Tensor:
    """Round each element to the nearest integer, and halves to the even one.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.round([0.5, 1.5, 2.6]))
    array([0., 2., 3.], dtype=float32)
    """
    return Round.apply(x, name=name)
