"""Data sets that stay on the GPU, so that a step sends only the numbers of its rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cuda.driver import Gpu

# The rest is left for the network.
_SHARE_OF_FREE_MEMORY = 0.5
_PIECE_BYTES = 2**26


class Mirrored(np.ndarray[Any, Any]):
    """A host array that has a copy on the device. Its slices and its copies have none."""

    on_device: Any = None


def mirrored(array: Array, dtype: Any = None) -> Array:
    """Return the array, with a copy on the GPU, cast if a type is given, if there is room."""
    gpu, dtype = Gpu(), dtype or array.dtype.newbyteorder("=")
    row_bytes = array[:1].size * np.dtype(dtype).itemsize
    if len(array) * row_bytes > _SHARE_OF_FREE_MEMORY * gpu.free_bytes():
        return array
    try:
        copy = gpu.empty(array.shape, dtype)
    except MemoryError:
        # CuPy's pool may have a limit below what is free.
        return array
    # In pieces, since a cast of the whole might not fit on the host.
    n_rows = max(_PIECE_BYTES // max(row_bytes, 1), 1)
    for start in range(0, len(array), n_rows):
        rows = slice(start, start + n_rows)
        copy[rows].set(np.asarray(array[rows], dtype, order="C"))
    gpu.synchronize()
    result = array.view(Mirrored)
    result.on_device = copy
    return result
