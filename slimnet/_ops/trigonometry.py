"""The sine and the cosine."""

from __future__ import annotations

from slimnet._graph.operation import Tensor
from slimnet._ops.families import Function


class Sin(Function):
    ufunc = "sin"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad * Cos.apply(x)


class Cos(Function):
    ufunc = "cos"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return -grad * Sin.apply(x)
