"""The table of integer functions that goes with the instruction set in use."""

from libc.stdint cimport uint8_t

import numpy as np

from slimnet._cpu import isa
from slimnet._cpu.arrays import aligned_empty


cdef extern from "int8/simd/int8.h":
    const sn_int8* sn_find_int8(const char* name)


ROW_VECTORS, PATCHES, MOST_PATCH_CHANNELS = SN_ROW_VECTORS, SN_PATCHES, SN_MOST_PATCH_CHANNELS
_CHOICES = {"avx512": ("vnni", "avx2"), "avx2": ("avx2",), "neon": ("dotprod", "neon")}


cdef class Table:
    """One of this build's, by its name; or the one at `address`, as of an emulated processor."""

    def __init__(self, str name, size_t address=0):
        self.simd = <const sn_int8*>address if address else sn_find_int8(name.encode())
        self.name = name
        if self.simd == NULL:
            raise ValueError(f"this CPU has no {name} functions for int8")
        self.lanes, self.group, self.offset = self.simd.lanes, self.simd.group, self.simd.offset
        self.tile_vectors, self.factor_bytes = self.simd.tile_vectors, self.simd.factor_bytes

    def factors(self, bias, multipliers, shifts):
        """Pack biases and rescalings, for a whole number of vectors of channels."""
        cdef const int32_t[:, ::1] rows = np.array([bias, multipliers, shifts]).astype(np.int32)
        cdef Py_ssize_t n_vectors = rows.shape[1] // self.lanes
        packed = aligned_empty((n_vectors * self.factor_bytes,), np.uint8)
        cdef uint8_t[::1] out = packed
        self.simd.pack_factors(<char*>&out[0], &rows[0, 0], &rows[1, 0], &rows[2, 0], n_vectors)
        return packed

    def interleave(self, int16_t[::1] weights):
        """Turn each two rows of twice `lanes` weights into words, in place."""
        self.simd.pack_pairs(&weights[0], weights.shape[0] // (4 * self.lanes))


def table():
    """Return the best table that the chosen instruction set allows."""
    names = *_CHOICES.get(isa.selected(), ()), "baseline"
    return Table(next(name for name in names if sn_find_int8(name.encode()) != NULL))
