"""Reading a tensor's shape, and giving its elements another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from slimnet._base import dtypes, shapes
from slimnet._base.dtypes import Array, DType
from slimnet._base.kernels import Kernels
from slimnet._base.shapes import Sizes
from slimnet._graph.channel_flow import Cut, Flow
from slimnet._graph.op_def import (
    Gradients,
    OpDef,
    Shapes,
    constant_value,
    convert_to_tensor,
    ranked,
    static,
    static_vector,
)
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import reductions, sources
from slimnet._ops.families import either_name, known_sizes, layout_is_known, tie_broadcast
from slimnet._ops.reshaped_channels import tie_reshaped


class Shape(OpDef):
    inputs = "input:T"
    attrs = {"out_type": dtypes.int32}
    accepts = dtypes.ALL

    def measure(self, sizes: Sizes) -> Any:
        """Return the op's value for an input of these sizes, with None for what is unknown."""
        return sizes

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        dtype, sizes = op.attrs.get("out_type", dtypes.int32), op.inputs[0].sizes
        if not dtype.is_integer:
            raise TypeError(f"out_type must be an integer type, not {dtype.name}")
        value = None if sizes is None else self.measure(sizes)
        largest = max(filter(None, value if isinstance(value, tuple) else [value]), default=0)
        if largest > dtype.max:
            raise ValueError(f"{largest:,} does not fit in {dtype.name}; give `out_type`")
        return [dtype]

    def infer(self, op: Operation) -> Shapes:
        sizes = op.inputs[0].sizes
        return [(None if sizes is None else len(sizes),)]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.array(self.measure(arrays[0].shape))

    def known_value(self, op: Operation) -> Array | None:
        if op.inputs[0].sizes is None:
            return None
        value = np.array(self.measure(op.inputs[0].sizes), object)
        return value if None in value.ravel().tolist() else value.astype(op.outputs[0].dtype.numpy)

    def channels(self, op: Operation, flow: Flow) -> None:
        flow.pin(op.outputs[0])

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        # A size may be used as a number, so it keeps its value. Ops that use it as a size mend
        # themselves.
        sizes = op.inputs[0].sizes
        if sizes is None or cut.sizes(op.inputs[0]) == sizes:
            return None
        dtype = op.outputs[0].dtype
        uncut = sources.resized(shape(inputs[0], out_type=dtype), sizes)
        return [sources.identity(self.from_shape(uncut), op.name + "/")]

    def from_shape(self, vector: Tensor) -> Tensor:
        """Build the op's value from its input's shape."""
        return vector


class Size(Shape):
    def measure(self, sizes: Sizes) -> Any:
        return shapes.count(sizes)

    def infer(self, op: Operation) -> Shapes:
        return [()]

    def from_shape(self, vector: Tensor) -> Tensor:
        return reductions.reduce_prod(vector)


class Rank(Size):
    attrs = {}

    def measure(self, sizes: Sizes) -> Any:
        return len(sizes)

    mend = OpDef.mend


def shape(input: Any, name: str | None = None, out_type: Any = None) -> Tensor:
    """Return a tensor's shape as a vector, known in full when the graph runs.

    Parameters
    ----------
    input : Tensor
    out_type : DType, optional
        An integer type. The default is int32.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.shape(sn.zeros([2, 3])))
    array([2, 3], dtype=int32)
    """
    return Shape.apply(input, name=name, out_type=dtypes.as_dtype(out_type or dtypes.int32))


def static_sizes(x: Tensor) -> Sizes:
    """Return a tensor's shape, or raise ValueError if not even its rank is known."""
    if x.sizes is None:
        raise ValueError(f"the rank of {x.name} must be known; give it one with set_shape")
    return x.sizes


def sizes_of(x: Tensor) -> list[Any]:
    """Return each size as an int, or as a scalar tensor if only the run will tell."""
    return [shape(x)[axis] if n is None else n for axis, n in enumerate(static_sizes(x))]


def size(input: Any, name: str | None = None, out_type: Any = None) -> Tensor:
    """Return a tensor's number of elements.

    Parameters
    ----------
    input : Tensor
    out_type : DType, optional
        An integer type. The default is int32.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(sn.Session().run(sn.size(sn.zeros([2, 3]))))
    6
    """
    return Size.apply(input, name=name, out_type=dtypes.as_dtype(out_type or dtypes.int32))


def rank(input: Any, name: str | None = None) -> Tensor:
    """Return a tensor's number of axes.

    Parameters
    ----------
    input : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> print(sn.Session().run(sn.rank(sn.zeros([2, 3]))))
    2
    """
    return Rank.apply(input, name=name)


class Reshaping(OpDef, abstract=True):
    """An op that keeps the elements in their order."""

    accepts = dtypes.ALL
    view = True
    moves_values = True

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return arrays[0].reshape(op.outputs[0].sizes)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [reshape(grads[0], shape(op.inputs[0]))]

    def channels(self, op: Operation, flow: Flow) -> None:
        tie_reshaped(op, flow)

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        x = op.inputs[0]
        source = x.op.inputs[0] if x.op.definition.view else x
        if source.sizes == op.outputs[0].sizes:
            return [source]
        return None if source is x else [reshape(source, op.outputs[0].sizes, op.name)]


class Reshape(Reshaping):
    inputs = "tensor:T shape:Tshape!"

    def infer(self, op: Operation) -> Shapes:
        wanted = static_vector(op.inputs[1])
        if wanted.count(-1) > 1 or any(n is not None and n < -1 for n in wanted):
            raise ValueError(f"{shapes.describe(wanted)} is no shape: only one size may be -1")
        total = shapes.count(op.inputs[0].sizes)
        sizes = [None if n == -1 else n for n in wanted]
        rest = math.prod(n for n in sizes if n is not None)
        if total is None or (None in wanted and (sizes.count(None) > 1 or not rest)):
            return [tuple(sizes)]
        if None in sizes:
            sizes[sizes.index(None)] = total // rest if rest else self._open_size(op, sizes)
        if shapes.count(tuple(sizes)) != total:
            raise ValueError(f"cannot reshape {total} elements to {shapes.describe(wanted)}")
        return [tuple(sizes)]

    def _open_size(self, op: Operation, sizes: list[int | None]) -> int:
        # An empty batch leaves -1 ambiguous, so the sizes that are not zero decide, as in
        # TensorFlow.
        return math.prod(filter(None, ranked(op.inputs[0]))) // math.prod(filter(None, sizes))

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        return sources.with_sizes_cut(op, inputs, cut, 1)


def reshape(tensor: Any, shape: Any, name: str | None = None) -> Tensor:
    """Give the elements another shape, in which one size may be -1 for what is left.

    Parameters
    ----------
    tensor : Tensor
    shape : list of int or Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.reshape(sn.zeros([2, 6]), [-1, 4]).shape
    TensorShape([3, 4])
    """
    return Reshape.apply(tensor, sources.as_size_vector(shape), name=name)


class ExpandDims(Reshaping):
    inputs = "input:T dim:Tdim!"

    def infer(self, op: Operation) -> Shapes:
        sizes = ranked(op.inputs[0])
        axis = shapes.positive_axis(np.array(static(op.inputs[1])).item(), len(sizes) + 1)
        return [(*sizes[:axis], 1, *sizes[axis:])]


def expand_dims(input: Any, axis: Any = None, name: str | None = None, dim: Any = None) -> Tensor:
    """Insert an axis of size 1.

    Parameters
    ----------
    input : Tensor
    axis, dim : int
        Where it stands in the result, under either name.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.expand_dims(sn.zeros([2, 3]), -1).shape
    TensorShape([2, 3, 1])
    """
    return ExpandDims.apply(input, either_name("axis", axis, "dim", dim), name=name)


class Squeeze(Reshaping):
    inputs = "input:T"
    attrs = {"squeeze_dims": ()}

    def _axes(self, op: Operation) -> list[int]:
        sizes = ranked(op.inputs[0])
        named = [shapes.positive_axis(axis, len(sizes)) for axis in op.attrs["squeeze_dims"]]
        return named or [axis for axis, length in enumerate(sizes) if length == 1]

    def infer(self, op: Operation) -> Shapes:
        sizes, axes = ranked(op.inputs[0]), self._axes(op)
        if None in sizes and not op.attrs["squeeze_dims"]:
            return [None]
        for axis in axes:
            if sizes[axis] not in (1, None):
                raise ValueError(f"cannot squeeze axis {axis}, whose size is {sizes[axis]}")
        return [tuple(length for axis, length in enumerate(sizes) if axis not in axes)]

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        # An axis that is cut to one channel must stay.
        if op.attrs["squeeze_dims"] or op.outputs[0].sizes is None:
            return None
        return [reshape(inputs[0], cut.sizes(op.outputs[0]), op.name + "/")]


def squeeze(
    input: Any, axis: Any = None, name: str | None = None, squeeze_dims: Any = None
) -> Tensor:
    """Remove the given axes of size 1, or all of them.

    Parameters
    ----------
    input : Tensor
    axis, squeeze_dims : int or list of int, optional
        Under either name.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.squeeze(sn.zeros([1, 3, 1]), 0).shape
    TensorShape([3, 1])
    """
    axis = either_name("axis", axis, "squeeze_dims", squeeze_dims, default=())
    return Squeeze.apply(input, name=name, squeeze_dims=tuple(np.ravel(axis).tolist()))


class InvertPermutation(OpDef):
    inputs = "x:T"
    accepts = dtypes.INTEGERS

    def infer(self, op: Operation) -> Shapes:
        return [ranked(op.inputs[0], 1)]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.argsort(arrays[0] % max(arrays[0].size, 1))


class Transpose(OpDef):
    inputs = "x:T perm:Tperm!"
    accepts = dtypes.ALL
    moves_values = True

    def _order(self, op: Operation) -> list[int]:
        n_axes = len(static_vector(op.inputs[1]))
        order = [shapes.positive_axis(axis, n_axes) for axis in static(op.inputs[1])]
        if sorted(order) != list(range(n_axes)):
            raise ValueError(f"{order} is not a permutation of the axes")
        return order

    def infer(self, op: Operation) -> Shapes:
        if constant_value(op.inputs[1]) is None:
            return [(None,) * len(ranked(op.inputs[0]))]
        order = self._order(op)
        sizes = ranked(op.inputs[0], len(order))
        return [tuple(sizes[axis] for axis in order)]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return arrays[0].transpose(self._order(op))

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [transpose(grads[0], InvertPermutation.apply(op.inputs[1]))]

    def channels(self, op: Operation, flow: Flow) -> None:
        if not layout_is_known(op):
            return super().channels(op, flow)
        for y_axis, axis in enumerate(self._order(op)):
            flow.tie_axes(op.inputs[0], axis, op.outputs[0], y_axis)
        return None

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        x, order = op.inputs[0], self._order(op)
        if x.op.type == self.type:
            inner = self._order(x.op)
            return [transpose(x.op.inputs[0], [inner[axis] for axis in order], op.name)]
        moved = [axis for axis in order if known_sizes(x)[axis] != 1]
        return [reshape(x, op.outputs[0].sizes, op.name)] if moved == sorted(moved) else None

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.copy(outputs[0], inputs[0].transpose(self._order(op)))


def transpose(a: Any, perm: Any = None, name: str = "transpose", conjugate: bool = False) -> Tensor:
    """Reorder the axes; by default, reverse them.

    Parameters
    ----------
    a : Tensor
    perm : list of int, optional
        Axis `i` of the result is axis ``perm[i]`` of `a`.
    name : str, optional
    conjugate : bool
        Ignored: all numbers are real.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.transpose(sn.zeros([2, 3, 4]), [2, 0, 1]).shape
    TensorShape([4, 2, 3])
    """
    with name_scope(name, "transpose", [a]) as scope:
        a = convert_to_tensor(a, name="x")
        if perm is None:
            perm = sources.arange(rank(a) - 1, -1, -1)
        return Transpose.apply(a, perm, name=scope)


def moved_axis(x: Tensor, source: int, target: int) -> Tensor:
    """Move one axis of a tensor of known rank, as NumPy's ``moveaxis`` does."""
    order = list(range(len(ranked(x))))
    order.insert(target, order.pop(source))
    return x if source == target else transpose(x, order)


class BroadcastTo(OpDef):
    inputs = "input:T shape:Tidx!"
    accepts = dtypes.ALL

    def infer(self, op: Operation) -> Shapes:
        wanted = sources.sizes_from(op.inputs[1])
        return [shapes.merge(wanted, shapes.broadcast(op.inputs[0].sizes, wanted))]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.broadcast_to(arrays[0], op.outputs[0].sizes)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [sum_to_shape_of(grads[0], op.inputs[0])]

    def channels(self, op: Operation, flow: Flow) -> None:
        tie_broadcast(flow, op.inputs[0], op.outputs[0])

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        return sources.with_sizes_cut(op, inputs, cut, 1)

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        x, y = op.inputs[0], op.outputs[0]
        return (
            [reshape(x, y.sizes, op.name)]
            if shapes.count(x.sizes) == shapes.count(y.sizes)
            else None
        )

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.copy(outputs[0], inputs[0])


def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """Repeat a tensor to a shape, as NumPy's broadcasting does.

    Parameters
    ----------
    input : Tensor
    shape : list of int or Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.broadcast_to([1, 2], [2, 2]))
    array([[1, 2],
           [1, 2]], dtype=int32)
    """
    return BroadcastTo.apply(input, shape, name=name)


class SumToShape(OpDef):
    """Undoes a broadcast. Which axes were broadcast may be known only once shapes are fed."""

    inputs = "input:T shape:Tidx!"

    def infer(self, op: Operation) -> Shapes:
        return [sources.sizes_from(op.inputs[1])]

    def _axes(self, op: Operation) -> list[int]:
        sizes, wanted = known_sizes(op.inputs[0]), known_sizes(op.outputs[0])
        aligned = (1,) * (len(sizes) - len(wanted)) + wanted
        return [axis for axis, length in enumerate(sizes) if aligned[axis] != length]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return arrays[0].sum(tuple(self._axes(op)), "float64").reshape(op.outputs[0].sizes)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [broadcast_to(grads[0], shape(op.inputs[0]))]

    def channels(self, op: Operation, flow: Flow) -> None:
        x, y = op.inputs[0], op.outputs[0]
        tie_broadcast(flow, y, x)
        # A sum would change if one of its terms went.
        for axis in range(-len(x.sizes or ()), 0):
            if -axis > len(y.sizes or ()) or (y.sizes or ())[axis] == 1:
                flow.pin(x, axis)

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        return sources.with_sizes_cut(op, inputs, cut, 1)

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        x = op.inputs[0]
        if x.sizes == op.outputs[0].sizes:
            return [x]
        return [
            reshape(reductions.reduce_sum(x, self._axes(op), name=op.name), op.outputs[0].sizes)
        ]


def sum_to_shape_of(grad: Tensor, x: Tensor) -> Tensor:
    """Sum a gradient over the axes along which `x` was broadcast."""
    if grad.sizes == x.sizes and shapes.count(x.sizes) is not None:
        return grad
    return SumToShape.apply(grad, shape(x))
