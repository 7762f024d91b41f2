"""What the passes of every recurrent cell share: packed weights, blocks, and the order of steps.

Examples do not depend on one another, so a task takes a block of them through all the steps, and
threads meet only at the end.
"""

from cython cimport floating

from slimnet._cpu.loop cimport ceil_div, round_up
from slimnet._cpu.panels cimport pack, packed_bytes, panels_for

import numpy as np

# A block's gates and state stay in the first-level cache beside a panel of weights.
cdef Py_ssize_t MOST_BLOCK_ROWS = 24

cdef enum:
    PACK, RECUR


cdef class Recurrent(Step):
    """A pass over arrays of [T, B, width], with one or two matrices of weights."""

    def __init__(self, Table table, gates, cell, bint steady, int threads):
        self.table, self.threads, self.steady = table, threads, steady
        self.simd, self.itemsize = table.functions(gates.itemsize), gates.itemsize
        self.n_steps, self.batch = gates.shape[:2]
        n_blocks = round_up(ceil_div(self.batch, MOST_BLOCK_ROWS), threads)
        self.block_rows = ceil_div(self.batch, n_blocks)
        self.reverse, self.lengths = cell.reverse, cell.lengths

    def declare_matrix(self, const floating[:, :] x):
        self.table.functions(sizeof(floating))
        self.views.append(x)
        self.taken = <char*>&x[0, 0]

    def declare_input(self, const floating[:, :, ::1] x):
        self.table.functions(sizeof(floating))
        self.views.append(x)
        self.taken = <char*>&x[0, 0, 0]

    def declare_output(self, floating[:, :, ::1] x):
        self.table.functions(sizeof(floating))
        self.views.append(x)
        self.taken = <char*>&x[0, 0, 0]

    # A matrix or a vector is declared as one step of a sequence.
    cdef const char* read(self, array) except? NULL:
        if array is None:
            return NULL
        self.declare_input(array[(None,) * (3 - array.ndim)])
        return self.taken

    cdef char* written(self, array) except? NULL:
        self.declare_output(array[(None,) * (3 - array.ndim)])
        return self.taken

    cdef take_weights(self, matrix, bint transposed):
        cdef Weights* w = &self.weights[self.n_matrices]
        cdef Py_ssize_t depth, width, row_step
        matrix = matrix.T if transposed else matrix
        self.declare_matrix(matrix)
        depth, width = matrix.shape
        row_step, w.step = [stride // self.itemsize for stride in matrix.strides]
        w.source, w.rows = self.taken, self.offsets(np.arange(depth) * row_step)
        w.panels = panels_for(self.simd, depth, width, self.block_rows == 1)
        w.panels.data = self.allocate(packed_bytes(self.simd, w.panels))
        w.block.rows = self.offsets(np.arange(self.block_rows) * depth)
        w.block.columns = self.offsets(np.arange(depth))
        w.result_rows = self.offsets(np.arange(self.block_rows) * width)
        self.n_matrices += 1

    cdef void prepare(self) noexcept nogil:
        if self.steady:
            self.spread(PACK, self.threads)

    cdef int run(self) noexcept nogil:
        if not self.steady:
            self.spread(PACK, self.threads)
        self.spread(RECUR, ceil_div(self.batch, self.block_rows))
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t first = task * self.block_rows, matrix
        cdef Examples examples = Examples(first, min(self.block_rows, self.batch - first), NULL)
        if phase == PACK:
            for matrix in range(self.n_matrices):
                pack_share(self.simd, &self.weights[matrix], task, self.threads)
            return
        if self.lengths is not None:
            examples.lengths = &self.lengths[first]
        self.recur(examples, thread)

    cdef void recur(self, Examples examples, int thread) noexcept nogil:
        """Take some examples through the sequence."""


cdef void pack_share(
    const sn_simd* simd, const Weights* w, Py_ssize_t share, Py_ssize_t n_shares
) noexcept nogil:
    cdef Panels own = w.panels
    cdef Py_ssize_t n_panels = ceil_div(own.width, own.panel_width)
    cdef Py_ssize_t first = n_panels * share // n_shares * own.panel_width
    own.width = min(n_panels * (share + 1) // n_shares * own.panel_width, own.width) - first
    own.data += first * own.depth * simd.itemsize
    pack(simd, own, w.source + first * w.step * simd.itemsize, w.rows, w.step)
