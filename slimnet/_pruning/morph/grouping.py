"""Which slices each op has, and which of them are grouped: a view on the union-find."""

from __future__ import annotations

import operator
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

from slimnet._graph.operation import Operation
from slimnet._pruning._union_find import UnionFind
from slimnet._pruning.morph.slices import OpGroup, OpSlice, Slice, op_size


def _start(op_slice: OpSlice) -> int:
    start: int = op_slice.slice.start_index
    return start


class Grouping:
    """The half of `OpRegularizerManager` that handlers work on.

    Each grouped slice has an element of the union-find, and each root has its set's `OpGroup`.
    """

    def __init__(self) -> None:
        self._slices: dict[Operation, list[OpSlice]] = {}
        self._sets = UnionFind()
        self._elements: dict[OpSlice, int] = {}
        self._groups: dict[int, OpGroup] = {}

    def is_source_op(self, op: Operation) -> bool:
        raise NotImplementedError

    def get_op_slices(self, op: Operation) -> list[OpSlice]:
        """Return the slices that make up an op, in order; none if it has no known channels."""
        return list(self._slices_of(op))

    def get_op_group(self, op_slice: OpSlice) -> OpGroup | None:
        """Return a slice's group; None if it has none, or has been sliced further."""
        element = self._elements.get(op_slice)
        return None if element is None else self._groups[self._sets.root(element)]

    def create_op_group_for_op_slice(self, op_slice: OpSlice, is_source: bool = True) -> OpGroup:
        """Give a slice a group of its own, and return it.

        A slice that has a group stays in it, as a source or not.
        """
        op_slice = self._adopted(op_slice)
        group = OpGroup._of([op_slice], [op_slice] if is_source else [])
        if op_slice in self._elements:
            root = self._sets.root(self._elements[op_slice])
            omitted = None if is_source else [op_slice]
            group = self._groups[root] = OpGroup(None, [self._groups[root], group], omitted)
        else:
            self._register(group)
        return group

    def group_op_slices(
        self, op_slices: Iterable[OpSlice], omit_source_op_slices: Iterable[OpSlice] | None = None
    ) -> None:
        """Merge the groups of some slices of one size.

        A slice that has no group yet is a source if its op is. Those in `omit_source_op_slices`
        are not sources of the merged group.
        """
        members = [self._adopted(op_slice) for op_slice in op_slices]
        if len({member.slice.size for member in members}) > 1:
            raise ValueError(f"Cannot group slices of different sizes: {members}")
        if members:
            self._merge(members, omit_source_op_slices)

    def slice_op(self, op: Operation, sizes: Sequence[int]) -> None:
        """Divide an op into slices of these sizes, and divide all that is grouped with it alike.

        Raises
        ------
        ValueError
            Unless the sizes fill the op and keep the edges of the slices that it has.
        """
        sizes = [operator.index(size) for size in sizes]
        old = [op_slice.slice.size for op_slice in self._slices_of(op)]
        edges = [0, *accumulate(sizes)]
        if min(sizes, default=1) < 1 or edges[-1] != sum(old) or {*accumulate(old)} - {*edges}:
            raise ValueError(f"Cannot slice op {op.name} from sizes {old} to {sizes}")
        for edge in edges[1:-1]:
            self._slice_from(op, edge)

    def _slices_of(self, op: Operation) -> list[OpSlice]:
        slices = self._slices.get(op)
        if slices is None:
            size = op_size(op)
            slices = self._slices[op] = [OpSlice(op, Slice(0, size))] if size else []
        return slices

    def _adopted(self, op_slice: OpSlice) -> OpSlice:
        """Return a slice that a caller made, once its op has been divided at its edges."""
        if op_slice in self._elements:
            return op_slice
        op, total = op_slice.op, op_size(op_slice.op)
        start, size = op_slice.slice or (0, total)
        if 0 <= start < start + size <= total:
            if start + size < total:
                self._slice_from(op, start + size)
            if (found := self._slice_from(op, start)).slice.size == size:
                return found
        raise ValueError(f"{op_slice} does not lie within one of {self._slices_of(op)}")

    def _register(self, group: OpGroup) -> int:
        """Enter a flat group whose members have none, and return its root."""
        root = self._sets.add(1)
        for member in group._members:
            self._elements[member] = root
        self._groups[root] = group
        return root

    def _root(self, op_slice: OpSlice) -> int:
        """Return the root of a slice's set, which is made if there is none."""
        element = self._elements.get(op_slice)
        if element is not None:
            return self._sets.root(element)
        members = [op_slice]
        return self._register(
            OpGroup._of(members, members if self.is_source_op(op_slice.op) else [])
        )

    def _merge(self, members: Iterable[OpSlice], omitted: Iterable[OpSlice] | None = None) -> None:
        first, *others = roots = dict.fromkeys(map(self._root, members))
        if others or omitted:
            group = OpGroup(None, [self._groups.pop(root) for root in roots], omitted)
            for other in others:
                self._sets.tie_ranges(first, other, 1)
            self._groups[self._sets.root(first)] = group

    def _merge_pair(self, one: OpSlice, other: OpSlice) -> None:
        """Do what `_merge` does, in half its time: an analysis does little else."""
        first, second, groups = self._root(one), self._root(other), self._groups
        if first != second:
            self._sets.tie_ranges(first, second, 1)
            group = OpGroup._of([], [], (groups.pop(first), groups.pop(second)))
            groups[self._sets.root(first)] = group

    def _slice_from(self, op: Operation, index: int) -> OpSlice:
        """Return the slice of an op that starts at a channel, dividing one if need be."""
        slices = self._slices_of(op)
        while True:
            found = slices[bisect_right(slices, index, key=_start) - 1]
            if found.slice.start_index == index:
                return found
            self._divide(found, index - found.slice.start_index)

    def _divide(self, op_slice: OpSlice, n_first: int) -> None:
        """Replace a slice, and each member of its group, by its first channels and the rest."""
        if op_slice not in self._elements:
            self._halves(op_slice, n_first)
            return
        group = self._groups.pop(self._sets.root(self._elements[op_slice]))
        halves = {member: self._halves(member, n_first) for member in group.op_slices}
        for member in halves:
            del self._elements[member]
        for side in (0, 1):
            members = [pair[side] for pair in halves.values()]
            self._register(OpGroup._of(members, [halves[s][side] for s in group._sources]))

    def _halves(self, op_slice: OpSlice, n_first: int) -> list[OpSlice]:
        op, (start, size) = op_slice
        edges = start, start + n_first, start + size
        halves = [OpSlice(op, Slice(low, high - low)) for low, high in pairwise(edges)]
        slices = self._slices[op]
        place = bisect_right(slices, start, key=_start) - 1
        slices[place : place + 1] = halves
        return halves

    def _tie(self, first: Operation, start: int, second: Operation, offset: int, size: int) -> None:
        """Group `size` channels of `first` from `start` with those of `second` from `offset`."""
        ones, others = self._slices_of(first), self._slices_of(second)
        if ones[0].slice == others[0].slice == (start, size) == (offset, size):
            return self._merge_pair(ones[0], others[0])
        end = start + size
        while start < end:
            other = self._slice_from(second, offset)
            one = self._slice_from(first, start)
            common = min(one.slice.size, other.slice.size, end - start)
            # Dividing either slice may divide the other, so both are looked up again afterwards.
            if one.slice.size > common:
                self._divide(one, common)
            elif other is not self._slice_from(second, offset):
                continue
            elif other.slice.size > common:
                self._divide(other, common)
            else:
                self._merge_pair(one, other)
                start, offset = start + common, offset + common
        return None
