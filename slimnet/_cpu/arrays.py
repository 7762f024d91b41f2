"""Memory for kernels, and the views of it that they take."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from slimnet._base.dtypes import Array

CACHE_LINE = 64


def as_vector(array: Array | None) -> Any:
    """Return a view with one axis. It is never a copy, which a kernel would work on in vain."""
    return None if array is None else array.reshape(-1, copy=False)


def as_matrix(array: Array | None) -> Any:
    """Return a view with the last axis, and one for all the others."""
    return None if array is None else array.reshape(-1, array.shape[-1], copy=False)


def as_span(array: Array) -> tuple[Array, int]:
    """Return the vector that an array of any strides lies in, and its first element's place."""
    array = array.view(np.uint8) if array.dtype == bool else array
    if array.flags.c_contiguous:
        return array.reshape(-1), 0
    if any(stride % array.itemsize for stride in array.strides):
        raise ValueError(f"the strides {array.strides} are not whole elements of {array.dtype}")
    reaches = [
        (n - 1) * s // array.itemsize for n, s in zip(array.shape, array.strides, strict=True)
    ]
    ascending = array[tuple(slice(None, None, -1 if reach < 0 else 1) for reach in reaches)]
    span = as_strided(ascending, (1 + sum(map(abs, reaches)),), (array.itemsize,))
    return span, -sum(reach for reach in reaches if reach < 0)


def aligned_empty(sizes: tuple[int, ...], dtype: Any) -> Array:
    """Return an uninitialized array that starts on a cache line, so no vector straddles two."""
    dtype = np.dtype(dtype)
    if dtype.hasobject:
        return np.empty(sizes, dtype)
    nbytes = math.prod(sizes) * dtype.itemsize
    if nbytes >= 2**62:
        raise MemoryError(f"an array of shape {sizes} needs {nbytes:,} bytes")
    block = np.empty(nbytes + CACHE_LINE, np.uint8)
    start = -block.__array_interface__["data"][0] % CACHE_LINE
    array: Array = block[start : start + nbytes].view(dtype)
    return array.reshape(sizes)
