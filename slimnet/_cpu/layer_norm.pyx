"""Layer norm and RMS norm along the rows of a matrix, each way in one pass over memory."""

from cython cimport floating
from libc.string cimport memset

from slimnet._cpu.isa cimport Table, sn_layer_norm, sn_simd
from slimnet._cpu.loop cimport Step, ceil_div, round_up
from slimnet._cpu.vectors cimport Target

from slimnet._cpu.vectors import target

# The parameters' gradients move to double precision after so many rows.
cdef Py_ssize_t ROWS_PER_SUM = 32


cdef class RowPass(Step):
    """A pass that gives each task a stretch of rows."""

    cdef const sn_simd* simd
    cdef sn_layer_norm whole
    cdef Py_ssize_t task_rows, n_tasks

    def __init__(self, Py_ssize_t n_rows, double epsilon, bint centres, int threads):
        self.threads = threads
        self.whole.epsilon, self.whole.centres = epsilon, centres
        self.task_rows = ceil_div(n_rows, 1 if threads == 1 else 4 * threads)
        self.n_tasks = ceil_div(n_rows, self.task_rows)

    def declare(
        self, Table table, floating[:, ::1] out, const floating[:, ::1] x,
        const floating[::1] scale, const floating[::1] offset, const floating[:, ::1] grad,
    ):
        self.simd = table.functions(sizeof(floating))
        self.views += [out, x, scale, offset, grad]
        self.whole.n_rows, self.whole.width = x.shape[0], x.shape[1]
        self.whole.out, self.whole.x = <char*>&out[0, 0], <const char*>&x[0, 0]
        self.whole.scale = <const char*>&scale[0]
        if offset is not None:
            self.whole.offset = <const char*>&offset[0]
        if grad is not None:
            self.whole.grad = <const char*>&grad[0, 0]

    cdef sn_layer_norm rows(self, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
        cdef sn_layer_norm part = self.whole
        cdef Py_ssize_t start = first * part.width * self.simd.itemsize
        part.n_rows = min(count, part.n_rows - first)
        part.out += start
        part.x += start
        if part.grad != NULL:
            part.grad += start
        return part


cdef class LayerNorm(RowPass):
    """Without an `offset` it is RMS norm, which takes no mean. `out` may be `x`."""

    def __init__(self, Table table, out, x, scale, offset, double epsilon, int threads):
        RowPass.__init__(self, len(x), epsilon, offset is not None, threads)
        self.declare(table, out, x, scale, offset, None)

    cdef int run(self) noexcept nogil:
        self.spread(0, self.n_tasks)
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef sn_layer_norm part = self.rows(task * self.task_rows, self.task_rows)
        self.simd.layer_norm(&part)


cdef class LayerNormGradient(RowPass):
    """The gradients by the input, the scale and the offset. `by_x` may be `grad` or `x`.

    It takes each row's moments again, which costs less than the trip to memory for the row.
    """

    cdef Target by_scale, by_offset
    cdef Py_ssize_t padded

    def __init__(
        self, Table table, by_x, by_scale, by_offset, grad, x, scale, double epsilon, int threads
    ):
        RowPass.__init__(self, len(x), epsilon, by_offset is not None, threads)
        self.declare(table, by_x, x, scale, None, grad)
        self.by_scale = target(by_scale)
        self.by_offset = None if by_offset is None else target(by_offset)
        self.padded = round_up(self.whole.width, table.lanes)
        self.thread_bytes = round_up(2 * self.padded * self.simd.itemsize, 64)
        self.reserve(self.n_tasks * 2 * self.padded * sizeof(double))

    cdef double* totals(self, Py_ssize_t task) noexcept nogil:
        return <double*>self.scratch + task * 2 * self.padded

    cdef int run(self) noexcept nogil:
        cdef double* totals = self.totals(0)
        cdef double* share
        cdef Py_ssize_t task, i
        self.spread(0, self.n_tasks)
        for task in range(1, self.n_tasks):
            share = self.totals(task)
            for i in range(2 * self.padded):
                totals[i] += share[i]
        for i in range(self.whole.width):
            self.by_scale.put(i, totals[i])
            if self.by_offset is not None:
                self.by_offset.put(i, totals[self.padded + i])
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t first = task * self.task_rows
        cdef Py_ssize_t end = min(first + self.task_rows, self.whole.n_rows)
        cdef sn_layer_norm part
        memset(self.totals(task), 0, 2 * self.padded * sizeof(double))
        while first < end:
            part = self.rows(first, min(ROWS_PER_SUM, end - first))
            part.recent, part.totals = self.workspace(thread), self.totals(task)
            self.simd.layer_norm_gradient(&part)
            first += part.n_rows
