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
from slimnet._ops import logic, shaping, unary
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

    def partials(self, x: Tensor, y: Tensor, result: Tensor, grad: Tensor) -> Gradients:
        return [grad, grad]


class Add(AddV2):
    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        return [AddV2.apply(*op.inputs, name=op.name)]


def add(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x + y``."""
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
    """Add one number to each channel, along the last axis."""
    check_channels_last(data_format)
    return BiasAdd.apply(value, bias, name=name)


class Sub(Arithmetic):
    ufunc = "subtract"

    def partials(self, x: Tensor, y: Tensor, result: Tensor, grad: Tensor) -> Gradients:
        return [grad, -grad]


def subtract(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x - y``."""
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
    """Return ``x * y``."""
    return Mul.apply(x, y, name=name)


class RealDiv(Arithmetic):
    accepts = dtypes.FLOATS
    ufunc = "divide"

    def partials(self, x: Tensor, y: Tensor, result: Tensor, grad: Tensor) -> Gradients:
        by_x = type(self).apply(grad, y)
        return [by_x, -(by_x * result)]


@operator("divide")
def divide(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x / y``. Integers are divided as float64."""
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
    """Return ``x / y``, and zero where `y` is zero."""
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
    """Return ``x // y``, rounded down."""
    return FloorDiv.apply(x, y, name=name or "floordiv")


class FloorMod(FloorDiv):
    ufunc = "remainder"

    def partials(self, x: Tensor, y: Tensor, result: Tensor, grad: Tensor) -> Gradients:
        return [grad, -(grad * (x // y))]


@operator("remainder")
def floormod(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x % y``, which has the sign of `y`."""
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


@operator("power")
def power(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``x ** y``."""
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
    """Return the greater of each pair of elements, or NaN if either is."""
    return Maximum.apply(x, y, name=name)


@operator("minimum")
def minimum(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return the lesser of each pair of elements, or NaN if either is."""
    return Minimum.apply(x, y, name=name)


def clip_by_value(
    t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None
) -> Tensor:
    """Limit each element to a range."""
    with name_scope(name, "clip_by_value", [t, clip_value_min, clip_value_max]) as scope:
        return maximum(minimum(t, clip_value_max), clip_value_min, scope)


class SquaredDifference(Arithmetic):
    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.square(arrays[0] - arrays[1])

    def partials(self, x: Tensor, y: Tensor, result: Tensor, grad: Tensor) -> Gradients:
        by_x = 2 * grad * (x - y)
        return [by_x, -by_x]


def squared_difference(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Return ``(x - y) ** 2``."""
    return SquaredDifference.apply(x, y, name=name)


class AddN(Elementwise):
    inputs = "inputs:T*"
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
        return [functools.reduce(functools.partial(add, name=op.name), op.inputs)]


def add_n(inputs: Sequence[Any], name: str | None = None) -> Tensor:
    """Add tensors of one shape."""
    return AddN.apply(*inputs, name=name)


# Python's operators name their ops in lower case, as TensorFlow's do.
operator("add")(functools.partial(add, name="add"))
operator("subtract")(functools.partial(subtract, name="sub"))
operator("multiply")(functools.partial(multiply, name="mul"))
