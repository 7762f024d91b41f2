"""A GRU's passes over a sequence. `slimnet._base.gru_arrays` describes the arrays.

As for an LSTM, a task takes a block of examples through all the steps.
"""

from cython cimport floating
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from slimnet._cpu.isa cimport Table, sn_gru, sn_simd, sn_tile
from slimnet._cpu.loop cimport Step, ceil_div, round_up
from slimnet._cpu.panels cimport (
    Layout, Panels, multiply, offsets, pack, packed_bytes, panels_for, product
)

from slimnet._cpu.arrays import aligned_empty

# A block's gates and state stay in the first-level cache beside a panel of weights.
cdef Py_ssize_t MOST_BLOCK_ROWS = 24

cdef enum:
    PACK, RECUR


cdef struct Weights:
    # Row k starts at source[rows[k]], and its elements are `step` apart.
    const char* source
    const ptrdiff_t* rows
    Py_ssize_t step
    Panels panels
    # The offsets of a contiguous block that is multiplied by them, and of the result.
    Layout block
    const ptrdiff_t* result_rows


cdef class Pass(Step):
    """What the two directions share: packed weights, blocks of examples, and the order of steps."""

    cdef const sn_simd* simd
    cdef Py_ssize_t n_steps, batch, units, block_rows
    cdef bint steady, reverse, resets_last
    cdef Weights to_gates, to_candidate
    cdef const int32_t[::1] lengths
    cdef Table table
    cdef char* taken

    def __init__(self, Table table, gates, cell, bint transposed, bint steady, int threads):
        self.table, self.threads, self.steady = table, threads, steady
        self.n_steps, self.batch = gates.shape[:2]
        self.units = len(cell.to_gates)
        n_blocks = round_up(ceil_div(self.batch, MOST_BLOCK_ROWS), threads)
        self.block_rows = ceil_div(self.batch, n_blocks)
        self.reverse, self.resets_last = cell.reverse, cell.inner_bias is not None
        self.lengths = cell.lengths
        self.to_gates = self.weights(cell.to_gates, transposed)
        self.to_candidate = self.weights(cell.to_candidate, transposed)

    # A matrix is declared as one step of a sequence.
    def declare_input(self, const floating[:, :, ::1] x):
        self.simd = self.table.functions(sizeof(floating))
        self.views.append(x)
        self.taken = <char*>&x[0, 0, 0]

    def declare_output(self, floating[:, :, ::1] x):
        self.simd = self.table.functions(sizeof(floating))
        self.views.append(x)
        self.taken = <char*>&x[0, 0, 0]

    cdef const char* read(self, array) except NULL:
        self.declare_input(array[(None,) * (3 - array.ndim)])
        return self.taken

    cdef char* written(self, array) except NULL:
        self.declare_output(array[(None,) * (3 - array.ndim)])
        return self.taken

    cdef Weights weights(self, matrix, bint transposed) except *:
        cdef Weights w
        cdef Py_ssize_t depth, width
        depth, width = matrix.T.shape if transposed else matrix.shape
        w.source, w.step = self.read(matrix), depth if transposed else 1
        w.rows = offsets(self.views, depth, 1 if transposed else width)
        w.panels = panels_for(self.simd, depth, width, self.block_rows == 1)
        size = packed_bytes(self.simd, w.panels) // self.simd.itemsize
        w.panels.data = self.written(aligned_empty((size,), matrix.dtype))
        w.block = Layout(offsets(self.views, self.block_rows, depth), offsets(self.views, depth, 1))
        w.result_rows = offsets(self.views, self.block_rows, width)
        return w

    cdef void project(
        self, char* out, const char* a, const Weights* w, const char* bias, const char* addend,
        const sn_gru* block,
    ) noexcept nogil:
        cdef sn_tile tile = product(out, w.result_rows, a, w.block, block.n_rows, w.panels.depth)
        tile.epilogue.bias, tile.epilogue.addend = bias, addend
        # Back and forth, so that a step starts on the panels that the last left in the cache.
        multiply(self.simd, tile, w.panels, block.time & 1)

    cdef inline char* at(
        self, const char* array, Py_ssize_t time, Py_ssize_t row, Py_ssize_t n_vectors
    ) noexcept nogil:
        """Return the address of a row of an array of [T, B, n_vectors * U]."""
        cdef Py_ssize_t size = n_vectors * self.units * self.simd.itemsize
        return <char*>array + (time * self.batch + row) * size

    cdef inline Py_ssize_t time_of(self, Py_ssize_t count) noexcept nogil:
        return self.n_steps - 1 - count if self.reverse else count

    cdef void prepare(self) noexcept nogil:
        if self.steady:
            self.spread(PACK, 2)

    cdef int run(self) noexcept nogil:
        if not self.steady:
            self.spread(PACK, 2)
        self.spread(RECUR, ceil_div(self.batch, self.block_rows))
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t row = task * self.block_rows
        cdef const Weights* w = &self.to_candidate if task else &self.to_gates
        cdef sn_gru block
        if phase == PACK:
            pack(self.simd, w.panels, w.source, w.rows, w.step)
            return
        block.n_rows, block.units = min(self.block_rows, self.batch - row), self.units
        block.lengths, block.resets_last = NULL, self.resets_last
        if self.lengths is not None:
            block.lengths = &self.lengths[row]
        self.recur(&block, row, thread)

    cdef void recur(self, sn_gru* block, Py_ssize_t row, int thread) noexcept nogil:
        """Take the block of examples that starts at `row` through the sequence."""


cdef class GruForward(Pass):
    """Fills a `GruSteps`. Its `gates` may be `driven_gates`."""

    cdef const char* driven_gates
    cdef const char* driven_candidate
    cdef const char* h
    cdef const char* inner_bias
    cdef char* gates
    cdef char* candidate
    cdef char* recalled
    cdef char* earlier_h
    cdef char* y
    cdef char* last_h

    def __init__(
        self, Table table, out, driven_gates, driven_candidate, h, cell, bint steady, int threads
    ):
        Pass.__init__(self, table, driven_gates, cell, False, steady, threads)
        self.driven_gates, self.h = self.read(driven_gates), self.read(h)
        self.driven_candidate = self.read(driven_candidate)
        self.inner_bias = self.read(cell.inner_bias) if self.resets_last else NULL
        self.gates, self.candidate = self.written(out.gates), self.written(out.candidate)
        self.recalled, self.earlier_h = self.written(out.recalled), self.written(out.earlier_h)
        self.y, self.last_h = self.written(out.y), self.written(out.last_h)

    cdef void recur(self, sn_gru* block, Py_ssize_t row, int thread) noexcept nogil:
        cdef Py_ssize_t count, t
        cdef const char* driven
        block.h = self.at(self.earlier_h, self.time_of(0), row, 1)
        memcpy(block.h, self.at(self.h, 0, row, 1), block.n_rows * self.units * self.simd.itemsize)
        for count in range(self.n_steps):
            block.time = t = self.time_of(count)
            block.earlier = block.h
            if count + 1 < self.n_steps:
                block.h = self.at(self.earlier_h, self.time_of(count + 1), row, 1)
            else:
                block.h = self.at(self.last_h, 0, row, 1)
            block.gates, block.y = self.at(self.gates, t, row, 2), self.at(self.y, t, row, 1)
            block.candidate = self.at(self.candidate, t, row, 1)
            block.recalled = self.at(self.recalled, t, row, 1)
            block.sums = self.at(self.driven_candidate, t, row, 1)

            driven = self.at(self.driven_gates, t, row, 2)
            self.project(block.gates, block.earlier, &self.to_gates, NULL, driven, block)
            if self.resets_last:
                self.project(
                    block.recalled, block.earlier, &self.to_candidate, self.inner_bias, NULL, block
                )
            self.simd.gru_gates(block)
            if not self.resets_last:
                self.project(
                    block.candidate, block.recalled, &self.to_candidate, NULL, block.sums, block
                )
                block.sums = block.candidate
            self.simd.gru_state(block)


cdef class GruBackward(Pass):
    """Fills a `GruGradients`."""

    cdef const char* gates
    cdef const char* candidate
    cdef const char* recalled
    cdef const char* earlier_h
    cdef const char* by_y
    cdef const char* by_last_h
    cdef char* by_gates
    cdef char* by_candidate
    cdef char* by_recalled
    cdef char* by_h

    def __init__(self, Table table, out, forward, by_y, by_h, cell, int threads):
        Pass.__init__(self, table, forward.gates, cell, True, False, threads)
        self.gates, self.candidate = self.read(forward.gates), self.read(forward.candidate)
        self.recalled, self.earlier_h = self.read(forward.recalled), self.read(forward.earlier_h)
        self.by_y, self.by_last_h = self.read(by_y), self.read(by_h)
        self.by_gates, self.by_h = self.written(out.by_gates), self.written(out.by_h)
        self.by_candidate = self.written(out.by_candidate)
        self.by_recalled = self.written(out.by_recalled) if self.resets_last else NULL
        self.thread_bytes = round_up(self.block_rows * self.units * self.simd.itemsize, 64)

    cdef void recur(self, sn_gru* block, Py_ssize_t row, int thread) noexcept nogil:
        cdef Py_ssize_t count, t, size = block.n_rows * self.units * self.simd.itemsize
        block.h, block.by_recalled = self.at(self.by_h, 0, row, 1), self.workspace(thread)
        memcpy(block.h, self.at(self.by_last_h, 0, row, 1), size)
        for count in range(self.n_steps - 1, -1, -1):
            block.time = t = self.time_of(count)
            block.gates, block.y = self.at(self.gates, t, row, 2), self.at(self.by_y, t, row, 1)
            block.candidate = self.at(self.candidate, t, row, 1)
            block.recalled = self.at(self.recalled, t, row, 1)
            block.earlier = self.at(self.earlier_h, t, row, 1)
            block.by_gates = self.at(self.by_gates, t, row, 2)
            block.sums = self.at(self.by_candidate, t, row, 1)
            if self.resets_last:
                block.by_recalled = self.at(self.by_recalled, t, row, 1)

            self.simd.gru_state_gradient(block)
            if self.resets_last:
                self.project(block.h, block.by_recalled, &self.to_candidate, NULL, block.h, block)
            else:
                self.project(block.by_recalled, block.sums, &self.to_candidate, NULL, NULL, block)
                self.simd.gru_reset_gradient(block)
            self.project(block.h, block.by_gates, &self.to_gates, NULL, block.h, block)
