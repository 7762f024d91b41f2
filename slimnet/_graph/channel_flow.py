"""The words in which an op says how channels pass through it, and how it is mended."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from slimnet._base.dtypes import Array
from slimnet._graph.operation import Tensor


class Part(NamedTuple):
    """An axis that lies within a longer one, and its index at each index of that."""

    tensor: Tensor
    axis: int
    indices: Array


class Flow(Protocol):
    """What `OpDef.channels` talks to. Ops are visited after the ops that they read.

    Each index along each axis of known size is an element. Tied elements are cut together or not
    at all, and a pinned one is never cut. Axes may count from the end.
    """

    def elements(self, tensor: Tensor, axis: int) -> Array:
        """Return the elements along an axis, in order; none if its size is unknown."""

    def repeat(self, tensor: Tensor, axis: int, period: int) -> None:
        """Say that an axis of unknown size holds so many elements, over and over.

        That counts only if training is to follow the cut, and before any other word on the axis.
        """

    def tie(self, first: Array, second: Array) -> None:
        """Tie two equally long arrays of elements, pair by pair."""

    def tie_axes(self, first: Tensor, first_axis: int, second: Tensor, second_axis: int) -> None:
        """Tie two axes index by index. If only one has a known size, it is pinned."""

    def pin(self, tensor: Tensor, *axes: int) -> None:
        """Forbid cuts along these axes, or along every axis if none is given."""

    def mix(self, tensor: Tensor, *axes: int) -> None:
        """Say that a cut along these axes changes what stays, though the op still works.

        That pins them, unless training is to follow the cut.
        """

    def tie_heads(self, n_heads: int, *pairs: Sequence[Tensor]) -> None:
        """Say that the last axes of some pairs of tensors hold so many heads, side by side.

        A head can leave them all. If training is to follow the cut, a place can also leave every
        head of one pair.
        """

    def tie_one(self, tensor: Tensor, axis: int, parts: Sequence[Part], is_split: bool) -> None:
        """Tie an axis to one of those that it is split into or merged from, and pin the rest.

        It is the first that no op, earlier or later, has pinned, and if possible one that does not
        make a single group of the whole axis and that no op mixes.
        """


class Cut(Protocol):
    """What `OpDef.mend` asks about a cut. The tensors are those of the uncut graph."""

    def kept(self, tensor: Tensor, axis: int) -> Array | None:
        """Return a boolean for each index along an axis, or None if the axis loses nothing."""

    def sizes(self, tensor: Tensor) -> tuple[int | None, ...]:
        """Return the shape of a tensor of known rank after the cut."""

    def copied(self, ends: Sequence[Tensor], given: Mapping[Tensor, Tensor]) -> list[Tensor]:
        """Build, in the default graph, what the cut leaves of some tensors of a loop's body."""
