"""Activation functions. Each has one op for its gradient, so that a backward pass is one step."""

from __future__ import annotations

from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from slimnet._graph.op_def import Gradients, contains_operand, convert_to_tensor
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import arithmetic, logic
from slimnet._ops.families import Binary, Function, operator


class PiecewiseLinearGrad(Binary, abstract=True):
    """The gradient of a function whose slope changes only in jumps."""

    inputs = "gradients:T features:T"

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [self.apply(grads[0], op.inputs[1], **op.attrs)]


class ReluGrad(PiecewiseLinearGrad):
    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        grad, x = arrays
        return xp.where(x > 0, grad, 0)


class Relu(Function):
    inputs = "features:T"
    # It is a clip to this range, which a kernel's epilogue can do.
    bounds: ClassVar[tuple[float, float]] = (0.0, np.inf)

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.clip(arrays[0], *self.bounds)

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return ReluGrad.apply(grad, y)


def relu(features: Any, name: str | None = None) -> Tensor:
    """Return ``max(features, 0)``; NaN stays NaN.

    Parameters
    ----------
    features : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.relu([-1.0, 2.0]))
    array([0., 2.], dtype=float32)
    """
    return Relu.apply(features, name=name)


class Relu6Grad(PiecewiseLinearGrad):
    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        grad, x = arrays
        return xp.where((x > 0) & (x < 6), grad, 0)


class Relu6(Relu):
    bounds = (0.0, 6.0)

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return Relu6Grad.apply(grad, y)


def relu6(features: Any, name: str | None = None) -> Tensor:
    """Limit each element to the range from 0 to 6.

    Parameters
    ----------
    features : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.relu6([-1.0, 2.0, 9.0]))
    array([0., 2., 6.], dtype=float32)
    """
    return Relu6.apply(features, name=name)


class LeakyReluGrad(PiecewiseLinearGrad):
    attrs = {"alpha": 0.2}

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        grad, x = arrays
        return xp.where(x > 0, grad, op.attrs["alpha"] * grad)


class LeakyRelu(Function):
    inputs = "features:T"
    attrs = {"alpha": 0.2}

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.where(arrays[0] > 0, arrays[0], op.attrs["alpha"] * arrays[0])

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [LeakyReluGrad.apply(grads[0], op.inputs[0], **op.attrs)]


def leaky_relu(features: Any, alpha: float = 0.2, name: str | None = None) -> Tensor:
    """Return `features` where it is positive, and `alpha` times it elsewhere.

    Parameters
    ----------
    features : Tensor
    alpha : float
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.leaky_relu([-1.0, 2.0], alpha=0.5))
    array([-0.5,  2. ], dtype=float32)
    """
    if contains_operand(alpha):
        raise TypeError("leaky_relu: alpha must be a number; `where` can apply a learned slope")
    # A GraphDef holds a float attribute in single precision, and a stored graph must not differ.
    return LeakyRelu.apply(features, name=name, alpha=float(np.float32(alpha)))


class EluGrad(Binary):
    inputs = "gradients:T outputs:T"

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        grad, y = arrays
        return xp.where(y > 0, grad, grad * (y + 1))

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        grad, y = op.inputs
        return [self.apply(grads[0], y), logic.where_v2(y > 0, 0, grads[0] * grad)]


class Elu(Function):
    inputs = "features:T"

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.where(arrays[0] > 0, arrays[0], xp.expm1(arrays[0]))

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return EluGrad.apply(grad, y)


def elu(features: Any, name: str | None = None) -> Tensor:
    """Return `features` where it is positive, and ``exp(features) - 1`` elsewhere.

    Parameters
    ----------
    features : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.elu([-100.0, 2.0]))
    array([-1.,  2.], dtype=float32)
    """
    return Elu.apply(features, name=name)


def selu(features: Any, name: str | None = None) -> Tensor:
    """Return the scaled `elu` of Klambauer et al. (2017), which keeps a unit variance.

    Parameters
    ----------
    features : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.selu([0.0, 1.0]))
    array([0.      , 1.050701], dtype=float32)
    """
    with name_scope(name, "Selu", [features]) as scope:
        y = elu(features)
        return arithmetic.multiply(
            logic.where_v2(y < 0, 1.6732632423543772 * y, y), 1.0507009873554805, scope
        )


class SigmoidGrad(Binary):
    inputs = "y:T dy:T"

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        y, grad = arrays
        return grad * y * (1 - y)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        y, grad = op.inputs
        return [grads[0] * grad * (1 - 2 * y), self.apply(y, grads[0])]


class Sigmoid(Function):
    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        small = xp.exp(-xp.abs(arrays[0]))
        return xp.where(arrays[0] < 0, small, 1) / (1 + small)

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return SigmoidGrad.apply(y, grad)


def sigmoid(x: Any, name: str | None = None) -> Tensor:
    """Return ``1 / (1 + exp(-x))``.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.sigmoid([0.0, 100.0]))
    array([0.5, 1. ], dtype=float32)
    """
    return Sigmoid.apply(x, name=name)


class TanhGrad(Binary):
    inputs = "y:T dy:T"

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        y, grad = arrays
        return grad * (1 - y * y)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        y, grad = op.inputs
        return [-2 * grads[0] * grad * y, self.apply(y, grads[0])]


class Tanh(Function):
    ufunc = "tanh"

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return TanhGrad.apply(y, grad)


@operator("tanh")
def tanh(x: Any, name: str | None = None) -> Tensor:
    """Return the hyperbolic tangent of each element.

    Parameters
    ----------
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.tanh([0.0, 100.0]))
    array([0., 1.], dtype=float32)
    """
    return Tanh.apply(x, name=name)


class Softplus(Function):
    inputs = "features:T"

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.maximum(arrays[0], 0) + xp.log1p(xp.exp(-xp.abs(arrays[0])))

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        return grad * sigmoid(x)


def softplus(features: Any, name: str | None = None) -> Tensor:
    """Return ``log(1 + exp(features))``, without overflow.

    Parameters
    ----------
    features : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.softplus([-1000.0, 1000.0]))
    array([   0., 1000.], dtype=float32)
    """
    return Softplus.apply(features, name=name)


def swish(features: Any, name: Any = None, beta: Any = 1.0) -> Tensor:
    """Return ``features * sigmoid(beta * features)``, which is also called SiLU.

    Parameters
    ----------
    features : Tensor
    name : str, optional
        A number or a tensor in this place is `beta`, as in TensorFlow.
    beta : float or Tensor

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.swish([0.0, 100.0]))
    array([  0., 100.], dtype=float32)
    """
    if not isinstance(name, str | None):
        name, beta = None, name
    with name_scope(name, "swish", [features, beta]) as scope:
        x = convert_to_tensor(features, name="features")
        is_plain = isinstance(beta, int | float) and beta == 1
        gate = x if is_plain else logic.cast(beta, x.dtype) * x
        return arithmetic.multiply(x, sigmoid(gate), scope)


def softsign(features: Any, name: str | None = None) -> Tensor:
    """Return ``features / (1 + abs(features))``.

    Parameters
    ----------
    features : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.softsign([-1.0, 3.0]))
    array([-0.5 ,  0.75], dtype=float32)
    """
    with name_scope(name, "Softsign", [features]) as scope:
        x = convert_to_tensor(features, name="features")
        return arithmetic.RealDiv.apply(x, 1 + abs(x), name=scope)
