"""Sums, extremes, norms and checks: many elements to few."""

from cython cimport floating
from libc.math cimport INFINITY, fabs, isnan, sqrt
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from slimnet._cpu.column_sums cimport (
    Columns, column_sums, part_length, plan_columns, workspace_bytes,
)
from slimnet._cpu.isa cimport Table, sn_simd
from slimnet._cpu.loop cimport Step, ceil_div, round_up
from slimnet._cpu.pipeline cimport Chunk, Stage, locate
from slimnet._cpu.vectors cimport FLOAT32, Source, Target

import numpy as np

from slimnet._cpu.arrays import as_vector
from slimnet._cpu.vectors import source, target

# Below this many elements, adding them one by one is quicker than setting up vectors.
cdef Py_ssize_t FEW = 256
cdef Py_ssize_t LEAST_NORM_PIECE = 2048


cdef class Sum(Stage):
    """Sums `x`, of shape [outer, length, width], over its middle axis, and divides.

    In a pipeline the images are the outer axis or, if that is 1, stretches of the middle one.
    """

    cdef Columns columns
    cdef Target out
    cdef Source x
    cdef double divisor
    cdef int itemsize
    # A task is `run_length` indices of the outer axis or, where there are few, a piece of one.
    cdef Py_ssize_t outer, length, width, run_length, n_pieces, piece_length, image_rows
    cdef bint keeps_pieces

    def __init__(self, Table table, out, x, double divisor, int threads, chunking):
        self.join(chunking)
        self.declare(table, as_vector(out), as_vector(x))
        self.outer, self.length, self.width = x.shape
        self.divisor, self.threads = divisor, threads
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

    def declare(self, Table table, floating[::1] out, const floating[::1] x):
        self.itemsize = table.functions(sizeof(floating)).itemsize
        self.out, self.x = target(out), source(x)

    cdef inline double* piece_sums(self, Py_ssize_t index, Py_ssize_t piece) noexcept nogil:
        return <double*>self.scratch + (index * self.n_pieces + piece) * self.width

    cdef void write(self, Py_ssize_t start, const double* sums) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.width):
            self.out.put(start + i, sums[i] / self.divisor)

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
            self.write(index * self.width, self.piece_sums(index, 0))

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t first = task // self.n_pieces * self.run_length
        cdef Py_ssize_t piece = task % self.n_pieces
        cdef Py_ssize_t start = piece * self.piece_length, index, row
        cdef Py_ssize_t n_rows = min(self.piece_length, self.length - start)
        cdef char* workspace = self.workspace(thread)
        cdef double* sums = <double*>(workspace + workspace_bytes(self.width))
        cdef Py_ssize_t at
        cdef const char* x
        cdef double total
        for index in range(first, min(first + self.run_length, self.outer)):
            at = (index * self.length + start) * self.width
            if self.keeps_pieces:
                sums = self.piece_sums(index, piece)
            if self.width == 1 and n_rows < FEW:
                total = 0
                for row in range(n_rows):
                    total += self.x.real(at + row)
                sums[0] = total
            else:
                x = self.x.address + at * self.itemsize
                column_sums(&self.columns, x, NULL, NULL, n_rows, sums, NULL, workspace)
            if not self.keeps_pieces:
                self.write(index * self.width, sums)

    cdef void take(self, const Chunk* chunk) noexcept nogil:
        cdef Py_ssize_t row_bytes = self.width * self.itemsize, image, i
        cdef const char* x = locate(chunk, self.x.address, self.image_rows * row_bytes)
        cdef Py_ssize_t moved = locate(chunk, self.out.address, row_bytes) - self.out.address
        cdef double* sums = <double*>(chunk.workspace + workspace_bytes(self.width))
        cdef double* whole = self.piece_sums(0, chunk.share)
        for image in range(chunk.first, chunk.end):
            column_sums(
                &self.columns, x + image * self.image_rows * row_bytes, NULL, NULL,
                self.image_rows, sums, NULL, chunk.workspace,
            )
            if not self.keeps_pieces:
                self.write(moved // self.itemsize + image * self.width, sums)
            elif chunk.opens and image == chunk.first:
                memcpy(whole, sums, self.width * sizeof(double))
            else:
                for i in range(self.width):
                    whole[i] += sums[i]


cdef void extremes(
    floating[:, ::1] out, const floating[:, :, ::1] x, Py_ssize_t first, Py_ssize_t end,
    floating sign,
) noexcept nogil:
    cdef Py_ssize_t index, row, i
    cdef floating value, best
    for index in range(first, min(end, x.shape[0])):
        for i in range(x.shape[2]):
            out[index, i] = x[index, 0, i]
        for row in range(1, x.shape[1]):
            for i in range(x.shape[2]):
                value, best = x[index, row, i], out[index, i]
                out[index, i] = value if (sign * value > sign * best) | (value != value) else best


cdef class Extreme(Step):
    """The greatest, or with a `sign` of -1 the least, over the middle of three axes."""

    cdef float[:, ::1] out32
    cdef double[:, ::1] out64
    cdef const float[:, :, ::1] x32
    cdef const double[:, :, ::1] x64
    cdef Py_ssize_t outer, run_length
    cdef bint is_double
    cdef int sign

    def __init__(self, out, x, int sign, int threads):
        self.outer, self.sign, self.is_double = len(x), sign, x.itemsize == 8
        out = out.reshape(len(x), -1, copy=False)
        if self.is_double:
            self.out64, self.x64 = out, x
        else:
            self.out32, self.x32 = out, x
        self.threads, self.run_length = threads, ceil_div(self.outer, 4 * threads)

    cdef int run(self) noexcept nogil:
        self.spread(0, ceil_div(self.outer, self.run_length))
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t first = task * self.run_length
        if self.is_double:
            extremes[double](self.out64, self.x64, first, first + self.run_length, self.sign)
        else:
            extremes[float](self.out32, self.x32, first, first + self.run_length, self.sign)


cdef class GlobalNorm(Step):
    """The Euclidean norm of several arrays together, as a double."""

    # For each piece of an array: the address of its `Source`, where it starts, and its size.
    cdef const Py_ssize_t[:, ::1] pieces
    cdef const Py_ssize_t[::1] first_pieces
    cdef double[::1] out, sums
    cdef const sn_simd* single
    cdef const sn_simd* twice

    def __init__(self, Table single, Table twice, out, arrays, int threads):
        self.single, self.twice, self.threads = single.functions(4), twice.functions(8), threads
        # Each task has the same stretch of every large array, as in the steps that write them.
        n_tasks = 1 if threads == 1 else 2 * threads
        tasks = [[] for _ in range(n_tasks)]
        for index, array in enumerate(arrays):
            if array.dtype.kind != "f":
                raise TypeError(f"a norm is taken of floats, not of {array.dtype}")
            vector = source(as_vector(array))
            self.views.append(vector)
            length = max(round_up(ceil_div(array.size, n_tasks), 64), LEAST_NORM_PIECE)
            for task, start in enumerate(range(0, array.size, length)):
                size = min(length, array.size - start)
                tasks[index % n_tasks if size == array.size else task].append(
                    (<Py_ssize_t><void*>vector, start, size)
                )
        pieces = [piece for task in tasks for piece in task]
        self.pieces = np.array(pieces, np.intp).reshape(-1, 3)
        self.first_pieces = np.cumsum([0, *map(len, tasks)], dtype=np.intp)
        self.out, self.sums = out.reshape(1), np.zeros(n_tasks)

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t piece
        cdef double total = 0
        cdef const sn_simd* simd
        cdef const char* start
        cdef void* vector
        for piece in range(self.first_pieces[task], self.first_pieces[task + 1]):
            vector = <void*>self.pieces[piece, 0]
            simd = self.single if (<Source>vector).kind == FLOAT32 else self.twice
            start = (<Source>vector).address + self.pieces[piece, 1] * simd.itemsize
            total += simd.sum_of_squares(start, self.pieces[piece, 2])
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
            for i in range(self.pieces[piece, 2]):
                value = fabs((<Source><void*>self.pieces[piece, 0]).real(self.pieces[piece, 1] + i))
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
        self.declare(table, as_vector(x))

    def declare(self, Table table, const floating[::1] x):
        self.simd = table.functions(sizeof(floating))
        self.views.append(x)
        self.x, self.size = <const char*>&x[0], x.shape[0]

    cdef int run(self) noexcept nogil:
        return not self.simd.all_finite(self.x, self.size)


cdef class CheckTrue(Step):
    """Fails if a boolean is false."""

    cdef const uint8_t[::1] condition

    def __init__(self, condition):
        self.condition = as_vector(condition).view(np.uint8)

    cdef int run(self) noexcept nogil:
        return not self.condition[0]
