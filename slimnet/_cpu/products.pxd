from libc.stddef cimport ptrdiff_t

from slimnet._cpu.isa cimport Table, sn_epilogue, sn_simd, sn_tile
from slimnet._cpu.loop cimport Step

cdef enum:
    PACK, MULTIPLY, FIRST_FREE_PHASE


cdef class Tiled(Step):
    cdef const sn_simd* simd
    cdef int itemsize
    cdef bint depthwise
    # The result's `width` columns go to the tiles in panels.
    cdef Py_ssize_t width, panel_width, n_panels

    cdef lay_out_panels(self, Table table, Py_ssize_t width, bint depthwise, int threads)
    cdef Py_ssize_t reserve(self, Py_ssize_t nbytes) noexcept
    cdef const ptrdiff_t* offsets(self, table) except NULL
    cdef Py_ssize_t columns_in(self, Py_ssize_t panel) noexcept nogil
    cdef Py_ssize_t padded_in(self, Py_ssize_t panel) noexcept nogil
    cdef void multiply(self, const sn_tile* tile) noexcept nogil


cdef class Weighted(Tiled):
    cdef char* out
    cdef sn_epilogue epilogue
    cdef const char* weights
    cdef const ptrdiff_t* weight_rows
    cdef Py_ssize_t depth, weight_step
    cdef bint steady
    # The packed weights are in `own` if they are steady, and otherwise in the scratch.
    cdef char* own
    cdef Py_ssize_t packed_at

    cdef take_weights(self, weights, rows, Py_ssize_t step, bint steady, Py_ssize_t extra_bytes=*)
    cdef take_output(self, out, epilogue)
    cdef char* packed(self, Py_ssize_t panel) noexcept nogil
    cdef void pack(self) noexcept nogil
    cdef sn_epilogue epilogue_at(self, Py_ssize_t offset, Py_ssize_t column) noexcept nogil
