"""Kernels that work on a session's state: the optimizers' updates, and random streams."""

from libc.math cimport INFINITY, M_PI, cos, fabs, log1p, sqrt
from libc.stdint cimport uint64_t

from slimnet._cpu.isa cimport (
    SN_ADAGRAD, SN_ADAM, SN_CENTERED_RMSPROP, SN_DESCENT, SN_MOMENTUM, SN_NESTEROV, SN_RMSPROP,
    SN_KeepMask, Table, read_real, sn_map, sn_simd, sn_update, write_real,
)
from slimnet._cpu.loop cimport Step, ceil_div, round_up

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


cdef class Update(Step):
    """Updates a variable and its slots in place. `scalars` come in the order of the op's inputs."""

    cdef const sn_simd* simd
    cdef sn_update whole
    cdef const char* scale
    cdef const char* scalars[6]
    cdef int n_values, n_scalars
    cdef bint skips_zero
    cdef Py_ssize_t piece

    def __init__(self, Table table, rule, values, grad, scale, scalars, skips_zero, int threads):
        self.simd, self.threads, self.skips_zero = table.simd, threads, skips_zero
        self.whole.rule, self.whole.grad, self.whole.size = RULES[rule], self.hold(grad), grad.size
        self.scale, self.n_values, self.n_scalars = self.hold(scale), len(values), len(scalars)
        for index, array in enumerate(values):
            self.whole.values[index] = self.hold(array)
        for index, array in enumerate(scalars):
            self.scalars[index] = self.hold(array)
        self.piece = round_up(ceil_div(max(grad.size, 1), 1 if threads == 1 else 4 * threads), 64)

    cdef inline double scalar(self, int index) noexcept nogil:
        return read_real(self.scalars[index], 0, self.simd.itemsize)

    cdef bint gradient_is_zero(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef double scaled
        for i in range(self.whole.size):
            scaled = self.whole.scale * read_real(self.whole.grad, i, self.simd.itemsize)
            if (<float>scaled if self.simd.itemsize == 4 else scaled) != 0:
                return False
        return True

    cdef int run(self) noexcept nogil:
        # Adam's first two scalars are the powers of its betas, which correct the rate.
        cdef int first = 2 if self.whole.rule == SN_ADAM else 0, index
        self.whole.scale = 1 if self.scale == NULL else read_real(self.scale, 0, self.simd.itemsize)
        if self.skips_zero and self.gradient_is_zero():
            return 0
        self.whole.rate = self.scalar(first)
        if first:
            self.whole.rate *= sqrt(1 - self.scalar(1)) / (1 - self.scalar(0))
        for index in range(first + 1, self.n_scalars):
            self.whole.constants[index - first - 1] = self.scalar(index)
        self.spread(0, ceil_div(self.whole.size, self.piece))
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef sn_update piece = self.whole
        cdef Py_ssize_t offset = task * self.piece * self.simd.itemsize
        cdef int index
        piece.size = min(self.piece, piece.size - task * self.piece)
        piece.grad += offset
        for index in range(self.n_values):
            piece.values[index] += offset
        self.simd.update(&piece)


cdef class Uniform(Step):
    """Numbers from [0, 1) or, given the chance to `keep`, a dropout mask made from them."""

    cdef const sn_simd* simd
    cdef char* out
    cdef const char* keep
    cdef const uint64_t[::1] state
    cdef Py_ssize_t size

    def __init__(self, Table table, out, state, int threads, keep=None):
        self.simd, self.threads, self.size = table.simd, threads, out.size
        self.out, self.keep, self.state = self.hold(out), self.hold(keep), state.view("uint64")

    cdef int run(self) noexcept nogil:
        if self.keep != NULL and not 0 < read_real(self.keep, 0, self.simd.itemsize) <= 1:
            return 1
        self.spread(0, ceil_div(self.size, DRAWN_AT_ONCE))
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t first = task * DRAWN_AT_ONCE, size = min(DRAWN_AT_ONCE, self.size - first)
        cdef char* out = self.out + first * self.simd.itemsize
        cdef sn_map mask = sn_map(out, out, self.keep, 1, size, 0, 0, 0, False, True, 0)
        self.simd.uniform(out, first, size, self.state[0], self.state[1])
        if self.keep != NULL:
            self.simd.map[<int>SN_KeepMask](&mask)


cdef class Normal(Uniform):
    """Standard normal numbers within a bound, as `philox.normal` defines them.

    The table is that of float64, whatever the type of `out`.
    """

    cdef double bound
    cdef int itemsize

    def __init__(self, Table table, out, state, int threads, double bound=INFINITY):
        Uniform.__init__(self, table, out, state, threads)
        self.bound, self.itemsize = bound, out.itemsize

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
            write_real(self.out, first + i, self.itemsize, value)
