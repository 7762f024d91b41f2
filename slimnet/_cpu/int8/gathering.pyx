"""Layers with no weights in which an output gathers several inputs. None takes long."""

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t
from libc.string cimport memset

from slimnet._cpu.int8.isa cimport (
    Rescaling, as_clamp, finished, halved, rescaled, sn_clamp, times,
)
from slimnet._cpu.int8.maps cimport Stretches
from slimnet._cpu.loop cimport round_up


cdef inline void add_row(int32_t* sums, const int8_t* x, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(width):
        sums[i] += x[i]


cdef inline void raise_row(uint8_t* tops, const int8_t* x, Py_ssize_t width) noexcept nogil:
    """Every processor has a maximum of unsigned bytes."""
    cdef Py_ssize_t i
    for i in range(width):
        tops[i] = max(tops[i], <uint8_t>(x[i] ^ 0x80))


cdef class Pool(Stretches):
    """`rows` and `columns` have, for each of the output's, the input's first and the one past."""

    cdef int8_t[:, :, :, ::1] out
    cdef const int8_t[:, :, :, ::1] x
    cdef const Py_ssize_t[:, ::1] rows, columns
    cdef bint is_mean
    cdef int8_t low, high

    def __init__(
        self, int8_t[:, :, :, ::1] out, const int8_t[:, :, :, ::1] x,
        const Py_ssize_t[:, ::1] rows, const Py_ssize_t[:, ::1] columns, bint is_mean, int low,
        int high, int threads,
    ):
        Stretches.__init__(self, out.shape[0] * out.shape[1], threads)
        self.out, self.x, self.rows, self.columns = out, x, rows, columns
        self.is_mean, self.low, self.high = is_mean, low, high
        self.thread_bytes = round_up(4 * x.shape[3], 64)

    cdef void visit(self, Py_ssize_t first, Py_ssize_t end, int thread) noexcept nogil:
        cdef Py_ssize_t line, column
        for line in range(first, end):
            for column in range(self.out.shape[2]):
                self.pool(line // self.out.shape[1], line % self.out.shape[1], column, thread)

    cdef inline void pool(
        self, Py_ssize_t image, Py_ssize_t row, Py_ssize_t column, int thread
    ) noexcept nogil:
        cdef int32_t* sums = <int32_t*>self.workspace(thread)
        cdef uint8_t* tops = <uint8_t*>sums
        cdef int8_t* out = &self.out[image, row, column, 0]
        cdef Py_ssize_t i, j, width = self.x.shape[3]
        cdef int32_t count = 0, mean
        cdef uint8_t high = self.high + 128
        if self.is_mean:
            memset(sums, 0, 4 * width)
        else:
            memset(tops, self.low + 128, width)
        for i in range(self.rows[row, 0], self.rows[row, 1]):
            for j in range(self.columns[column, 0], self.columns[column, 1]):
                count += 1
                if self.is_mean:
                    add_row(sums, &self.x[image, i, j, 0], width)
                else:
                    raise_row(tops, &self.x[image, i, j, 0], width)
        if self.is_mean:
            for i in range(width):
                mean = (sums[i] + (count // 2 if sums[i] > 0 else -(count // 2))) // count
                out[i] = min(max(mean, self.low), self.high)
        else:
            for i in range(width):
                out[i] = min(tops[i], high) ^ 0x80


cdef class Sum(Stretches):
    """Over the middle axis."""

    cdef int8_t[:, ::1] out
    cdef const int8_t[:, :, ::1] x
    cdef int32_t start
    cdef Rescaling rescaling
    cdef sn_clamp clamp

    def __init__(
        self, int8_t[:, ::1] out, const int8_t[:, :, ::1] x, int zero_point, rescaling, clamp,
        int threads,
    ):
        Stretches.__init__(self, x.shape[0], threads)
        self.out, self.x, self.start = out, x, -zero_point * x.shape[1]
        self.rescaling, self.clamp = Rescaling(rescaling[0], rescaling[1]), as_clamp(clamp)
        self.thread_bytes = round_up(4 * x.shape[2], 64)

    cdef void visit(self, Py_ssize_t first, Py_ssize_t end, int thread) noexcept nogil:
        cdef int32_t* sums = <int32_t*>self.workspace(thread)
        cdef Py_ssize_t row, i, width = self.x.shape[2]
        cdef int32_t total
        for row in range(first, end):
            if width == 1:
                total = 0
                for i in range(self.x.shape[1]):
                    total += (&self.x[row, 0, 0])[i]
                sums[0] = total
            else:
                memset(sums, 0, 4 * width)
                for i in range(self.x.shape[1]):
                    add_row(sums, &self.x[row, i, 0], width)
            for i in range(width):
                total = sums[i] + self.start
                self.out[row, i] = finished(rescaled(total, self.rescaling), self.clamp)


cdef int64_t ONE = 0x7FFFFFFF


cdef inline int64_t reciprocal(int64_t x) noexcept nogil:
    """Return 1 / (1 + x) in 31 bits, by three of Newton's steps from 48/17 - 32/17 * half."""
    cdef int64_t half = (x + ONE + 1) >> 1
    cdef int64_t guess = (48 * (ONE + 1) // 4 + 8) // 17
    guess += times(half, -((32 * (ONE + 1) // 4 + 8) // 17))
    for _ in range(3):
        guess += 4 * times(guess, (1 << 29) - times(half, guess))
    return min(2 * guess, ONE)


cdef class Softmax(Stretches):
    """`exponentials` has the term for each distance below a row's greatest input."""

    cdef int8_t[:, ::1] out
    cdef const int8_t[:, ::1] x
    cdef const int64_t[::1] exponentials

    def __init__(
        self, int8_t[:, ::1] out, const int8_t[:, ::1] x, const int64_t[::1] exponentials,
        int threads,
    ):
        Stretches.__init__(self, x.shape[0], threads)
        self.out, self.x, self.exponentials = out, x, exponentials

    cdef void visit(self, Py_ssize_t first, Py_ssize_t end, int thread) noexcept nogil:
        cdef Py_ssize_t row, i
        cdef int64_t total, share, steps
        cdef int top, n_bits
        for row in range(first, end):
            top, total, n_bits = -128, 0, 0
            for i in range(self.x.shape[1]):
                top = max(top, self.x[row, i])
            for i in range(self.x.shape[1]):
                total += halved(self.exponentials[top - self.x[row, i]], 12)
            while total >> n_bits:
                n_bits += 1
            share = reciprocal((total << 32 >> n_bits) - ONE - 1)
            for i in range(self.x.shape[1]):
                steps = halved(times(share, self.exponentials[top - self.x[row, i]]), n_bits + 3)
                self.out[row, i] = min(steps - 128, 127)


cdef class Resize(Stretches):
    """`rows` and `columns` have, for each of the output's, two of the input's and a weight."""

    cdef int8_t[:, :, :, ::1] out
    cdef const int8_t[:, :, :, ::1] x
    cdef const Py_ssize_t[:, ::1] rows, columns

    def __init__(
        self, int8_t[:, :, :, ::1] out, const int8_t[:, :, :, ::1] x,
        const Py_ssize_t[:, ::1] rows, const Py_ssize_t[:, ::1] columns, int threads,
    ):
        Stretches.__init__(self, out.shape[0] * out.shape[1], threads)
        self.out, self.x, self.rows, self.columns = out, x, rows, columns

    cdef void visit(self, Py_ssize_t first, Py_ssize_t end, int thread) noexcept nogil:
        cdef Py_ssize_t line, image, row, column, i, k, width = self.x.shape[3]
        cdef const int8_t* corners[4]
        cdef int32_t down, across, upper, lower, total
        cdef int8_t* out
        for line in range(first, end):
            image, row = line // self.out.shape[1], line % self.out.shape[1]
            for column in range(self.out.shape[2]):
                for k in range(4):
                    i = self.rows[row, k // 2]
                    corners[k] = &self.x[image, i, self.columns[column, k % 2], 0]
                down, across = self.rows[row, 2], self.columns[column, 2]
                out = &self.out[image, row, column, 0]
                for i in range(width):
                    upper = corners[0][i] * (1024 - across) + corners[1][i] * across
                    lower = corners[2][i] * (1024 - across) + corners[3][i] * across
                    total = upper * (1024 - down) + lower * down
                    out[i] = (total + (1 << 19) - (total < 0)) >> 20


cdef class MatrixProduct(Stretches):
    """``a @ b.T`` for each pair of matrices that `pairs` names. They may have any strides."""

    cdef int8_t[:, :, ::1] out
    cdef const int8_t[:, :, :] a, b
    cdef const Py_ssize_t[:, ::1] pairs
    cdef int a_zero_point, b_zero_point
    cdef Rescaling rescaling
    cdef sn_clamp clamp

    def __init__(
        self, int8_t[:, :, ::1] out, const int8_t[:, :, :] a, const int8_t[:, :, :] b,
        const Py_ssize_t[:, ::1] pairs, zero_points, rescaling, clamp, int threads,
    ):
        Stretches.__init__(self, out.shape[0], threads)
        self.out, self.a, self.b, self.pairs = out, a, b, pairs
        self.a_zero_point, self.b_zero_point = zero_points
        self.rescaling, self.clamp = Rescaling(rescaling[0], rescaling[1]), as_clamp(clamp)
        self.thread_bytes = 2 * (b.shape[1] + 1) * round_up(b.shape[2], 32)

    cdef void visit(self, Py_ssize_t first, Py_ssize_t end, int thread) noexcept nogil:
        cdef Py_ssize_t matrix, i, j, k, depth = round_up(self.b.shape[2], 8)
        cdef int16_t* row = <int16_t*>self.workspace(thread)
        cdef int16_t* columns = row + depth
        cdef int32_t total
        memset(row, 0, self.thread_bytes)
        for matrix in range(first, end):
            for j in range(self.b.shape[1]):
                for k in range(self.b.shape[2]):
                    columns[j * depth + k] = self.b[self.pairs[matrix, 1], j, k] - self.b_zero_point
            for i in range(self.a.shape[1]):
                for k in range(self.a.shape[2]):
                    row[k] = self.a[self.pairs[matrix, 0], i, k] - self.a_zero_point
                for j in range(self.b.shape[1]):
                    total = 0
                    for k in range(depth):
                        total += row[k] * columns[j * depth + k]
                    self.out[matrix, i, j] = finished(rescaled(total, self.rescaling), self.clamp)
