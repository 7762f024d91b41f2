"""The gradient of a table that was read by rows: a tensor that also knows those rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, Self

from slimnet._base import dtypes
from slimnet._base.shapes import TensorShape
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operand import OPERATORS
from slimnet._graph.operation import Tensor
from slimnet._graph.scopes import name_scope
from slimnet._ops import (
    arithmetic,
    indexed_rows,
    joining,
    logic,
    reductions,
    shaping,
    slicing,
    sources,
)


class IndexedSlices(Tensor):
    """A tensor that is zero but for some rows, as the gradient of `gather` along axis 0 is.

    Optimizers, the clipping functions, `global_norm`, `scalar_mul`, `identity`, `cast` and `cond`
    work on the rows alone. Any other op, and `Session.run`, gets the whole tensor, which is
    computed only then.

    Parameters
    ----------
    values : Tensor
        A row for each index. Rows with the same index add up.
    indices : Tensor
        Integers.
    dense_shape : sequence of int or Tensor, optional
        By default the whole ends with the last row that is named, and an optimizer takes the
        variable's shape.

    Examples
    --------
    >>> table = sn.ones([4, 2])
    >>> (grad,) = sn.gradients(sn.gather(table, [3, 0, 3]), table)
    >>> isinstance(grad, sn.IndexedSlices), grad.values.shape
    (True, TensorShape([3, 2]))
    >>> sn.Session().run(grad[:, 0])
    array([1., 0., 0., 2.], dtype=float32)
    """

    __slots__ = ()
    _values: Tensor
    _indices: Tensor
    _dense_shape: Tensor
    # A plan's shapes are static, so where the number of rows would depend on the indices, they are
    # padded instead: with rows of zeros, whose index is the number of rows of the whole.
    _is_padded: bool
    # Whether the indices are distinct and ascend.
    _is_summed = False

    def __new__(cls, values: Any, indices: Any, dense_shape: Any = None) -> Self:
        with name_scope("IndexedSlices", values=[values, indices, dense_shape]):
            values, indices = convert_to_tensor(values), convert_to_tensor(indices)
            if dense_shape is not None:
                dense_shape = convert_to_tensor(dense_shape)
            else:
                last = reductions.reduce_max(_narrow(indices))
                row_shape = shaping.shape(values)[shaping.rank(indices) :]
                dense_shape = joining.concat([[arithmetic.maximum(last + 1, 0)], row_shape], 0)
            if indices.shape.rank != 1:
                # AddN refuses to broadcast, so the values must have the shape of the indices.
                whole = joining.concat([shaping.shape(indices), _narrow(dense_shape)[1:]], 0)
                values = arithmetic.add_n([values, sources.zeros(whole, values.dtype)])
            return from_rows(*flattened(values, indices, dense_shape), dense_shape)  # type: ignore[return-value]

    def __init__(self, values: Any, indices: Any, dense_shape: Any = None) -> None:
        """The tensor that `__new__` returns is complete."""

    @property
    def values(self) -> Tensor:
        """The rows."""
        return self._without_padding(self._values)

    @property
    def indices(self) -> Tensor:
        """The index of each row. One may occur many times."""
        return self._without_padding(self._indices)

    @property
    def dense_shape(self) -> Tensor:
        """The shape of the whole."""
        return self._dense_shape

    def _without_padding(self, x: Tensor) -> Tensor:
        if not self._is_padded:
            return x
        return slicing.gather(x, logic.where_v2(self._indices < self._n_rows())[:, 0])

    def _n_rows(self) -> Tensor:
        return logic.cast(self._dense_shape[0], dtypes.int64)

    def _without_rows(self) -> Tensor:
        return sources.Identity.apply(self)

    def _mapped(self, function: Callable[[Tensor], Tensor], name: str | None = None) -> Tensor:
        """Apply a function to the rows. It need not keep zeros, since the padding is set anew."""
        with name_scope(name, "IndexedSlices", [self]) as scope:
            values = function(self._values)
            if self._is_padded:
                values = logic.where(self._indices < self._n_rows(), values, 0)
            result = from_rows(values, self._indices, self._dense_shape, self._is_padded, scope)
        result._is_summed = self._is_summed
        return result

    def _summed(self) -> IndexedSlices:
        """Return the same tensor with one row for each index."""
        if self._is_summed:
            return self
        sums, indices = indexed_rows.SumByIndex.create(
            self._values, self._indices, self._n_rows(), is_padded=self._is_padded
        ).outputs
        result = from_rows(sums, indices, self._dense_shape, is_padded=True)
        result._is_summed = True
        return result

    def _fitted(self, shape: TensorShape) -> IndexedSlices:
        """Return the same rows as those of a variable of this shape."""
        if self.shape.is_compatible_with(shape) and (self._is_padded or self.shape == shape):
            return self
        if self._is_padded or not shape.rank or not self.shape[1:].is_compatible_with(shape[1:]):
            raise ValueError(f"a variable of the shape {shape} cannot take the rows of {self!r}")
        return from_rows(self._values, self._indices, convert_to_tensor(shape.as_list()))

    def _between(self, start: Any, dense_shape: Tensor) -> IndexedSlices:
        """Return the rows of a part of the whole that has this shape, and begins at `start`."""
        n_rows = logic.cast(dense_shape[0], dtypes.int64)
        indices = logic.cast(self._indices, dtypes.int64) - logic.cast(start, dtypes.int64)
        is_inside = (indices >= 0) & (indices < n_rows)
        values = logic.where(is_inside, self._values, 0)
        return from_rows(values, logic.where_v2(is_inside, indices, n_rows), dense_shape, True)


@cache
def _with_rows(kind: type[Tensor]) -> type[Tensor]:
    """Return the class of `IndexedSlices` that are also this kind of tensor, such as eager."""
    if issubclass(kind, IndexedSlices):
        return kind
    bases = IndexedSlices, kind
    return IndexedSlices if kind is Tensor else type("IndexedSlices", bases, {"__slots__": ()})


def _narrow(sizes: Tensor) -> Tensor:
    return logic.cast(sizes, dtypes.int32)


def flattened(values: Tensor, indices: Tensor, dense_shape: Tensor) -> tuple[Tensor, Tensor]:
    """Return rows and their indices, of any rank, as a list of rows and a vector."""
    if indices.shape.rank == 1:
        return values, indices
    sizes = joining.concat([[shaping.size(indices)], _narrow(dense_shape)[1:]], 0)
    return shaping.reshape(values, sizes), shaping.reshape(indices, [-1])


def from_rows(
    values: Tensor,
    indices: Tensor,
    dense_shape: Tensor,
    is_padded: bool = False,
    name: str | None = None,
) -> IndexedSlices:
    """Build the whole from a vector of indices and their rows, and let it remember them."""
    if is_padded:
        longer = joining.concat([dense_shape[:1] + 1, dense_shape[1:]], 0)
        dense = slicing.GatherGrad.apply(values, indices, 0, longer)[:-1]
        whole: Any = sources.Identity.apply(dense, name=name)
    else:
        whole = slicing.GatherGrad.apply(values, indices, 0, dense_shape, name=name)
    whole.__class__ = _with_rows(whole.__class__)
    whole._values, whole._indices, whole._dense_shape = values, indices, dense_shape
    whole._is_padded = is_padded
    result: IndexedSlices = whole
    return result


def as_indexed_slices(x: Tensor) -> IndexedSlices:
    """Return a tensor as `IndexedSlices`, which name every row unless it is such already."""
    if isinstance(x, IndexedSlices):
        return x
    sizes = shaping.shape(x)
    return from_rows(x, sources.arange(sizes[0]), sizes)


def stored_values(x: Tensor) -> Tensor:
    """Return the elements that need not be zero: the rows of `IndexedSlices`, or else all."""
    return x._values if isinstance(x, IndexedSlices) else x


def with_summed_rows(x: Any) -> Any:
    """Return `IndexedSlices` with one row for each index, so that their norm is the whole's."""
    return x._summed() if isinstance(x, IndexedSlices) else x


def dense_parts(x: Tensor) -> list[Tensor]:
    """Return tensors of fixed shapes that add up over replicas: `x`, and any rows' read counts."""
    if not isinstance(x, IndexedSlices):
        return [x]
    ones = sources.ones_like(x._indices, x.dtype)
    return [x, from_rows(ones, x._indices, x._dense_shape[:1], x._is_padded)]


def from_dense_parts(like: Tensor, total: Tensor, others: Iterator[Tensor]) -> Tensor:
    """Undo `dense_parts` of `like`, given the first part and an iterator that has any other."""
    if not isinstance(like, IndexedSlices):
        return total
    sizes = shaping.shape(total)
    indices = logic.where_v2(next(others) > 0, sources.arange(sizes[0]), sizes[0])
    return from_rows(total, indices, sizes, is_padded=True)


def map_values(
    function: Callable[..., Tensor], x: Any, *others: Any, name: str | None = None
) -> Tensor:
    """Return ``function(x, *others, name=name)``, but of `IndexedSlices` on their rows alone.

    That takes `others` of a lower rank, which hold the same for every row.
    """
    if isinstance(x, IndexedSlices) and all(_has_fewer_axes(other, x) for other in others):
        return x._mapped(lambda values: function(values, *others, name=None), name)
    return function(x, *others, name=name)


def _has_fewer_axes(value: Any, x: Tensor) -> bool:
    with x.graph.as_default():
        rank = convert_to_tensor(value).shape.rank
    # One whose rank is not known is a scalar in all but name, such as a fed limit.
    return (rank or 0) < (x.shape.rank or 1)


def add_gradients(terms: Sequence[Tensor]) -> Tensor:
    """Add the terms of a gradient. If all are `IndexedSlices`, their rows are just joined."""
    parts = [term for term in terms if isinstance(term, IndexedSlices)]
    if len(parts) < len(terms):
        return arithmetic.add_n(terms)
    values = joining.concat([part._values for part in parts], 0)
    is_mixed = len({part._indices.dtype for part in parts}) > 1
    vectors = [logic.cast(x._indices, dtypes.int64) if is_mixed else x._indices for x in parts]
    is_padded = any(part._is_padded for part in parts)
    return from_rows(values, joining.concat(vectors, 0), parts[0]._dense_shape, is_padded)


OPERATORS["add_gradients"] = add_gradients


def scalar_mul(scalar: Any, x: Any, name: str | None = None) -> Tensor:
    """Return ``scalar * x``, which for `IndexedSlices` has the same rows.

    Parameters
    ----------
    scalar : float or scalar Tensor
    x : Tensor
    name : str, optional

    Returns
    -------
    Tensor

    Examples
    --------
    >>> half = sn.scalar_mul(0.5, sn.IndexedSlices([[2.0, 4.0]], [7], [1000, 2]))
    >>> sn.Session().run(half.values)
    array([[1., 2.]], dtype=float32)
    """
    with name_scope(name, "scalar_mul", [scalar, x]) as scope:
        x = convert_to_tensor(x)
        factor = convert_to_tensor(scalar, x.dtype, "scalar")
        if factor.shape.rank:
            raise ValueError(f"scalar_mul takes a scalar first, not the shape {factor.shape}")
        return map_values(arithmetic.multiply, x, shaping.reshape(factor, []), name=scope)
