"""Frees the batch size that a file has baked into its shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._deploy.constants import constant, variable_of
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.importing.examples_first import with_examples_first
from slimnet._deploy.interface import End
from slimnet._graph.graph import Graph
from slimnet._graph.op_def import constant_value, ranked, static
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._ops import joining, shaping, slicing, sources
from slimnet._ops.families import Binary, Elementwise, known_sizes
from slimnet._ops.lstm import LstmInputs
from slimnet._ops.reductions import Reduction, reduced_axes
from slimnet._runtime.session import Session

_MIXED = "it mixes the examples of a batch, so it cannot take any number of them"


def _open_axis(x: Tensor) -> int | None:
    return x.sizes.index(None) if x.sizes and None in x.sizes else None


class _Rebatching:
    """Copies ops. The one axis of a copy whose size is open is the one that holds the batch."""

    def __init__(self, batch_size: int, examples: Tensor) -> None:
        self.batch_size, self.examples = batch_size, examples

    def outputs(self, op: Operation, inputs: list[Tensor]) -> Sequence[Tensor]:
        batched = [x for x in inputs if _open_axis(x) is not None]
        if batched and op.type == "Reshape":
            return [self.reshaped(inputs[0], known_sizes(op.inputs[0]), op.outputs[0], op.name)]
        if batched and op.type in ("Slice", "StridedSlice"):
            return [self.sliced(op, inputs[0])]
        if (
            batched
            and self.batch_size == 1
            and (y := self.for_each_example(op, inputs)) is not None
        ):
            return [self.reshaped(y, (1, *known_sizes(op.outputs[0])), op.outputs[0], op.name)]
        if batched and op.type in ("ConcatV2", "Pack"):
            n_parts = len(inputs) - (op.type == "ConcatV2")
            if op.type == "ConcatV2" and self.batch_size == 1:
                inputs[:-1] = _aligned(op, inputs[:-1])
                batched = [x for x in inputs if _open_axis(x) is not None]
            axis = _open_axis(batched[0]) or 0
            inputs[:n_parts] = [_repeated(x, axis, batched[0]) for x in inputs[:n_parts]]
        elif batched and op.type == "SequenceLSTM":
            given = LstmInputs.of(op, inputs)
            inputs[1:3] = [_repeated(state, 0, given.x) for state in (given.h, given.c)]
        elif batched and op.type == "Conv2DBackpropInput":
            inputs[0] = _sizes_like(known_sizes(op.outputs[0]), 0, inputs[2])
        elif batched and op.type == "BroadcastTo":
            axis = (_open_axis(inputs[0]) or 0) - len(known_sizes(inputs[0]))
            inputs[1] = _sizes_like(known_sizes(op.outputs[0]), axis, inputs[0])
        elif len(batched) == 1 and isinstance(op.definition, Elementwise) and op.type != "Select":
            axis = (_open_axis(batched[0]) or 0) - len(known_sizes(batched[0]))
            inputs = [_one_row(x, axis) for x in inputs]
        elif not batched and op.type == "MatMul" and inputs[0].shape[0] == self.batch_size:
            # The first step of an unrolled loop, on its state of zeros.
            inputs[0] = _repeated(inputs[0], 0, self.examples)
        return op.definition.create(*inputs, name=op.name, **op.attrs).outputs

    def for_each_example(self, op: Operation, inputs: list[Tensor]) -> Tensor | None:
        """Apply an op with the batch on an axis of its own, if it would mix examples otherwise.

        At a batch of one, a reduction or a broadcast may run over the batch's axis unnoticed.
        """
        if isinstance(op.definition, Reduction) and _open_axis(inputs[0]) in reduced_axes(op):
            axes = np.reshape([axis + 1 for axis in reduced_axes(op)], known_sizes(op.inputs[1]))
            inputs = [
                _in_front(inputs[0], known_sizes(op.inputs[0])),
                sources.constant(axes, "int32"),
            ]
        elif op.type == "GatherV2" and None not in map(_open_axis, inputs[:2]):
            table, indices = (_in_front(inputs[at], known_sizes(op.inputs[at])) for at in (0, 1))
            axis = static(op.inputs[2]) % len(known_sizes(op.inputs[0]))
            y = slicing.gather(table, indices, axis=axis + 1, batch_dims=1)
            y.set_shape((None, *known_sizes(op.outputs[0])))
            return y
        elif isinstance(op.definition, Binary) and not _broadcasts_apart(op, inputs):
            rank = len(known_sizes(op.outputs[0]))
            inputs = [
                x
                if _open_axis(x) is None
                else _in_front(x, ((1,) * rank + known_sizes(old))[-rank:])
                for old, x in zip(op.inputs, inputs, strict=True)
            ]
        else:
            return None
        return op.definition.apply(*inputs, name=op.name, **op.attrs)

    def reshaped(self, x: Tensor, before: tuple[int, ...], old: Tensor, name: str) -> Tensor:
        sizes, axis = list(known_sizes(old)), _open_axis(x) or 0
        outer, size = math.prod(before[:axis]), self.batch_size
        places = [place for place, n in enumerate(sizes) if n == size]
        for place in places:
            if math.prod(sizes[:place]) == outer:
                return shaping.reshape(x, [*sizes[:place], -1, *sizes[place + 1 :]], name)
        merged = [place for place, n in enumerate(sizes) if n % size == 0]
        if size > 1 and len(merged) == 1:
            sizes[merged[0]] = -1
            return shaping.reshape(x, sizes, name)
        # For a batch of one, converters write a transpose that moves the batch as a reshape.
        if outer > 1 and size == 1:
            x = shaping.moved_axis(x, axis, 0)
        place = places[0] if size == 1 and places and places[0] < len(sizes) - 1 else 0
        if not sizes:
            raise ValueError(f"{name}: {_MIXED}")
        del sizes[place]
        return shaping.moved_axis(shaping.reshape(x, [-1, *sizes], name), 0, place)

    def sliced(self, op: Operation, x: Tensor) -> Tensor:
        definition: Any = op.definition
        index = [item for item in definition.index(op) if item is not None]
        axis = _open_axis(x) or 0
        index += [slice(None)] * (len(known_sizes(x)) - len(index))
        ranges = [range(n)[item] for n, item in zip(known_sizes(op.inputs[0]), index, strict=True)]
        size = known_sizes(op.inputs[0])[axis]
        if ranges[axis] != range(size) and (size, ranges[axis]) != (1, 0):
            raise ValueError(op.explain(_MIXED))
        index[axis], ranges[axis] = slice(None), range(size)
        kept = tuple(len(item) for item in ranges if isinstance(item, range))
        y = slicing.getitem(x, tuple(index), op.name)
        return y if kept == op.outputs[0].sizes else self.reshaped(y, kept, op.outputs[0], op.name)


def _in_front(x: Tensor, sizes: Sequence[int]) -> Tensor:
    return shaping.reshape(shaping.moved_axis(x, _open_axis(x) or 0, 0), [-1, *sizes])


def _broadcasts_apart(op: Operation, inputs: list[Tensor]) -> bool:
    """Tell whether the operands hold the batch on the same axis, along which no constant varies."""
    places = set()
    for old, x in zip(op.inputs, inputs, strict=True):
        if (axis := _open_axis(x)) is not None:
            places.add((axis - len(known_sizes(x)), old.shape[axis]))
    (axis, _), *others = places
    constants = [known_sizes(x) for x in inputs if _open_axis(x) is None]
    return not others and all(len(sizes) < -axis or sizes[axis] == 1 for sizes in constants)


def _aligned(concat: Operation, parts: list[Tensor]) -> list[Tensor]:
    """Put the batch of each part on the same axis of size 1, and not on the one that is joined."""
    sizes, axes = known_sizes(concat.outputs[0]), list(map(_open_axis, parts))
    free = [axis for axis, size in enumerate(sizes) if size == 1]
    target = next((axis for axis in [*axes, *free] if axis in free), None)
    aligned = []
    for old, part, axis in zip(concat.inputs, parts, axes, strict=False):
        if target is not None and axis not in (None, target) and old.shape[axis] == 1:
            swap = {axis: target, target: axis}
            part = shaping.transpose(part, [swap.get(place, place) for place in range(len(sizes))])
        aligned.append(part)
    return aligned


def _sizes_like(sizes: Sequence[Any], axis: int, batched: Tensor) -> Tensor:
    sizes = list(sizes)
    sizes[axis] = shaping.shape(batched)[_open_axis(batched)]
    return joining.stack(sizes)


def _one_row(x: Tensor, axis: int) -> Tensor:
    """Give a constant size 1 along the examples' axis, on which it must not vary."""
    value = constant_value(x)
    if value is None or value.ndim < -axis or value.shape[axis] == 1:
        return x
    row = value.take([0], axis)
    if not np.array_equal(value, np.broadcast_to(row, value.shape), equal_nan=True):
        raise ValueError(f"{x.op.name} differs from one example to the next; {_MIXED}")
    return constant(row, x.dtype, x.op.name, variable_of(x))


def _repeated(x: Tensor, axis: int, batched: Tensor) -> Tensor:
    """Give a constant, such as a first state, a row for each example."""
    value = constant_value(x)
    if value is None:
        return x
    sizes = _sizes_like(value.shape, axis, batched)
    if not value.any() and not variable_of(x):
        return sources.zeros(sizes, x.dtype)
    return shaping.broadcast_to(_one_row(x, axis), sizes)


def _may_run_along_the_batch(op: Operation) -> bool:
    """Tell the ops that can mix examples and leave the shape as it is."""
    is_softmax = op.type in ("Softmax", "LogSoftmax")
    return op.type == "Cumsum" or (is_softmax and len(known_sizes(op.inputs[0])) == 1)


def _with_axes(frozen: Frozen, axes: Sequence[int | None], n_rows: Sequence[int]) -> Frozen:
    """Return a model's graph, given where each output has the examples and how many rows each."""
    names, interface = frozen.output_names, frozen.interface
    outputs = {
        name: interface.output(name)._replace(batch_axis=axis, is_merged=count != 1)
        for name, axis, count in zip(names, axes, n_rows, strict=True)
    }
    frozen = replace(frozen, interface=replace(interface, outputs=outputs))
    return with_examples_first(frozen, dict(zip(names, n_rows, strict=True)))


def _as_written(frozen: Frozen) -> Frozen:
    """Find the examples in the outputs of a graph whose batch size is open already."""
    ends = dict(frozen.interface.outputs)
    for name, y in zip(frozen.output_names, frozen.outputs, strict=True):
        sizes, axis = y.sizes or (None, None), frozen.tracker.batch_axis(y)
        if axis is None and None in sizes:
            axis = sizes.index(None) if sizes.count(None) == 1 else 0
        is_for_all = axis is None and frozen.batch_axes.keys().isdisjoint(_sources(y))
        ends.setdefault(name, End(None if is_for_all else axis or 0))
    outputs = {name: ends[name] for name in frozen.output_names}
    return with_examples_first(
        replace(frozen, interface=replace(frozen.interface, outputs=outputs))
    )


def _sources(y: Tensor) -> list[Tensor]:
    return [op.outputs[0] for op in ancestors([y.op]) if op.type == "Placeholder"]


def for_any_batch(frozen: Frozen, batch_size: int | None) -> Frozen:
    """Return a graph for any number of examples, which come first in all its ends."""
    if batch_size is None:
        return _as_written(frozen)
    with Graph().as_default():
        copies = {}
        for name, x in zip(frozen.input_names, frozen.inputs, strict=True):
            axis = frozen.interface.input(name).batch_axis
            sizes = [None if at == axis else size for at, size in enumerate(ranked(x))]
            copies[x] = sources.placeholder(x.dtype, sizes, x.op.name)
        examples = next(x for x in copies.values() if None in ranked(x))
        rebatching, is_plain = _Rebatching(batch_size, examples), frozen.interface.is_plain
        for op in frozen.operations:
            if op.type == "Placeholder":
                continue
            outputs = rebatching.outputs(op, [copies[tensor] for tensor in op.inputs])
            for old, new in zip(op.outputs, outputs, strict=True):
                copies[old] = new
                is_plain &= op.type == "Const" or (
                    _open_axis(new) == 0
                    and old.sizes == (batch_size, *known_sizes(new)[1:])
                    and not _may_run_along_the_batch(op)
                )
        ends, n_rows = [], []
        for y in frozen.outputs:
            is_moved = batch_size == 1 and _open_axis(copies[y]) and known_sizes(y)[0] == 1
            ends.append(_in_front(copies[y], known_sizes(y)[1:]) if is_moved else copies[y])
            axis = _open_axis(ends[-1])
            n_rows.append(1 if axis is None else max(known_sizes(y)[axis] // batch_size, 1))
    freed = frozen.with_ends([copies[x] for x in frozen.inputs], ends)
    freed = _with_axes(freed, list(map(_open_axis, ends)), n_rows)
    if not is_plain:
        _check_alike(frozen, freed, batch_size)
    return freed


def _by_example(array: Array, end: End, batch_size: int) -> Array:
    """Return one of a file's inputs or outputs with the examples first."""
    if end.batch_axis is None:
        return np.stack([array] * batch_size)
    return np.moveaxis(array, end.batch_axis, 0)


def _check_alike(fixed: Frozen, freed: Frozen, batch_size: int) -> None:
    """Shapes cannot tell all that happens to a batch, so see that three batches stay apart."""
    rng, feeds = np.random.default_rng(0), {}
    for x in fixed.inputs:
        numbers = rng.random((3, *known_sizes(x)))
        # Any table has the rows 0 and 1.
        feeds[x] = (numbers if x.dtype.is_floating else numbers < 0.75).astype(x.dtype.numpy)
    with Session(graph=fixed.inputs[0].graph) as session:
        runs = [session.run(fixed.outputs, {x: feeds[x][at] for x in feeds}) for at in range(3)]

    def joined(arrays: Any, end: End) -> Array:
        return np.concatenate([_by_example(array, end, batch_size) for array in arrays])

    interface = freed.interface
    given = map(joined, feeds.values(), map(interface.input, freed.input_names))
    with Session(graph=freed.inputs[0].graph) as session:
        results = session.run(freed.outputs, dict(zip(freed.inputs, given, strict=True)))
    for name, together, *parts in zip(freed.output_names, results, *runs, strict=True):
        apart = joined(parts, interface.output(name)).astype(np.float64).ravel()
        tolerance = 1e-3 * np.abs(apart[np.isfinite(apart)]).max(initial=0)
        if together.size != apart.size or not np.allclose(
            together.ravel(), apart, 0, tolerance, equal_nan=True
        ):
            raise ValueError(_MIXED)
