"""What whole families of ops have in common."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from types import ModuleType
from typing import Any, ClassVar, TypeVar

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import DType
from slimnet._base.epilogue import Epilogue
from slimnet._base.kernels import Kernels
from slimnet._graph.channel_flow import Flow
from slimnet._graph.op_def import Gradients, OpDef, Shapes, constant_value
from slimnet._graph.operand import OPERATORS
from slimnet._graph.operation import Operation, Tensor

Builder = TypeVar("Builder", bound=Callable[..., Tensor])


def operator(ufunc: str) -> Callable[[Builder], Builder]:
    """Make a builder serve the NumPy ufunc of this name, and so the matching Python operator."""

    def register(builder: Builder) -> Builder:
        OPERATORS[ufunc] = builder
        return builder

    return register


def either_name(name: str, value: Any, old_name: str, old_value: Any, default: Any = None) -> Any:
    """Return an argument that TensorFlow accepts under two names."""
    if value is not None and old_value is not None:
        raise ValueError(f"give either {name!r} or {old_name!r}, not both")
    given = old_value if value is None else value
    return default if given is None else given


def images_among(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Return those with four axes."""
    return [x for x in tensors if x.shape.rank == 4]


def known_sizes(tensor: Tensor) -> tuple[int, ...]:
    """Return the shape of a tensor in a plan, where every size is known."""
    return tensor.sizes  # type: ignore[return-value]


def is_filled_with(tensor: Tensor, number: float) -> bool:
    """Tell whether a tensor is a constant whose elements all equal `number`."""
    value = constant_value(tensor.op.inputs[1] if tensor.op.type == "Fill" else tensor)
    return value is not None and bool(np.all(value == number))


def tie_other_axes(flow: Flow, first: Tensor, second: Tensor, skip: Container[int] = ()) -> None:
    """Tie the matching axes of two tensors of one known rank, but for those in `skip`."""
    for axis in range(len(first.sizes or ())):
        if axis not in skip:
            flow.tie_axes(first, axis, second, axis)


def tie_broadcast(flow: Flow, x: Tensor, y: Tensor, n_skipped: int = 0) -> None:
    """Tie the axes of `x`, but for some last ones, to those of `y`, to which it is broadcast."""
    if x.sizes is None or y.sizes is None:
        flow.pin(x)
        flow.pin(y)
        return
    for axis in range(-len(x.sizes), -n_skipped):
        if x.sizes[axis] == 1:
            flow.pin(x, axis)
        else:
            flow.tie_axes(x, axis, y, axis)


def tie_image_channels(flow: Flow, op: Operation, x: Tensor | None = None) -> None:
    """Tie the channels of an op that makes an image out of an image, one channel at a time."""
    x, y = op.inputs[0] if x is None else x, op.outputs[0]
    if x.sizes is None:
        flow.pin(y)
        return
    flow.pin(x, 0, 1, 2)
    flow.pin(y, 0, 1, 2)
    flow.tie_axes(x, 3, y, 3)


def layout_is_known(op: Operation) -> bool:
    """Tell whether all ranks, and the values of the static inputs, are known before a plan."""
    fixed = op.definition.signature.static_indices(len(op.inputs))
    return all(tensor.sizes is not None for tensor in (*op.inputs, *op.outputs)) and all(
        constant_value(op.inputs[index]) is not None for index in fixed
    )


class TypedSource(OpDef, abstract=True):
    """An op whose output has the type in its ``dtype`` attribute."""

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        if not isinstance(op.attrs["dtype"], DType):
            raise TypeError(f"the attribute 'dtype' cannot be {op.attrs['dtype']!r}")
        return [op.attrs["dtype"]]


class Elementwise(OpDef, abstract=True):
    """Each output element depends on the matching element of each input, with broadcasting."""

    # The NumPy function that computes it, for the ops that are exactly one.
    ufunc: ClassVar[str]

    def infer(self, op: Operation) -> Shapes:
        sizes = op.inputs[0].sizes
        for tensor in op.inputs[1:]:
            sizes = shapes.broadcast(sizes, tensor.sizes)
        return [sizes]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return getattr(xp, self.ufunc)(*arrays)

    def channels(self, op: Operation, flow: Flow) -> None:
        for tensor in op.inputs:
            tie_broadcast(flow, tensor, op.outputs[0])

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.elementwise(self.type, outputs[0], inputs, op.attrs.get("alpha", 0.0))


class Unary(Elementwise, abstract=True):
    inputs = "x:T"
    overwrites: ClassVar[tuple[int, ...]] = (0,)


class Function(Unary, abstract=True):
    """A differentiable function of one tensor."""

    def chain(self, x: Tensor, y: Tensor, grad: Tensor) -> Tensor | None:
        """Return `grad` times the slope at `x`, where the value is `y`; None if it is flat."""
        raise NotImplementedError

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [self.chain(op.inputs[0], op.outputs[0], grads[0])]


class Binary(Elementwise, abstract=True):
    inputs = "x:T y:T"
    overwrites = (0, 1)


class Product(OpDef, abstract=True):
    """A sum of products whose kernel takes an `Epilogue`.

    The weights are input 1, and the channels are the output's last axis.
    """

    def bind_product(
        self,
        kernels: Kernels,
        op: Operation,
        inputs: list[Any],
        out: Any,
        tail: Epilogue,
        steady: bool,
    ) -> Any:
        """Return the native step that fills `out`. If `steady`, it may pack the weights ahead."""
        raise NotImplementedError

    def per_output_channel(self, op: Operation) -> tuple[int, ...]:
        """Return the shape in which a factor for each output channel multiplies the weights."""
        raise NotImplementedError

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return self.bind_product(kernels, op, inputs, outputs[0], Epilogue(), op.inputs[1].steady)
