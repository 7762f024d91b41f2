"""Kernels that work on a session's state: the optimizers' updates, and random streams."""

from cython cimport floating
from libc.math cimport INFINITY, M_PI, cos, fabs, log1p, sqrt
from libc.stdint cimport int64_t, uint64_t

from slimnet._cpu.isa cimport (
    SN_ADAGRAD, SN_ADAM, SN_CENTERED_RMSPROP, SN_DESCENT, SN_MOMENTUM, SN_NESTEROV, SN_RMSPROP,
    SN_KeepMask, Table, sn_map, sn_simd, sn_update,
)
from slimnet._cpu.loop cimport Step, ceil_div, round_up
from slimnet._cpu.vectors cimport Source, Target

from slimnet._cpu.arrays import as_vector
from slimnet._cpu.vectors import source, target

RULES = {
    "ApplyGradientDescent": SN_DESCENT,
    "ApplyMomentum": SN_MOMENTUM,
    "ApplyMomentumNesterov": SN_NESTEROV,
    "ApplyAdam": SN_ADAM,
    "ApplyAdagrad": SN_ADAGRAD,
    "ApplyRMSProp": SN_RMSPROP,
    "ApplyCenteredRMSProp": SN_CENTERED_RMSPROP,
}

cdef enum:
    DRAWN_AT_ONCE = 2048
    N_ZEROS = 2048

cdef double ZEROS[N_ZEROS]


cdef class Update(Step):
    """Updates a variable and its slots in place. `scalars` come in the order of the op's inputs."""

    cdef const sn_simd* simd
    cdef sn_update whole
    cdef Source grad, scale
    # Each is a `Source` in `views`.
    cdef void* scalars[6]
    cdef int n_values, n_scalars
    cdef bint skips_zero
    cdef Py_ssize_t piece, n_tasks

    def __init__(self, Table table, rule, values, grad, scale, scalars, skips_zero, int threads):
        self.whole.rule, self.whole.size = RULES[rule], grad.size
        self.threads, self.skips_zero = threads, skips_zero
        for array in values:
            self.declare(table, as_vector(array), as_vector(grad))
        self.scale = None if scale is None else source(as_vector(scale))
        for array in scalars:
            self.views.append(scalar := source(as_vector(array)))
            self.scalars[self.n_scalars] = <void*>scalar
            self.n_scalars += 1
        self.piece = round_up(ceil_div(max(grad.size, 1), 1 if threads == 1 else 4 * threads), 64)
        self.n_tasks = ceil_div(self.whole.size, self.piece)

    def declare(self, Table table, floating[::1] value, const floating[::1] grad):
        self.simd = table.functions(sizeof(floating))
        self.views.append(value)
        self.whole.values[self.n_values], self.grad = <char*>&value[0], source(grad)
        self.n_values += 1

    cdef inline double scalar(self, int index) noexcept nogil:
        return (<Source>self.scalars[index]).real(0)

    cdef bint gradient_is_zero(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef double scaled
        for i in range(self.whole.size):
            scaled = self.whole.scale * self.grad.real(i)
            if (<float>scaled if self.simd.itemsize == 4 else scaled) != 0:
                return False
        return True

    cdef int run(self) noexcept nogil:
        # Adam's first two scalars are the powers of its betas, which correct the rate.
        cdef int first = 2 if self.whole.rule == SN_ADAM else 0, index
        self.whole.scale = 1 if self.scale is None else self.scale.real(0)
        if self.skips_zero and self.gradient_is_zero():
            return 0
        self.whole.rate = self.scalar(first)
        if first:
            self.whole.rate *= sqrt(1 - self.scalar(1)) / (1 - self.scalar(0))
        for index in range(first + 1, self.n_scalars):
            self.whole.constants[index - first - 1] = self.scalar(index)
        self.spread(0, self.n_tasks)
        return 0

    cdef void update(self, Py_ssize_t start, Py_ssize_t size, const char* grad) noexcept nogil:
        cdef sn_update piece = self.whole
        cdef int index
        piece.grad, piece.size = grad, size
        for index in range(self.n_values):
            piece.values[index] += start * self.simd.itemsize
        self.simd.update(&piece)

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t start = task * self.piece, size = min(self.piece, self.whole.size - start)
        self.update(start, size, self.grad.address + start * self.simd.itemsize)


cdef class UpdateRows(Update):
    """Updates rows of a variable and its slots in place, each by its own row of `grad`.

    `rows` ascend, and one that is out of range is passed over. Adam moves the other rows too, as
    by a gradient of zero.
    """

    cdef const int64_t[::1] rows
    cdef Py_ssize_t n_rows, width

    def __init__(
        self, Table table, rule, values, grad, const int64_t[::1] rows, scalars, skips_zero,
        int threads,
    ):
        Update.__init__(self, table, rule, values, grad, None, scalars, skips_zero, threads)
        self.rows, self.n_rows, self.width = rows, len(values[0]), values[0][0].size
        self.n_tasks = 1 if threads == 1 else 4 * threads

    cdef void coast(self, Py_ssize_t first_row, Py_ssize_t end_row) noexcept nogil:
        cdef Py_ssize_t start = first_row * self.width, end = end_row * self.width
        while start < end:
            self.update(start, min(<Py_ssize_t>N_ZEROS, end - start), <const char*>ZEROS)
            start += N_ZEROS

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        # A task owns a stretch of the table if all of that moves, and otherwise one of the list.
        cdef bint moves_all = self.whole.rule == SN_ADAM
        cdef Py_ssize_t n = self.rows.shape[0], first = 0, end = n, low = 0, high = self.n_rows, j
        cdef Py_ssize_t width = self.width, row_bytes = width * self.simd.itemsize
        if moves_all:
            low, high = high * task // self.n_tasks, high * (task + 1) // self.n_tasks
        else:
            first, end = n * task // self.n_tasks, n * (task + 1) // self.n_tasks
        for j in range(first, end):
            if low <= self.rows[j] < high:
                if moves_all:
                    self.coast(low, self.rows[j])
                self.update(self.rows[j] * width, width, self.grad.address + j * row_bytes)
                low = self.rows[j] + 1
        if moves_all:
            self.coast(low, high)


cdef class Uniform(Step):
    """Numbers from [0, 1) or, given the chance to `keep`, a dropout mask made from them."""

    cdef const sn_simd* simd
    cdef Target out
    cdef Source keep
    cdef const uint64_t[::1] state
    cdef Py_ssize_t size

    def __init__(self, Table table, out, state, int threads, keep=None):
        self.declare(as_vector(out), as_vector(keep))
        self.simd = table.functions(self.drawn_itemsize(out))
        self.threads, self.size, self.state = threads, out.size, state.view("uint64")

    def declare(self, floating[::1] out, const floating[::1] keep):
        self.out, self.keep = target(out), None if keep is None else source(keep)

    cdef int drawn_itemsize(self, out):
        return out.itemsize

    cdef int run(self) noexcept nogil:
        if self.keep is not None and not 0 < self.keep.real(0) <= 1:
            return 1
        self.spread(0, ceil_div(self.size, DRAWN_AT_ONCE))
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t first = task * DRAWN_AT_ONCE, size = min(DRAWN_AT_ONCE, self.size - first)
        cdef char* out = self.out.address + first * self.simd.itemsize
        cdef sn_map mask = sn_map(out, out, NULL, 1, size, 0, 0, 0, False, True, 0)
        self.simd.uniform(out, first, size, self.state[0], self.state[1])
        if self.keep is not None:
            mask.b = self.keep.address
            self.simd.map[<int>SN_KeepMask](&mask)


cdef class Normal(Uniform):
    """Standard normal numbers within a bound, as `philox.normal` defines them.

    The table is that of float64, whatever the type of `out`.
    """

    cdef double bound

    def __init__(self, Table table, out, state, int threads, double bound=INFINITY):
        Uniform.__init__(self, table, out, state, threads)
        self.bound = bound

    cdef int drawn_itemsize(self, out):
        return sizeof(double)

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t first = task * DRAWN_AT_ONCE
        cdef Py_ssize_t size = min(DRAWN_AT_ONCE, self.size - first), i
        cdef double pairs[2 * DRAWN_AT_ONCE]
        cdef double value
        cdef uint64_t key
        self.simd.uniform(<char*>pairs, 2 * first, 2 * size, self.state[0], self.state[1])
        for i in range(size):
            key = self.state[0]
            while True:
                value = sqrt(-2 * log1p(-pairs[2 * i])) * cos(2 * M_PI * pairs[2 * i + 1])
                if fabs(value) < self.bound:
                    break
                key += 1
                self.simd.uniform(<char*>&pairs[2 * i], 2 * (first + i), 2, key, self.state[1])
            self.out.put(first + i, value)
