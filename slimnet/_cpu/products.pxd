from libc.stddef cimport ptrdiff_t

from slimnet._cpu.isa cimport Table, sn_epilogue, sn_simd, sn_tile
from slimnet._cpu.pipeline cimport Stage

cdef enum:
    PACK, MULTIPLY, FIRST_FREE_PHASE


cdef class Tiled(Stage):
    cdef const sn_simd* simd
    cdef int itemsize
    cdef bint depthwise
    # The result's `width` columns go to the tiles in panels.
    cdef Py_ssize_t width, panel_width, n_panels

    cdef lay_out_panels(
        self, Table table, Py_ssize_t width, bint depthwise, int threads, bint has_one_row=*
    )
    cdef Py_ssize_t columns_in(self, Py_ssize_t panel) noexcept nogil
    cdef Py_ssize_t padded_in(self, Py_ssize_t panel) noexcept nogil
    cdef void multiply(self, const sn_tile* tile) noexcept nogil


cdef class Weighted(Tiled):
    cdef char* out
    cdef sn_epilogue epilogue
    cdef const char* weights
    cdef const ptrdiff_t* weight_rows
    cdef Py_ssize_t depth, weight_step
    cdef bint steady, packs_for_each_thread
    # Steady weights are packed once, into `own`.
    cdef char* own
    cdef Py_ssize_t packed_bytes

    cdef lay_out_weights(self, rows, Py_ssize_t step, bint steady, Py_ssize_t extra_bytes=*)
    cdef take_output(self, Table table, out, epilogue)
    cdef char* packed(self, char* weights, Py_ssize_t panel) noexcept nogil
    cdef char* shared_weights(self) noexcept nogil
    cdef void pack(self, char* weights) noexcept nogil
    cdef void pack_block(self, char* weights, Py_ssize_t task) noexcept nogil


cdef inline sn_epilogue epilogue_at(
    sn_epilogue whole, Py_ssize_t offset, Py_ssize_t column, int itemsize
) noexcept nogil:
    """Return the epilogue for the part of the output that starts at this element and column."""
    if whole.bias != NULL:
        whole.bias += column * itemsize
    if whole.addend != NULL:
        whole.addend += offset * itemsize
    if whole.gate != NULL:
        whole.gate += offset * itemsize
    return whole
