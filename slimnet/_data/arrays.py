"""Checks users' arrays, without copying large ones or ever writing to them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._base.shapes import compatible
from slimnet._graph.operation import Tensor

# Small enough to stay in the cache between two passes.
CHUNK_ELEMENTS = 1 << 16
_NUMBERING = "np.unique(labels, return_inverse=True) numbers labels"


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to an array, or to each one of a dict. None stays None."""
    if isinstance(value, Mapping):
        return {name: function(part) for name, part in value.items()}
    return None if value is None else function(value)


def arrays_in(*values: Any) -> list[Any]:
    """List the arrays of some arguments, each of which is one, a dict of them, or None."""
    nested = (value.values() if isinstance(value, Mapping) else [value] for value in values)
    return [part for parts in nested for part in parts if part is not None]


def _unboxed(objects: Array, name: str) -> Array:
    """Return Python objects as floats. A data frame with columns of several types has those."""
    try:
        return objects.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        for place, value in np.ndenumerate(objects):
            try:
                float(value)
            except (TypeError, ValueError, OverflowError):
                raise ValueError(
                    f"{name} is not a regular array of numbers: "
                    f"{name}{list(place)} is {value!r:.80}"
                ) from None
        raise


def as_numbers(value: Any, name: str) -> Array:
    """Return a list, a data frame or an array as an array of real numbers, read by position."""
    if isinstance(value, np.ndarray) and hasattr(value, "mask") and value.mask.any():
        raise ValueError(f"{name} has masked values; fill them or drop those examples")
    if hasattr(type(value), "detach"):
        # NumPy takes none of PyTorch's tensors that record gradients, are on a GPU or are bfloat16.
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.itemsize < 4 else value
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} is not a regular array of numbers: {error}") from None
    if array.dtype == object and array.ndim:
        array = _unboxed(array, name)
    if array.dtype.kind not in "fiub":
        found = type(value).__name__ if array.dtype == object else f"{array.dtype.name} values"
        found = f"strings; {_NUMBERING}" if array.dtype.kind in "SUT" else found
        raise ValueError(f"{name} must be a dense array of real numbers, not {found}")
    return array


def with_example_shape(array: Array, shape: tuple[Any, ...]) -> Array | None:
    """Return a view whose examples have this shape, give or take a last axis of 1; or None."""
    if not array.ndim:
        return None
    own = array.shape[1:]
    if own == shape or compatible(own, shape):
        return array
    if shape[-1:] == (1,) and compatible(own, shape[:-1]):
        return array[..., None]
    return array[..., 0] if compatible(own, (*shape, 1)) else None


def as_inputs(x: Any, tensor: Tensor, name: str = "x") -> Array:
    """Return examples for a network's input. They keep their type: feeding casts each batch."""
    shape = (tensor.sizes or ())[1:]
    array = as_numbers(x, name)
    inputs = with_example_shape(array, shape)
    if inputs is None or 0 in inputs.shape[1:]:
        hint = ""
        if compatible(array.shape, shape):
            hint = f"; `input_shape` has no batch axis, and for one example, pass {name}[None]"
        elif array.ndim > 2 and compatible((*array.shape[2:], array.shape[1]), shape):
            hint = f"; put the channels last, with np.moveaxis({name}, 1, -1)"
        elif array.ndim > 2 and compatible((array.shape[-1], *array.shape[1:-1]), shape):
            hint = f"; put the channels first, with np.moveaxis({name}, -1, 1)"
        raise ValueError(
            f"{name} has shape {array.shape}, but the model takes examples of shape {shape}{hint}"
        )
    if inputs.dtype != tensor.dtype.numpy and not tensor.dtype.is_floating:
        _check_exact(inputs, tensor.dtype.numpy, name)
    return inputs


def _check_exact(array: Array, dtype: Any, name: str) -> None:
    for _, chunk in chunks(array):
        with np.errstate(invalid="ignore"):
            changed = chunk[chunk.astype(dtype) != chunk]
        if changed.size:
            raise ValueError(f"{name} must hold {dtype.name} values, but has {changed[0]}")


def check_large_integers(array: Array, dtype: Any, name: str) -> None:
    """Raise ValueError if a cast to these floats could turn two whole numbers into one."""
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    if array.size and array.dtype != dtype and max(-float(array.min()), array.max()) > limit:
        raise ValueError(
            f"the network casts {name} to integers, but {np.dtype(dtype).name} has no room for "
            f"those past {limit:,}; give the model an input of integers, as Input(shape, 'int64')"
        )


def chunks(array: Array) -> Iterator[tuple[int, Array]]:
    """Yield runs of examples, each with the index of its first."""
    n_rows = max(1, CHUNK_ELEMENTS // max(1, math.prod(array.shape[1:])))
    for start in range(0, len(array), n_rows):
        yield start, array[start : start + n_rows]


def first_fraction(array: Array) -> Any:
    """Return the first value that is not a whole number, or None."""
    if array.dtype.kind == "f":
        for _, chunk in chunks(array):
            if (fractions := chunk[chunk != np.floor(chunk)]).size:
                return fractions[0]
    return None


def check_finite(array: Array, dtype: Any, name: str) -> None:
    """Raise ValueError, saying where, unless every value is finite once cast to `dtype`."""
    if array.dtype.kind != "f" or np.dtype(dtype).kind != "f" or not array.size:
        return
    largest = np.float64(np.finfo(dtype).max)
    for start, chunk in chunks(array):
        if -largest <= chunk.min() and chunk.max() <= largest:
            continue
        place = np.argwhere(~(np.abs(chunk) <= largest))[0]
        value = chunk[tuple(place)]
        place[0] += start
        if np.isfinite(value):
            what = f"{value}, which is infinite in {np.dtype(dtype).name}"
        else:
            what = "NaN" if np.isnan(value) else "an infinity"
        raise ValueError(f"{name} must be finite, but {name}{place.tolist()} is {what}")


def as_sample_weights(
    sample_weight: Any,
    n_examples: int,
    dtype: Any,
    shape: tuple[int, ...] = (),
    is_all: bool = True,
) -> Array:
    """Return a weight for each example, or for each place along the first axes of `shape`.

    Unless they are those of all the examples, the weights may all be zero.
    """
    given = as_numbers(sample_weight, "sample_weight")
    views = (with_example_shape(given, shape[:rank]) for rank in range(len(shape) + 1))
    weights = next((view for view in views if view is not None), None)
    if weights is None or len(weights) != n_examples:
        others = f", or the loss's shape {(n_examples, *shape)}" if shape else ""
        raise ValueError(
            f"sample_weight must have one value for each of the {n_examples} examples{others}, "
            f"but has shape {given.shape}"
        )
    check_finite(weights, dtype, "sample_weight")
    if weights.min() < 0 or (is_all and not weights.any()):
        raise ValueError("sample_weight must have no negative value, and must not be all zeros")
    return np.ascontiguousarray(weights, dtype)
