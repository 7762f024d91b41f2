"""Sums, extremes, norms and checks: many elements to few."""

from cython cimport floating
from libc.math cimport INFINITY, fabs, isnan, sqrt
from libc.string cimport memcpy

from slimnet._cpu.column_sums cimport (
    Columns, column_sums, part_length, plan_columns, workspace_bytes,
)
from slimnet._cpu.isa cimport Table, read_real, sn_simd, write_real
from slimnet._cpu.loop cimport Step, ceil_div, round_up
from slimnet._cpu.pipeline cimport Chunk, Stage, locate

import numpy as np

# Below this many elements, adding them one by one is quicker than setting up vectors.
cdef Py_ssize_t FEW = 256
cdef Py_ssize_t LEAST_NORM_PIECE = 2048


cdef class Sum(Stage):
    """Sums `x`, of shape [outer, length, width], over its middle axis, and divides.

    In a pipeline the images are the outer axis or, if that is 1, stretches of the middle one.
    """

    cdef Columns columns
    cdef char* out
    cdef const char* x
    cdef double divisor
    cdef int itemsize
    # A task is `run_length` indices of the outer axis or, where there are few, a piece of one.
    cdef Py_ssize_t outer, length, width, run_length, n_pieces, piece_length, image_rows
    cdef bint keeps_pieces

    def __init__(self, Table table, out, x, double divisor, int threads, chunking):
        self.join(chunking)
        self.out, self.x, self.divisor = self.hold(out), self.hold(x), divisor
        self.outer, self.length, self.width = x.shape
        self.itemsize, self.threads = x.itemsize, threads
        if chunking is None:
            n_tasks = 1 if threads == 1 else 2 * threads
            self.run_length = ceil_div(self.outer, n_tasks)
            self.piece_length = max(ceil_div(self.length, ceil_div(n_tasks, self.outer)), 32)
            self.n_pieces = ceil_div(self.length, self.piece_length)
            self.keeps_pieces = self.n_pieces > 1
        else:
            self.image_rows = self.outer * self.length // chunking.n_images
            self.keeps_pieces, self.n_pieces = self.outer == 1, self.n_shares
        self.columns = plan_columns(
            table.simd, self.width, self.width, self.image_rows or self.length
        )
        if self.keeps_pieces:
            self.reserve(self.outer * self.n_pieces * self.width * sizeof(double))
        self.reserve_workspaces(
            workspace_bytes(self.width) + part_length(self.width) * sizeof(double), 0
        )

    cdef inline double* piece_sums(self, Py_ssize_t index, Py_ssize_t piece) noexcept nogil:
        return <double*>self.scratch + (index * self.n_pieces + piece) * self.width

    cdef void write(self, char* out, Py_ssize_t index, const double* sums) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.width):
            write_real(out, index * self.width + i, self.itemsize, sums[i] / self.divisor)

    cdef int run(self) noexcept nogil:
        self.spread(0, ceil_div(self.outer, self.run_length) * self.n_pieces)
        self.finish()
        return 0

    cdef void finish(self) noexcept nogil:
        cdef Py_ssize_t index, piece, i
        for index in range(self.outer if self.keeps_pieces else 0):
            for piece in range(1, self.n_pieces):
                for i in range(self.width):
                    self.piece_sums(index, 0)[i] += self.piece_sums(index, piece)[i]
            self.write(self.out, index, self.piece_sums(index, 0))

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t first = task // self.n_pieces * self.run_length
        cdef Py_ssize_t piece = task % self.n_pieces
        cdef Py_ssize_t start = piece * self.piece_length, index, row
        cdef Py_ssize_t n_rows = min(self.piece_length, self.length - start)
        cdef char* workspace = self.workspace(thread)
        cdef double* sums = <double*>(workspace + workspace_bytes(self.width))
        cdef const char* x
        cdef double total
        for index in range(first, min(first + self.run_length, self.outer)):
            x = self.x + (index * self.length + start) * self.width * self.itemsize
            if self.keeps_pieces:
                sums = self.piece_sums(index, piece)
            if self.width == 1 and n_rows < FEW:
                total = 0
                for row in range(n_rows):
                    total += read_real(x, row, self.itemsize)
                sums[0] = total
            else:
                column_sums(&self.columns, x, NULL, NULL, n_rows, sums, NULL, workspace)
            if not self.keeps_pieces:
                self.write(self.out, index, sums)

    cdef void take(self, const Chunk* chunk) noexcept nogil:
        cdef Py_ssize_t row_bytes = self.width * self.itemsize, image, i
        cdef const char* x = locate(chunk, self.x, self.image_rows * row_bytes)
        cdef double* sums = <double*>(chunk.workspace + workspace_bytes(self.width))
        cdef double* whole = self.piece_sums(0, chunk.share)
        for image in range(chunk.first, chunk.end):
            column_sums(
                &self.columns, x + image * self.image_rows * row_bytes, NULL, NULL,
                self.image_rows, sums, NULL, chunk.workspace,
            )
            if not self.keeps_pieces:
                self.write(locate(chunk, self.out, row_bytes), image, sums)
            elif chunk.opens and image == chunk.first:
                memcpy(whole, sums, self.width * sizeof(double))
            else:
                for i in range(self.width):
                    whole[i] += sums[i]


cdef void extremes(
    floating* out, const floating* x, Py_ssize_t length, Py_ssize_t width, floating sign
) noexcept nogil:
    cdef Py_ssize_t row, i
    cdef floating value
    for i in range(width):
        out[i] = x[i]
    for row in range(1, length):
        for i in range(width):
            value = x[row * width + i]
            out[i] = value if (sign * value > sign * out[i]) | (value != value) else out[i]


cdef class Extreme(Step):
    """The greatest, or with a `sign` of -1 the least, over the middle of three axes."""

    cdef char* out
    cdef const char* x
    cdef Py_ssize_t outer, length, width, run_length
    cdef int itemsize, sign

    def __init__(self, out, x, int sign, int threads):
        self.out, self.x, self.sign, self.itemsize = self.hold(out), self.hold(x), sign, x.itemsize
        self.outer, self.length, self.width = x.shape
        self.threads, self.run_length = threads, ceil_div(self.outer, 4 * threads)

    cdef int run(self) noexcept nogil:
        self.spread(0, ceil_div(self.outer, self.run_length))
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t index, at, length = self.length, width = self.width
        for index in range(task * self.run_length, min((task + 1) * self.run_length, self.outer)):
            at = index * width
            if self.itemsize == 4:
                extremes[float](
                    <float*>self.out + at, <float*>self.x + at * length, length, width, self.sign
                )
            else:
                extremes[double](
                    <double*>self.out + at, <double*>self.x + at * length, length, width, self.sign
                )


cdef class GlobalNorm(Step):
    """The Euclidean norm of several arrays together, as a double."""

    # For each piece of an array: its address, its size and its element's size.
    cdef const Py_ssize_t[:, ::1] pieces
    cdef const Py_ssize_t[::1] first_pieces
    cdef double[::1] out, sums
    cdef const sn_simd* single
    cdef const sn_simd* twice

    def __init__(self, Table single, Table twice, out, arrays, int threads):
        self.single, self.twice, self.threads = single.simd, twice.simd, threads
        # Each task has the same stretch of every large array, as in the steps that write them.
        n_tasks = 1 if threads == 1 else 2 * threads
        tasks = [[] for _ in range(n_tasks)]
        for index, array in enumerate(arrays):
            address = <Py_ssize_t>self.hold(array)
            length = max(round_up(ceil_div(array.size, n_tasks), 64), LEAST_NORM_PIECE)
            for task, start in enumerate(range(0, array.size, length)):
                size = min(length, array.size - start)
                tasks[index % n_tasks if size == array.size else task].append(
                    (address + start * array.itemsize, size, array.itemsize)
                )
        pieces = [piece for task in tasks for piece in task]
        self.pieces = np.array(pieces, np.intp).reshape(-1, 3)
        self.first_pieces = np.cumsum([0, *map(len, tasks)], dtype=np.intp)
        self.out, self.sums = out.reshape(1), np.zeros(n_tasks)

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t piece
        cdef double total = 0
        cdef const sn_simd* simd
        for piece in range(self.first_pieces[task], self.first_pieces[task + 1]):
            simd = self.single if self.pieces[piece, 2] == 4 else self.twice
            total += simd.sum_of_squares(<const char*>self.pieces[piece, 0], self.pieces[piece, 1])
        self.sums[task] = total

    cdef int run(self) noexcept nogil:
        cdef Py_ssize_t task
        cdef double total = 0
        self.spread(0, self.sums.shape[0])
        for task in range(self.sums.shape[0]):
            total += self.sums[task]
        self.out[0] = sqrt(total) if 1e-280 < total < INFINITY or isnan(total) else self.rescaled()
        return 0

    cdef double rescaled(self) noexcept nogil:
        """Return the norm where squares leave even double precision, in units of the largest."""
        cdef Py_ssize_t piece, i
        cdef double unit = 0, total = 0, value
        for piece in range(self.pieces.shape[0]):
            for i in range(self.pieces[piece, 1]):
                value = fabs(
                    read_real(<const char*>self.pieces[piece, 0], i, self.pieces[piece, 2])
                )
                if value == INFINITY:
                    return value
                if value > unit:
                    unit, total = value, 1 + total * (unit / value) * (unit / value)
                elif value:
                    total += (value / unit) * (value / unit)
        return unit * sqrt(total)


cdef class CheckFinite(Step):
    """Fails if an array holds a NaN or an infinity."""

    cdef const sn_simd* simd
    cdef const char* x
    cdef Py_ssize_t size

    def __init__(self, Table table, x):
        self.simd, self.x, self.size = table.simd, self.hold(x), x.size

    cdef int run(self) noexcept nogil:
        return not self.simd.all_finite(self.x, self.size)


cdef class CheckTrue(Step):
    """Fails if a boolean is false."""

    cdef const char* condition

    def __init__(self, condition):
        self.condition = self.hold(condition)

    cdef int run(self) noexcept nogil:
        return not self.condition[0]
