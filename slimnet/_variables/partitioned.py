"""A variable kept as several, each a slice along one axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from slimnet._base.dtypes import DType, string
from slimnet._base.shapes import TensorShape
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Tensor
from slimnet._ops import joining
from slimnet._variables.variable import SliceInfo, Variable

Partitioner = Callable[..., Sequence[int]]


class Partition(NamedTuple):
    """The axis along which a variable is split, and where each part lies."""

    axis: int
    slices: list[SliceInfo]


def partition(name: str, sizes: Sequence[int], counts: Sequence[int]) -> Partition:
    """Split a shape as a partitioner asks; the first parts take the remainder."""
    axes = [axis for axis, count in enumerate(counts) if count != 1]
    if len(counts) != len(sizes) or len(axes) > 1 or min(counts) < 1:
        raise ValueError(
            f"{name}: a partitioner must give a positive count for each axis of {list(sizes)}, "
            f"and split one axis at most, but it gave {list(counts)}"
        )
    axis = axes[0] if axes else 0
    if counts[axis] > max(sizes[axis], 1):
        raise ValueError(f"{name}: cannot split {sizes[axis]} rows into {counts[axis]} parts")
    size, n_larger = divmod(sizes[axis], counts[axis])
    slices = []
    for index in range(counts[axis]):
        offset, shape = [0] * len(sizes), list(sizes)
        offset[axis], shape[axis] = index * size + min(index, n_larger), size + (index < n_larger)
        slices.append(SliceInfo(name, list(sizes), offset, shape))
    return Partition(axis, slices)


class PartitionedVariable(Operand):
    """Reads as the concatenation of its parts, and iterates over them."""

    def __init__(self, name: str, parts: list[Variable], axis: int, shape: TensorShape) -> None:
        self.name, self._parts, self._axis, self._shape = name, parts, axis, shape

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self._parts[0].dtype

    @property
    def shape(self) -> TensorShape:
        """The shape of the whole."""
        return self._shape

    def as_tensor(self) -> Tensor:
        """Create the tensor of the whole."""
        graph = self._parts[0].graph
        with graph.as_default(), graph.name_scope(None):
            return joining.concat(self._parts, self._axis, f"{self.name}/concat")

    _as_tensor = as_tensor

    def _get_variable_list(self) -> list[Variable]:
        return list(self._parts)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __repr__(self) -> str:
        return f"<PartitionedVariable {self.name!r} shape={self.shape} parts={len(self)}>"


def parts_of(variable: Variable | PartitionedVariable) -> list[Variable]:
    """Return the parts of a variable. A plain one is its own only part."""
    return list(variable) if isinstance(variable, PartitionedVariable) else [variable]


def _along(axis: int, count: Callable[[list[int], DType], int]) -> Partitioner:
    def partitioner(shape: Any, dtype: DType) -> list[int]:
        sizes = [int(size) for size in shape]
        if not -len(sizes) <= axis < len(sizes):
            raise ValueError(f"cannot partition a variable of the shape {sizes} along axis {axis}")
        counts = [1] * len(sizes)
        counts[axis] = max(1, min(count(sizes, dtype), sizes[axis]))
        return counts

    return partitioner


def _item_bytes(dtype: DType, bytes_per_string: int) -> int:
    return bytes_per_string if dtype is string else dtype.numpy.itemsize


def fixed_size_partitioner(num_shards: int, axis: int = 0) -> Partitioner:
    """Return a partitioner that splits a variable into `num_shards` parts along `axis`.

    Examples
    --------
    >>> weights = sn.get_variable("w", [5, 2], partitioner=sn.fixed_size_partitioner(2))
    >>> [(part.name, part.shape.as_list()) for part in weights]
    [('w/part_0:0', [3, 2]), ('w/part_1:0', [2, 2])]
    """
    return _along(axis, lambda sizes, dtype: num_shards)


def variable_axis_size_partitioner(
    max_shard_bytes: int,
    axis: int = 0,
    bytes_per_string_element: int = 16,
    max_shards: int | None = None,
) -> Partitioner:
    """Return a partitioner that keeps each part within `max_shard_bytes`, if it can.

    Examples
    --------
    >>> len(sn.get_variable("w", [6, 2], partitioner=sn.variable_axis_size_partitioner(16)))
    3
    """
    if max_shard_bytes < 1 or (max_shards is not None and max_shards < 1):
        raise ValueError("max_shard_bytes and max_shards must be positive")

    def count(sizes: list[int], dtype: DType) -> int:
        row_bytes = (
            math.prod(sizes) // max(sizes[axis], 1) * _item_bytes(dtype, bytes_per_string_element)
        )
        n_parts = math.ceil(sizes[axis] / max(1, max_shard_bytes // max(row_bytes, 1)))
        return min(n_parts, max_shards or n_parts)

    return _along(axis, count)


def min_max_variable_partitioner(
    max_partitions: int = 1,
    axis: int = 0,
    min_slice_size: int = 256 << 10,
    bytes_per_string_element: int = 16,
) -> Partitioner:
    """Return a partitioner that makes a part for every `min_slice_size` bytes, up to a limit.

    Examples
    --------
    >>> len(sn.get_variable("w", [6, 2], partitioner=sn.min_max_variable_partitioner(4, 0, 24)))
    2
    """
    if min_slice_size <= 0:
        raise ValueError(f"min_slice_size must be positive, not {min_slice_size}")

    def count(sizes: list[int], dtype: DType) -> int:
        n_bytes: int = math.prod(sizes) * _item_bytes(dtype, bytes_per_string_element)
        return min(max_partitions, math.ceil(n_bytes / min_slice_size))

    return _along(axis, count)
