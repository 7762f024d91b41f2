"""Activations that multiply their input by a gate. Each is one op, so that exporters know it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from slimnet._graph.op_def import Gradients
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import activations, special, unary
from slimnet._ops.families import Unary

_SLOPE, _CUBIC = math.sqrt(8 / math.pi), 0.044715


class Gated(Unary, abstract=True):
    inputs = "features:T"

    def gate(self, op: Operation, x: Tensor) -> Tensor:
        """Build the factor on `x`, from 0 to 1."""
        raise NotImplementedError

    def through_gate(self, op: Operation, x: Tensor, grad: Tensor) -> Tensor:
        """Return `grad` times the gate's slope."""
        raise NotImplementedError

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        return [op.inputs[0] * self.gate(op, op.inputs[0])]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        (x,), (grad,) = op.inputs, grads
        return [grad * self.gate(op, x) + self.through_gate(op, x, grad * x)]


class Gelu(Gated):
    attrs = {"approximate": False}

    def gate(self, op: Operation, x: Tensor) -> Tensor:
        if op.attrs["approximate"]:
            return activations.sigmoid(x * (_SLOPE + _SLOPE * _CUBIC * unary.square(x)))
        gate: Tensor = 0.5 + 0.5 * special.erf(x * math.sqrt(0.5))
        return gate

    def through_gate(self, op: Operation, x: Tensor, grad: Tensor) -> Tensor:
        result: Tensor
        if op.attrs["approximate"]:
            by_inner = activations.SigmoidGrad.apply(self.gate(op, x), grad)
            result = by_inner * (_SLOPE + 3 * _SLOPE * _CUBIC * unary.square(x))
        else:
            result = grad * unary.exp(-0.5 * unary.square(x)) * (2 * math.pi) ** -0.5
        return result


def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Tensor:
    """Return `features` times the probability that a standard normal number is less.

    Parameters
    ----------
    features : Tensor
    approximate : bool
        Use the form with `tanh` in place of the error function.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.gelu([0.0, 1.0])).round(4)
    array([0.    , 0.8413], dtype=float32)
    """
    return Gelu.apply(features, name=name, approximate=bool(approximate))


class HardSwish(Gated):
    def gate(self, op: Operation, x: Tensor) -> Tensor:
        gate: Tensor = activations.relu6(x + 3) * (1 / 6)
        return gate

    def through_gate(self, op: Operation, x: Tensor, grad: Tensor) -> Tensor:
        return activations.Relu6Grad.apply(grad * (1 / 6), x + 3)


def hard_swish(features: Any, name: str | None = None) -> Tensor:
    """Return ``features * relu6(features + 3) / 6``, the activation of MobileNet v3.

    Parameters
    ----------
    features : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.hard_swish([0.0, 1.5, 4.0]))
    array([0.   , 1.125, 4.   ], dtype=float32)
    """
    return HardSwish.apply(features, name=name)
