"""Elementwise layers: into integers and out of them, tables, and functions of two operands."""

from libc.stdint cimport int8_t, uint8_t

from slimnet._cpu.int8.isa cimport Table, as_clamp, sn_int8, sn_pairwise
from slimnet._cpu.loop cimport Step, ceil_div

FUNCTIONS = ("AddV2", "Sub", "SubFrom", "SquaredDifference", "Mul", "Prelu")


cdef class Stretches(Step):
    """Gives each thread one stretch of some items."""

    def __init__(self, Py_ssize_t size, int threads):
        self.size, self.threads, self.task_size = size, threads, ceil_div(size, threads)
        self.label = f"int8 {self.label}"

    cdef int run(self) noexcept nogil:
        self.has_failed = False
        self.spread(0, ceil_div(self.size, self.task_size))
        return self.has_failed

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        self.visit(task * self.task_size, min((task + 1) * self.task_size, self.size), thread)

    cdef void visit(self, Py_ssize_t first, Py_ssize_t end, int thread) noexcept nogil:
        pass


cdef class Quantize(Stretches):
    cdef const sn_int8* simd
    cdef int8_t[::1] out
    cdef const float[::1] x
    cdef float scale
    cdef int zero_point

    def __init__(
        self, Table table, int8_t[::1] out, const float[::1] x, float scale, int zero_point,
        int threads,
    ):
        Stretches.__init__(self, x.shape[0], threads)
        self.simd, self.out, self.x = table.simd, out, x
        self.scale, self.zero_point = scale, zero_point

    cdef void visit(self, Py_ssize_t first, Py_ssize_t end, int thread) noexcept nogil:
        cdef Py_ssize_t size = end - first
        if self.simd.quantize(&self.out[first], &self.x[first], size, self.scale, self.zero_point):
            self.has_failed = True


cdef class Dequantize(Stretches):
    cdef float[::1] out
    cdef const int8_t[::1] x
    cdef float scale
    cdef int zero_point

    def __init__(
        self, float[::1] out, const int8_t[::1] x, float scale, int zero_point, int threads
    ):
        Stretches.__init__(self, x.shape[0], threads)
        self.out, self.x, self.scale, self.zero_point = out, x, scale, zero_point

    cdef void visit(self, Py_ssize_t first, Py_ssize_t end, int thread) noexcept nogil:
        dequantize(self.out, self.x, first, end, self.scale, self.zero_point)


cdef void dequantize(
    float[::1] out, const int8_t[::1] x, Py_ssize_t first, Py_ssize_t end, float scale,
    int zero_point,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(first, end):
        out[i] = (x[i] - zero_point) * scale


cdef class LookUp(Stretches):
    """`results` is indexed by a byte's bits."""

    cdef const sn_int8* simd
    cdef uint8_t[::1] out
    cdef const uint8_t[::1] x, results

    def __init__(
        self, Table table, uint8_t[::1] out, const uint8_t[::1] x, const uint8_t[::1] results,
        int threads,
    ):
        Stretches.__init__(self, x.shape[0], threads)
        self.simd, self.out, self.x, self.results = table.simd, out, x, results

    cdef void visit(self, Py_ssize_t first, Py_ssize_t end, int thread) noexcept nogil:
        self.simd.look_up(&self.out[first], &self.x[first], end - first, &self.results[0])


cdef class Pairwise(Stretches):
    """One of `FUNCTIONS` on a matrix of rows after another.

    `starts` has where each matrix begins in `a` and in `b`. `axes` has the size and the operands'
    strides for the rows, and for the elements in them.
    """

    cdef const sn_int8* simd
    cdef int8_t[::1] out
    cdef const int8_t[::1] a, b
    cdef const uint8_t[::1] factors
    cdef const Py_ssize_t[:, ::1] starts
    cdef sn_pairwise whole

    def __init__(
        self, Table table, str function, int8_t[::1] out, const int8_t[::1] a, const int8_t[::1] b,
        const Py_ssize_t[:, ::1] starts, axes, zero_points, const uint8_t[::1] factors, clamp,
        int threads,
    ):
        Stretches.__init__(self, out.shape[0], threads)
        self.simd, self.out, self.a, self.b = table.simd, out, a, b
        self.starts, self.factors = starts, factors
        self.whole.function, self.whole.factors = FUNCTIONS.index(function), <char*>&factors[0]
        self.whole.n_rows, self.whole.a_stride, self.whole.b_stride = axes[0]
        self.whole.width = axes[1][0]
        self.whole.a_repeats, self.whole.b_repeats = not axes[1][1], not axes[1][2]
        self.whole.a_zero_point, self.whole.b_zero_point = zero_points
        self.whole.clamp = as_clamp(clamp)

    cdef void visit(self, Py_ssize_t first, Py_ssize_t end, int thread) noexcept nogil:
        cdef sn_pairwise part = self.whole
        cdef Py_ssize_t matrix, row, column, width = part.width, n_rows = part.n_rows
        while first < end:
            matrix, row, column = first // width // n_rows, first // width % n_rows, first % width
            part.width = min(width - column, end - first)
            part.n_rows = min(n_rows - row, (end - first) // width) if part.width == width else 1
            part.out = &self.out[first]
            part.a = &self.a[
                self.starts[matrix, 0] + row * part.a_stride + column * (not part.a_repeats)
            ]
            part.b = &self.b[
                self.starts[matrix, 1] + row * part.b_stride + column * (not part.b_repeats)
            ]
            self.simd.pairwise(&part)
            first += part.n_rows * part.width
