"""Many small matrix products in one step."""

from cython cimport floating
from libc.stddef cimport ptrdiff_t

from slimnet._cpu.isa cimport Table, sn_epilogue, sn_tile
from slimnet._cpu.loop cimport ceil_div, round_up
from slimnet._cpu.products cimport Tiled

import numpy as np

from slimnet._cpu.arrays import as_matrix, as_span

# A packed block stays in the cache, and a float32 sum of this many terms does not drift.
cdef Py_ssize_t BLOCK_DEPTH = 256


def _starts(array, first):
    """Return the offset in bytes of each matrix in a stack, given its first element's place."""
    starts = np.full(1, first * array.itemsize, np.intp)
    for size, stride in zip(array.shape[:array.ndim - 2], array.strides):
        starts = np.add.outer(starts, np.arange(size) * stride).ravel()
    return starts


cdef class BatchMatMul(Tiled):
    """``out = a @ b`` for stacks of one shape and of any strides. A task is a run of matrices."""

    cdef char* out
    cdef const char* a
    cdef const char* b
    cdef const ptrdiff_t* a_starts
    cdef const ptrdiff_t* b_starts
    cdef const ptrdiff_t* b_rows
    cdef sn_tile tile
    cdef Py_ssize_t n_matrices, run_length, depth, a_step, b_step

    def __init__(self, Table table, out, a, b, int threads):
        *_, n_rows, self.depth = a.shape
        *_, width = b.shape
        self.lay_out_panels(table, width, False, threads)
        (a_span, a_first), (b_span, b_first) = as_span(a), as_span(b)
        self.declare(table, as_matrix(out), a_span, b_span)
        self.a_starts = self.offsets(_starts(a, a_first))
        self.b_starts = self.offsets(_starts(b, b_first))
        *_, a_row_step, self.a_step = [stride // self.itemsize for stride in a.strides]
        *_, b_row_step, self.b_step = [stride // self.itemsize for stride in b.strides]
        self.b_rows = self.offsets(np.arange(self.depth) * b_row_step)
        self.tile.a_rows = self.offsets(np.arange(n_rows) * a_row_step)
        self.tile.a_columns = self.offsets(np.arange(BLOCK_DEPTH) * self.a_step)
        self.tile.c_rows = self.offsets(np.arange(n_rows) * width)
        self.tile.n_rows = n_rows
        self.n_matrices = out.size // (n_rows * width)
        self.run_length = ceil_div(self.n_matrices, 4 * threads)
        self.thread_bytes = round_up(BLOCK_DEPTH * self.panel_width * self.itemsize, 64)

    def declare(
        self, Table table, floating[:, ::1] out, const floating[::1] a, const floating[::1] b
    ):
        self.simd = table.functions(sizeof(floating))
        self.views += [out, a, b]
        self.out, self.a, self.b = <char*>&out[0, 0], <const char*>&a[0], <const char*>&b[0]

    cdef int run(self) noexcept nogil:
        self.spread(0, ceil_div(self.n_matrices, self.run_length))
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t first = task * self.run_length, matrix, panel
        for matrix in range(first, min(first + self.run_length, self.n_matrices)):
            for panel in range(self.n_panels):
                self.fill(matrix, panel, self.workspace(thread))

    cdef void fill(self, Py_ssize_t matrix, Py_ssize_t panel, char* block) noexcept nogil:
        cdef sn_tile tile = self.tile
        cdef Py_ssize_t column = panel * self.panel_width, k = 0
        cdef const char* b = self.b + self.b_starts[matrix] + column * self.b_step * self.itemsize
        tile.b, tile.b_stride, tile.width = block, self.padded_in(panel), self.columns_in(panel)
        tile.c = self.out + (matrix * tile.n_rows * self.width + column) * self.itemsize
        tile.epilogue = sn_epilogue(NULL, NULL, NULL, 0, 0, 0)
        while k < self.depth:
            tile.depth = min(BLOCK_DEPTH, self.depth - k)
            tile.a = self.a + self.a_starts[matrix] + k * self.a_step * self.itemsize
            self.simd.pack(
                block, tile.b_stride, b, self.b_rows + k, tile.depth, self.b_step, tile.width
            )
            self.multiply(&tile)
            tile.epilogue.addend = tile.c
            k += tile.depth
