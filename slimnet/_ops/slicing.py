"""Taking some of a tensor's elements, by ranges or by index."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from slimnet._base import dtypes, shapes
from slimnet._base.dtypes import DType
from slimnet._base.kernels import Kernels
from slimnet._base.shapes import Sizes
from slimnet._graph.channel_flow import Cut, Flow
from slimnet._graph.layer_form import LayerForm
from slimnet._graph.op_def import (
    Gradients,
    OpDef,
    Shapes,
    constant_value,
    contains_operand,
    convert_to_tensor,
    ranked,
    static,
    static_vector,
)
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import (
    arithmetic,
    indexed_rows,
    indexed_slices,
    joining,
    logic,
    picking,
    shaping,
    sources,
)
from slimnet._ops.families import known_sizes, layout_is_known

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
# Stands in an index for a bound that only the run will tell.
OPEN_BOUND: Any = object()
# Bounds are int32, and an index ends one past itself.
_HIGHEST_BOUND = dtypes.int32.max - 1


def _strided_index(attrs: dict[str, Any], bounds: Sequence[Tensor], rank: int) -> list[Any]:
    """Return an int, a slice or None for each axis, as NumPy would take them, with no ellipsis."""
    vectors = [[OPEN_BOUND if n is None else n for n in static_vector(bound)] for bound in bounds]
    if len({len(vector) for vector in vectors}) > 1:
        raise ValueError("begin, end and strides must have one length")
    index: list[Any] = []
    for bit, (begin, end, stride) in enumerate(zip(*vectors, strict=True)):
        no_begin, no_end, ellipsis, new_axis, shrink = (attrs[mask] >> bit & 1 for mask in _MASKS)
        if ellipsis or new_axis or shrink:
            index.append(... if ellipsis else None if new_axis else begin)
        else:
            index.append(slice(None if no_begin else begin, None if no_end else end, stride))
    n_given = sum(item is not None and item is not ... for item in index)
    if n_given > rank or index.count(...) > 1:
        raise ValueError(f"there are {n_given} indices for {rank} axes, or several ellipses")
    at = index.index(...) if ... in index else len(index)
    return [*index[:at], *[slice(None)] * (rank - n_given), *index[at + 1 :]]


def _indexed_sizes(sizes: Sizes, index: list[Any]) -> Sizes:
    remaining = iter(sizes)
    result: list[int | None] = []
    for item in index:
        size = 1 if item is None else next(remaining)
        if item is None:
            result.append(1)
        elif isinstance(item, slice):
            unknown = size is None or OPEN_BOUND in (item.start, item.stop, item.step)
            result.append(None if unknown else len(range(size or 0)[item]))
        elif item is not OPEN_BOUND and size is not None and not -size <= item < size:
            raise ValueError(f"index {item} is out of range for a size of {size}")
    return tuple(result)


class Slicing(OpDef, abstract=True):
    """An op that NumPy's basic indexing can do."""

    accepts = dtypes.ALL
    moves_values = True

    def index(self, op: Operation) -> list[Any]:
        """Return an int or a slice for each axis of the input, and None for each new axis."""
        raise NotImplementedError

    def infer(self, op: Operation) -> Shapes:
        return [_indexed_sizes(ranked(op.inputs[0]), self.index(op))]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return arrays[0][(*self.index(op), ...)]

    def _axes(self, op: Operation) -> list[tuple[int, int, int]]:
        """Return (place in the index, input axis, output axis) for each entry of the index."""
        axes, x_axis, y_axis = [], 0, 0
        for place, item in enumerate(self.index(op)):
            axes.append((place, x_axis, y_axis))
            x_axis += item is not None
            y_axis += item is None or isinstance(item, slice)
        return axes

    def channels(self, op: Operation, flow: Flow) -> None:
        x, y, is_known = op.inputs[0], op.outputs[0], layout_is_known(op)
        if x.sizes is None or y.sizes is None:
            return super().channels(op, flow)
        index = self.index(op)
        for place, x_axis, y_axis in self._axes(op):
            if not is_known and isinstance(index[place], slice):
                # Bounds that only a run will tell cannot be mended, but whole axes need no mending.
                if index[place] in (slice(None), slice(None, None, 1), slice(0, None)):
                    flow.tie_axes(x, x_axis, y, y_axis)
                else:
                    flow.pin(x, x_axis)
                    flow.pin(y, y_axis)
            elif isinstance(index[place], slice):
                flow.tie(flow.elements(x, x_axis)[index[place]], flow.elements(y, y_axis))
            elif index[place] is not None:
                flow.pin(x, x_axis)
        return None

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        x = op.inputs[0]
        if not layout_is_known(op) or cut.sizes(x) == x.sizes:
            return None
        index, source = self.index(op), inputs[0]
        for place, axis, _ in self._axes(op):
            kept = cut.kept(x, axis) if isinstance(index[place], slice) else None
            if kept is None:
                continue
            chosen = (np.cumsum(kept) - 1)[index[place]][kept[index[place]]]
            if len(chosen) and np.all(np.diff(chosen) == 1):
                index[place] = slice(int(chosen[0]), int(chosen[-1]) + 1)
            else:
                source, index[place] = gather(source, chosen, axis=axis), slice(None)
        return [getitem(source, tuple(index), op.name + "/")]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        x, y = op.inputs[0], op.outputs[0]
        reverses = any(isinstance(item, slice) and (item.step or 1) < 0 for item in self.index(op))
        if shapes.count(x.sizes) == shapes.count(y.sizes) and not reverses:
            return [shaping.reshape(x, y.sizes, op.name)]
        return None

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.copy(outputs[0], self.compute(np, op, *inputs))


class StridedSlice(Slicing):
    inputs = "input:T begin:TIndex! end:TIndex! strides:TIndex!"
    attrs = dict.fromkeys(_MASKS, 0)

    def implied_attrs(self, op: Operation) -> dict[str, Any]:
        return {"T": op.outputs[0].dtype, "Index": op.inputs[1].dtype}

    def index(self, op: Operation) -> list[Any]:
        return _strided_index(op.attrs, op.inputs[1:], len(ranked(op.inputs[0])))

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        sizes = shaping.shape(op.inputs[0], out_type=op.inputs[1].dtype)
        return [StridedSliceGrad.apply(sizes, *op.inputs[1:], grads[0], **op.attrs)]


class StridedSliceGrad(OpDef):
    inputs = "shape:TIndex! begin:TIndex! end:TIndex! strides:TIndex! dy:T"
    attrs = StridedSlice.attrs
    implied_attrs = StridedSlice.implied_attrs

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[4].dtype]

    def _index(self, op: Operation, rank: int) -> list[Any]:
        return _strided_index(op.attrs, op.inputs[1:4], rank)

    def infer(self, op: Operation) -> Shapes:
        sizes = sources.sizes_from(op.inputs[0]) or ()
        shapes.merge(op.inputs[4].sizes, _indexed_sizes(sizes, self._index(op, len(sizes))))
        return [sizes]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        whole = xp.zeros(op.outputs[0].sizes, arrays[4].dtype)
        whole[tuple(self._index(op, whole.ndim))] = arrays[4]
        return whole

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [None] * 4 + [StridedSlice.apply(grads[0], *op.inputs[1:4], **op.attrs)]

    def static_index(self, op: Operation) -> list[Any] | None:
        """Return the index, with ``slice(None)`` for a whole axis, unless it is not known."""
        sizes = op.outputs[0].sizes
        if sizes is None or any(constant_value(x) is None for x in op.inputs[1:4]):
            return None
        whole, remaining = (slice(None, None, 1), slice(0, None, 1)), iter(sizes)
        index = [slice(None) if item in whole else item for item in self._index(op, len(sizes))]
        is_open = [next(remaining) is None and x != slice(None) for x in index if x is not None]
        return None if any(is_open) else index

    def channels(self, op: Operation, flow: Flow) -> None:
        part, y, index = op.inputs[4], op.outputs[0], self.static_index(op)
        if index is None or part.sizes is None:
            return super().channels(op, flow)
        y_axis = axis = 0
        for item in index:
            if item == slice(None):
                flow.tie_axes(part, axis, y, y_axis)
            elif item is not None:
                flow.pin(y, y_axis)
                if isinstance(item, slice):
                    flow.pin(part, axis)
            y_axis += item is not None
            axis += item is None or isinstance(item, slice)
        return None

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        return sources.with_sizes_cut(op, inputs, cut, 0)

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        whole = outputs[0]
        part = whole[(*self._index(op, whole.ndim), ...)]
        return [
            kernels.copy(whole, kernels.xp.zeros((), whole.dtype)),
            kernels.copy(part, inputs[4]),
        ]


def strided_slice(
    input_: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    name: str | None = None,
    *,
    var: Any = None,
) -> Tensor:
    """Take a range along each axis. Indexing a tensor, as in ``x[1:, ::2]``, builds this op.

    Parameters
    ----------
    input_ : Tensor
    begin, end, strides : list of int or Tensor
        One entry for each item of the index. The default strides are 1.
    begin_mask, end_mask : int
        Bit `i` leaves that bound of item `i` open.
    ellipsis_mask, new_axis_mask, shrink_axis_mask : int
        Bit `i` makes item `i` an ellipsis, a new axis, or the single index ``begin[i]``.
    name : str, optional
    var
        Ignored: a slice cannot be assigned to.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.strided_slice([0, 1, 2, 3, 4], [1], [5], [2]))
    array([1, 3], dtype=int32)
    """
    masks = (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    with name_scope(name, "StridedSlice", [input_]) as scope:
        strides = sources.ones_like(begin) if strides is None else strides
        attrs: dict[str, Any] = dict(zip(_MASKS, masks, strict=True))
        return StridedSlice.apply(input_, begin, end, strides, name=scope, **attrs)


def _bound(value: Any, default: int) -> Any:
    if isinstance(value, Operand) and value.dtype.is_integer and not value.shape.sizes:
        if value.dtype.max > _HIGHEST_BOUND + 1:
            # A cast alone would wrap a bound that is far out of range into the range.
            lowest = max(value.dtype.min, dtypes.int32.min)
            value = arithmetic.clip_by_value(value, lowest, _HIGHEST_BOUND)
        return logic.cast(value, dtypes.int32)
    if value is None:
        return default
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        raise TypeError(
            f"an index is an integer, an array of them, a slice, `...` or None, not {value!r:.80}"
        )
    return min(max(int(value), dtypes.int32.min), _HIGHEST_BOUND)


def getitem(x: Any, key: Any, name: str = "strided_slice") -> Tensor:
    """Index a tensor as NumPy's basic indexing does."""
    begin, end, strides, masks = [], [], [], [0] * len(_MASKS)
    with name_scope(name, values=[x]) as scope:
        for bit, item in enumerate(key if isinstance(key, tuple) else (key,)):
            is_slice, is_marker = isinstance(item, slice), item is ... or item is None
            begin.append(_bound(item.start if is_slice else None if is_marker else item, 0))
            end.append(_bound(item.stop, 0) if is_slice else begin[-1] + 1)
            strides.append(_bound(item.step, 1) if is_slice else 1)
            flags = (
                is_slice and item.start is None,
                is_slice and item.stop is None,
                item is ...,
                item is None,
                not (is_slice or is_marker),
            )
            masks = [mask | flag << bit for mask, flag in zip(masks, flags, strict=True)]
        attrs: dict[str, Any] = dict(zip(_MASKS, masks, strict=True))
        return StridedSlice.apply(x, begin, end, strides, name=scope, **attrs)


def reverse(tensor: Any, axis: Any, name: str | None = None) -> Tensor:
    """Reverse the order of the elements along some axes.

    Parameters
    ----------
    tensor : Tensor
    axis : list of int
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.reverse([[1, 2], [3, 4]], [1]))
    array([[2, 1],
           [4, 3]], dtype=int32)
    """
    x = convert_to_tensor(tensor)
    if x.sizes is None or contains_operand(axis):
        raise ValueError(f"reverse needs constant axes, and the rank of {x.name} must be known")
    axes = [shapes.positive_axis(index, len(x.sizes)) for index in np.ravel(axis).tolist()]
    if len(set(axes)) < len(axes):
        raise ValueError(f"reverse: the axes {axis} name one axis twice")
    steps = (slice(None, None, -1 if index in axes else 1) for index in range(len(x.sizes)))
    return getitem(x, tuple(steps), name or "ReverseV2")


class Slice(Slicing):
    inputs = "input:T begin:TIndex! size:TIndex!"
    implied_attrs = StridedSlice.implied_attrs

    def index(self, op: Operation) -> list[Any]:
        begins, lengths = static_vector(op.inputs[1]), static_vector(op.inputs[2])
        index = []
        for size, begin, length in zip(
            ranked(op.inputs[0], len(begins)), begins, lengths, strict=True
        ):
            if begin is None or length is None:
                index.append(slice(OPEN_BOUND))
                continue
            if begin < 0 or length < -1 or (size is not None and begin + max(length, 0) > size):
                raise ValueError(f"{length} elements from {begin} on do not fit in {size}")
            index.append(slice(begin, None if length == -1 else begin + length))
        return index

    def infer(self, op: Operation) -> Shapes:
        asked = tuple(None if n == -1 else n for n in static_vector(op.inputs[2]))
        return [
            shapes.merge(asked, _indexed_sizes(ranked(op.inputs[0], len(asked)), self.index(op)))
        ]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        x, begin, _ = op.inputs
        whole, part = (shaping.shape(tensor, out_type=begin.dtype) for tensor in (x, op.outputs[0]))
        return [joining.pad(grads[0], joining.stack([begin, whole - part - begin], 1))]


def slice_by_size(input_: Any, begin: Any, size: Any, name: str | None = None) -> Tensor:
    """Take `size` elements from `begin` on, along each axis; -1 takes the rest.

    Parameters
    ----------
    input_ : Tensor
    begin, size : list of int or Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.slice([[1, 2], [3, 4]], [1, 0], [1, -1]))
    array([[3, 4]], dtype=int32)
    """
    return Slice.apply(input_, begin, size, name=name)


class GatherV2(OpDef):
    inputs = "params:Tparams indices:Tindices axis:Taxis!"
    attrs = {"batch_dims": 0}
    accepts = dtypes.ALL
    checks = True

    def _axis(self, op: Operation) -> int:
        return shapes.positive_axis(static(op.inputs[2]), len(ranked(op.inputs[0])))

    def infer(self, op: Operation) -> Shapes:
        if op.attrs["batch_dims"]:
            raise ValueError("batch_dims is not supported")
        sizes, axis = ranked(op.inputs[0]), self._axis(op)
        return [sizes[:axis] + ranked(op.inputs[1]) + sizes[axis + 1 :]]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        indexed_rows.check_indices(arrays[1], arrays[0].shape[self._axis(op)])
        return arrays[0].take(arrays[1], self._axis(op))

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        (x, indices, axis), sizes = op.inputs, shaping.shape(op.inputs[0])
        # As in TensorFlow, the first axis under a negative number has a plain gradient.
        if x.sizes is None or constant_value(axis) is None or static(axis) != 0:
            return [GatherGrad.apply(grads[0], indices, axis, sizes)]
        return [
            indexed_slices.from_rows(*indexed_slices.flattened(grads[0], indices, sizes), sizes)
        ]

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        table, indices, _ = op.inputs
        if table.op.type != "ConcatV2" or self._axis(op):
            return None
        *parts, axis = table.op.inputs
        is_by_rows = shapes.positive_axis(static(axis), len(known_sizes(table))) == 0
        if not is_by_rows or math.prod(known_sizes(indices)) >= known_sizes(table)[0]:
            return None
        return [indexed_rows.GatherFromParts.apply(indices, *parts, name=op.name)]

    def layer_forms(self, op: Operation) -> Sequence[LayerForm]:
        table, axis = op.inputs[0], constant_value(op.inputs[2])
        is_table = table.shape.rank == 2 and table.dtype.is_floating and axis in (0, -2)
        return [LayerForm("embedding", 1, 0, reads=None, writes=1)] * is_table

    def _fixed_vector(self, op: Operation) -> Any:
        """Return the indices if they are a constant vector that fits an axis of known size."""
        indices, size = constant_value(op.inputs[1]), ranked(op.inputs[0])[self._axis(op)]
        fits = indices is not None and size and np.all((indices >= 0) & (indices < size))
        return indices if fits and len(ranked(op.inputs[1])) == 1 else None

    def channels(self, op: Operation, flow: Flow) -> None:
        if not layout_is_known(op):
            return super().channels(op, flow)
        (x, indices, _), y, axis = op.inputs, op.outputs[0], self._axis(op)
        n_new = len(ranked(indices))
        for other in range(len(ranked(x))):
            if other != axis:
                flow.tie_axes(x, other, y, other + (n_new - 1) * (other > axis))
        flow.pin(indices)
        if self._fixed_vector(op) is not None:
            return flow.tie(flow.elements(x, axis)[self._fixed_vector(op)], flow.elements(y, axis))
        flow.pin(x, axis)
        for new in range(axis, axis + n_new):
            flow.pin(y, new)
        return None

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        kept = cut.kept(op.inputs[0], self._axis(op)) if layout_is_known(op) else None
        if kept is None:
            return None
        indices = self._fixed_vector(op)
        moved = (np.cumsum(kept) - 1)[indices[kept[indices]]]
        return [gather(inputs[0], moved, name=op.name + "/", axis=inputs[2])]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return kernels.gather(outputs[0], inputs[0], inputs[1], self._axis(op))


class GatherGrad(OpDef):
    """Adds each gathered slice's gradient back to where it came from."""

    inputs = "grad:T indices:Tindices axis:Taxis! shape:Tshape!"
    accepts = dtypes.NUMBERS

    def _axis(self, op: Operation, rank: int) -> int:
        return shapes.positive_axis(static(op.inputs[2]), rank)

    def infer(self, op: Operation) -> Shapes:
        sizes = sources.sizes_from(op.inputs[3]) or ()
        if op.inputs[1].sizes is not None and constant_value(op.inputs[2]) is not None:
            axis = self._axis(op, len(sizes))
            shapes.merge(op.inputs[0].sizes, sizes[:axis] + op.inputs[1].sizes + sizes[axis + 1 :])
        return [sizes]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        sizes = known_sizes(op.outputs[0])
        # CuPy cannot scatter int64, and unsigned sums wrap around to the same bits.
        wide = "float64" if arrays[0].dtype.kind == "f" else "uint64"
        axis = self._axis(op, len(sizes))
        indexed_rows.check_indices(arrays[1], sizes[axis])
        total = xp.zeros(sizes, wide)
        xp.add.at(total, (slice(None),) * axis + (arrays[1],), arrays[0].astype(wide))
        return total.astype(arrays[0].dtype)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [gather(grads[0], op.inputs[1], axis=op.inputs[2])]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        (out,), (grad, indices, *_) = outputs, inputs
        return kernels.gather_gradient(out, grad, indices, self._axis(op, out.ndim))


def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    name: str | None = None,
    axis: Any = None,
    batch_dims: int = 0,
) -> Tensor:
    """Take the slices at `indices` along an axis, by default the first.

    Parameters
    ----------
    params : Tensor
    indices : Tensor
        Integers of any shape, which takes the place of the axis. None may be negative.
    validate_indices
        A hint that is ignored: an index out of range always fails the run.
    axis : int, optional
    batch_dims : int
        So many leading axes of both belong to the batch: each example has its own indices, and the
        default axis is the next.
    name : str, optional

    Returns
    -------
    Tensor
        Along axis 0, the gradient by `params` is `IndexedSlices`.

    Examples
    --------
    >>> sn.Session().run(sn.gather([10, 20, 30], [2, 0, 2]))
    array([30, 10, 30], dtype=int32)
    """
    if batch_dims:
        return picking.gather_by_example(params, indices, axis, batch_dims, name)
    return GatherV2.apply(params, indices, 0 if axis is None else axis, name=name)


def take(x: Tensor, indices: Any, axis: int) -> Tensor:
    """Gather from a tensor that is no table, so that its gradient is a plain one."""
    return gather(x, indices, axis=axis or -(x.shape.rank or 0))


class OneHot(OpDef):
    inputs = "indices:TI depth:int32! on_value:T off_value:T"
    attrs = {"axis": -1}
    accepts = dtypes.NUMBERS | {dtypes.bool_}

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[2].dtype]

    def infer(self, op: Operation) -> Shapes:
        for scalar in op.inputs[1:]:
            ranked(scalar, 0)
        sizes, depth = ranked(op.inputs[0]), constant_value(op.inputs[1])
        axis = shapes.positive_axis(op.attrs["axis"], len(sizes) + 1)
        return [shapes.as_sizes([*sizes[:axis], depth, *sizes[axis:]])]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        hot = arrays[0][..., None] == xp.arange(static(op.inputs[1]))
        return xp.moveaxis(xp.where(hot, arrays[2], arrays[3]), -1, op.attrs["axis"])

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        (indices, depth, on, off), rank = op.inputs, len(ranked(op.outputs[0]))
        axis = op.attrs["axis"] % rank
        classes = np.arange(static(depth), dtype=np.int64).reshape(-1, *[1] * (rank - 1 - axis))
        hot = logic.equal(shaping.expand_dims(logic.cast(indices, "int64"), axis), classes)
        return [logic.where_v2(hot, on, off, op.name)]

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        hot = self.apply(*op.inputs[:2], True, False, **op.attrs)
        parts = logic.where_v2(hot, grads[0], 0), logic.where_v2(hot, 0, grads[0])
        return [None, None, *(shaping.sum_to_shape_of(part, op.inputs[2]) for part in parts)]


def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Tensor:
    """Turn each index into a vector with one element on. An index out of range has none on.

    Parameters
    ----------
    indices : Tensor
    depth : int
        The length of the vectors.
    on_value, off_value : scalar, optional
        The defaults are 1 and 0.
    axis : int, optional
        Where the new axis stands. The default is last.
    dtype : DType, optional
        The default is the type of the values, or float32.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.one_hot([2, -1], 3))
    array([[0., 0., 1.],
           [0., 0., 0.]], dtype=float32)
    """
    with name_scope(name, "one_hot", [indices, depth, on_value, off_value]) as scope:
        given = [value for value in (on_value, off_value) if value is not None]
        if dtype is None:
            typed = sorted(given, key=lambda x: (contains_operand(x), not dtypes.is_python_int(x)))
            dtype = convert_to_tensor(typed[-1]).dtype if typed else dtypes.float32
        on = convert_to_tensor(1 if on_value is None else on_value, dtype, "on_value")
        off = convert_to_tensor(0 if off_value is None else off_value, dtype, "off_value")
        return OneHot.apply(indices, depth, on, off, name=scope, axis=-1 if axis is None else axis)
