"""The circular and the hyperbolic functions, and their inverses."""

from __future__ import annotations

from typing import Any

from slimnet._base import dtypes
from slimnet._graph.op_def import Gradients
from slimnet._graph.operation import Tensor
from slimnet._ops import arithmetic, unary
from slimnet._ops.families import Function, operator


class Sin(Function):
    ufunc = "sin"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad * cos(x)


@operator("sin")
def sin(x: Any, name: str | None = None) -> Tensor:
    """Return the sine of each element, in radians.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(f"{sn.Session().run(sn.sin(0.5)):.4f}")
    0.4794
    """
    return Sin.apply(x, name=name)


class Cos(Function):
    ufunc = "cos"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return -grad * sin(x)


@operator("cos")
def cos(x: Any, name: str | None = None) -> Tensor:
    """Return the cosine of each element, in radians.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(f"{sn.Session().run(sn.cos(0.5)):.4f}")
    0.8776
    """
    return Cos.apply(x, name=name)


class Tan(Function):
    ufunc = "tan"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad * (1 + y * y)


@operator("tan")
def tan(x: Any, name: str | None = None) -> Tensor:
    """Return the tangent of each element, in radians.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(f"{sn.Session().run(sn.tan(0.5)):.4f}")
    0.5463
    """
    return Tan.apply(x, name=name)


class Asin(Function):
    ufunc = "arcsin"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad * unary.rsqrt((1 - x) * (1 + x))


@operator("arcsin")
def asin(x: Any, name: str | None = None) -> Tensor:
    """Return the inverse sine of each element.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(f"{sn.Session().run(sn.asin(0.5)):.4f}")
    0.5236
    """
    return Asin.apply(x, name=name)


class Acos(Function):
    ufunc = "arccos"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return -grad * unary.rsqrt((1 - x) * (1 + x))


@operator("arccos")
def acos(x: Any, name: str | None = None) -> Tensor:
    """Return the inverse cosine of each element.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(f"{sn.Session().run(sn.acos(0.5)):.4f}")
    1.0472
    """
    return Acos.apply(x, name=name)


class Atan(Function):
    ufunc = "arctan"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad / (1 + x * x)


@operator("arctan")
def atan(x: Any, name: str | None = None) -> Tensor:
    """Return the inverse tangent of each element.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(f"{sn.Session().run(sn.atan(0.5)):.4f}")
    0.4636
    """
    return Atan.apply(x, name=name)


class Sinh(Function):
    ufunc = "sinh"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad * cosh(x)


@operator("sinh")
def sinh(x: Any, name: str | None = None) -> Tensor:
    """Return the hyperbolic sine of each element.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(f"{sn.Session().run(sn.sinh(0.5)):.4f}")
    0.5211
    """
    return Sinh.apply(x, name=name)


class Cosh(Function):
    ufunc = "cosh"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad * sinh(x)


@operator("cosh")
def cosh(x: Any, name: str | None = None) -> Tensor:
    """Return the hyperbolic cosine of each element.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(f"{sn.Session().run(sn.cosh(0.5)):.4f}")
    1.1276
    """
    return Cosh.apply(x, name=name)


class Asinh(Function):
    ufunc = "arcsinh"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad / cosh(y)


@operator("arcsinh")
def asinh(x: Any, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic sine of each element.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(f"{sn.Session().run(sn.asinh(0.5)):.4f}")
    0.4812
    """
    return Asinh.apply(x, name=name)


class Acosh(Function):
    ufunc = "arccosh"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad / sinh(y)


@operator("arccosh")
def acosh(x: Any, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic cosine of each element.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(f"{sn.Session().run(sn.acosh(2.0)):.4f}")
    1.3170
    """
    return Acosh.apply(x, name=name)


class Atanh(Function):
    ufunc = "arctanh"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad / ((1 - x) * (1 + x))


@operator("arctanh")
def atanh(x: Any, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic tangent of each element.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(f"{sn.Session().run(sn.atanh(0.5)):.4f}")
    0.5493
    """
    return Atanh.apply(x, name=name)


class Atan2(arithmetic.Arithmetic):
    inputs = "y:T x:T"
    accepts = dtypes.FLOATS
    ufunc = "arctan2"

    def partials(self, x: Tensor, y: Tensor, result: Tensor, grad: Tensor) -> Gradients:
        # In units of the longer side, so that the squares neither overflow nor underflow.
        unit = arithmetic.maximum(abs(x), abs(y))
        rise, run = x / unit, y / unit
        scale = grad / ((rise * rise + run * run) * unit)
        return [scale * run, -(scale * rise)]


@operator("arctan2")
def atan2(y: Any, x: Any, name: str | None = None) -> Tensor:
    """Return the angle of each point ``(x, y)``, from -pi to pi.

    Parameters
    ----------
    y, x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(f"{sn.Session().run(sn.atan2(1.0, -1.0)):.4f}")
    2.3562
    """
    return Atan2.apply(y, x, name=name)
