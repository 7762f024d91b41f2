from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t

from slimnet._cpu.isa cimport Table, sn_epilogue, sn_simd, sn_tile
from slimnet._cpu.loop cimport Step
from slimnet._cpu.panels cimport Layout, Panels, multiply, product


cdef struct Weights:
    # Row k starts at source[rows[k]], and its elements are `step` apart.
    const char* source
    const ptrdiff_t* rows
    Py_ssize_t step
    Panels panels
    # The offsets of a contiguous block that is multiplied by them, and of the result.
    Layout block
    const ptrdiff_t* result_rows


cdef struct Examples:
    # `lengths` starts at the `first` of them, or is NULL.
    Py_ssize_t first, count
    const int32_t* lengths


cdef class Recurrent(Step):
    cdef const sn_simd* simd
    cdef Table table
    cdef Py_ssize_t itemsize, n_steps, batch, block_rows, n_matrices
    cdef bint steady, reverse
    cdef const int32_t[::1] lengths
    cdef Weights weights[2]
    cdef char* taken

    cdef take_weights(self, matrix, bint transposed)
    cdef const char* read(self, array) except? NULL
    cdef char* written(self, array) except? NULL
    cdef void recur(self, Examples examples, int thread) noexcept nogil

    cdef inline Py_ssize_t time_of(self, Py_ssize_t count) noexcept nogil:
        return self.n_steps - 1 - count if self.reverse else count

    cdef inline char* at(
        self, const char* array, Py_ssize_t time, Py_ssize_t row, Py_ssize_t width
    ) noexcept nogil:
        """Return the address of a row of an array of [T, B, width]."""
        return <char*>array + (time * self.batch + row) * width * self.itemsize

    cdef inline void project(
        self, char* out, const char* a, int matrix, sn_epilogue epilogue, Py_ssize_t n_rows,
        Py_ssize_t time,
    ) noexcept nogil:
        cdef const Weights* w = &self.weights[matrix]
        cdef sn_tile tile = product(out, w.result_rows, a, w.block, n_rows, w.panels.depth)
        tile.epilogue = epilogue
        # Back and forth, so that a step starts on the panels that the last left in the cache.
        multiply(self.simd, tile, w.panels, time & 1)


cdef inline sn_epilogue adding(const char* addend) noexcept nogil:
    return sn_epilogue(NULL, addend, NULL, 0, 0, 0)
