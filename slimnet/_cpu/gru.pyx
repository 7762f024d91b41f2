"""A GRU's passes over a sequence. `slimnet._base.gru_arrays` describes the arrays."""

from libc.string cimport memcpy

from slimnet._cpu.isa cimport Table, sn_epilogue, sn_gru
from slimnet._cpu.loop cimport round_up
from slimnet._cpu.recurrent cimport Examples, Recurrent, adding

cdef enum:
    TO_GATES, TO_CANDIDATE


cdef class Pass(Recurrent):
    """What the two directions share."""

    cdef Py_ssize_t units
    cdef bint resets_last
    cdef sn_gru settings

    def __init__(self, Table table, gates, cell, bint transposed, bint steady, int threads):
        Recurrent.__init__(self, table, gates, cell, steady, threads)
        self.units, self.resets_last = len(cell.to_gates), cell.inner_bias is not None
        self.settings.units, self.settings.resets_last = self.units, self.resets_last
        self.take_weights(cell.to_gates, transposed)
        self.take_weights(cell.to_candidate, transposed)

    cdef sn_gru block_of(self, Examples examples) noexcept nogil:
        cdef sn_gru block = self.settings
        block.n_rows, block.lengths = examples.count, examples.lengths
        return block


cdef class GruForward(Pass):
    """Fills a `GruSteps`. Its `gates` may be `driven_gates`."""

    cdef const char* driven_gates
    cdef const char* driven_candidate
    cdef const char* h
    cdef sn_epilogue inner_bias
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
        self.inner_bias.bias = self.read(cell.inner_bias)
        self.gates, self.candidate = self.written(out.gates), self.written(out.candidate)
        self.recalled, self.earlier_h = self.written(out.recalled), self.written(out.earlier_h)
        self.y, self.last_h = self.written(out.y), self.written(out.last_h)

    cdef void recur(self, Examples examples, int thread) noexcept nogil:
        cdef Py_ssize_t row = examples.first, n = examples.count, units = self.units
        cdef sn_gru block = self.block_of(examples)
        cdef Py_ssize_t count, t
        cdef const char* driven
        block.h = self.at(self.earlier_h, self.time_of(0), row, units)
        memcpy(block.h, self.at(self.h, 0, row, units), n * units * self.itemsize)
        for count in range(self.n_steps):
            block.time = t = self.time_of(count)
            block.earlier = block.h
            if count + 1 < self.n_steps:
                block.h = self.at(self.earlier_h, self.time_of(count + 1), row, units)
            else:
                block.h = self.at(self.last_h, 0, row, units)
            block.gates = self.at(self.gates, t, row, 2 * units)
            block.y = self.at(self.y, t, row, units)
            block.candidate = self.at(self.candidate, t, row, units)
            block.recalled = self.at(self.recalled, t, row, units)
            block.sums = self.at(self.driven_candidate, t, row, units)

            driven = self.at(self.driven_gates, t, row, 2 * units)
            self.project(block.gates, block.earlier, TO_GATES, adding(driven), n, t)
            if self.resets_last:
                self.project(block.recalled, block.earlier, TO_CANDIDATE, self.inner_bias, n, t)
            self.simd.gru_gates(&block)
            if not self.resets_last:
                self.project(
                    block.candidate, block.recalled, TO_CANDIDATE, adding(block.sums), n, t
                )
                block.sums = block.candidate
            self.simd.gru_state(&block)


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
        self.thread_bytes = round_up(self.block_rows * self.units * self.itemsize, 64)

    cdef void recur(self, Examples examples, int thread) noexcept nogil:
        cdef Py_ssize_t row = examples.first, n = examples.count, units = self.units
        cdef sn_gru block = self.block_of(examples)
        cdef Py_ssize_t count, t, size = n * units * self.itemsize
        block.h, block.by_recalled = self.at(self.by_h, 0, row, units), self.workspace(thread)
        memcpy(block.h, self.at(self.by_last_h, 0, row, units), size)
        for count in range(self.n_steps - 1, -1, -1):
            block.time = t = self.time_of(count)
            block.gates = self.at(self.gates, t, row, 2 * units)
            block.y = self.at(self.by_y, t, row, units)
            block.candidate = self.at(self.candidate, t, row, units)
            block.recalled = self.at(self.recalled, t, row, units)
            block.earlier = self.at(self.earlier_h, t, row, units)
            block.by_gates = self.at(self.by_gates, t, row, 2 * units)
            block.sums = self.at(self.by_candidate, t, row, units)
            if self.resets_last:
                block.by_recalled = self.at(self.by_recalled, t, row, units)

            self.simd.gru_state_gradient(&block)
            if self.resets_last:
                self.project(block.h, block.by_recalled, TO_CANDIDATE, adding(block.h), n, t)
            else:
                self.project(block.by_recalled, block.sums, TO_CANDIDATE, adding(NULL), n, t)
                self.simd.gru_reset_gradient(&block)
            self.project(block.h, block.by_gates, TO_GATES, adding(block.h), n, t)
