"""What stands for a file's tensors while it is translated.

A file is followed at one batch size: its own, or a stand-in if it leaves that open. So all its
shape arithmetic is done on plain numbers. Each value knows which of its axes runs over the
examples. That axis is open in the graph, and an op that would mix the examples is refused.

Any other open size has no stand-in. It is an `OpenSize` in a value's shape, and a tensor in the
entry of a constant.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._deploy.constants import unmarked_name
from slimnet._deploy.open_sizes import (
    OpenSize,
    OpenSizeError,
    Size,
    SizeTracker,
    as_operand,
    factor_of,
    is_open,
    quotient,
)
from slimnet._graph.op_def import ranked
from slimnet._graph.operation import Tensor
from slimnet._ops import shaping

OPEN_BATCH = 1009
"""Stands for an open batch size. It is a prime, so that other sizes are hardly its multiples."""

NO_AXIS = -1
"""Stands for the examples' axis in a value that is the same for all of them."""

MAX_ELEMENTS, MAX_SIZE = 1 << 28, 1 << 22
"""The limits on one example's share of a tensor, and on any of its sizes."""


class MixesExamplesError(ValueError):
    """A node works along the axis that holds the examples."""

    def __str__(self) -> str:
        return "it works across the first axis of the input, which must run over the examples"


class BatchSizeError(ValueError):
    """A node computes with the stand-in for an open batch size."""

    def __str__(self) -> str:
        return "it uses the batch size as a number"


class ConstantDataError(ValueError):
    """A node that is translated only for values is given a constant."""

    def __str__(self) -> str:
        return "its data must depend on the model's input"


def check_sizes(given: Sequence[Any]) -> None:
    """Refuse a shape for one example that is empty or past the limits, as far as it is known."""
    sizes = [size for size in given if not isinstance(size, OpenSize | None)]
    if min(sizes, default=1) < 1:
        raise ValueError(f"the sizes {list(sizes)} leave no elements")
    if max(sizes, default=1) > MAX_SIZE or math.prod(sizes) > MAX_ELEMENTS:
        raise ValueError(
            f"the sizes {list(sizes)} are past the limits of {MAX_SIZE} along an axis and "
            f"{MAX_ELEMENTS} in all"
        )


def reshape(tensor: Tensor, sizes: Sequence[Size]) -> Tensor:
    """Give a tensor sizes of which some may be open, but none may count the examples."""
    if any(isinstance(size, OpenSize) and size.factor % OPEN_BATCH == 0 for size in sizes):
        raise MixesExamplesError
    return shaping.reshape(tensor, list(map(as_operand, sizes)))


def _open_axes(shape: Sequence[Size], batch: int) -> dict[int, tuple[Size, ...]]:
    """Return the sizes before, on and after each open axis, and that of the examples."""
    axes = [at for at, size in enumerate(shape) if at == batch or isinstance(size, OpenSize)]
    if sum(isinstance(size, OpenSize) for size in shape) == 1:
        # A reshape keeps the total, so it keeps a lone open size, under whatever name.
        shape = list(map(factor_of, shape))
    return {at: (math.prod(shape[:at]), shape[at], math.prod(shape[at + 1 :])) for at in axes}


def _ordered(rank: int, firsts: Collection[int], last: int | None) -> tuple[int, ...]:
    return tuple(sorted(range(rank), key=lambda axis: (axis == last) - (axis in firsts)))


@dataclass(frozen=True, eq=False)
class Constant:
    """A tensor that does not depend on the input's values.

    Attributes
    ----------
    source : str
        The name of the stored weights that it is made from, if any.
    variable : str or None
        What the file says of those weights; see `slimnet._deploy.constants`.
    counted : array of bool, or False
        Which of its values depend on an open batch size.
    repeats : bool
        Whether its shape does, along the axes whose sizes are multiples of `OPEN_BATCH`.
    open : array of Tensor and None, or None
        A scalar for each value that depends on another open size. `array` has only a factor of it.
    """

    array: Array
    source: str = ""
    variable: str | None = None
    counted: Any = False
    repeats: bool = False
    open: Array | None = None

    @classmethod
    def named(cls, array: Array, name: str) -> Constant:
        """Return one of the file's initializers."""
        return cls(array, name, unmarked_name(name)[1])

    def holding(self, array: Array) -> Constant:
        """Return a constant that is made from the same weights."""
        return Constant(array, self.source, self.variable)

    @property
    def counts_examples(self) -> bool:
        return bool(np.any(self.counted))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def data(self) -> Array:
        """The values, to be computed with."""
        if self.counts_examples:
            raise BatchSizeError
        if self.open is not None:
            raise OpenSizeError
        return self.array

    def for_one_example(self, axis: int, n_rows: Size) -> Array:
        """Return the values with size 1 along the axis of the examples, on which all must agree."""
        if axis == NO_AXIS:
            return self.data
        first = self.data.take([0], axis)
        if self.shape[axis] != 1 and (self.shape[axis] != n_rows or np.any(self.array != first)):
            raise MixesExamplesError
        return first


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor that depends on the input. Transposes are put off until an op needs them.

    Attributes
    ----------
    axes : tuple of int
        For each axis of `tensor`, which axis of the file's tensor it is.
    batch : int
        The file's axis that runs over the examples, or `NO_AXIS`.
    n_rows : int or OpenSize
        Its size there.
    tracker : SizeTracker or None
        It is None if the file has no open size but that of the batch.
    outer : int or OpenSize
        If a reshape has merged that axis with earlier ones, the product of their sizes.
    layer : str
        The scope of the latest layer that it comes from, if any.
    unshuffled : (Tensor, array of int) or None
        For flattened images: the same columns in an order that needs no transpose, and the
        file's index of each.
    origin : Value or None
        What it is a reshape of. A chain of reshapes becomes one, through which channels can be cut.
    """

    tensor: Tensor
    axes: tuple[int, ...]
    batch: int
    n_rows: Any
    tracker: SizeTracker | None
    outer: Any = 1
    layer: str = ""
    unshuffled: tuple[Tensor, Array] | None = None
    origin: Value | None = None

    def __post_init__(self) -> None:
        sizes = ranked(self.tensor, len(self.axes))
        opened = {self.axes[at] for at, size in enumerate(sizes) if size is None} | {NO_AXIS}
        if self.batch not in opened or (opened - {self.batch, NO_AXIS} and not self.tracker):
            raise MixesExamplesError
        check_sizes(sizes)

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> tuple[Any, ...]:
        """The shape that it has in the file, with an `OpenSize` for each size that is open."""
        sizes = self.tracker.sizes(self.tensor) if self.tracker else ranked(self.tensor)
        return tuple(
            self.n_rows if axis == self.batch else sizes[self.axes.index(axis)]
            for axis in range(self.rank)
        )

    @property
    def has_examples(self) -> bool:
        return self.batch != NO_AXIS

    @property
    def examples(self) -> tuple[int, Size, Size]:
        """Where the examples lie. Only values that agree in this can be combined."""
        return self.batch, self.n_rows, self.outer

    @property
    def rows(self) -> Tensor:
        """The size of the examples' axis in a run."""
        size: Tensor = shaping.shape(self.tensor)[self.axes.index(self.batch)]
        return size

    def place(self, axis: int) -> int:
        """Return the axis of `tensor` along which to work for an op along the file's `axis`."""
        axis = shapes.positive_axis(axis, self.rank)
        if axis == self.batch:
            raise MixesExamplesError
        return self.axes.index(axis)

    def holding(self, tensor: Tensor, **changes: Any) -> Value:
        """Return the value of a result that is laid out like this one."""
        return replace(self, tensor=tensor, unshuffled=None, origin=None, **changes)

    def arranged(self, axes: Sequence[int] | None = None) -> Value:
        """Return it with the tensor's axes in this order; by default, in the file's."""
        axes = tuple(range(self.rank) if axes is None else axes)
        if axes == self.axes:
            return self
        order = [self.axes.index(axis) for axis in axes]
        return self.holding(shaping.transpose(self.tensor, order), axes=axes)

    def with_last(self, axis: int) -> Value:
        """Return it with one of the file's axes as the tensor's last."""
        last = self.axes[self.place(axis)]
        return self.arranged([*(other for other in self.axes if other != last), last])

    def transposed(self, order: Sequence[int]) -> Value:
        """Return what the file's transpose gives, which takes no op."""
        if sorted(order) != list(range(self.rank)):
            raise ValueError(f"{list(order)} is no order of {self.rank} axes")
        axes = tuple(order.index(axis) for axis in self.axes)
        batch = order.index(self.batch) if self.has_examples else NO_AXIS
        return self.holding(self.tensor, axes=axes, batch=batch)

    def without(self, tensor: Tensor, dropped: Sequence[int]) -> Value:
        """Return the value of a result that lacks these axes of this one's tensor."""
        left = [axis for place, axis in enumerate(self.axes) if place not in dropped]
        number = sorted(left).index
        batch = number(self.batch) if self.has_examples else NO_AXIS
        return self.holding(tensor, axes=tuple(map(number, left)), batch=batch)

    def squeezed(self, axes: Sequence[int], n_examples: int) -> Value:
        """Return it without these axes of size 1. A lone example's own may be among them."""
        axes, shape = [shapes.positive_axis(axis, self.rank) for axis in axes], self.shape
        if self.batch in axes and all(shape[axis] == 1 for axis in axes):
            return self.reshaped([n for at, n in enumerate(shape) if at not in axes], n_examples)
        places = [self.place(axis) for axis in axes]
        return self.without(shaping.squeeze(self.tensor, places), places) if places else self

    def unsqueezed(self, axis: int) -> Value:
        """Return it with a new axis of size 1. The tensor's last axis stays last."""
        axes = [old + (old >= axis) for old in self.axes]
        place = min(axis, self.rank - 1) if self.rank > 1 else axis
        axes.insert(place, axis)
        tensor = shaping.expand_dims(self.tensor, place)
        return self.holding(tensor, axes=tuple(axes), batch=self.batch + (self.batch >= axis))

    def of_rank(self, rank: int) -> Value:
        """Return it with the leading axes of size 1 that broadcasting to this rank adds."""
        return self.unsqueezed(0).of_rank(rank) if self.rank < rank else self

    def with_example_on(self, axis: int) -> Value:
        """Return it with the examples on another axis of size 1. The file must have one example.

        An exporter writes a move of that example's axis as a reshape, which does not tell it from
        a merge with its neighbour.
        """
        if not -self.rank <= axis < self.rank or self.shape[axis] != 1:
            return self
        axis, source = axis % self.rank, self.origin or self
        if self.batch in (axis, NO_AXIS):
            return self
        at, sizes = source.batch, list(source.shape)
        sizes[at : at + 1] = source.outer, -1, source.n_rows // source.outer
        sizes = [size for size in sizes if size != 1]
        apart, at = reshape(source.arranged().tensor, sizes), sizes.index(-1)
        if at:
            apart = shaping.transpose(apart, [at, *range(at), *range(at + 1, len(sizes))])
        others = [other for other in range(self.rank) if other != axis]
        tensor = reshape(apart, [-1, *(self.shape[other] for other in others)])
        return Value(tensor, (axis, *others), axis, 1, self.tracker, layer=self.layer)

    def _place_in(self, shape: Sequence[Size], n_examples: int) -> tuple[int, Size]:
        """Return `batch` and `outer` after a reshape."""
        if not self.has_examples:
            return NO_AXIS, 1
        before = math.prod(self.shape[: self.batch]) * self.outer
        places = [
            (size != n_examples or lead != before, axis, outer)
            for axis, size in enumerate(shape)
            if (outer := quotient(before, lead := math.prod(shape[:axis])))
            and quotient(lead * size, before * n_examples)
        ]
        if not places:
            raise MixesExamplesError
        # One example fits in several places. An axis that holds nothing else is the likeliest.
        return min(places)[1:]

    def _last_axis_in(self, shape: Sequence[Size]) -> int | None:
        """Return what the tensor's last axis becomes in a reshape that leaves it whole."""
        old, last = self.shape, self.axes[-1]
        ahead = math.prod(old[:last])
        places = (at for at, size in enumerate(shape) if size == old[last] != 1)
        return next((at for at in places if math.prod(shape[:at]) == ahead), None)

    def _with_channels_last(self, shape: Sequence[Size], batch: int) -> list[tuple[int, ...]]:
        """Return orders of the old axes and of the new, between which the reshape is the same.

        Channels can be cut only while no open size follows them. An axis that the reshape leaves
        whole may lie anywhere, so open ones go first, and the tensor's last axis stays last.
        """
        old, new = _open_axes(self.shape, self.batch), _open_axes(shape, batch)
        if [*old.values()] != [*new.values()]:
            old = new = {}
        last = self._last_axis_in(shape) if self.rank else None
        stays_last = last not in (None, batch, *new) and self.axes[-1] != self.batch
        return [
            _ordered(self.rank, old, self.axes[-1] if stays_last else None),
            _ordered(len(shape), new, last if stays_last else None),
        ]

    def reshaped(self, shape: Sequence[Any], n_examples: int) -> Value:
        """Return what the file's reshape gives, if the file has so many examples."""
        if tuple(shape) == self.shape:
            return self
        if self.origin is not None:
            return self.origin.reshaped(shape, n_examples)
        batch, outer = self._place_in(shape, n_examples)
        sizes = [-1 if axis == batch else size for axis, size in enumerate(shape)]
        if self.tracker and self.has_examples and is_open(sizes):
            # Nothing is left to be worked out, so sizes that do not fit in a run are an error.
            sizes[batch] = self.tracker.batch * (shape[batch] // n_examples)
        source, axes, unshuffled = self.arranged(), tuple(range(len(shape))), None
        is_flattened = len(shape) == 2 and shape[0] == self.n_rows and batch == self.batch == 0
        if is_open([*shape, *self.shape]):
            old, axes = self._with_channels_last(shape, batch)
            source = self.arranged(old)
        elif is_flattened and self.axes[0] == 0 and self.axes != tuple(sorted(self.axes)):
            columns = np.arange(shape[1]).reshape(1, *self.shape[1:]).transpose(self.axes).ravel()
            unshuffled = shaping.reshape(self.tensor, sizes), columns
        tensor = reshape(source.tensor, [sizes[axis] for axis in axes])
        n_rows = shape[batch] if self.has_examples else 1
        # A later reshape that began at this value again would undo the move of an open axis.
        origin = self if list(axes[:-1]) == sorted(axes[:-1]) else None
        return Value(
            tensor, axes, batch, n_rows, self.tracker, outer, self.layer, unshuffled, origin
        )


Operand = Value | Constant
