"""The reverse of surgery: builds a network in which some groups of channels are repeated."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.op_def import constant_value, static
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.families import layout_is_known
from slimnet._ops.slicing import Slicing, gather, getitem
from slimnet._pruning.surgery import Surgery


class Graft(Surgery):
    """A `Cut` whose masks are counts: each index appears as often as its group's entry says.

    Ops that mend only sizes need no more than that. Those that mend indices are rebuilt here.
    """

    def kept(self, tensor: Tensor, axis: int) -> Array | None:
        counts = self.mask(tensor, axis)
        return None if np.all(counts == 1) else counts

    def sizes(self, tensor: Tensor) -> tuple[int | None, ...]:
        sizes = enumerate(tensor.sizes or ())
        return tuple(size and int(self.mask(tensor, axis).sum()) for axis, size in sizes)

    def repeated(self, tensor: Tensor, value: Array) -> Array:
        """Repeat the entries of a tensor's value to its new shape."""
        for axis in range(value.ndim):
            if (counts := self.kept(tensor, axis)) is not None:
                value = value.repeat(counts, axis)
        return value

    def _positions(self, tensor: Tensor, axis: int, chosen: Array | slice) -> Array:
        """Return where all the copies of some indices along an axis now lie."""
        counts = self.mask(tensor, axis)
        copies = np.split(np.arange(counts.sum()), np.cumsum(counts)[:-1])
        indices = np.arange(len(counts))[chosen]
        return np.concatenate([np.empty(0, np.intp), *(copies[index] for index in indices)])

    def _rebuild(self, op: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        kind, name = op.definition, op.name + "/"
        if op.type == "Const":
            value = self.repeated(op.outputs[0], op.attrs["value"])
            return [kind.apply(name=name, value=value, dtype=op.attrs["dtype"])]
        if op.type == "GatherV2" and layout_is_known(op):
            x, axis, indices = op.inputs[0], static(op.inputs[2]), constant_value(op.inputs[1])
            if indices is not None and self.kept(x, axis) is not None:
                return [gather(inputs[0], self._positions(x, axis, indices), name=name, axis=axis)]
        if isinstance(kind, Slicing) and layout_is_known(op):
            x, source, index = op.inputs[0], inputs[0], kind.index(op)
            for place, axis, _ in kind._axes(op):
                if isinstance(index[place], slice) and self.kept(x, axis) is not None:
                    source = gather(source, self._positions(x, axis, index[place]), axis=axis)
                    index[place] = slice(None)
            return None if source is inputs[0] else [getitem(source, tuple(index), name)]
        return kind.mend(op, inputs, self)
