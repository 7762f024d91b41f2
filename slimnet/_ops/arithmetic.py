"""Elementwise arithmetic on two or more tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from slimnet._base import dtypes, shapes
from slimnet._graph.op_def import (
    Gradients,
    Shapes,
    contains_operand,
    convert_to_tensor,
    ranked,
)
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import indexed_slices, logic, shaping, unary
from slimnet._ops.families import Binary, Elementwise, is_filled_with, operator


class Arithmetic(Binary, abstract=True):
    """An op of two operands whose partial derivatives are summed back over any broadcast."""

    accepts = dtypes.NUMBERS

    def partials(self, x: Tensor, y: Tensor, result: Tensor, grad: Tensor) -> Gradients:
        """Return `grad` times the derivative by each operand, in the result's shape."""
        raise NotImplementedError

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        partials = self.partials(op.inputs[0], op.inputs[1], op.outputs[0], grads[0])
        return [
            None if partial is None else shaping.sum_to_shape_of(partial, x)
            for partial, x in zip(partials, op.inputs, strict=False)
        ]


class AddV2(Arithmetic):
    ufunc = "add"
    passes_rows = True

    def partials(self, x: Tensor, y: Tensor, result: Tensor, grad: Tensor) -> Gradients:
        return [grad, grad]


class Add(AddV2):
    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        return [AddV2.apply(*op.inputs, name=op.name)]


def add(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x + y``.

    Parameters
    ----------
    x, y : Tensor
        Of one type, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.add([1, 2], 10))
    array([11, 12], dtype=int32)
    """
    return AddV2.apply(x, y, name=name or "Add")


class BiasAdd(Add):
    inputs = "value:T bias:T"
    attrs = {"data_format": "NHWC"}

    def infer(self, op: Operation) -> Shapes:
        check_channels_last(op.attrs["data_format"])
        bias, value = ranked(op.inputs[1], 1), ranked(op.inputs[0])
        if not value:
            raise ValueError("the value must have a last axis to add the bias along")
        return [value[:-1] + (shapes.merge(value[-1:], bias) or ())]


def check_channels_last(data_format: str | None) -> None:
    """Refuse any layout but NHWC."""
    if data_format not in (None, "NHWC", "NWC", "NC", "N...C"):
        raise ValueError(f"the data format {data_format!r} is not supported; channels come last")


def bias_add(
    value: Any, bias: Any, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """Add one number to each channel, along the last axis.

    Parameters
    ----------
    value : Tensor
    bias : Tensor
        A vector as long as the last axis of `value`.
    data_format : {"NHWC"}, optional
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.nn.bias_add([[1, 2], [3, 4]], [10, 20]))
    array([[11, 22],
           [13, 24]], dtype=int32)
    """
    check_channels_last(data_format)
    return BiasAdd.apply(value, bias, name=name)


class Sub(Arithmetic):
    ufunc = "subtract"
    passes_rows = True

    def partials(self, x: Tensor, y: Tensor, result: Tensor, grad: Tensor) -> Gradients:
        return [grad, -grad]


def subtract(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x - y``.

    Parameters
    ----------
    x, y : Tensor
        Of one type, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.subtract([1, 2], 10))
    array([-9, -8], dtype=int32)
    """
    return Sub.apply(x, y, name=name)


class Mul(Arithmetic):
    ufunc = "multiply"

    def partials(self, x: Tensor, y: Tensor, result: Tensor, grad: Tensor) -> Gradients:
        return [grad * y, grad * x]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        for x, other in (op.inputs, op.inputs[::-1]):
            if x.sizes == op.outputs[0].sizes and is_filled_with(other, 1):
                return [x]
        return None


def multiply(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x * y``.

    Parameters
    ----------
    x, y : Tensor
        Of one type, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.multiply([1, 2], 10))
    array([10, 20], dtype=int32)
    """
    return Mul.apply(x, y, name=name)


class RealDiv(Arithmetic):
    accepts = dtypes.FLOATS
    ufunc = "divide"

    def partials(self, x: Tensor, y: Tensor, result: Tensor, grad: Tensor) -> Gradients:
        by_x = type(self).apply(grad, y)
        return [by_x, -(by_x * result)]


@operator("divide")
def divide(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x / y``. Integers are divided as float64.

    Parameters
    ----------
    x, y : Tensor
        Of one type, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.divide([1, 2], 4))
    array([0.25, 0.5 ])
    """
    with name_scope(name, "truediv", [x, y]) as scope:
        typed = [value for value in (x, y) if contains_operand(value)] or [x, y]
        if all(convert_to_tensor(value).dtype.is_integer for value in typed):
            x, y = logic.cast(x, dtypes.float64), logic.cast(y, dtypes.float64)
        elif isinstance(x, int) and not contains_operand(y):
            y = convert_to_tensor(y)
        return RealDiv.apply(x, y, name=scope)


class DivNoNan(RealDiv):
    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.where(arrays[1] == 0, 0, arrays[0] / arrays[1])


def div_no_nan(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x / y``, and zero where `y` is zero.

    Parameters
    ----------
    x, y : Tensor
        Of one type, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.div_no_nan(1.0, [2.0, 0.0]))
    array([0.5, 0. ], dtype=float32)
    """
    return DivNoNan.apply(x, y, name=name or "div_no_nan")


class FloorDiv(Arithmetic):
    ufunc = "floor_divide"

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        if op.inputs[1].dtype.is_integer and xp.any(arrays[1] == 0):
            raise ValueError("Integer division by zero")
        return super().compute(xp, op, *arrays)

    def partials(self, x: Tensor, y: Tensor, result: Tensor, grad: Tensor) -> Gradients:
        return []


@operator("floor_divide")
def floordiv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x // y``, rounded down.

    Parameters
    ----------
    x, y : Tensor
        Of one type, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.floordiv([7, -7], 2))
    array([ 3, -4], dtype=int32)
    """
    return FloorDiv.apply(x, y, name=name or "floordiv")


class FloorMod(FloorDiv):
    ufunc = "remainder"

    def partials(self, x: Tensor, y: Tensor, result: Tensor, grad: Tensor) -> Gradients:
        return [grad, -(grad * (x // y))]


def floormod(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x % y``, which has the sign of `y`.

    Parameters
    ----------
    x, y : Tensor
        Of one type, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.floormod([7, -7], 3))
    array([1, 2], dtype=int32)
    """
    return FloorMod.apply(x, y, name=name)


class Pow(Arithmetic):
    ufunc = "power"

    def partials(self, x: Tensor, y: Tensor, result: Tensor, grad: Tensor) -> Gradients:
        # The guards keep 0 * inf out of the slopes of x ** 0 and of 0 ** y.
        lowered = logic.where_v2(logic.equal(y, 0) & logic.equal(x, 0), y, y - 1)
        return [grad * y * x**lowered, grad * result * unary.log(logic.where_v2(x > 0, x, 1))]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        x, y = op.inputs
        if x.sizes == op.outputs[0].sizes and is_filled_with(y, 2):
            return [unary.square(x, op.name)]
        return None


def power(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x ** y``.

    Parameters
    ----------
    x, y : Tensor
        Of one type, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.pow([2, 3], 3))
    array([ 8, 27], dtype=int32)
    """
    return Pow.apply(x, y, name=name)


class Maximum(Arithmetic):
    ufunc = "maximum"

    def partials(self, x: Tensor, y: Tensor, result: Tensor, grad: Tensor) -> Gradients:
        # Where both are equal the first takes the gradient, as in TensorFlow.
        first = logic.equal(x, result)
        return [logic.where_v2(first, grad, 0), logic.where_v2(first, 0, grad)]


class Minimum(Maximum):
    ufunc = "minimum"


@operator("maximum")
def maximum(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return the greater of each pair of elements, or NaN if either is.

    Parameters
    ----------
    x, y : Tensor
        Of one type, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.maximum([1, 5], 3))
    array([3, 5], dtype=int32)
    """
    return Maximum.apply(x, y, name=name)


@operator("minimum")
def minimum(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return the lesser of each pair of elements, or NaN if either is.

    Parameters
    ----------
    x, y : Tensor
        Of one type, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.minimum([1, 5], 3))
    array([1, 3], dtype=int32)
    """
    return Minimum.apply(x, y, name=name)


def clip_by_value(
    t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None
) -> Tensor:
    """Limit each element to a range.

    Parameters
    ----------
    t : Tensor
        Of `IndexedSlices`, each row is clipped before those of one index add up.
    clip_value_min, clip_value_max : Tensor
        The bounds, which broadcast with `t`.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.clip_by_value([-5, 1, 5], 0, 2))
    array([0, 1, 2], dtype=int32)
    """

    def clip(x: Any, low: Any, high: Any, name: str | None) -> Tensor:
        return maximum(minimum(x, high), low, name)

    with name_scope(name, "clip_by_value", [t, clip_value_min, clip_value_max]) as scope:
        return indexed_slices.map_values(clip, t, clip_value_min, clip_value_max, name=scope)


class SquaredDifference(Arithmetic):
    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.square(arrays[0] - arrays[1])

    def partials(self, x: Tensor, y: Tensor, result: Tensor, grad: Tensor) -> Gradients:
        by_x = 2 * grad * (x - y)
        return [by_x, -by_x]


def squared_difference(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``(x - y) ** 2``.

    Parameters
    ----------
    x, y : Tensor
        Of one type, with shapes that broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.squared_difference([1, 6], 3))
    array([4, 9], dtype=int32)
    """
    return SquaredDifference.apply(x, y, name=name)


class AddN(Elementwise):
    inputs = "inputs:T*"
    passes_rows = True
    accepts = dtypes.NUMBERS

    def output_dtypes(self, op: Operation) -> Sequence[dtypes.DType]:
        if not op.inputs:
            raise ValueError("there is nothing to add")
        return super().output_dtypes(op)

    def infer(self, op: Operation) -> Shapes:
        return [functools.reduce(shapes.merge, (tensor.sizes for tensor in op.inputs))]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return functools.reduce(xp.add, arrays)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return grads * len(op.inputs)

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        terms = [x for x in op.inputs if not is_filled_with(x, 0)] or op.inputs[:1]
        return [functools.reduce(functools.partial(add, name=op.name), terms)]


def add_n(inputs: Sequence[Any], name: str | None = None) -> Tensor:
    """Add tensors of one shape.

    Parameters
    ----------
    inputs : list of Tensor
        They are not broadcast.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.add_n([[1, 2], [10, 20], [100, 200]]))
    array([111, 222], dtype=int32)
    """
    return AddN.apply(*inputs, name=name)


# Python's operators name their ops in lower case, as TensorFlow's do.
operator("add")(functools.partial(add, name="add"))
operator("subtract")(functools.partial(subtract, name="sub"))
operator("multiply")(functools.partial(multiply, name="mul"))
operator("remainder")(functools.partial(floormod, name="mod"))
operator("power")(functools.partial(power, name="pow"))
