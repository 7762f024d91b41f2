"""Tells apart the forms in which users hold examples, and opens each as `Examples`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.arrays import arrays_in, as_numbers, map_arrays
from slimnet._data.examples import Arrays, Columns, Examples, Fetched
from slimnet._data.stream import Stream

# A lazy array up to this size is read whole, which is quicker than reading it in every epoch.
_MOST_ELEMENTS_TO_LOAD = 1 << 21
_FIRST_EXAMPLES, _FIRST_ELEMENTS = 256, 1 << 22


class Checker(Protocol):
    """Knows what a model takes."""

    def __call__(self, x: Any, y: Any, weights: Any) -> Columns:
        """Return examples as columns, or raise ValueError. The first call may settle its rules."""

    def is_example(self, x: Any) -> bool:
        """Tell whether `x` has the shape of one example's inputs."""

    def is_batch(self, x: Any) -> bool:
        """Tell whether `x` has the shape of several examples' inputs."""


def _is_lazy(value: Any) -> bool:
    """Tell an array of h5py, zarr or scipy.sparse from one that NumPy can view as it is."""
    is_array = isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(value, "shape")
    return (
        is_array and not isinstance(value, np.ndarray | np.generic) and not hasattr(value, "iloc")
    )


def _by_rows(value: Any) -> Any:
    """Return what can be indexed by rows."""
    if hasattr(value, "tocsr"):
        return value.tocsr()
    return value if _is_lazy(value) or hasattr(value, "iloc") else np.asanyarray(value)


def _dense(value: Any) -> Any:
    return value.toarray() if hasattr(value, "toarray") else value


def _rows_of(value: Any, rows: Array) -> Any:
    if value is None or isinstance(value, Mapping):
        return map_arrays(lambda part: _rows_of(part, rows), value)
    if not _is_lazy(value):
        return getattr(value, "iloc", value)[rows]
    # h5py takes only rising indices, and every store reads them sooner.
    rising, places = np.unique(rows, return_inverse=True)
    return np.asarray(_dense(value[rising]))[places]


def _pair(item: Any, check: Checker) -> tuple[Any, Any]:
    """Return the inputs and the targets of an example or a batch."""
    if isinstance(item, tuple | list) and len(item) > 2:
        first = item[0]
        is_mixed = hasattr(first, "shape") and any(np.shape(x) != tuple(first.shape) for x in item)
        if is_mixed or isinstance(first, Mapping):
            raise ValueError(
                f"the data yields {len(item)} parts, and not (x, y); give several inputs or "
                "targets as a dict by name"
            )
    is_tuple = isinstance(item, tuple | list) and len(item) in (1, 2)
    # A list of two numbers may also be one example's features.
    if is_tuple and (not np.isscalar(item[0]) or check.is_example(item[0])):
        return item[0], item[1] if len(item) == 2 else None
    return item, None


def _stacked(items: Sequence[Any], name: str) -> Any:
    if isinstance(items[0], Mapping):
        return {key: _stacked([x[key] for x in items], f"{name}[{key!r}]") for key in items[0]}
    if items[0] is None:
        return None
    arrays = [as_numbers(item, name) for item in items]
    if odd := [array.shape for array in arrays if array.shape != arrays[0].shape]:
        raise ValueError(
            f"the data set's {name} has the shapes {arrays[0].shape} and {odd[0]}; "
            "give its examples one shape, or pass batches that each have one"
        )
    return np.stack(arrays)


def _fetched(count: int, read: Callable[[Array], Columns]) -> Fetched:
    def fetch(rows: Array) -> Columns:
        try:
            return read(rows)
        except ValueError:
            # The message counts from the start of the batch, which the user has never seen.
            for row in rows:
                try:
                    read(row[None])
                except ValueError as error:
                    raise ValueError(f"example {row}: {error}") from None
            raise

    return Fetched(fetch, range(count))


def _spread_rows(count: int, n_elements: int) -> Array:
    """Return rows from all over a source, by which a checker can tell classes from amounts."""
    n_rows = min(count, _FIRST_EXAMPLES, max(_FIRST_ELEMENTS // max(n_elements, 1), 2))
    return np.linspace(0, count - 1, n_rows).astype(np.intp)


def _indexed(
    count: int, take: Callable[[Array], tuple[Any, Any]], y: Any, weights: Any, check: Checker
) -> Examples:
    """Open a source whose targets, unless they come with the inputs, are in arrays."""
    y, weights = map_arrays(_by_rows, y), map_arrays(_by_rows, weights)
    for name, value in (("y", y), ("sample_weight", weights)):
        if odd := [part.shape for part in arrays_in(value) if part.shape[:1] != (count,)]:
            raise ValueError(f"there are {count} examples, but {name} has shape {odd[0]}")

    def read(rows: Array) -> Columns:
        x, own = take(rows)
        return check(x, own if y is None else _rows_of(y, rows), _rows_of(weights, rows))

    examples = _fetched(count, read)
    n_elements = sum(np.size(part) for part in arrays_in(*take(np.arange(1))))
    examples.read(_spread_rows(count, n_elements))
    return examples


def _length(data: Any) -> int | None:
    try:
        return len(data)
    except TypeError:
        return None


def _is_indexed(data: Any) -> bool:
    try:
        return hasattr(data, "__getitem__") and data[0] is not None
    except NotImplementedError:
        # PyTorch's `IterableDataset` inherits the method.
        return False


def _first_item(data: Any, check: Checker) -> tuple[Any, Any] | None:
    """Return the first pair of a data set or of batches, or None if `data` is one array."""
    is_array = isinstance(data, Mapping | str | bytes | range) or hasattr(data, "shape")
    if (
        is_array
        or hasattr(data, "__array__")
        or not any(hasattr(data, x) for x in ("__len__", "__iter__"))
    ):
        return None
    if _length(data) is None or hasattr(data, "__next__"):
        raise ValueError(
            "batches must have a `len`, and start anew each time that they are iterated, as a list "
            "or a loader does and a generator does not"
        )
    if not len(data):
        if isinstance(data, list | tuple):
            return None
        raise ValueError("there are no examples: the data set is empty")
    x, y = _pair(data[0] if _is_indexed(data) else next(iter(data)), check)
    if not isinstance(data, list | tuple):
        return x, y
    # A list of examples is an array, and so is a list of lists of numbers, whatever its shape.
    is_source = isinstance(x, Mapping) or (
        hasattr(x, "shape")
        and not check.is_example(data[0])
        and (y is not None or check.is_batch(x))
    )
    return (x, y) if is_source else None


def open_examples(x: Any, y: Any, weights: Any, check: Checker) -> Examples:
    """Return checked examples from arrays, lazy arrays, a data set, or a source of batches."""
    first = (
        None
        if isinstance(x, np.ndarray) or (isinstance(x, list) and y is not None)
        else _first_item(x, check)
    )
    if first is None:
        lazy = [part for part in arrays_in(x, y) if _is_lazy(part)]
        if all(math.prod(part.shape) <= _MOST_ELEMENTS_TO_LOAD for part in lazy):
            return Arrays(check(map_arrays(_dense, x), map_arrays(_dense, y), weights))
        x = map_arrays(_by_rows, x)
        counts = {part.shape[0] for part in arrays_in(x)}
        if len(counts) > 1:
            raise ValueError(f"the inputs have different numbers of examples: {sorted(counts)}")
        return _indexed(counts.pop(), lambda rows: (_rows_of(x, rows), None), y, weights, check)
    if y is not None and first[1] is not None:
        raise ValueError("the data yields its own targets, so leave `y` out")
    is_indexed = _is_indexed(x)
    if is_indexed and (check.is_example(first[0]) or not check.is_batch(first[0])):

        def take(rows: Array) -> tuple[Any, Any]:
            inputs, targets = zip(*(_pair(x[row], check) for row in rows.tolist()), strict=True)
            return _stacked(inputs, "x"), _stacked(targets, "y")

        return _indexed(len(x), take, y, weights, check)
    if check.is_example(first[0]) and not check.is_batch(first[0]):
        raise ValueError(
            "the data yields single examples, and has no `__getitem__`; let it yield batches, as a "
            "loader does"
        )
    if y is not None or weights is not None:
        raise ValueError("`y` and `sample_weight` cannot be matched to a source of batches")

    def open_pass() -> Iterator[Columns]:
        for index, item in enumerate(map(x.__getitem__, range(len(x))) if is_indexed else x):
            try:
                yield check(*_pair(item, check), None)
            except ValueError as error:
                raise ValueError(f"batch {index}: {error}") from None

    stream = Stream(open_pass)
    assert stream.first
    return stream
