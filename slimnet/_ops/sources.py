"""Where values come from: constants, feeds, fills, ranges, and ops that only pass them on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from slimnet._base import dtypes, nest, shapes
from slimnet._base.dtypes import Array, DType
from slimnet._base.kernels import Kernels
from slimnet._base.shapes import Sizes, TensorShape
from slimnet._base.unsupported import refuse_given
from slimnet._graph.channel_flow import Cut, Flow
from slimnet._graph.op_def import (
    REQUIRED,
    Gradients,
    OpDef,
    Shapes,
    contains_operand,
    convert_to_tensor,
    ranked,
    static,
    static_vector,
)
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import graph_of, name_scope
from slimnet._ops import indexed_slices, joining, logic, reductions, shaping
from slimnet._ops.families import TypedSource, Unary


class Const(TypedSource):
    attrs = {"value": REQUIRED, "dtype": REQUIRED}

    def infer(self, op: Operation) -> Shapes:
        if op.attrs["value"].dtype != op.attrs["dtype"].numpy:
            raise TypeError(f"its value is {op.attrs['value'].dtype}, not {op.attrs['dtype'].name}")
        return [op.attrs["value"].shape]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.asarray(op.attrs["value"])

    def known_value(self, op: Operation) -> Array:
        value: Array = op.attrs["value"]
        return value

    def channels(self, op: Operation, flow: Flow) -> None:
        """A constant is cut wherever its readers are."""

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        value = op.attrs["value"]
        for axis in range(value.ndim):
            kept = cut.kept(op.outputs[0], axis)
            if kept is not None:
                value = value.compress(kept, axis)
        return [Const.apply(name=op.name + "/", value=value, dtype=op.attrs["dtype"])]


def constant(
    value: Any,
    dtype: Any = None,
    shape: Any = None,
    name: str = "Const",
    verify_shape: bool = False,
) -> Tensor:
    """Create a tensor with a fixed value.

    Parameters
    ----------
    value : array_like
        It is copied. Python floats become float32, and arrays keep their type.
    dtype : DType, optional
    shape : list of int, optional
        If `value` has fewer elements, its last fills the rest.
    verify_shape : bool
        Whether `value` must have exactly that shape.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.constant([1, 2], shape=[4]))
    array([1, 2, 2, 2], dtype=int32)
    """
    if contains_operand(value):
        raise TypeError(f"{name}: a constant's value cannot be a tensor; use convert_to_tensor")
    array = dtypes.to_array(value, None if dtype is None else dtypes.as_dtype(dtype))
    if shape is not None:
        sizes: Any = shapes.as_sizes(shape)
        shapes.check_limits(sizes)
        size = shapes.count(sizes)
        if verify_shape and array.shape != sizes:
            raise TypeError(f"{name}: the value's shape is {array.shape}, not {sizes}")
        if size is None or array.size > max(size, 1) or (size and not array.size):
            raise ValueError(f"{name}: {array.size} values cannot fill the shape {sizes}")
        array = np.pad(array.ravel()[:size], (0, max(size - array.size, 0)), "edge").reshape(sizes)
    array.flags.writeable = False
    return Const.apply(name=name, value=array, dtype=dtypes.as_dtype(array.dtype))


class Placeholder(TypedSource):
    attrs = {"dtype": REQUIRED, "shape": TensorShape(None)}
    stateful = True

    def infer(self, op: Operation) -> Shapes:
        return [op.attrs["shape"].sizes]

    def shape_was_set(self, op: Operation) -> None:
        op.attrs["shape"] = op.outputs[0].shape

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        raise ValueError(
            f"You must feed a value for placeholder tensor {op.name!r} with dtype "
            f"{op.attrs['dtype'].name} and shape {shapes.describe(op.attrs['shape'].sizes)}"
        )


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Tensor:
    """Create a tensor whose value each run is fed.

    Parameters
    ----------
    dtype : DType
    shape : list of int or None, optional
        None in the list leaves a size open. The default leaves even the rank open.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> x = sn.placeholder(sn.float32, [None])
    >>> sn.Session().run(2 * x, {x: [1, 2]})
    array([2., 4.], dtype=float32)
    """
    return Placeholder.apply(name=name, dtype=dtypes.as_dtype(dtype), shape=TensorShape(shape))


class Identity(Unary):
    accepts = dtypes.ALL
    moves_values = passes_rows = True

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return arrays[0]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return grads

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        return op.inputs


def identity(input: Any, name: str | None = None) -> Tensor:
    """Return the same value under a new name, after the current control dependencies.

    Parameters
    ----------
    input : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.identity(1.0, name="output").name
    'output:0'
    """
    return indexed_slices.map_values(Identity.apply, input, name=name)


class StopGradient(Identity):
    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return []


def stop_gradient(input: Any, name: str | None = None) -> Tensor:
    """Return the same value, which `gradients` treats as a constant.

    Parameters
    ----------
    input : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> x = sn.constant(3.0)
    >>> print(*sn.Session().run(sn.gradients(x * sn.stop_gradient(x), x)))
    3.0
    """
    return indexed_slices.map_values(StopGradient.apply, input, name=name)


class PlaceholderWithDefault(Identity):
    inputs = "input:any"
    attrs = {"dtype": REQUIRED, "shape": TensorShape(None)}
    stateful = True

    def infer(self, op: Operation) -> Shapes:
        shapes.merge(op.attrs["shape"].sizes, op.inputs[0].sizes)
        return [op.attrs["shape"].sizes]

    channels = OpDef.channels


def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Tensor:
    """Create a tensor that may be fed, and is `input` otherwise.

    Parameters
    ----------
    input : Tensor
    shape : list of int or None
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> x = sn.placeholder_with_default(1, [])
    >>> session = sn.Session()
    >>> print(session.run(x), session.run(x, {x: 5}))
    1 5
    """
    with name_scope(name, "PlaceholderWithDefault", [input]) as scope:
        default = convert_to_tensor(input, name="input")
        return PlaceholderWithDefault.apply(
            default, name=scope, dtype=default.dtype, shape=TensorShape(shape)
        )


class NoOp(OpDef):
    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return []

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        return []


def no_op(name: str | None = None) -> Operation:
    """Create an op that does nothing but wait for the current control dependencies.

    Parameters
    ----------
    name : str, optional

    Returns
    -------
    Operation

    Examples
    --------
    >>> print(sn.Session().run(sn.no_op()))
    None
    """
    return NoOp.create(name=name)


def group(*inputs: Any, name: str | None = None) -> Operation:
    """Create one op that runs all of several.

    Parameters
    ----------
    *inputs : Operation or Tensor, or nested lists of them
    name : str, optional

    Returns
    -------
    Operation

    Examples
    --------
    >>> a, b = sn.Variable(1), sn.Variable(2)
    >>> session = sn.Session()
    >>> session.run(sn.group(a.initializer, b.initializer))
    >>> print(session.run(a + b))
    3
    """
    members = nest.flatten(inputs)
    graph = graph_of(members)
    with graph.as_default(), graph.control_dependencies(members):
        return no_op(name or "group_deps")


def sizes_from(vector: Tensor) -> Sizes | None:
    """Return the shape that a vector of sizes describes, for shape inference."""
    return shapes.as_sizes(static_vector(vector))


def resized(vector: Tensor, sizes: Sizes) -> Any:
    """Return the vector of sizes with the known entries of `sizes` in place of its own."""
    # Taking the parts of a stack keeps a graph from growing with every cut.
    parts: Any = vector.op.inputs if vector.op.type == "Pack" else vector
    mended = [parts[axis] if size is None else size for axis, size in enumerate(sizes)]
    return convert_to_tensor(mended, vector.dtype)


def with_sizes_cut(
    op: Operation, inputs: list[Tensor], cut: Cut, index: int
) -> Sequence[Tensor] | None:
    """Mend an op whose input of this index lists the sizes of its output."""
    y = op.outputs[0]
    if y.sizes is None or cut.sizes(y) == y.sizes:
        return None
    inputs = [*inputs[:index], resized(inputs[index], cut.sizes(y)), *inputs[index + 1 :]]
    return op.definition.create(*inputs, name=op.name + "/", **op.attrs).outputs


class Fill(OpDef):
    inputs = "dims:Tindex! value:T"
    accepts = dtypes.ALL

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[1].dtype]

    def implied_attrs(self, op: Operation) -> dict[str, Any]:
        return {"T": op.inputs[1].dtype, "index_type": op.inputs[0].dtype}

    def infer(self, op: Operation) -> Shapes:
        ranked(op.inputs[1], 0)
        return [sizes_from(op.inputs[0])]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.broadcast_to(arrays[1], op.outputs[0].sizes)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [None, reductions.reduce_sum(grads[0])]

    def channels(self, op: Operation, flow: Flow) -> None:
        """A fill is cut wherever its readers are."""

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        return with_sizes_cut(op, inputs, cut, 0)

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.copy(outputs[0], inputs[1])


def as_size_vector(shape: Any) -> Any:
    """Let a single size stand for the shape of a vector."""
    return [shape] if isinstance(shape, int | np.integer) else shape


def fill(dims: Any, value: Any, name: str | None = None, layout: None = None) -> Tensor:
    """Create a tensor whose elements are all one scalar.

    Parameters
    ----------
    dims : list of int or Tensor
    value : scalar
    name : str, optional
    layout : None

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.fill([3], 7))
    array([7, 7, 7], dtype=int32)
    """
    refuse_given(name or "fill", "no tensor is spread over a mesh of devices", layout=layout)
    return Fill.apply(as_size_vector(dims), value, name=name)


def zeros(
    shape: Any, dtype: Any = dtypes.float32, name: str | None = None, layout: None = None
) -> Tensor:
    """Create a tensor of zeros.

    Parameters
    ----------
    shape : list of int or Tensor
    dtype : DType
    name : str, optional
    layout : None

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.zeros([3]))
    array([0., 0., 0.], dtype=float32)
    """
    return fill(shape, np.zeros((), dtypes.as_dtype(dtype).numpy), name or "zeros", layout)


def ones(
    shape: Any, dtype: Any = dtypes.float32, name: str | None = None, layout: None = None
) -> Tensor:
    """Create a tensor of ones.

    Parameters
    ----------
    shape : list of int or Tensor
    dtype : DType
    name : str, optional
    layout : None

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.ones([3]))
    array([1., 1., 1.], dtype=float32)
    """
    return fill(shape, np.ones((), dtypes.as_dtype(dtype).numpy), name or "ones", layout)


class ZerosLike(Unary):
    accepts = dtypes.NUMBERS | {dtypes.bool_}
    number = 0

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.full_like(arrays[0], self.number)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return []

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        x = op.inputs[0]
        return [fill(x.sizes, np.array(self.number, x.dtype.numpy), op.name)]


class OnesLike(ZerosLike):
    number = 1


def zeros_like(
    tensor: Any, dtype: Any = None, name: str | None = None, optimize: bool = True
) -> Tensor:
    """Create zeros in the shape of a tensor.

    Parameters
    ----------
    tensor : Tensor
    dtype : DType, optional
        The default is the type of `tensor`.
    name : str, optional
    optimize : bool
        A hint that is ignored.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.zeros_like([4, 5]))
    array([0, 0], dtype=int32)
    """
    x = tensor if dtype is None else logic.cast(tensor, dtype)
    return ZerosLike.apply(x, name=name or "zeros_like")


def ones_like(
    tensor: Any, dtype: Any = None, name: str | None = None, optimize: bool = True
) -> Tensor:
    """Create ones in the shape of a tensor.

    Parameters
    ----------
    tensor : Tensor
    dtype : DType, optional
        The default is the type of `tensor`.
    name : str, optional
    optimize : bool
        A hint that is ignored.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.ones_like([4, 5]))
    array([1, 1], dtype=int32)
    """
    x = tensor if dtype is None else logic.cast(tensor, dtype)
    return OnesLike.apply(x, name=name or "ones_like")


def or_zeros(op: Operation, grads: Sequence[Tensor | None]) -> list[Tensor]:
    """Return the gradients of an op's outputs, with zeros for those that have none."""
    return [
        zeros(shaping.shape(y), y.dtype) if grad is None else grad
        for y, grad in zip(op.outputs, grads, strict=True)
    ]


class Range(OpDef):
    inputs = "start:T! limit:T! delta:T!"
    accepts = dtypes.NUMBERS

    def implied_attrs(self, op: Operation) -> dict[str, Any]:
        return {"Tidx": op.inputs[0].dtype}

    def infer(self, op: Operation) -> Shapes:
        for tensor in op.inputs:
            ranked(tensor, 0)
        if any(tensor.static_value is None or tensor.static_value.dtype == object
               for tensor in op.inputs):  # fmt: skip
            return [(None,)]
        start, limit, delta = (op.inputs[0].dtype.as_numpy_dtype(static(x)) for x in op.inputs)
        is_endless = delta == 0 or not np.isfinite([start, limit, delta]).all()
        if is_endless or (limit != start and (limit > start) != (delta > 0)):
            raise ValueError(f"steps of {delta} do not lead from {start} to {limit}")
        if op.inputs[0].dtype.is_integer:
            return [(-((int(start) - int(limit)) // int(delta)),)]
        # In the inputs' own precision, or float32 steps of 0.1 would overshoot their limit.
        return [(math.ceil((limit - start) / delta),)]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return arrays[0] + xp.arange(shapes.count(op.outputs[0].sizes)) * arrays[2]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        steps = logic.cast(arange(shaping.size(op.outputs[0])), grads[0].dtype)
        return [reductions.reduce_sum(grads[0]), None, reductions.reduce_sum(grads[0] * steps)]


def arange(
    start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: str = "range"
) -> Tensor:
    """Create the numbers from `start` up to, but without, `limit`.

    Parameters
    ----------
    start, limit, delta : scalar or Tensor
        A single number is the limit, and the start is then 0.
    dtype : DType, optional
        The default is the widest type of the three.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.range(2, 10, 3))
    array([2, 5, 8], dtype=int32)
    """
    if limit is None:
        start, limit = 0, start
    with name_scope(name, "range", [start, limit, delta]) as scope:
        given = [convert_to_tensor(x) if contains_operand(x) else x for x in (start, limit, delta)]
        if dtype is None:
            typed = (x if isinstance(x, Tensor) else dtypes.to_array(x) for x in given)
            types = (dtypes.as_dtype(x.dtype) for x in typed)
            dtype = max(types, key=lambda kind: (kind.is_floating, kind.size))
        # Python's floats must not lose digits on a way through float32.
        bounds = [
            (logic.cast if isinstance(x, Tensor) else convert_to_tensor)(x, dtype) for x in given
        ]
        return Range.apply(*bounds, name=scope)


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Create a matrix with ones on its diagonal and zeros elsewhere.

    Parameters
    ----------
    num_rows, num_columns : int or Tensor
        The default is a square.
    batch_shape : list of int or Tensor, optional
        Leading axes, along which the matrix is repeated.
    dtype : DType
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.eye(2, 3))
    array([[1., 0., 0.],
           [0., 1., 0.]], dtype=float32)
    """
    with name_scope(name, "eye", [num_rows, num_columns]) as scope:
        rows, columns = arange(num_rows), arange(num_rows if num_columns is None else num_columns)
        matrix = logic.cast(logic.equal(rows[:, None], columns), dtype)
        if batch_shape is None:
            return identity(matrix, scope)
        leading = logic.cast(as_size_vector(batch_shape), dtypes.int32)
        stack = joining.concat([leading, shaping.shape(matrix)], 0)
        return shaping.broadcast_to(matrix, stack, scope)


def sequence_mask(
    lengths: Any, maxlen: Any = None, dtype: Any = dtypes.bool_, name: str | None = None
) -> Tensor:
    """Mark the first `lengths` places along a new last axis.

    Parameters
    ----------
    lengths : Tensor
    maxlen : int, optional
        The size of the new axis. The default is the greatest length.
    dtype : DType
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.sequence_mask([1, 3]))
    array([[ True, False, False],
           [ True,  True,  True]])
    """
    with name_scope(name, "SequenceMask", [lengths, maxlen]) as scope:
        ends = logic.cast(lengths, dtypes.int64)
        longest = reductions.reduce_max(ends) if maxlen is None else logic.cast(maxlen, ends.dtype)
        places = arange(logic.where_v2(longest > 0, longest, 0) if maxlen is None else longest)
        return identity(logic.cast(places < ends[..., None], dtype), scope)
