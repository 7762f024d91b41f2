"""Activations that multiply their input by a gate. Each is one op, so that exporters know it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from slimnet._base.kernels import Kernels
from slimnet._graph.op_def import Gradients
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import activations, special, unary
from slimnet._ops.composite import Composite, CompositeGrad
from slimnet._ops.families import Elementwise, Unary

_SLOPE, _CUBIC = math.sqrt(8 / math.pi), 0.044715


def _gate(xp: ModuleType, op: Operation, x: Any) -> tuple[Any, Any]:
    """Return GELU's factor on an array, and the slope of that."""
    x = x.astype("float64")
    if op.attrs["approximate"]:
        gate = 1 / (1 + xp.exp(-_SLOPE * x * (1 + _CUBIC * x * x)))
        return gate, gate * (1 - gate) * _SLOPE * (1 + 3 * _CUBIC * x * x)
    tail = special.Erfc().compute(xp, op, x * -math.sqrt(0.5))
    return tail / 2, xp.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def _function(op: Operation) -> str:
    """Return the name of an op's function among the elementwise kernels."""
    return "Cubic" * bool(op.attrs["approximate"]) + op.type


class Gelu(Unary, Composite):
    inputs = "features:T"
    attrs = {"approximate": False}

    def spelled_out(self, op: Operation, *inputs: Tensor) -> Sequence[Tensor]:
        (x,) = inputs
        if op.attrs["approximate"]:
            return [x * activations.sigmoid(x * (_SLOPE + _SLOPE * _CUBIC * unary.square(x)))]
        return [x * (0.5 + 0.5 * special.erf(x * math.sqrt(0.5)))]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return arrays[0] * _gate(xp, op, arrays[0])[0]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return GeluGrad.create(*grads, *op.inputs, **op.attrs).outputs

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.elementwise(_function(op), outputs[0], inputs)


class GeluGrad(CompositeGrad):
    inputs = "gradients:T features:T"
    attrs = Gelu.attrs
    overwrites = (0, 1)
    forward = Gelu()
    bind, channels = Gelu.bind, Gelu.channels

    def n_sources(self, op: Operation) -> int:
        return 1

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        grad, x = arrays
        gate, slope = _gate(xp, op, x)
        return grad * (gate + x * slope)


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


class HardSwish(Unary):
    inputs = "features:T"

    def _gate(self, x: Tensor) -> Tensor:
        gate: Tensor = activations.relu6(x + 3) * (1 / 6)
        return gate

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return arrays[0] * xp.clip(arrays[0] + 3, 0, 6) / 6

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        return [op.inputs[0] * self._gate(op.inputs[0])]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        (x,), (grad,) = op.inputs, grads
        return [grad * self._gate(x) + activations.Relu6Grad.apply(grad * x * (1 / 6), x + 3)]


class InOnePass(Elementwise, abstract=True):
    """A function or a gradient that only plans hold as one op. `_rewrites/swish.py` finds them."""

    inputs = "features:T"
    overwrites = (0, 1)

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.elementwise(self.type.lstrip("_"), outputs[0], inputs)


class Swish(InOnePass, type_name="_Swish"):
    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return arrays[0] * activations.Sigmoid().compute(xp, op, arrays[0])


class SwishGrad(InOnePass, type_name="_SwishGrad"):
    inputs = "gradients:T features:T"

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        (grad, x), gate = arrays, activations.Sigmoid().compute(xp, op, arrays[1])
        return grad * (gate + x * gate * (1 - gate))


class WholeHardSwish(InOnePass, type_name="_HardSwish"):
    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return arrays[0] * (xp.clip(arrays[0] + 3, 0, 6) / 6)


class HardSwishGrad(InOnePass, type_name="_HardSwishGrad"):
    inputs = "gradients:T features:T"

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        (grad, x), ramp = arrays, xp.clip(arrays[1] + 3, 0, 6)
        return grad * (ramp + xp.where((ramp > 0) & (ramp < 6), x, 0)) / 6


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
