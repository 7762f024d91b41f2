"""Puts the examples on the first axis of every end, where a model has them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from slimnet._deploy.frozen import Frozen
from slimnet._deploy.interface import End
from slimnet._deploy.open_sizes import SizeTracker
from slimnet._graph.graph import Graph
from slimnet._graph.op_def import ranked, static
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops import shaping, slicing, sources
from slimnet._ops.families import Elementwise, known_sizes, layout_is_known
from slimnet._ops.shaping import sizes_of


class _Copying:
    """Copies a graph. What is made from values for all the examples alone gets an axis in front.

    Attributes
    ----------
    shared : set of Tensor
        The originals whose copies have that axis.
    """

    def __init__(self, frozen: Frozen, axes: Sequence[int | None]) -> None:
        self.tracker = SizeTracker(zip(frozen.inputs, axes, strict=True))
        self.inputs, self.copies = [], {}
        for x, axis in zip(frozen.inputs, axes, strict=True):
            example = [size for at, size in enumerate(ranked(x)) if at != axis]
            self.inputs.append(sources.placeholder(x.dtype, (None, *example), x.op.name))
            self.copies[x] = shaping.moved_axis(self.inputs[-1], 0, axis or 0)
        self.shared = {x for x, axis in zip(frozen.inputs, axes, strict=True) if axis is None}
        self._varying = set(frozen.inputs) - self.shared

    def add(self, op: Operation) -> None:
        inputs = [self.copies[x] for x in op.inputs]
        if op.type not in ("Shape", "Size") and not self._varying.isdisjoint(op.inputs):
            self._varying.update(op.outputs)
        if self.shared.isdisjoint(op.inputs):
            outputs = op.definition.create(*inputs, name=op.name, **op.attrs).outputs
        else:
            outputs = [self._with_shared(op, inputs)]
        for old, new in zip(op.outputs, outputs, strict=True):
            new.set_shape((None, *ranked(old)) if old in self.shared else old.sizes)
            self.copies[old] = new

    def _batch_axis(self, y: Tensor) -> int | None:
        axis = self.tracker.batch_axis(y)
        if axis is None and y in self._varying:
            if ranked(y).count(None) != 1:
                raise ValueError(y.op.explain("it is not clear on which axis it has the examples"))
            return ranked(y).index(None)
        return axis

    def _spread(self, x: Tensor, rank: int, axis: int | None) -> Tensor:
        """Return the copy of a shared tensor, as it broadcasts with the examples on an axis."""
        copy = self.copies[x]
        for _ in range(rank - len(ranked(x))):
            copy = shaping.expand_dims(copy, 1)
        if axis is None:
            return copy
        return shaping.moved_axis(shaping.squeeze(copy, [axis + 1]), 0, axis)

    def _with_shared(self, op: Operation, inputs: list[Tensor]) -> Tensor:
        definition, y = op.definition, op.outputs[0]
        axis = self._batch_axis(y)
        if axis is None:
            self.shared.add(y)
        is_broadcast = op.type == "BroadcastTo" and axis is not None
        if (isinstance(definition, Elementwise) and op.type != "Select") or is_broadcast:
            inputs = [
                self._spread(old, len(ranked(y)), axis) if old in self.shared else new
                for old, new in zip(op.inputs, inputs, strict=True)
            ]
            return definition.apply(*inputs, name=op.name, **op.attrs)
        if layout_is_known(op) and None not in ranked(y):
            if isinstance(definition, shaping.Reshaping):
                return shaping.reshape(inputs[0], [-1, *known_sizes(y)], op.name)
            if isinstance(definition, slicing.Slicing):
                return slicing.getitem(inputs[0], (slice(None), *definition.index(op)), op.name)
            if op.type == "Transpose":
                order = [0, *(at % len(ranked(y)) + 1 for at in static(op.inputs[1]))]
                return shaping.transpose(inputs[0], order, op.name)
        raise ValueError(
            op.explain("an input with no axis for the examples may only be used element by element")
        )

    def output(self, y: Tensor, end: End, n_rows: int | None) -> Tensor:
        copy, count = self.copies[y], shaping.shape(self.inputs[0])[0]
        if end.batch_axis is None:
            is_done = y in self.shared
            return copy if is_done else shaping.broadcast_to(copy, [count, *sizes_of(copy)])
        copy = shaping.moved_axis(copy, end.batch_axis, 0)
        if not end.is_merged:
            return copy
        sizes: Any = [-1, n_rows] if n_rows else [count, -1]
        return shaping.reshape(copy, [*sizes, *sizes_of(copy)[1:]])


def with_examples_first(frozen: Frozen, n_rows: Mapping[str, int] | None = None) -> Frozen:
    """Take a graph for any batch size from the layout of its interface to that of a model.

    `n_rows` has, for outputs that are merged, how many entries an example has if that is fixed.
    """
    interface = frozen.interface
    if interface.is_plain:
        return frozen
    with Graph().as_default():
        copying = _Copying(frozen, [interface.input(x).batch_axis for x in frozen.input_names])
        for op in frozen.operations:
            if op.type != "Placeholder":
                copying.add(op)
        outputs = [
            copying.output(y, interface.output(name), (n_rows or {}).get(name))
            for name, y in zip(frozen.output_names, frozen.outputs, strict=True)
        ]
    return frozen.with_ends(copying.inputs, outputs)
