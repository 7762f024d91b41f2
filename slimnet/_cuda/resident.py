"""Data sets that stay on a GPU, so that a step sends only the numbers of its rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cuda.driver import Gpu

# The rest is left for the network.
_SHARE_OF_FREE_MEMORY = 0.5
_PIECE_BYTES = 2**26


class Copies:
    """An array's copy on each GPU that has asked for one."""

    def __init__(self, array: Array, dtype: Any) -> None:
        self._array, self.dtype = array, np.dtype(dtype)
        self._made: dict[int, Any] = {}

    def on(self, gpu: Gpu) -> Any:
        """Return the copy, or None if there was no room for it."""
        if gpu.index not in self._made:
            with gpu.current():
                self._made[gpu.index] = self._uploaded(gpu)
        return self._made[gpu.index]

    def _uploaded(self, gpu: Gpu) -> Any:
        array = self._array
        row_bytes = array[:1].size * self.dtype.itemsize
        if len(array) * row_bytes > _SHARE_OF_FREE_MEMORY * gpu.free_bytes():
            return None
        try:
            copy = gpu.empty(array.shape, self.dtype)
        except MemoryError:
            # CuPy's pool may have a limit below what is free.
            return None
        # In pieces, since a cast of the whole might not fit on the host.
        n_rows = max(_PIECE_BYTES // max(row_bytes, 1), 1)
        for start in range(0, len(array), n_rows):
            rows = slice(start, start + n_rows)
            copy[rows].set(np.asarray(array[rows], self.dtype, order="C"))
        gpu.synchronize()
        return copy


class Mirrored(np.ndarray[Any, Any]):
    """A host array that has copies on GPUs. Its slices and its own copies have none."""

    copies: Copies | None = None


def mirrored(array: Array, dtype: Any = None) -> Array:
    """Return the array as one that each GPU copies, cast if a type is given, when first fed it."""
    result = array.view(Mirrored)
    result.copies = Copies(array, dtype or array.dtype.newbyteorder("="))
    return result
