"""Ranges of an op's channels, and sets of such ranges."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from slimnet._graph.op_def import constant_value
from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.joining import SplitV


class Slice(NamedTuple):
    """A range of channels.

    Examples
    --------
    >>> sn.morph.Slice(start_index=2, size=3)
    (2, 3)
    """

    start_index: int
    size: int

    def __repr__(self) -> str:
        return f"({self.start_index}, {self.size})"


class OpSlice(NamedTuple):
    """A range of the last axis of an op's output. A `slice` of None stands for all of it.

    Examples
    --------
    >>> sn.morph.OpSlice(sn.zeros([1, 8], name="x").op, sn.morph.Slice(2, 3))
    x (2, 3)
    """

    op: Operation
    slice: Any

    def __repr__(self) -> str:
        return f"{self.op.name} {self.slice}"


class OpGroup:
    """Slices whose channels live and die together, index by index. A group never changes.

    Parameters
    ----------
    op_slice : OpSlice, optional
        A member that is a source of regularization, unless it is omitted.
    op_groups : list of OpGroup, optional
        Their members follow, in order and without repeats.
    omit_source_op_slices : list of OpSlice, optional
        Members that are not sources in this group.

    Examples
    --------
    >>> a, b = (sn.morph.OpSlice(sn.zeros([2], name=n).op, sn.morph.Slice(0, 2)) for n in "ab")
    >>> group = sn.morph.OpGroup(a, [sn.morph.OpGroup(b)], omit_source_op_slices=[a])
    >>> group.op_slices, group.source_op_slices
    ([a (0, 2), b (0, 2)], [b (0, 2)])
    """

    __slots__ = ("_members", "_parts", "_sources")

    def __init__(
        self,
        op_slice: OpSlice | None = None,
        op_groups: Iterable[OpGroup] | None = None,
        omit_source_op_slices: Iterable[OpSlice] | None = None,
    ) -> None:
        self._members = self._sources = [] if op_slice is None else [op_slice]
        # Parts are listed only on demand, so a merge takes the same time at any size.
        self._parts = tuple(op_groups or ())
        if omitted := set(omit_source_op_slices or ()):
            self._sources = [source for source in self.source_op_slices if source not in omitted]

    @classmethod
    def _of(
        cls, members: list[OpSlice], sources: list[OpSlice], parts: tuple[OpGroup, ...] = ()
    ) -> OpGroup:
        group = cls.__new__(cls)
        group._members, group._sources, group._parts = members, sources, parts
        return group

    def _flatten(self) -> None:
        members, sources, seen, stack = [], [], set(), [self]
        while stack:
            group = stack.pop()
            if group not in seen:
                seen.add(group)
                members += group._members
                sources += group._sources
                stack += reversed(group._parts)
        self._members, self._sources = list(dict.fromkeys(members)), list(dict.fromkeys(sources))
        self._parts = ()

    @property
    def op_slices(self) -> list[OpSlice]:
        """The members."""
        if self._parts:
            self._flatten()
        return list(self._members)

    @property
    def source_op_slices(self) -> list[OpSlice]:
        """The members whose handlers make regularizers."""
        if self._parts:
            self._flatten()
        return list(self._sources)

    def __repr__(self) -> str:
        return f"<OpGroup {self.op_slices}>"


def width(tensor: Tensor) -> int:
    """Return the size of a tensor's last axis; 0 if it has none, or if that is unknown."""
    return (tensor.sizes[-1] or 0) if tensor.sizes else 0


def is_last_axis(axis: Tensor, tensor: Tensor) -> bool:
    """Tell whether a constant names the last axis of a tensor."""
    value = constant_value(axis)
    return value is not None and value.item() in (-1, len(tensor.sizes or ()) - 1)


def splits_channels(op: Operation) -> bool:
    """Tell whether an op's outputs are consecutive ranges of its input's channels."""
    kind = op.definition
    return (
        len(op.outputs) > 1
        and isinstance(kind, SplitV)
        and is_last_axis(op.inputs[kind.split_dim], op.inputs[kind.value])
    )


def op_size(op: Operation) -> int:
    """Return an op's number of channels: its first output's, or all of them for a split."""
    if len(op.outputs) > 1 and splits_channels(op):
        return sum(map(width, op.outputs))
    return width(op.outputs[0]) if op.outputs else 0


def start_of(tensor: Tensor) -> int | None:
    """Return where a tensor's channels start among its op's, or None if they are not there."""
    op, size = tensor.op, width(tensor)
    if not tensor.value_index:
        return 0 if size else None
    if splits_channels(op):
        return sum(map(width, op.outputs[: tensor.value_index])) if size else None
    return 0 if size and size == width(op.outputs[0]) else None
