"""Memory for kernels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array

CACHE_LINE = 64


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
