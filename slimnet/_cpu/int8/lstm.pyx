"""The integer LSTM. A thread takes a few examples through all the steps."""

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int8_t, int16_t, int32_t, uint8_t
from libc.string cimport memcpy

from slimnet._cpu.int8.isa cimport (
    Rescaling, Table, as_clamp, finished, rescaled, sn_clamp, sn_int8, sn_staging, sn_tile8,
)
from slimnet._cpu.int8.maps cimport Stretches
from slimnet._cpu.loop cimport round_up

import numpy as np

cdef enum:
    # So many rows of inputs, be they steps or examples, go through the weights together.
    ROWS = 12


cdef inline int32_t as_short(int32_t x) noexcept nogil:
    return min(max(x, -32768), 32767)


cdef class Side:
    """The product of some rows of inputs, or of states, with all the gates' weights."""

    cdef const sn_int8* simd
    cdef const uint8_t[::1] weights, factors
    cdef const Py_ssize_t[::1] sources, targets, columns
    cdef sn_staging staging
    cdef Py_ssize_t width, row_bytes

    def __init__(
        self, Table table, const uint8_t[::1] weights, const uint8_t[::1] factors,
        Py_ssize_t n_reads,
    ):
        self.simd, self.weights, self.factors = table.simd, weights, factors
        self.staging.width, self.staging.n_rows = n_reads, 1
        self.staging.itemsize, self.staging.offset = 4 // table.group, table.offset
        self.row_bytes = round_up(n_reads * self.staging.itemsize, 4)
        self.width = factors.shape[0] // table.factor_bytes * table.lanes
        self.sources, self.targets = np.outer([self.row_bytes, 4 * self.width], range(ROWS))
        self.columns = np.arange(0, self.row_bytes, 4)

    cdef void stage(self, char* staged, Py_ssize_t row, const int8_t* x) noexcept nogil:
        cdef sn_staging staging = self.staging
        staging.source, staging.staged = x, staged + row * self.row_bytes
        self.simd.stage(&staging)

    cdef void multiply(self, int32_t* sums, const char* staged, Py_ssize_t n_rows) noexcept nogil:
        cdef sn_tile8 tile
        cdef Py_ssize_t start = 0
        tile.a, tile.n_rows, tile.depth, tile.is_wide = staged, n_rows, self.columns.shape[0], True
        tile.a_rows, tile.c_rows = <ptrdiff_t*>&self.sources[0], <ptrdiff_t*>&self.targets[0]
        tile.a_columns, tile.clamp = <ptrdiff_t*>&self.columns[0], sn_clamp(0, 0, 0, 0)
        while start < self.width:
            tile.width = min(self.simd.lanes * self.simd.tile_vectors, self.width - start)
            tile.b, tile.c = <char*>&self.weights[4 * start * tile.depth], <char*>(sums + start)
            tile.factors = <char*>&self.factors[start // self.simd.lanes * self.simd.factor_bytes]
            self.simd.product(&tile)
            start += tile.width


cdef class Lstm(Stretches):
    """`x` and `y` are [examples, steps, features]. `h` and `c` end as the last state.

    They start as `first_h` and `first_c`. `functions` has the sigmoid, tanh and the cells' tanh of
    each int16, by its bits.
    """

    cdef int8_t[:, :, :] y
    cdef const int8_t[:, :, :] x
    cdef int8_t[:, ::1] h
    cdef int16_t[:, ::1] c
    cdef const int8_t[:, :] first_h
    cdef const int16_t[:, :] first_c
    cdef const int16_t[:, ::1] functions
    cdef Side driving, recurrent
    cdef Rescaling keep, write, show
    cdef sn_clamp clamp
    cdef int32_t least_cell, most_cell

    def __init__(
        self, int8_t[:, :, :] y, int8_t[:, ::1] h, int16_t[:, ::1] c, const int8_t[:, :, :] x,
        const int8_t[:, :] first_h, const int16_t[:, :] first_c, Side driving, Side recurrent,
        const int16_t[:, ::1] functions, rescalings, cell_limits, clamp, int threads,
    ):
        Stretches.__init__(self, x.shape[0], threads)
        self.y, self.h, self.c, self.x, self.first_h, self.first_c = y, h, c, x, first_h, first_c
        self.driving, self.recurrent, self.functions = driving, recurrent, functions
        self.keep, self.write, self.show = [{"multiplier": m, "shift": s} for m, s in rescalings]
        self.least_cell, self.most_cell = cell_limits
        self.clamp = as_clamp(clamp)
        row_bytes = max(driving.row_bytes, recurrent.row_bytes)
        self.thread_bytes = round_up(ROWS * (8 * driving.width + row_bytes), 64)

    cdef void visit(self, Py_ssize_t first, Py_ssize_t end, int thread) noexcept nogil:
        cdef Py_ssize_t example, unit
        for example in range(first, end):
            for unit in range(self.h.shape[1]):
                self.h[example, unit] = self.first_h[example, unit]
                self.c[example, unit] = self.first_c[example, unit]
        while first < end:
            self.follow(first, min(end - first, <Py_ssize_t>ROWS), <int32_t*>self.workspace(thread))
            first += ROWS

    cdef void follow(self, Py_ssize_t first, Py_ssize_t count, int32_t* driven) noexcept nogil:
        cdef Py_ssize_t width = self.driving.width, ahead = ROWS // count, step, k, row, n_rows
        cdef int32_t* recalled = driven + ROWS * width
        cdef char* staged = <char*>(recalled + ROWS * width)
        for step in range(self.x.shape[1]):
            if step % ahead == 0:
                n_rows = count * min(ahead, self.x.shape[1] - step)
                for k in range(n_rows):
                    self.driving.stage(staged, k, &self.x[first + k % count, step + k // count, 0])
                self.driving.multiply(driven, staged, n_rows)
            for k in range(count):
                self.recurrent.stage(staged, k, &self.h[first + k, 0])
            self.recurrent.multiply(recalled, staged, count)
            for k in range(count):
                row = step % ahead * count + k
                self.advance(first + k, step, driven + row * width, recalled + k * width)

    cdef void advance(
        self, Py_ssize_t example, Py_ssize_t step, int32_t* gates, const int32_t* recalled
    ) noexcept nogil:
        cdef Py_ssize_t unit, n = self.h.shape[1]
        cdef const int16_t* sigmoid = &self.functions[0, 0]
        cdef const int16_t* tanh = &self.functions[1, 0]
        cdef const int16_t* cell_tanh = &self.functions[2, 0]
        cdef int16_t* c = &self.c[example, 0]
        cdef int8_t* h = &self.h[example, 0]
        cdef Rescaling keep = self.keep, write = self.write, show = self.show
        cdef sn_clamp clamp = self.clamp
        cdef int32_t cell, least = self.least_cell, most = self.most_cell
        for unit in range(4 * n):
            gates[unit] = as_short(as_short(gates[unit]) + as_short(recalled[unit])) & 0xFFFF
        for unit in range(n):
            cell = as_short(rescaled(sigmoid[gates[2 * n + unit]] * c[unit], keep))
            cell += as_short(rescaled(sigmoid[gates[unit]] * tanh[gates[n + unit]], write))
            c[unit] = cell = min(max(cell, least), most)
            cell = sigmoid[gates[3 * n + unit]] * cell_tanh[cell & 0xFFFF]
            h[unit] = finished(rescaled(cell, show), clamp)
        memcpy(&self.y[example, step, 0], h, n)
