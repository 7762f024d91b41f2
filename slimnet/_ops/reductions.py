"""Sums, means and extremes along axes."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import Any, ClassVar

from slimnet._base import dtypes, shapes
from slimnet._base.dtypes import DType
from slimnet._base.kernels import Kernels
from slimnet._graph.channel_flow import Flow
from slimnet._graph.op_def import (
    Gradients,
    OpDef,
    Shapes,
    constant_value,
    convert_to_tensor,
    ranked,
    static,
)
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import arithmetic, logic, shaping, sources
from slimnet._ops.families import either_name, known_sizes, layout_is_known


def _axes(axis: Any, rank: int) -> tuple[int, ...]:
    listed = axis if isinstance(axis, list) else [axis]
    return tuple(sorted({shapes.positive_axis(index, rank) for index in listed}))


def reduced_axes(op: Operation) -> tuple[int, ...]:
    """Return the axes in an op's second input, counted from the start."""
    return _axes(static(op.inputs[1]), len(ranked(op.inputs[0])))


class ReducedShape(OpDef):
    """The shape that a reduction gives if it keeps its axes."""

    inputs = "shape:T axes:Tidx"
    accepts = dtypes.INTEGERS
    moves_values = True

    def infer(self, op: Operation) -> Shapes:
        return [ranked(op.inputs[0], 1)]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        sizes, axes = arrays[0].tolist(), arrays[1].ravel().tolist()
        if None in axes:
            return xp.full(len(sizes), None)
        ones = _axes(axes, len(sizes))
        return xp.array([1 if axis in ones else size for axis, size in enumerate(sizes)])


class Reduction(OpDef, abstract=True):
    inputs = "input:T reduction_indices:Tidx!"
    attrs: ClassVar[dict[str, Any]] = {"keep_dims": False}
    accepts = dtypes.NUMBERS
    # Whether the result over most of the elements is like that over all.
    is_statistic: ClassVar[bool] = False

    def reduce(self, xp: ModuleType, x: Any, axes: tuple[int, ...]) -> Any:
        """Reduce an array."""
        raise NotImplementedError

    def infer(self, op: Operation) -> Shapes:
        sizes, keep = ranked(op.inputs[0]), op.attrs.get("keep_dims")
        if keep and constant_value(op.inputs[1]) is None:
            return [(None,) * len(sizes)]
        axes = reduced_axes(op)
        return [tuple(1 if i in axes else n for i, n in enumerate(sizes) if keep or i not in axes)]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return self.reduce(xp, arrays[0], reduced_axes(op)).reshape(op.outputs[0].sizes)

    def channels(self, op: Operation, flow: Flow) -> None:
        if not layout_is_known(op):
            return super().channels(op, flow)
        x, y, axes = op.inputs[0], op.outputs[0], reduced_axes(op)
        y_axis = 0
        for axis in range(len(ranked(x))):
            if axis not in axes:
                flow.tie_axes(x, axis, y, y_axis)
            else:
                (flow.mix if self.is_statistic else flow.pin)(x, axis)
            y_axis += axis not in axes or bool(op.attrs.get("keep_dims"))
        return None

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.reduce(self.type, outputs[0], inputs[0], reduced_axes(op))


def _with_axes(op: Operation, reduced: Tensor) -> Tensor:
    """Give a tensor in the shape of the op's output the axes that the op dropped."""
    if op.attrs["keep_dims"]:
        return reduced
    return shaping.reshape(reduced, ReducedShape.apply(shaping.shape(op.inputs[0]), op.inputs[1]))


def _sum_within(op: Operation, x: Tensor) -> Tensor:
    return reduce_sum(x, op.inputs[1], keepdims=True)


class Sum(Reduction):
    is_statistic = True

    def reduce(self, xp: ModuleType, x: Any, axes: tuple[int, ...]) -> Any:
        # In double precision, or a long sum along a leading axis would drift.
        return x.sum(axes, "float64" if x.dtype.kind == "f" else x.dtype)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [shaping.broadcast_to(_with_axes(op, grads[0]), shaping.shape(op.inputs[0]))]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        x, y = op.inputs[0], op.outputs[0]
        if shapes.count(x.sizes) == shapes.count(y.sizes):
            return [shaping.reshape(x, y.sizes, op.name)]
        return None

    def image_wise(self, op: Operation) -> list[Tensor]:
        axes, sizes = sorted(reduced_axes(op)), known_sizes(op.inputs[0])
        is_over_pixels = len(sizes) == 4 and sizes[1:3] != (1, 1) and axes in ([1, 2], [0, 1, 2])
        return [op.inputs[0], *op.outputs[: 0 not in axes]] if is_over_pixels else []


class Mean(Sum):
    def reduce(self, xp: ModuleType, x: Any, axes: tuple[int, ...]) -> Any:
        total = x.sum(axes, "float64" if x.dtype.kind == "f" else "int64")
        count = x.size // max(total.size, 1)
        return total / count if x.dtype.kind == "f" else xp.sign(total) * (abs(total) // count)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        x, y = op.inputs[0], op.outputs[0]
        sizes = tuple(ranked(x)[axis] for axis in reduced_axes(op)) if layout_is_known(op) else None
        if count := shapes.count(sizes):
            return super().gradient(op, grads[0] / count)
        n_x, n_y = (shaping.size(tensor, out_type=dtypes.int64) for tensor in (x, y))
        return super().gradient(
            op, grads[0] / logic.cast(n_x // arithmetic.maximum(n_y, 1), x.dtype)
        )


class Prod(Reduction):
    def reduce(self, xp: ModuleType, x: Any, axes: tuple[int, ...]) -> Any:
        return x.prod(axes, x.dtype)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        # The product of the other factors. Zeros cannot be divided out, so they are counted; a
        # single one stays in as a factor, for the sake of second derivatives. The whole product
        # may leave float32 where that of the others does not.
        x = logic.cast(op.inputs[0], dtypes.float64)
        is_zero = logic.equal(x, 0)
        nonzero, zeros = logic.where_v2(is_zero, 1, x), logic.where_v2(is_zero, x, 0)
        flags = logic.cast(is_zero, x.dtype)
        n_other_zeros = _sum_within(op, flags) - flags
        lone_zero = logic.where_v2(logic.equal(n_other_zeros, 1), _sum_within(op, zeros) - zeros, 0)
        others = reduce_prod(nonzero, op.inputs[1], keepdims=True) / nonzero
        others *= logic.where_v2(logic.equal(n_other_zeros, 0), 1, lone_zero)
        return [_with_axes(op, grads[0]) * logic.cast(others, grads[0].dtype)]


class Max(Reduction):
    is_statistic = True

    def reduce(self, xp: ModuleType, x: Any, axes: tuple[int, ...]) -> Any:
        least = -xp.inf if x.dtype.kind == "f" else xp.iinfo(x.dtype).min
        return x.max(axes) if x.size else xp.full_like(x.sum(axes), least, x.dtype)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        # Equal extremes share the gradient.
        x = op.inputs[0]
        chosen = logic.cast(logic.equal(x, _with_axes(op, op.outputs[0])), x.dtype)
        return [chosen * (_with_axes(op, grads[0]) / _sum_within(op, chosen))]


class Min(Max):
    def reduce(self, xp: ModuleType, x: Any, axes: tuple[int, ...]) -> Any:
        greatest = xp.inf if x.dtype.kind == "f" else xp.iinfo(x.dtype).max
        return x.min(axes) if x.size else xp.full_like(x.sum(axes), greatest, x.dtype)


class All(Reduction):
    inputs = "input:bool reduction_indices:Tidx!"

    def reduce(self, xp: ModuleType, x: Any, axes: tuple[int, ...]) -> Any:
        return x.all(axes)


class AnyTrue(All, type_name="Any"):
    def reduce(self, xp: ModuleType, x: Any, axes: tuple[int, ...]) -> Any:
        return x.any(axes)


def _reduce(
    kind: type[Reduction], x: Any, axis: Any, keepdims: bool | None, name: str | None
) -> Tensor:
    with name_scope(name, kind.type, [x, axis]) as scope:
        x = convert_to_tensor(x, name="input")
        if axis is None:
            axis = sources.arange(shaping.rank(x)) if x.sizes is None else list(range(len(x.sizes)))
        return kind.apply(x, axis, name=scope, keep_dims=bool(keepdims))


def reduce_sum(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """Add up the elements along axes, or all of them.

    Parameters
    ----------
    input_tensor : Tensor
    axis, reduction_indices : int or list of int, optional
        Under either name. The default is all axes.
    keepdims, keep_dims : bool
        Whether the axes stay, with size 1.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.reduce_sum([[1, 2], [3, 4]], axis=0))
    array([4, 6], dtype=int32)
    """
    axis = either_name("axis", axis, "reduction_indices", reduction_indices)
    return _reduce(Sum, input_tensor, axis, keepdims or keep_dims, name)


def reduce_mean(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """Average the elements along axes, or all of them.

    Parameters
    ----------
    input_tensor : Tensor
    axis, reduction_indices : int or list of int, optional
        Under either name. The default is all axes.
    keepdims, keep_dims : bool
        Whether the axes stay, with size 1.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.reduce_mean([[1.0, 2.0], [3.0, 4.0]], axis=0))
    array([2., 3.], dtype=float32)
    """
    axis = either_name("axis", axis, "reduction_indices", reduction_indices)
    return _reduce(Mean, input_tensor, axis, keepdims or keep_dims, name)


def reduce_prod(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """Multiply the elements along axes, or all of them.

    Parameters
    ----------
    input_tensor : Tensor
    axis, reduction_indices : int or list of int, optional
        Under either name. The default is all axes.
    keepdims, keep_dims : bool
        Whether the axes stay, with size 1.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.reduce_prod([[1, 2], [3, 4]], axis=0))
    array([3, 8], dtype=int32)
    """
    axis = either_name("axis", axis, "reduction_indices", reduction_indices)
    return _reduce(Prod, input_tensor, axis, keepdims or keep_dims, name)


def reduce_max(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """Return the greatest element along axes, or NaN if there is one.

    Parameters
    ----------
    input_tensor : Tensor
    axis, reduction_indices : int or list of int, optional
        Under either name. The default is all axes.
    keepdims, keep_dims : bool
        Whether the axes stay, with size 1.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.reduce_max([[1, 2], [3, 4]], axis=0))
    array([3, 4], dtype=int32)
    """
    axis = either_name("axis", axis, "reduction_indices", reduction_indices)
    return _reduce(Max, input_tensor, axis, keepdims or keep_dims, name)


def reduce_min(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """Return the least element along axes, or NaN if there is one.

    Parameters
    ----------
    input_tensor : Tensor
    axis, reduction_indices : int or list of int, optional
        Under either name. The default is all axes.
    keepdims, keep_dims : bool
        Whether the axes stay, with size 1.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.reduce_min([[1, 2], [3, 4]], axis=0))
    array([1, 2], dtype=int32)
    """
    axis = either_name("axis", axis, "reduction_indices", reduction_indices)
    return _reduce(Min, input_tensor, axis, keepdims or keep_dims, name)


def reduce_all(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """Tell whether every element along axes is true.

    Parameters
    ----------
    input_tensor : Tensor
    axis, reduction_indices : int or list of int, optional
        Under either name. The default is all axes.
    keepdims, keep_dims : bool
        Whether the axes stay, with size 1.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.reduce_all([[True, False], [True, True]], axis=1))
    array([False,  True])
    """
    axis = either_name("axis", axis, "reduction_indices", reduction_indices)
    return _reduce(All, input_tensor, axis, keepdims or keep_dims, name)


def reduce_any(
    input_tensor: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    name: str | None = None,
    reduction_indices: Any = None,
    keep_dims: bool | None = None,
) -> Tensor:
    """Tell whether some element along axes is true.

    Parameters
    ----------
    input_tensor : Tensor
    axis, reduction_indices : int or list of int, optional
        Under either name. The default is all axes.
    keepdims, keep_dims : bool
        Whether the axes stay, with size 1.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.reduce_any([[True, False], [True, True]], axis=1))
    array([ True,  True])
    """
    axis = either_name("axis", axis, "reduction_indices", reduction_indices)
    return _reduce(AnyTrue, input_tensor, axis, keepdims or keep_dims, name)


class ArgMax(Reduction):
    inputs = "input:T dimension:Tidx!"
    attrs = {"output_type": dtypes.int64}
    method = "argmax"

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        ranked(op.inputs[1], 0)
        if not op.attrs["output_type"].is_integer:
            raise TypeError("output_type must be an integer type")
        return [op.attrs["output_type"]]

    def infer(self, op: Operation) -> Shapes:
        (axis,) = reduced_axes(op)
        size, dtype = ranked(op.inputs[0])[axis], op.attrs["output_type"]
        if size == 0:
            raise ValueError(f"axis {axis} is empty, so no index can be chosen")
        if (size or 0) - 1 > dtype.max:
            raise ValueError(f"an index among {size:,} does not fit in {dtype.name}")
        return super().infer(op)

    def reduce(self, xp: ModuleType, x: Any, axes: tuple[int, ...]) -> Any:
        return getattr(x, self.method)(axes[0])


class ArgMin(ArgMax):
    method = "argmin"


def argmax(
    input: Any,
    axis: Any = None,
    name: str | None = None,
    dimension: Any = None,
    output_type: Any = dtypes.int64,
) -> Tensor:
    """Return the index of the first greatest element along an axis, by default the first.

    Parameters
    ----------
    input : Tensor
    axis, dimension : int, optional
        Under either name.
    output_type : DType
        An integer type.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.argmax([[1, 9, 5], [7, 2, 7]], axis=1))
    array([1, 0])
    """
    axis = either_name("axis", axis, "dimension", dimension, default=0)
    return ArgMax.apply(input, axis, name=name, output_type=dtypes.as_dtype(output_type))


def argmin(
    input: Any,
    axis: Any = None,
    name: str | None = None,
    dimension: Any = None,
    output_type: Any = dtypes.int64,
) -> Tensor:
    """Return the index of the first least element along an axis, by default the first.

    Parameters
    ----------
    input : Tensor
    axis, dimension : int, optional
        Under either name.
    output_type : DType
        An integer type.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.argmin([[1, 9, 5], [7, 2, 7]], axis=1))
    array([0, 1])
    """
    axis = either_name("axis", axis, "dimension", dimension, default=0)
    return ArgMin.apply(input, axis, name=name, output_type=dtypes.as_dtype(output_type))


class GlobalNorm(OpDef):
    """The Euclidean norm of many tensors together, as float64, with no overflow or underflow."""

    inputs = "values:any*"

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        if not all(tensor.dtype.is_floating for tensor in op.inputs):
            raise TypeError("a norm is taken of float32 and float64 tensors")
        return [dtypes.float64]

    def infer(self, op: Operation) -> Shapes:
        return [()]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        flat = xp.concatenate([xp.zeros(1), *(array.ravel() for array in arrays)])
        largest = xp.abs(flat).max()
        unit = xp.where(xp.isfinite(largest) & (largest > 0), largest, 1)
        return unit * xp.sqrt(xp.square(flat / unit).sum())

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        norm = op.outputs[0]
        return [
            logic.cast(grads[0] * arithmetic.div_no_nan(logic.cast(x, norm.dtype), norm), x.dtype)
            for x in op.inputs
        ]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.global_norm(outputs[0], inputs)
