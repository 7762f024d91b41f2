"""The error function and its complement."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import unary
from slimnet._ops.families import Function, operator

_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)


def _mapped(xp: ModuleType, function: Callable[[float], float], x: Any) -> Any:
    # NumPy has no error function, and loading SciPy's to fold a constant would take longer.
    return xp.asarray(np.fromiter(map(function, x.ravel().tolist()), x.dtype)).reshape(x.shape)


class Erf(Function):
    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return _mapped(xp, math.erf, arrays[0])

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad * (_SLOPE_AT_ZERO * unary.exp(-unary.square(x)))


@operator("erf")
def erf(x: Any, name: str | None = None) -> Tensor:
    """Return the Gauss error function of each element.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(f"{sn.Session().run(sn.erf(0.5)):.4f}")
    0.5205
    """
    return Erf.apply(x, name=name)


class Erfc(Function):
    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return _mapped(xp, math.erfc, arrays[0])

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad * (-_SLOPE_AT_ZERO * unary.exp(-unary.square(x)))


@operator("erfc")
def erfc(x: Any, name: str | None = None) -> Tensor:
    """Return ``1 - erf(x)``, accurately even where that is tiny.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(f"{sn.Session().run(sn.erfc(0.5)):.4f}")
    0.4795
    """
    return Erfc.apply(x, name=name)
