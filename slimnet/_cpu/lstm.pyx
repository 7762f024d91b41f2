"""An LSTM's passes over a sequence. `slimnet._base.recurrence` describes the arrays.

Examples do not depend on one another, so a task takes a block of them through all the steps, and
threads meet only at the end.
"""

from cython cimport floating
from libc.math cimport INFINITY, fabs
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from slimnet._cpu.isa cimport SN_AddV2, Table, sn_epilogue, sn_lstm, sn_map, sn_simd, sn_tile
from slimnet._cpu.loop cimport Step, ceil_div, round_up
from slimnet._cpu.panels cimport panels_for
from slimnet._cpu.vectors cimport Source, Target

import numpy as np

from slimnet._cpu.arrays import as_vector
from slimnet._cpu.vectors import source, target

# A block's gates and state stay in the first-level cache beside a panel of weights.
cdef Py_ssize_t MOST_BLOCK_ROWS = 24

cdef enum:
    PACK, RECUR


cdef struct Matrix:
    # Row k starts at source[rows[k]], and its elements are `step` apart.
    const char* source
    const ptrdiff_t* rows
    Py_ssize_t step, depth, width
    # The packed panels are in `own` if they are steady, and otherwise in the scratch.
    Py_ssize_t panel_width, n_panels, packed_at
    char* own
    # The offsets of a contiguous block that is multiplied by it, and of the result.
    const ptrdiff_t* a_rows
    const ptrdiff_t* a_columns
    const ptrdiff_t* c_rows


cdef class Pass(Step):
    """What the two directions share: packed weights, blocks of examples, and the order of steps."""

    cdef const sn_simd* simd
    cdef Py_ssize_t itemsize, n_steps, batch, units, outputs, block_rows
    cdef bint steady, reverse, projects
    cdef double proj_clip
    cdef Matrix recurrent, projection
    cdef sn_lstm settings

    cdef take_cell(self, Table table, cell, gates, bint transposed, bint steady, int threads):
        self.simd, self.itemsize = table.simd, table.simd.itemsize
        self.threads, self.steady = threads, steady
        self.n_steps, self.batch = gates.shape[:2]
        self.units, self.outputs = gates.shape[2] // 4, len(cell.recurrent)
        n_blocks = round_up(ceil_div(self.batch, MOST_BLOCK_ROWS), threads)
        self.block_rows = ceil_div(self.batch, n_blocks)
        self.reverse, self.proj_clip = cell.reverse, cell.proj_clip
        self.settings.units, self.settings.cell_clip = self.units, cell.cell_clip
        self.settings.forget_bias = cell.forget_bias
        peepholes = cell.peepholes or (None, None, None)
        self.declare_cell(table, cell.recurrent, cell.projection, *peepholes, cell.lengths)
        self.lay_out(&self.recurrent, cell.recurrent.T if transposed else cell.recurrent)
        self.projects = cell.projection is not None
        if self.projects:
            self.lay_out(&self.projection, cell.projection.T if transposed else cell.projection)

    def declare_cell(
        self, Table table, const floating[:, :] recurrent, const floating[:, :] projection,
        const floating[::1] to_i, const floating[::1] to_f, const floating[::1] to_o,
        const int32_t[::1] lengths,
    ):
        self.simd = table.functions(sizeof(floating))
        self.views += [recurrent, projection, to_i, to_f, to_o, lengths]
        self.recurrent.source = <const char*>&recurrent[0, 0]
        self.projection.source = <const char*>&projection[0, 0]
        self.settings.peepholes[0] = <const char*>&to_i[0]
        self.settings.peepholes[1] = <const char*>&to_f[0]
        self.settings.peepholes[2] = <const char*>&to_o[0]
        self.settings.lengths = &lengths[0]

    cdef lay_out(self, Matrix* m, weights):
        m.depth, m.width = weights.shape
        m.step = weights.strides[1] // self.itemsize
        m.rows = self.offsets(np.arange(m.depth) * (weights.strides[0] // self.itemsize))
        m.panel_width = panels_for(self.simd, m.depth, m.width, self.block_rows == 1).panel_width
        m.n_panels = ceil_div(m.width, m.panel_width)
        nbytes = m.n_panels * m.depth * m.panel_width * self.itemsize
        m.own = self.allocate(nbytes) if self.steady else NULL
        m.packed_at = 0 if self.steady else self.reserve(nbytes)
        m.a_rows = self.offsets(np.arange(self.block_rows) * m.depth)
        m.a_columns = self.offsets(np.arange(m.depth))
        m.c_rows = self.offsets(np.arange(self.block_rows) * m.width)

    cdef sn_tile panel(self, const Matrix* m, Py_ssize_t index) noexcept nogil:
        """Return a tile that has all but its operands' addresses, its rows and its epilogue."""
        cdef const char* first = m.own if self.steady else self.scratch + m.packed_at
        cdef Py_ssize_t width = min(m.panel_width, m.width - index * m.panel_width)
        return sn_tile(
            a=NULL, b=first + index * m.depth * m.panel_width * self.itemsize, c=NULL,
            a_rows=m.a_rows, a_columns=m.a_columns, c_rows=m.c_rows,
            b_stride=(width + self.simd.lanes - 1) & -<Py_ssize_t>self.simd.lanes, n_rows=0,
            depth=m.depth, width=width, epilogue=plain(), ahead=NULL,
        )

    cdef void multiply(
        self, char* out, const char* a, const Matrix* m, sn_epilogue epilogue, const sn_lstm* block
    ) noexcept nogil:
        cdef Py_ssize_t count, index, offset
        cdef sn_tile tile
        for count in range(m.n_panels):
            # Back and forth, so that a step starts on the panels that the last left in the cache.
            index = m.n_panels - 1 - count if block.time & 1 else count
            offset = index * m.panel_width * self.itemsize
            tile = self.panel(m, index)
            tile.a, tile.c, tile.n_rows, tile.epilogue = a, out + offset, block.n_rows, epilogue
            if epilogue.bias != NULL:
                tile.epilogue.bias += offset
            if epilogue.addend != NULL:
                tile.epilogue.addend += offset
            self.simd.product(&tile)

    cdef inline char* at(
        self, const char* array, Py_ssize_t time, Py_ssize_t row, Py_ssize_t width
    ) noexcept nogil:
        """Return the address of a row of an array of [T, B, width]."""
        return <char*>array + (time * self.batch + row) * width * self.itemsize

    cdef inline Py_ssize_t time_of(self, Py_ssize_t count) noexcept nogil:
        return self.n_steps - 1 - count if self.reverse else count

    cdef void pack(self) noexcept nogil:
        self.spread(PACK, self.recurrent.n_panels + self.projection.n_panels)

    cdef void prepare(self) noexcept nogil:
        if self.steady:
            self.pack()

    cdef int run(self) noexcept nogil:
        if not self.steady:
            self.pack()
        self.spread(RECUR, ceil_div(self.batch, self.block_rows))
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef sn_lstm block = self.settings
        cdef Py_ssize_t row = task * self.block_rows
        if phase == RECUR:
            block.n_rows = min(self.block_rows, self.batch - row)
            if block.lengths != NULL:
                block.lengths += row
            self.recur(&block, row, thread)
            return
        cdef const Matrix* m = &self.recurrent
        if task >= m.n_panels:
            task -= m.n_panels
            m = &self.projection
        cdef sn_tile tile = self.panel(m, task)
        cdef const char* first = m.source + task * m.panel_width * m.step * self.itemsize
        self.simd.pack(<char*>tile.b, tile.b_stride, first, m.rows, m.depth, m.step, tile.width)

    cdef void recur(self, sn_lstm* block, Py_ssize_t row, int thread) noexcept nogil:
        """Take the block of examples that starts at `row` through the sequence."""


cdef inline sn_epilogue plain() noexcept nogil:
    return sn_epilogue(NULL, NULL, NULL, 0, 0, 0)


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
        self.take_cell(table, cell, driven, False, steady, threads)
        self.after_projection = sn_epilogue(
            NULL, NULL, NULL, -self.proj_clip, self.proj_clip, self.proj_clip < INFINITY
        )
        self.declare(
            table, out.gates, out.y, out.last_h, out.last_c, out.earlier_h, out.earlier_c,
            out.unprojected if self.projects else out.y, driven, h, c, cell.projection_bias,
        )

    def declare(
        self, Table table, floating[:, :, ::1] gates, floating[:, :, ::1] y,
        floating[:, ::1] last_h, floating[:, ::1] last_c, floating[:, :, ::1] earlier_h,
        floating[:, :, ::1] earlier_c, floating[:, :, ::1] unprojected,
        const floating[:, :, ::1] driven, const floating[:, ::1] h, const floating[:, ::1] c,
        const floating[::1] bias,
    ):
        self.simd = table.functions(sizeof(floating))
        self.views += [gates, y, last_h, last_c, earlier_h, earlier_c, unprojected]
        self.views += [driven, h, c, bias]
        self.gates, self.y = <char*>&gates[0, 0, 0], <char*>&y[0, 0, 0]
        self.last_h, self.last_c = <char*>&last_h[0, 0], <char*>&last_c[0, 0]
        self.earlier_h, self.earlier_c = <char*>&earlier_h[0, 0, 0], <char*>&earlier_c[0, 0, 0]
        self.unprojected, self.driven = <char*>&unprojected[0, 0, 0], <const char*>&driven[0, 0, 0]
        self.h, self.c = <const char*>&h[0, 0], <const char*>&c[0, 0]
        self.after_projection.bias = <const char*>&bias[0]

    cdef void recur(self, sn_lstm* block, Py_ssize_t row, int thread) noexcept nogil:
        cdef Py_ssize_t units = self.units, outputs = self.outputs, size = outputs * self.itemsize
        cdef Py_ssize_t count, k, t = self.time_of(0)
        cdef sn_epilogue from_input = plain()
        cdef char* next_h = self.at(self.earlier_h, t, row, outputs)
        cdef char* h
        cdef char* y
        block.c = self.at(self.earlier_c, t, row, units)
        memcpy(next_h, self.at(self.h, 0, row, outputs), block.n_rows * size)
        memcpy(block.c, self.at(self.c, 0, row, units), block.n_rows * units * self.itemsize)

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

            if has_work(block):
                self.multiply(block.gates, h, &self.recurrent, from_input, block)
            self.simd.lstm_gates(block)
            if self.projects and has_work(block):
                self.multiply(y, block.output, &self.projection, self.after_projection, block)
            memcpy(next_h, y, block.n_rows * size)
            for k in range(block.n_rows):
                if is_skipped(block, k):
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
        self.take_cell(table, cell, gates, True, False, threads)
        self.declare(
            table, out.by_gates, out.by_h, out.by_c, as_vector(out.by_projected), out.by_vectors,
            gates, as_vector(y), earlier_c, by_y, by_h, by_c,
        )
        self.n_sums = out.by_vectors.shape[1]
        self.thread_bytes = round_up(self.block_rows * self.units * self.itemsize, 64)

    def declare(
        self, Table table, floating[:, :, ::1] by_gates, floating[:, ::1] by_h,
        floating[:, ::1] by_c, floating[::1] by_projected, floating[:, ::1] by_vectors,
        const floating[:, :, ::1] gates, const floating[::1] y, const floating[:, :, ::1] earlier_c,
        const floating[:, :, ::1] by_y, const floating[:, ::1] by_last_h,
        const floating[:, ::1] by_last_c,
    ):
        self.simd = table.functions(sizeof(floating))
        self.views += [by_gates, by_h, by_c, by_vectors]
        self.views += [gates, earlier_c, by_y, by_last_h, by_last_c]
        self.by_gates, self.by_vectors = <char*>&by_gates[0, 0, 0], <char*>&by_vectors[0, 0]
        self.by_h, self.by_c = <char*>&by_h[0, 0], <char*>&by_c[0, 0]
        self.by_projected, self.y = target(by_projected), source(y)
        self.gates, self.earlier_c = <const char*>&gates[0, 0, 0], <const char*>&earlier_c[0, 0, 0]
        self.by_y, self.by_last_h = <const char*>&by_y[0, 0, 0], <const char*>&by_last_h[0, 0]
        self.by_last_c = <const char*>&by_last_c[0, 0]

    cdef void stop_at_clip(self, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t index
        cdef double bound = <float>self.proj_clip if self.itemsize == 4 else self.proj_clip
        for index in range(start, start + count):
            if fabs(self.y.real(index)) >= bound:
                self.by_projected.put(index, 0)

    cdef void recur(self, sn_lstm* block, Py_ssize_t row, int thread) noexcept nogil:
        cdef Py_ssize_t units = self.units, outputs = self.outputs, size = outputs * self.itemsize
        cdef Py_ssize_t count, k, t, c_size = units * self.itemsize
        cdef char* by_h = self.at(self.by_h, 0, row, outputs)
        cdef sn_epilogue carried = plain()
        cdef sn_map total = sn_map(
            out=NULL, a=by_h, b=NULL, n_rows=1, width=block.n_rows * outputs,
            out_stride=0, a_stride=0, b_stride=0, a_repeats=False, b_repeats=False, alpha=0,
        )
        block.c = self.at(self.by_c, 0, row, units)
        block.by_vectors = self.at(self.by_vectors, 0, row, self.n_sums)
        block.output = self.workspace(thread)
        memcpy(by_h, self.at(self.by_last_h, 0, row, outputs), block.n_rows * size)
        memcpy(block.c, self.at(self.by_last_c, 0, row, units), block.n_rows * c_size)
        memset(block.by_vectors, 0, block.n_rows * self.n_sums * self.itemsize)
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
                for k in range(block.n_rows):
                    memset((total.out if is_skipped(block, k) else by_h) + k * size, 0, size)

            if self.projects and has_work(block):
                if self.proj_clip < INFINITY:
                    self.stop_at_clip((t * self.batch + row) * outputs, total.width)
                self.multiply(block.output, total.out, &self.projection, plain(), block)
            self.simd.lstm_gates_gradient(block)
            if has_work(block):
                self.multiply(by_h, block.by_gates, &self.recurrent, carried, block)
