"""An LSTM's passes over a sequence. `slimnet._base.recurrence` describes the arrays."""

from libc.math cimport INFINITY, fabs
from libc.string cimport memcpy, memset

from slimnet._cpu.isa cimport SN_AddV2, Table, sn_epilogue, sn_lstm, sn_map
from slimnet._cpu.loop cimport round_up
from slimnet._cpu.recurrent cimport Examples, Recurrent, adding
from slimnet._cpu.vectors cimport Source, Target

from slimnet._cpu.arrays import as_vector
from slimnet._cpu.vectors import source, target

cdef enum:
    RECURRENT, PROJECTION


cdef class Pass(Recurrent):
    """What the two directions share."""

    cdef Py_ssize_t units, outputs
    cdef bint projects
    cdef double proj_clip
    cdef sn_lstm settings

    def __init__(self, Table table, gates, cell, bint transposed, bint steady, int threads):
        Recurrent.__init__(self, table, gates, cell, steady, threads)
        self.units, self.outputs = gates.shape[2] // 4, len(cell.recurrent)
        self.projects, self.proj_clip = cell.projection is not None, cell.proj_clip
        self.settings.units, self.settings.cell_clip = self.units, cell.cell_clip
        self.settings.forget_bias = cell.forget_bias
        for index, peephole in enumerate(cell.peepholes or ()):
            self.settings.peepholes[index] = self.read(peephole)
        self.take_weights(cell.recurrent, transposed)
        if self.projects:
            self.take_weights(cell.projection, transposed)

    cdef sn_lstm block_of(self, Examples examples) noexcept nogil:
        cdef sn_lstm block = self.settings
        block.n_rows, block.lengths = examples.count, examples.lengths
        return block


cdef inline bint is_skipped(const sn_lstm* block, Py_ssize_t row) noexcept nogil:
    return block.lengths != NULL and block.time >= block.lengths[row]


cdef inline bint has_work(const sn_lstm* block) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(block.n_rows):
        if not is_skipped(block, row):
            return True
    return False


cdef class LstmForward(Pass):
    """Fills a `Forward`. Its `gates` may be `driven`."""

    cdef const char* driven
    cdef const char* h
    cdef const char* c
    cdef char* gates
    cdef char* y
    cdef char* last_h
    cdef char* last_c
    cdef char* earlier_h
    cdef char* earlier_c
    cdef char* unprojected
    cdef sn_epilogue after_projection

    def __init__(self, Table table, out, driven, h, c, cell, bint steady, int threads):
        Pass.__init__(self, table, driven, cell, False, steady, threads)
        self.after_projection = sn_epilogue(
            self.read(cell.projection_bias), NULL, NULL, -self.proj_clip, self.proj_clip,
            self.proj_clip < INFINITY,
        )
        self.driven, self.h, self.c = self.read(driven), self.read(h), self.read(c)
        self.gates, self.y = self.written(out.gates), self.written(out.y)
        self.last_h, self.last_c = self.written(out.last_h), self.written(out.last_c)
        self.earlier_h, self.earlier_c = self.written(out.earlier_h), self.written(out.earlier_c)
        self.unprojected = self.written(out.unprojected if self.projects else out.y)

    cdef void recur(self, Examples examples, int thread) noexcept nogil:
        cdef sn_lstm block = self.block_of(examples)
        cdef Py_ssize_t row = examples.first, n = examples.count
        cdef Py_ssize_t units = self.units, outputs = self.outputs, size = outputs * self.itemsize
        cdef Py_ssize_t count, k, t = self.time_of(0)
        cdef sn_epilogue from_input = adding(NULL)
        cdef char* next_h = self.at(self.earlier_h, t, row, outputs)
        cdef char* h
        cdef char* y
        block.c = self.at(self.earlier_c, t, row, units)
        memcpy(next_h, self.at(self.h, 0, row, outputs), n * size)
        memcpy(block.c, self.at(self.c, 0, row, units), n * units * self.itemsize)

        for count in range(self.n_steps):
            block.time = t = self.time_of(count)
            h, block.earlier_c = next_h, block.c
            if count + 1 < self.n_steps:
                next_h = self.at(self.earlier_h, self.time_of(count + 1), row, outputs)
                block.c = self.at(self.earlier_c, self.time_of(count + 1), row, units)
            else:
                next_h = self.at(self.last_h, 0, row, outputs)
                block.c = self.at(self.last_c, 0, row, units)
            y = self.at(self.y, t, row, outputs)
            block.gates = self.at(self.gates, t, row, 4 * units)
            block.output = self.at(self.unprojected, t, row, units)
            from_input.addend = self.at(self.driven, t, row, 4 * units)

            if has_work(&block):
                self.project(block.gates, h, RECURRENT, from_input, n, t)
            self.simd.lstm_gates(&block)
            if self.projects and has_work(&block):
                self.project(y, block.output, PROJECTION, self.after_projection, n, t)
            memcpy(next_h, y, n * size)
            for k in range(n):
                if is_skipped(&block, k):
                    memset(y + k * size, 0, size)
                    memcpy(next_h + k * size, h + k * size, size)


cdef class LstmBackward(Pass):
    """Fills a `Backward`. Its `by_gates` may be `gates`."""

    cdef const char* gates
    cdef Source y
    cdef const char* earlier_c
    cdef const char* by_y
    cdef const char* by_last_h
    cdef const char* by_last_c
    cdef char* by_gates
    cdef char* by_h
    cdef char* by_c
    cdef Target by_projected
    cdef char* by_vectors
    cdef Py_ssize_t n_sums

    def __init__(
        self, Table table, out, gates, y, earlier_c, by_y, by_h, by_c, cell, int threads
    ):
        Pass.__init__(self, table, gates, cell, True, False, threads)
        self.gates, self.earlier_c = self.read(gates), self.read(earlier_c)
        self.by_y, self.by_last_h = self.read(by_y), self.read(by_h)
        self.by_last_c, self.y = self.read(by_c), source(as_vector(y))
        self.by_gates, self.by_vectors = self.written(out.by_gates), self.written(out.by_vectors)
        self.by_h, self.by_c = self.written(out.by_h), self.written(out.by_c)
        if self.projects:
            self.written(out.by_projected)
            self.by_projected = target(as_vector(out.by_projected))
        self.n_sums = out.by_vectors.shape[1]
        self.thread_bytes = round_up(self.block_rows * self.units * self.itemsize, 64)

    cdef void stop_at_clip(self, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t index
        cdef double bound = <float>self.proj_clip if self.itemsize == 4 else self.proj_clip
        for index in range(start, start + count):
            if fabs(self.y.real(index)) >= bound:
                self.by_projected.put(index, 0)

    cdef void recur(self, Examples examples, int thread) noexcept nogil:
        cdef sn_lstm block = self.block_of(examples)
        cdef Py_ssize_t row = examples.first, n = examples.count
        cdef Py_ssize_t units = self.units, outputs = self.outputs, size = outputs * self.itemsize
        cdef Py_ssize_t count, k, t, c_size = units * self.itemsize
        cdef char* by_h = self.at(self.by_h, 0, row, outputs)
        cdef sn_epilogue carried = adding(NULL)
        cdef sn_map total = sn_map(
            out=NULL, a=by_h, b=NULL, n_rows=1, width=n * outputs,
            out_stride=0, a_stride=0, b_stride=0, a_repeats=False, b_repeats=False, alpha=0,
        )
        block.c = self.at(self.by_c, 0, row, units)
        block.by_vectors = self.at(self.by_vectors, 0, row, self.n_sums)
        block.output = self.workspace(thread)
        memcpy(by_h, self.at(self.by_last_h, 0, row, outputs), n * size)
        memcpy(block.c, self.at(self.by_last_c, 0, row, units), n * c_size)
        memset(block.by_vectors, 0, n * self.n_sums * self.itemsize)
        total.out = block.output
        if block.lengths != NULL:
            carried.addend = by_h

        for count in range(self.n_steps - 1, -1, -1):
            block.time = t = self.time_of(count)
            block.gates = self.at(self.gates, t, row, 4 * units)
            block.by_gates = self.at(self.by_gates, t, row, 4 * units)
            block.earlier_c = self.at(self.earlier_c, t, row, units)
            if self.projects:
                total.out = self.at(self.by_projected.address, t, row, outputs)
            total.b = self.at(self.by_y, t, row, outputs)
            self.simd.map[<int>SN_AddV2](&total)
            if block.lengths != NULL:
                # An example that skips the step keeps its gradient, and any other starts anew.
                for k in range(n):
                    memset((total.out if is_skipped(&block, k) else by_h) + k * size, 0, size)

            if self.projects and has_work(&block):
                if self.proj_clip < INFINITY:
                    self.stop_at_clip((t * self.batch + row) * outputs, total.width)
                self.project(block.output, total.out, PROJECTION, adding(NULL), n, t)
            self.simd.lstm_gates_gradient(&block)
            if has_work(&block):
                self.project(by_h, block.by_gates, RECURRENT, carried, n, t)
