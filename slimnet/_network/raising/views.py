"""Where reshapes, transposes and slices leave each element, without moving any."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from slimnet._base import shapes
from slimnet._graph.op_def import static
from slimnet._graph.operation import Tensor
from slimnet._network.raising.facts import Facts, require
from slimnet._ops.families import layout_is_known
from slimnet._ops.joining import SplitV, Unpack
from slimnet._ops.shaping import Reshaping
from slimnet._ops.slicing import Slicing

Runs = tuple[tuple[int, int], ...]
"""The (size, stride) of each part of an axis, the slowest first. An axis of size 1 has none."""


def merged(runs: Iterable[tuple[int, int]]) -> Runs:
    """Join the neighbours that are one run."""
    result: list[tuple[int, int]] = []
    for size, stride in runs:
        if result and result[-1][1] == size * stride:
            size *= result.pop()[0]
        result += [(size, stride)] * (size > 1)
    return tuple(result)


class View(NamedTuple):
    """A tensor as the places of its elements in some other tensor, which is contiguous."""

    axes: tuple[Runs, ...]
    offset: int = 0

    @classmethod
    def whole(cls, sizes: Sequence[int]) -> View:
        """Return that other tensor itself."""
        return cls((merged([(math.prod(sizes), 1)]),)).reshaped(sizes)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(math.prod(size for size, _ in runs) for runs in self.axes)

    @property
    def flat(self) -> Runs:
        """The runs of all the elements in their order, whatever the shape."""
        return merged(run for runs in self.axes for run in runs)

    @property
    def strides(self) -> list[int | None]:
        """The stride of each axis, which must be one run; None for an axis of size 1."""
        require(all(len(runs) < 2 for runs in self.axes))
        return [runs[0][1] if runs else None for runs in self.axes]

    def reshaped(self, sizes: Sequence[int]) -> View:
        require(math.prod(sizes) == math.prod(self.sizes))
        left, axes = list(self.flat), []
        for wanted in reversed(sizes):
            runs: list[tuple[int, int]] = []
            while wanted > 1:
                size, stride = left.pop()
                taken = min(size, wanted)
                require(size % taken == 0 and wanted % taken == 0)
                left += [(size // taken, stride * taken)] * (size > taken)
                runs.insert(0, (taken, stride))
                wanted //= taken
            axes.append(tuple(runs))
        return View(tuple(axes[::-1]), self.offset)

    def transposed(self, order: Sequence[int]) -> View:
        return View(tuple(self.axes[axis] for axis in order), self.offset)

    def swapped(self) -> View:
        """Exchange the last two axes."""
        return self.transposed([*range(len(self.axes) - 2), -1, -2])

    def narrowed(self, axis: int, kept: range) -> View:
        """Take some indices along an axis."""
        if kept == range(self.sizes[axis]):
            return self
        require(len(self.axes[axis]) == 1 and kept and kept.step > 0)
        axes, ((_, stride),) = list(self.axes), self.axes[axis]
        axes[axis] = merged([(len(kept), stride * kept.step)])
        return View(tuple(axes), self.offset + kept.start * stride)


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and (item.start or 0, item.stop, item.step or 1) == (0, None, 1)


def rearranged_from(y: Tensor) -> Tensor | None:
    """Return the tensor that has the same elements as `y`, if an op only arranges them."""
    is_move = isinstance(y.op.definition, Reshaping) or y.op.type in ("Identity", "Transpose")
    if isinstance(y.op.definition, Slicing) and layout_is_known(y.op):
        is_move = all(item is None or _is_whole(item) for item in y.op.definition.index(y.op))
    return y.op.inputs[0] if is_move else None


def picked_from(y: Tensor) -> Tensor | None:
    """Return the tensor that `y` is a view of, which may be of a part of it."""
    definition = y.op.definition
    if isinstance(definition, SplitV):
        return y.op.inputs[definition.value]
    return y.op.inputs[0] if isinstance(definition, Slicing | Unpack) else rearranged_from(y)


def ranges_of(y: Tensor) -> dict[int, range]:
    """Return what a slice or a part takes along each axis that it does not leave whole.

    Those must have known sizes: how much of an open one is taken, no probe can tell.
    """
    op, definition, source = y.op, y.op.definition, picked_from(y)
    require(source is not None and layout_is_known(op))
    sizes: Any = source.sizes if source is not None else None
    if isinstance(definition, Slicing):
        index = [item for item in definition.index(op) if item is not None]
    elif isinstance(definition, Unpack):
        index = [*[slice(None)] * (op.attrs["axis"] % len(sizes)), y.value_index]
    else:
        assert isinstance(definition, SplitV)
        axis = shapes.positive_axis(static(op.inputs[definition.split_dim]), len(sizes))
        lengths: list[Any] = [part.shape[axis] for part in op.outputs[: y.value_index + 1]]
        require(None not in lengths)
        index = [*[slice(None)] * axis, slice(sum(lengths[:-1]), sum(lengths))]
    ranges = {}
    for axis, item in enumerate(index):
        if _is_whole(item):
            continue
        require(sizes[axis])
        kept = range(sizes[axis])[item]
        ranges[axis] = kept if isinstance(kept, range) else range(kept, kept + 1)
    return ranges


def moved(facts: Facts, view: View, y: Tensor) -> View:
    """Return the view of `y`, given that of the tensor which it is `picked_from`."""
    if y.op.type == "Transpose":
        order = facts.value(y.op.inputs[1])
        require(order is not None)
        return view.transposed([] if order is None else order.tolist())
    if rearranged_from(y) is None:
        for axis, kept in ranges_of(y).items():
            view = view.narrowed(axis, kept)
    return view.reshaped(facts.sizes(y))
