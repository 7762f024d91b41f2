"""Putting tensors side by side, taking them apart, and repeating or padding them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise
from types import ModuleType
from typing import Any

import numpy as np

from slimnet._base import dtypes, shapes
from slimnet._base.dtypes import DType
from slimnet._base.kernels import Kernels
from slimnet._base.limits import MAX_PARTS
from slimnet._base.shapes import Sizes
from slimnet._graph.channel_flow import Cut, Flow
from slimnet._graph.op_def import (
    REQUIRED,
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
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import indexed_slices, reductions, shaping, slicing, sources
from slimnet._ops.families import (
    known_sizes,
    layout_is_known,
    operator,
    tie_other_axes,
)


def _with_size(sizes: Sizes, axis: int, size: int | None) -> Sizes:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def _pieces(whole: Any, parts: Sequence[Tensor], axis: int) -> list[Any]:
    """Return the view of the array `whole` that each part occupies."""
    edges = accumulate((known_sizes(part)[axis] for part in parts), initial=0)
    return [whole[(slice(None),) * axis + (slice(*ends),)] for ends in pairwise(edges)]


def _tie_parts(flow: Flow, whole: Tensor, parts: Sequence[Tensor], axis: int) -> None:
    for part in parts:
        tie_other_axes(flow, part, whole, skip=[axis])
    if any(ranked(tensor)[axis] is None for tensor in (whole, *parts)):
        for tensor in (whole, *parts):
            flow.pin(tensor, axis)
    else:
        joined = np.concatenate([flow.elements(part, axis) for part in parts])
        flow.tie(joined, flow.elements(whole, axis))


def _count_parts(count: int) -> int:
    if not 0 <= count <= MAX_PARTS:
        raise ValueError(
            f"the number of parts is from 0 to the limit of {MAX_PARTS:,}, not {count}"
        )
    return count


class ConcatV2(OpDef):
    inputs = "values:T* axis:Tidx!"
    accepts = dtypes.ALL
    moves_values = passes_rows = True

    def _axis(self, op: Operation) -> int:
        return shapes.positive_axis(static(op.inputs[-1]), len(ranked(op.outputs[0])))

    def infer(self, op: Operation) -> Shapes:
        if len(op.inputs) < 2:
            raise ValueError("there is nothing to concatenate")
        known = [x.sizes for x in op.inputs[:-1] if x.sizes is not None]
        if not known or constant_value(op.inputs[-1]) is None:
            return [(None,) * len(known[0]) if known else None]
        rank = len(known[0])
        axis = shapes.positive_axis(static(op.inputs[-1]), rank)
        parts = [ranked(x, rank) for x in op.inputs[:-1]]
        lengths: list[Any] = [sizes[axis] for sizes in parts]
        common: Any = None
        for sizes in parts:
            common = shapes.merge(common, _with_size(sizes, axis, None))
        return [_with_size(common, axis, None if None in lengths else sum(lengths))]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.concatenate(arrays[:-1], self._axis(op))

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        (*parts, axis), (grad,) = op.inputs, grads
        each_shape = [shaping.shape(x) for x in parts]
        lengths = [sizes[axis] for sizes in each_shape]
        if not (isinstance(grad, indexed_slices.IndexedSlices) and layout_is_known(op)):
            return split(grad, stack(lengths), axis)
        if self._axis(op) == 0:
            return list(map(grad._between, accumulate(lengths[:-1], initial=0), each_shape))
        columns = split(grad._values, stack(lengths), axis)
        return [
            indexed_slices.from_rows(values, grad._indices, sizes, grad._is_padded)
            for values, sizes in zip(columns, each_shape, strict=True)
        ]

    def channels(self, op: Operation, flow: Flow) -> None:
        if not layout_is_known(op):
            return super().channels(op, flow)
        return _tie_parts(flow, op.outputs[0], op.inputs[:-1], self._axis(op))

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        pieces = _pieces(outputs[0], op.inputs[:-1], self._axis(op))
        return list(map(kernels.copy, pieces, inputs))


def concat(values: Any, axis: Any, name: str = "concat") -> Tensor:
    """Join tensors along an axis that they have.

    Parameters
    ----------
    values : list of Tensor
        Of one shape but for `axis`.
    axis : int
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.concat([[1, 2], [3]], 0))
    array([1, 2, 3], dtype=int32)
    """
    parts = list(values) if isinstance(values, list | tuple) else [values]
    if len(parts) == 1:
        if isinstance(axis, list | tuple):
            raise TypeError(f"{name}: the tensors come first, and then the axis")
        return sources.identity(parts[0], name)
    return ConcatV2.apply(*parts, axis, name=name)


class SplitV(OpDef):
    inputs = "value:T size_splits:Tlen! split_dim:int32!"
    attrs = {"num_split": REQUIRED}
    accepts = dtypes.ALL
    # Which inputs are the tensor and the axis.
    value, split_dim = 0, 2

    def _axis(self, op: Operation) -> int:
        rank = len(ranked(op.inputs[self.value]))
        return shapes.positive_axis(static(op.inputs[self.split_dim]), rank)

    def _lengths(self, op: Operation, total: int | None) -> list[int | None]:
        lengths: list[Any] = static_vector(op.inputs[1])
        asked = shapes.describe(lengths)
        if len(lengths) != op.attrs["num_split"] or lengths.count(-1) > 1:
            raise ValueError(f"{asked} must be {op.attrs['num_split']} sizes, with one -1 at most")
        if total is None or None in lengths:
            lengths = [None if length == -1 else length for length in lengths]
        else:
            lengths = [total - sum(lengths) - 1 if length == -1 else length for length in lengths]
        if min(filter(None, lengths), default=0) < 0 or (
            total is not None and None not in lengths and sum(lengths) != total
        ):
            raise ValueError(f"parts of {asked} do not make up a size of {total}")
        return lengths

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        if op.attrs["num_split"] < 1:
            raise ValueError("there must be at least one part")
        return [op.inputs[self.value].dtype] * _count_parts(op.attrs["num_split"])

    def infer(self, op: Operation) -> Shapes:
        sizes, axis = ranked(op.inputs[self.value]), self._axis(op)
        return [_with_size(sizes, axis, length) for length in self._lengths(op, sizes[axis])]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return _pieces(arrays[self.value], op.outputs, self._axis(op))

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [None] * self.value + [
            concat(sources.or_zeros(op, grads), op.inputs[self.split_dim])
        ]

    def channels(self, op: Operation, flow: Flow) -> None:
        if not layout_is_known(op):
            return super().channels(op, flow)
        return _tie_parts(flow, op.inputs[self.value], op.outputs, self._axis(op))

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        if not layout_is_known(op) or cut.kept(op.inputs[self.value], self._axis(op)) is None:
            return None
        lengths = [cut.sizes(part)[self._axis(op)] for part in op.outputs]
        return split(inputs[self.value], lengths, self._axis(op), name=op.name + "/")

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        return list(map(kernels.copy, outputs, self.compute(np, op, *inputs)))


class Split(SplitV):
    inputs = "split_dim:int32! value:T"
    value, split_dim = 1, 0

    def _lengths(self, op: Operation, total: int | None) -> list[int | None]:
        count = op.attrs["num_split"]
        if total is not None and total % count:
            raise ValueError(f"a size of {total} cannot be split into {count} equal parts")
        return [None if total is None else total // count] * count


def split(
    value: Any, num_or_size_splits: Any, axis: Any = 0, num: int | None = None, name: str = "split"
) -> list[Tensor]:
    """Cut a tensor along an axis, into equal parts or into parts of given sizes.

    Parameters
    ----------
    value : Tensor
    num_or_size_splits : int or list of int
        The number of equal parts, or their sizes, of which one may be -1 for the rest.
    axis : int
    num : int, optional
        The number of parts, if the sizes are a tensor of unknown length.
    name : str, optional

    Returns
    -------
    list of Tensor

    Examples
    --------
    >>> sn.Session().run(sn.split([1, 2, 3], [1, -1]))
    [array([1], dtype=int32), array([2, 3], dtype=int32)]
    """
    if isinstance(num_or_size_splits, int | np.integer):
        return Split.create(axis, value, name=name, num_split=int(num_or_size_splits)).outputs[:]
    with name_scope(name, "split", [value]) as scope:
        lengths = convert_to_tensor(num_or_size_splits, name="size_splits")
        count = ranked(lengths, 1)[0] if num is None else num
        if count is None:
            raise ValueError(f"{name}: the number of parts is not known; give `num`")
        return SplitV.create(value, lengths, axis, name=scope, num_split=count).outputs[:]


def _tie_slices(flow: Flow, whole: Tensor, slices: Sequence[Tensor], axis: int) -> None:
    flow.pin(whole, axis)
    for part in slices:
        for part_axis in range(len(ranked(part))):
            flow.tie_axes(part, part_axis, whole, part_axis + (part_axis >= axis))


def _slices(whole: Any, axis: int) -> list[Any]:
    axis %= whole.ndim
    return [whole[(slice(None),) * axis + (index, ...)] for index in range(whole.shape[axis])]


def restacked(parts: list[Tensor], axis: int, name: str) -> Tensor | None:
    """Build the stack of all that an `Unpack` gives, in either order, as a transpose; or None."""
    source = parts[0].op
    if source.type != "Unpack" or parts not in (source.outputs, source.outputs[::-1]):
        return None
    whole = source.inputs[0]
    if whole.sizes is None:
        return None
    order = list(range(len(whole.sizes)))
    along = order[source.attrs["axis"]]
    if parts != source.outputs:
        whole = slicing.getitem(whole, (*[slice(None)] * along, slice(None, None, -1)), name)
    order.insert(axis % len(order), order.pop(along))
    return whole if order == sorted(order) else shaping.transpose(whole, order, name)


class Pack(OpDef):
    inputs = "values:T*"
    attrs = {"axis": 0}
    accepts = dtypes.ALL
    moves_values = True

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        if not op.inputs:
            raise ValueError("there is nothing to stack")
        return super().output_dtypes(op)

    def infer(self, op: Operation) -> Shapes:
        sizes = None
        for tensor in op.inputs:
            sizes = shapes.merge(sizes, tensor.sizes)
        if sizes is None:
            return [None]
        axis = shapes.positive_axis(op.attrs["axis"], len(sizes) + 1)
        return [(*sizes[:axis], len(op.inputs), *sizes[axis:])]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.stack(arrays, op.attrs["axis"])

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return unstack(grads[0], len(op.inputs), op.attrs["axis"])

    def channels(self, op: Operation, flow: Flow) -> None:
        if not layout_is_known(op):
            return super().channels(op, flow)
        y = op.outputs[0]
        return _tie_slices(flow, y, op.inputs, op.attrs["axis"] % len(ranked(y)))

    def lower(self, op: Operation) -> Sequence[Tensor] | None:
        whole = restacked(op.inputs, op.attrs["axis"], op.name)
        return None if whole is None else [whole]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        # The gradient of one step of a sequence is packed among many times the same zeros.
        before, start, steps = (slice(None),) * (op.attrs["axis"] % outputs[0].ndim), 0, []
        for _, run in groupby(op.inputs, id):
            end = start + len(list(run))
            steps.append(kernels.copy(outputs[0][*before, start:end], inputs[start][*before, None]))
            start = end
        return steps


@operator("stack")
def stack(values: Any, axis: int = 0, name: str = "stack") -> Tensor:
    """Join tensors of one shape along a new axis.

    Parameters
    ----------
    values : list of Tensor
    axis : int
        Where the new axis stands in the result.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.stack([[1, 2], [3, 4]], axis=1))
    array([[1, 3],
           [2, 4]], dtype=int32)
    """
    return Pack.apply(*values, name=name, axis=int(axis))


class Unpack(OpDef):
    inputs = "value:T"
    attrs = {"num": REQUIRED, "axis": 0}
    accepts = dtypes.ALL

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.inputs[0].dtype] * _count_parts(op.attrs["num"])

    def infer(self, op: Operation) -> Shapes:
        sizes, count = ranked(op.inputs[0]), op.attrs["num"]
        axis = shapes.positive_axis(op.attrs["axis"], len(sizes))
        if sizes[axis] not in (None, count):
            raise ValueError(f"axis {axis} has size {sizes[axis]}, not {count}")
        return [sizes[:axis] + sizes[axis + 1 :]] * count

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return _slices(arrays[0], op.attrs["axis"])

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [stack(sources.or_zeros(op, grads), op.attrs["axis"])]

    def channels(self, op: Operation, flow: Flow) -> None:
        if not layout_is_known(op):
            return super().channels(op, flow)
        x = op.inputs[0]
        return _tie_slices(flow, x, op.outputs, op.attrs["axis"] % len(ranked(x)))

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        parts = zip(op.outputs, outputs, _slices(inputs[0], op.attrs["axis"]), strict=True)
        return [kernels.copy(out, part) for y, out, part in parts if y.readers]


def unstack(
    value: Any, num: int | None = None, axis: int = 0, name: str = "unstack"
) -> list[Tensor]:
    """Take a tensor apart along an axis, which the parts no longer have.

    Parameters
    ----------
    value : Tensor
    num : int, optional
        The size of the axis, if it is not known yet.
    axis : int
    name : str, optional

    Returns
    -------
    list of Tensor

    Examples
    --------
    >>> sn.Session().run(sn.unstack([[1, 2], [3, 4]], axis=1))
    [array([1, 3], dtype=int32), array([2, 4], dtype=int32)]
    """
    value = convert_to_tensor(value)
    if num is None and value.sizes is not None:
        num = value.sizes[shapes.positive_axis(axis, len(value.sizes))]
    if num is None:
        raise ValueError(f"{name}: the size of axis {axis} of {value!r} is not known; give `num`")
    return Unpack.create(value, name=name, num=int(num), axis=int(axis)).outputs[:]


class Tile(OpDef):
    inputs = "input:T multiples:Tmultiples!"
    accepts = dtypes.ALL
    moves_values = True

    def infer(self, op: Operation) -> Shapes:
        multiples = sources.sizes_from(op.inputs[1]) or ()
        pairs = zip(multiples, ranked(op.inputs[0], len(multiples)), strict=True)
        return [tuple(map(shapes.count, pairs))]

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        return xp.tile(arrays[0], static(op.inputs[1]))

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        x, multiples = op.inputs
        sizes = shaping.shape(x, out_type=multiples.dtype)
        paired = shaping.reshape(grads[0], shaping.reshape(stack([multiples, sizes], 1), [-1]))
        return [reductions.reduce_sum(paired, sources.arange(0, 2 * shaping.rank(x), 2))]

    def channels(self, op: Operation, flow: Flow) -> None:
        x, y = op.inputs[0], op.outputs[0]
        if x.sizes is None or y.sizes is None:
            return super().channels(op, flow)
        for axis, (size, tiled) in enumerate(zip(x.sizes, y.sizes, strict=True)):
            if size and tiled:
                flow.tie(np.tile(flow.elements(x, axis), tiled // size), flow.elements(y, axis))
            else:
                flow.pin(x, axis)
                flow.pin(y, axis)
        return None

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        pairs = list(zip(static(op.inputs[1]), inputs[0].shape, strict=True))
        repeats = outputs[0].reshape([size for pair in pairs for size in pair])
        return kernels.copy(repeats, inputs[0].reshape([n for _, size in pairs for n in (1, size)]))


def tile(input: Any, multiples: Any, name: str | None = None) -> Tensor:
    """Repeat a tensor a number of times along each axis.

    Parameters
    ----------
    input : Tensor
    multiples : list of int
        One for each axis.
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.tile([1, 2], [3]))
    array([1, 2, 1, 2, 1, 2], dtype=int32)
    """
    return Tile.apply(input, multiples, name=name)


class Pad(OpDef):
    inputs = "input:T paddings:Tpaddings!"
    accepts = dtypes.NUMBERS | {dtypes.bool_}

    def infer(self, op: Operation) -> Shapes:
        if constant_value(op.inputs[1]) is None:
            sizes = enumerate(ranked(op.inputs[0]))
            return [tuple(size if axis in self._unpadded(op) else None for axis, size in sizes)]
        paddings = static(op.inputs[1])
        if ranked(op.inputs[1], 2)[1] != 2 or any(min(pair) < 0 for pair in paddings):
            raise ValueError(f"the paddings {paddings} must be pairs of sizes, none negative")
        pairs = zip(ranked(op.inputs[0], len(paddings)), paddings, strict=True)
        return [tuple(None if size is None else size + sum(pair) for size, pair in pairs)]

    def _unpadded(self, op: Operation) -> list[int]:
        """Return the axes that are known to be left alone, though a run decides the others."""
        amounts = op.inputs[1].static_value
        if amounts is None or amounts.shape != (len(ranked(op.inputs[0])), 2):
            return []
        return [axis for axis, pair in enumerate(amounts.tolist()) if pair == [0, 0]]

    def _middle(self, op: Operation) -> tuple[Any, ...]:
        pairs = zip(known_sizes(op.inputs[0]), static(op.inputs[1]), strict=True)
        return (*(slice(before, before + size) for size, (before, _) in pairs), ...)

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        padded = xp.full(op.outputs[0].sizes, arrays[2] if arrays[2:] else 0, arrays[0].dtype)
        padded[self._middle(op)] = arrays[0]
        return padded

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        x, paddings = op.inputs[:2]
        sizes = shaping.shape(x, out_type=paddings.dtype)
        return [slicing.slice_by_size(grads[0], paddings[:, 0], sizes)]

    def channels(self, op: Operation, flow: Flow) -> None:
        x, y = op.inputs[0], op.outputs[0]
        if x.sizes is None:
            return super().channels(op, flow)
        if not layout_is_known(op):
            for axis in range(len(x.sizes)):
                if axis in self._unpadded(op):
                    flow.tie_axes(x, axis, y, axis)
                else:
                    flow.pin(x, axis)
                    flow.pin(y, axis)
            return None
        for axis, (before, _) in enumerate(static(op.inputs[1])):
            inner = flow.elements(x, axis)
            flow.tie(inner, flow.elements(y, axis)[before : before + len(inner)])
        return None

    def mend(self, op: Operation, inputs: list[Tensor], cut: Cut) -> Sequence[Tensor] | None:
        y = op.outputs[0]
        if not layout_is_known(op) or cut.sizes(y) == y.sizes:
            return None
        paddings = static(op.inputs[1])
        for axis, (before, after) in enumerate(paddings):
            kept = cut.kept(y, axis)
            if kept is not None:
                paddings[axis] = [int(kept[:before].sum()), int(kept[len(kept) - after :].sum())]
        return [self.apply(inputs[0], paddings, *inputs[2:], name=op.name + "/")]

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        filler = inputs[2] if inputs[2:] else kernels.xp.zeros((), inputs[0].dtype)
        middle = outputs[0][self._middle(op)]
        return [kernels.copy(outputs[0], filler), kernels.copy(middle, inputs[0])]


class PadV2(Pad):
    inputs = "input:T paddings:Tpaddings! constant_values:T"

    def infer(self, op: Operation) -> Shapes:
        ranked(op.inputs[2], 0)
        return super().infer(op)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        border = pad(sources.zeros_like(op.inputs[0]), op.inputs[1], constant_values=1)
        return [*super().gradient(op, *grads), None, reductions.reduce_sum(grads[0] * border)]


def pad(
    tensor: Any,
    paddings: Any,
    mode: str = "CONSTANT",
    name: str | None = None,
    constant_values: Any = 0,
) -> Tensor:
    """Add elements before and after along each axis: a constant, or the tensor mirrored.

    Parameters
    ----------
    tensor : Tensor
    paddings : list of pairs of int
        How many elements to add before and after, for each axis.
    mode : {"CONSTANT", "REFLECT", "SYMMETRIC"}
        SYMMETRIC repeats the element at the edge, and REFLECT does not.
    constant_values : scalar
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.pad([1, 2, 3], [[2, 1]]))
    array([0, 0, 1, 2, 3, 0], dtype=int32)
    >>> sn.Session().run(sn.pad([1, 2, 3], [[2, 1]], "REFLECT"))
    array([3, 2, 1, 2, 3, 2], dtype=int32)
    """
    if mode.upper() in ("REFLECT", "SYMMETRIC"):
        return _mirror(tensor, paddings, mode.lower(), name)
    if mode.upper() != "CONSTANT":
        raise ValueError(f"pad: the mode is CONSTANT, REFLECT or SYMMETRIC, not {mode!r}")
    if not contains_operand(constant_values) and np.all(np.equal(constant_values, 0)):
        return Pad.apply(tensor, paddings, name=name)
    return PadV2.apply(tensor, paddings, constant_values, name=name)


def _mirror(tensor: Any, paddings: Any, mode: str, name: str | None) -> Tensor:
    with name_scope(name, "MirrorPad", [tensor]) as scope:
        x = convert_to_tensor(tensor)
        amounts = constant_value(convert_to_tensor(paddings))
        if amounts is None:
            raise ValueError(f"{scope[:-1]}: mirrored padding needs constant paddings")
        # A plain padding has the same shape, and checks the amounts.
        padded_shape = Pad.apply(x, amounts).shape
        # A reflection leaves out the element at the edge.
        edge = int(mode == "reflect")
        for axis, (before, after) in enumerate(amounts.tolist()):
            known = x.shape[axis]
            if before or after:
                if known is not None and max(before, after) > known - edge:
                    message = f"cannot mirror {max(before, after)} elements of an axis of {known}"
                    raise ValueError(f"{scope[:-1]}: {message}")
                size = shaping.shape(x)[axis]
                front = sources.arange(before - 1 + edge, edge - 1, -1)
                back = size - 1 - edge - sources.arange(after)
                x = slicing.take(x, concat([front, sources.arange(size), back], 0), axis)
        x.set_shape(padded_shape)
        return sources.identity(x, scope)
