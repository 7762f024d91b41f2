"""Reading and filling a tensor at places that several indices name. All of it is `gather`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from slimnet._base import dtypes, shapes
from slimnet._graph.op_def import constant_value, convert_to_tensor, static_vector
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import indexed_slices, joining, logic, shaping, slicing, sources


def _flat_index(coordinates: Sequence[Tensor], sizes: Sequence[Any], outer: Any) -> Tensor:
    """Return the place of each point among the elements of some axes, after `outer` such blocks."""
    flat: Tensor = outer
    for coordinate, size in zip(coordinates, sizes, strict=True):
        # An index past the end of its own axis may well be inside the whole, so each is looked up.
        flat = flat * size + slicing.gather(sources.arange(size), coordinate)
    return flat


def _example_numbers(x: Tensor, like: Tensor, batch_dims: int) -> Tensor:
    """Return for each element of `like` the number of its example, which `x` has too."""
    own, theirs = shaping.sizes_of(like), shaping.sizes_of(x)[:batch_dims]
    if not 0 <= batch_dims <= len(own) or not shapes.compatible(
        x.shape[:batch_dims].sizes, like.shape[:batch_dims].sizes
    ):
        raise ValueError(f"the shapes {x.shape} and {like.shape} do not share {batch_dims} axes")
    numbers = sources.arange(math.prod(theirs))
    spread = own[:batch_dims] + [1] * (len(own) - batch_dims)
    return shaping.broadcast_to(shaping.reshape(numbers, spread), shaping.shape(like))


def _as_table(x: Tensor, n_axes: int) -> Tensor:
    sizes = shaping.sizes_of(x)
    return shaping.reshape(x, [math.prod(sizes[:n_axes]), *sizes[n_axes:]])


def gather_by_example(params: Any, indices: Any, axis: Any, batch_dims: int, name: Any) -> Tensor:
    """Do `gather` with other indices for each example."""
    with name_scope(name, "GatherV2", [params, indices]) as scope:
        x, indices = convert_to_tensor(params), convert_to_tensor(indices)
        sizes, n_index_axes = shaping.sizes_of(x), len(shaping.sizes_of(indices))
        batch_dims += n_index_axes * (batch_dims < 0)
        known = constant_value(convert_to_tensor(batch_dims if axis is None else axis))
        if known is None:
            raise ValueError(f"gather: with batch_dims the axis must be a constant, not {axis!r}")
        axis = shapes.positive_axis(known.item(), len(sizes))
        if axis < batch_dims:
            raise ValueError(f"gather: the axis {axis} is one of the {batch_dims} of the batch")
        flat = _flat_index([indices], [sizes[axis]], _example_numbers(x, indices, batch_dims))
        table = _as_table(shaping.moved_axis(x, axis, batch_dims), batch_dims + 1)
        rows = slicing.take(table, flat, 0)
        # The axes that the move has passed go back before those of the indices.
        order, end = list(range(len(rows.shape))), n_index_axes + axis - batch_dims
        order[batch_dims:end] = order[n_index_axes:end] + order[batch_dims:n_index_axes]
        return shaping.transpose(rows, order, scope)


def _coordinates(caller: str, indices: Tensor, most: int, policy: str) -> list[Tensor]:
    if policy not in ("", "DEFAULT", "ERROR"):
        raise ValueError(f"{caller}: an index out of range is always an error, not {policy!r}")
    depth = indices.sizes[-1] if indices.sizes else None
    if depth is None or depth > most:
        raise ValueError(
            f"{caller}: the last size of the indices must be known, and at most the {most} axes "
            f"that there are to index, but their shape is {indices.shape}"
        )
    return [indices[..., axis] for axis in range(depth)]


def _points(indices: Tensor) -> Tensor:
    """Return zeros, one for each row of indices."""
    return sources.zeros(shaping.sizes_of(indices)[:-1], dtypes.int32)


def gather_nd(
    params: Any,
    indices: Any,
    name: str | None = None,
    batch_dims: int = 0,
    bad_indices_policy: str = "",
) -> Tensor:
    """Take the element or the slice that each row of `indices` names.

    Parameters
    ----------
    params : Tensor
        Of known rank.
    indices : Tensor
        Along its last axis, of known size, an index for each of the first axes of `params`.
    name : str, optional
    batch_dims : int
        So many leading axes of both belong to the batch, and are not indexed.
    bad_indices_policy : {"", "DEFAULT", "ERROR"}

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.gather_nd([[1, 2], [3, 4]], [[1, 0], [0, 1]]))
    array([3, 2], dtype=int32)
    """
    with name_scope(name, "GatherNd", [params, indices]) as scope:
        x, indices = convert_to_tensor(params), convert_to_tensor(indices)
        sizes = shaping.sizes_of(x)[batch_dims:]
        coordinates = _coordinates("gather_nd", indices, len(sizes), bad_indices_policy)
        if indices.shape[1:] == [1] and not batch_dims:
            # TensorFlow gives this one case a gradient of rows.
            return slicing.gather(x, coordinates[0], name=scope)
        examples = _example_numbers(x, _points(indices), batch_dims)
        flat = _flat_index(coordinates, sizes[: len(coordinates)], examples)
        return slicing.gather(_as_table(x, batch_dims + len(coordinates)), flat, name=scope)


def scatter_nd(
    indices: Any, updates: Any, shape: Any, bad_indices_policy: str = "", name: str | None = None
) -> Tensor:
    """Add each of `updates` to zeros, at the place that its row of `indices` names.

    Parameters
    ----------
    indices, bad_indices_policy, name
        As for `gather_nd`, which this undoes.
    updates : Tensor
    shape : list of int or Tensor
        That of the result. Its length must be known.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.scatter_nd([[2], [0], [2]], [1, 2, 3], [4]))
    array([2, 0, 4, 0], dtype=int32)
    """
    with name_scope(name, "ScatterNd", [indices, updates, shape]) as scope:
        if (updates := convert_to_tensor(updates)).dtype.is_bool:
            counts = logic.cast(updates, dtypes.int32)
            return logic.cast(scatter_nd(indices, counts, shape, bad_indices_policy), "bool", scope)
        indices, shape = convert_to_tensor(indices), logic.cast(shape, dtypes.int32)
        if not shape.shape.is_fully_defined():
            raise ValueError(f"scatter_nd: the length of the shape must be known, in {shape!r}")
        sizes = [shape[axis] if n is None else n for axis, n in enumerate(static_vector(shape))]
        coordinates = _coordinates("scatter_nd", indices, len(sizes), bad_indices_policy)
        outer, inner = sizes[: len(coordinates)], sizes[len(coordinates) :]
        flat = _flat_index(coordinates, outer, _points(indices))
        table = slicing.GatherGrad.apply(updates, flat, 0, [math.prod(outer), *inner])
        return shaping.reshape(table, sizes, scope)


def unsorted_segment_sum(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """Add up the slices of `data` that have the same id.

    Parameters
    ----------
    data : Tensor
    segment_ids : Tensor
        In the shape of the first axes of `data`. A slice whose id is negative is left out.
    num_segments : int or Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.unsorted_segment_sum([1, 2, 3, 4], [1, 0, -1, 1], 3))
    array([2, 5, 0], dtype=int32)
    """
    with name_scope(name, "UnsortedSegmentSum", [data, segment_ids, num_segments]) as scope:
        x, ids = convert_to_tensor(data), convert_to_tensor(segment_ids)
        inner = shaping.sizes_of(x)[len(shaping.sizes_of(ids)) :]
        sizes = joining.stack([logic.cast(num_segments, dtypes.int32), *inner])
        rows, ids = indexed_slices.IndexedSlices(x, ids, sizes)._values, shaping.reshape(ids, [-1])
        kept = logic.where(ids >= 0, rows, 0), logic.where_v2(ids >= 0, ids, 0)
        return slicing.GatherGrad.apply(*kept, 0, sizes, name=scope)


def boolean_mask(tensor: Any, mask: Any, name: str = "boolean_mask", axis: Any = None) -> Tensor:
    """Return ``tensor[mask]``. Each new pattern of the mask costs a new plan.

    Parameters
    ----------
    tensor : Tensor
    mask : Tensor
        Booleans in the shape of some axes of `tensor`, which become one.
    name : str
    axis : int, optional
        The first of those axes. The default is 0.

    Returns
    -------
    Tensor

    Examples
    --------
    >>> sn.Session().run(sn.boolean_mask([[1, 2], [3, 4]], [False, True]))
    array([[3, 4]], dtype=int32)
    """
    with name_scope(name, "boolean_mask", [tensor, mask]) as scope:
        x, mask = convert_to_tensor(tensor), logic.cast(mask, dtypes.bool_)
        if not mask.shape.rank:
            raise ValueError(f"boolean_mask: a mask has a known rank of 1 or more, unlike {mask!r}")
        before = shapes.positive_axis(axis or 0, len(shaping.sizes_of(x)))
        return sources.identity(x[(*[slice(None)] * before, mask)], scope)
