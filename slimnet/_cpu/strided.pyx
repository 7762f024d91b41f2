"""Kernels that visit the elements of arrays of any strides: copies, casts and elementwise maps."""

from cython cimport floating
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from slimnet._cpu.isa cimport Table, sn_map, sn_map_function, write_real
from slimnet._cpu.loop cimport Step, ceil_div, round_up
from slimnet._cpu.pipeline cimport Chunk, Stage, locate

import numpy as np

cdef enum:
    MOST_OPERANDS = 4

ctypedef fused word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef fused number:
    float
    double
    int32_t
    int64_t
    uint8_t

ctypedef fused other_number:
    float
    double
    int32_t
    int64_t
    uint8_t

NUMBERS = [np.dtype(name) for name in ("float32", "float64", "int32", "int64", "uint8")]
COMPARISONS = ["Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"]
INTEGER_MAPS = ["AddV2", "Sub", "Mul", "Maximum", "Minimum"]


cdef struct Block:
    # A matrix of each operand, the output first. Strides are in bytes.
    char* data[MOST_OPERANDS]
    Py_ssize_t row_strides[MOST_OPERANDS]
    Py_ssize_t strides[MOST_OPERANDS]
    Py_ssize_t n_rows, width


cdef inline char* at(const Block* block, int operand, Py_ssize_t row, Py_ssize_t i) noexcept nogil:
    return block.data[operand] + row * block.row_strides[operand] + i * block.strides[operand]


def merged_axes(arrays):
    """Return [size, stride of each array] for each axis, with as few axes as can be, but two."""
    sizes = arrays[0].shape
    strides = [
        [0] * (len(sizes) - a.ndim) + [s * (n != 1) for s, n in zip(a.strides, a.shape)]
        for a in arrays
    ]
    axes = []
    for size, *steps in zip(sizes, *strides):
        if axes and size != 1 and axes[len(axes) - 1][1:] == [size * step for step in steps]:
            axes.append([axes.pop()[0] * size, *steps])
        elif size != 1:
            axes.append([size, *steps])
    return [[1] + [array.itemsize for array in arrays]] * (2 - len(axes)) + axes


cdef class Strided(Stage):
    """Hands `visit` one matrix after another of the arrays, broadcast to the first."""

    cdef Block whole
    cdef const Py_ssize_t[:, ::1] outer_axes
    cdef Py_ssize_t n_lines, n_pieces, lines_per_task, piece_width
    cdef int n_operands

    def __init__(self, arrays, int threads):
        *outer, rows, columns = merged_axes(arrays)
        self.n_operands, self.threads = len(arrays), threads
        self.whole.n_rows, self.whole.width = rows[0], columns[0]
        for index, array in enumerate(arrays):
            self.whole.data[index] = self.hold(array)
            self.whole.row_strides[index] = rows[1 + index]
            self.whole.strides[index] = columns[1 + index]
        if outer:
            self.outer_axes = np.array(outer[::-1], np.intp)
        self.n_lines = arrays[0].size // max(self.whole.width, 1)
        # A task is some whole lines or, where there are few, a piece of one.
        cdef Py_ssize_t n_tasks = 1 if threads == 1 else 4 * threads
        self.lines_per_task = max(ceil_div(self.n_lines, n_tasks), 1)
        self.piece_width = ceil_div(self.whole.width, ceil_div(n_tasks, max(self.n_lines, 1)))
        self.piece_width = round_up(max(self.piece_width, 1), 64)
        self.n_pieces = ceil_div(self.whole.width, self.piece_width)

    cdef void visit(self, const Block* block) noexcept nogil:
        pass

    cdef int run(self) noexcept nogil:
        if self.threads == 1 and self.n_lines == self.whole.n_rows:
            self.visit(&self.whole)
        else:
            self.spread(0, ceil_div(self.n_lines, self.lines_per_task) * self.n_pieces)
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t line = task // self.n_pieces * self.lines_per_task
        cdef Py_ssize_t end = min(line + self.lines_per_task, self.n_lines)
        self.visit_lines(&self.whole, line, end, task % self.n_pieces * self.piece_width)

    cdef void visit_lines(
        self, const Block* whole, Py_ssize_t line, Py_ssize_t end, Py_ssize_t column
    ) noexcept nogil:
        cdef Block block = whole[0]
        cdef Py_ssize_t rest, row, axis
        cdef int k
        block.width = min(self.piece_width, self.whole.width - column)
        while line < end:
            rest, row = line // self.whole.n_rows, line % self.whole.n_rows
            block.n_rows = min(end - line, self.whole.n_rows - row)
            for k in range(self.n_operands):
                block.data[k] = at(whole, k, row, column)
            axis = 0
            while rest:
                for k in range(self.n_operands):
                    block.data[k] += rest % self.outer_axes[axis, 0] * self.outer_axes[axis, 1 + k]
                rest //= self.outer_axes[axis, 0]
                axis += 1
            self.visit(&block)
            line += block.n_rows


cdef class Map(Strided):
    """A vector function of one or two arrays, whose last axes are contiguous or repeated."""

    cdef sn_map_function function
    cdef sn_map arguments
    cdef Py_ssize_t image_bytes[MOST_OPERANDS]

    def __init__(self, Table table, int function, arrays, double alpha, int threads, chunking):
        if chunking is not None:
            # The layout is then that of one image.
            for k, x in enumerate(arrays):
                if x.ndim == 4 and len(x) == chunking.n_images:
                    self.image_bytes[k] = x[0].nbytes
            arrays, threads = [x[0] if x.ndim == 4 else x for x in arrays], 1
        self.join(chunking)
        Strided.__init__(self, arrays, threads)
        cdef int second = len(arrays) - 1
        cdef Py_ssize_t itemsize = table.simd.itemsize
        self.function = table.simd.map[function]
        self.arguments.alpha = alpha
        self.arguments.out_stride = self.whole.row_strides[0] // itemsize
        self.arguments.a_stride = self.whole.row_strides[1] // itemsize
        self.arguments.b_stride = self.whole.row_strides[second] // itemsize
        self.arguments.a_repeats = self.whole.strides[1] == 0
        self.arguments.b_repeats = self.whole.strides[second] == 0

    cdef void visit(self, const Block* block) noexcept nogil:
        cdef sn_map arguments = self.arguments
        arguments.out, arguments.a, arguments.b = block.data[0], block.data[1], block.data[2]
        arguments.n_rows, arguments.width = block.n_rows, block.width
        self.function(&arguments)

    cdef void take(self, const Chunk* chunk) noexcept nogil:
        cdef Block block = self.whole
        cdef Py_ssize_t image, size
        cdef int k
        for image in range(chunk.first, chunk.end):
            for k in range(self.n_operands):
                size = self.image_bytes[k]
                block.data[k] = locate(chunk, self.whole.data[k], size) + image * size
            self.visit_lines(&block, 0, self.n_lines, 0)


cdef void move(const Block* shared, bint selects, word* _) noexcept nogil:
    cdef Block block = shared[0]
    cdef Py_ssize_t row, i, start = 0, end
    cdef word chosen, other
    # In strips, so that a transpose uses all of each cache line that it brings in.
    while start < block.width:
        end = block.width if selects else min(start + 32, block.width)
        for row in range(block.n_rows):
            if selects:
                for i in range(start, end):
                    chosen = (<word*>at(&block, 2, row, i))[0]
                    other = (<word*>at(&block, 3, row, i))[0]
                    chosen = chosen if at(&block, 1, row, i)[0] else other
                    (<word*>at(&block, 0, row, i))[0] = chosen
            else:
                for i in range(start, end):
                    (<word*>at(&block, 0, row, i))[0] = (<word*>at(&block, 1, row, i))[0]
        start = end


cdef class Move(Strided):
    """Copies elements of any type: from one array, or from one of two as a condition says."""

    cdef int itemsize

    def __init__(self, arrays, int threads):
        Strided.__init__(self, arrays, threads)
        self.itemsize = arrays[0].itemsize

    cdef void visit(self, const Block* block) noexcept nogil:
        cdef bint selects = self.n_operands == 4
        if self.itemsize == 1:
            move(block, selects, <uint8_t*>NULL)
        elif self.itemsize == 2:
            move(block, selects, <uint16_t*>NULL)
        elif self.itemsize == 4:
            move(block, selects, <uint32_t*>NULL)
        else:
            move(block, selects, <uint64_t*>NULL)


cdef void convert(const Block* block, number* source, other_number* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(block.width):
        out[i] = <other_number>source[i]


cdef void convert_from(const Block* block, number* source, int kind) noexcept nogil:
    if kind == 0:
        convert(block, source, <float*>block.data[0])
    elif kind == 1:
        convert(block, source, <double*>block.data[0])
    elif kind == 2:
        convert(block, source, <int32_t*>block.data[0])
    else:
        convert(block, source, <int64_t*>block.data[0])


cdef inline int compare(number a, number b, int relation) noexcept nogil:
    if relation < 2:
        return (a == b) != relation
    if relation < 4:
        return a < b if relation == 2 else a <= b
    return a > b if relation == 4 else a >= b


cdef inline int64_t combine(int64_t a, int64_t b, int function) noexcept nogil:
    # Unsigned, so that overflow wraps as NumPy's does.
    if function < 2:
        return <uint64_t>a + <uint64_t>b if function == 0 else <uint64_t>a - <uint64_t>b
    if function == 2:
        return <uint64_t>a * <uint64_t>b
    return max(a, b) if function == 3 else min(a, b)


cdef enum Job:
    CAST, COMPARE, COMBINE


cdef void scalar_job(const Block* shared, Job job, int choice, number* source) noexcept nogil:
    cdef Block block = shared[0]
    cdef Py_ssize_t row, i
    cdef number a, b
    if job == CAST:
        convert_from(&block, source, choice)
        return
    for row in range(block.n_rows):
        for i in range(block.width):
            a, b = (<number*>at(&block, 1, row, i))[0], (<number*>at(&block, 2, row, i))[0]
            if job == COMPARE:
                at(&block, 0, row, i)[0] = compare(a, b, choice)
            else:
                a = <number>combine(<int64_t>a, <int64_t>b, choice)
                (<number*>at(&block, 0, row, i))[0] = a


cdef class Scalar(Strided):
    """A cast, a comparison or integer arithmetic, by the op's type name, on one of `NUMBERS`."""

    cdef Job job
    cdef int kind, choice

    def __init__(self, str name, arrays, int threads):
        Strided.__init__(self, arrays, threads)
        self.kind = NUMBERS.index(arrays[1].dtype)
        if name == "Cast":
            self.job, self.choice = CAST, NUMBERS[:4].index(arrays[0].dtype)
        elif name in COMPARISONS:
            self.job, self.choice = COMPARE, COMPARISONS.index(name)
        else:
            self.job, self.choice = COMBINE, INTEGER_MAPS.index(name)

    cdef void visit(self, const Block* block) noexcept nogil:
        if self.kind == 0:
            scalar_job(block, self.job, self.choice, <float*>block.data[1])
        elif self.kind == 1:
            scalar_job(block, self.job, self.choice, <double*>block.data[1])
        elif self.kind == 2:
            scalar_job(block, self.job, self.choice, <int32_t*>block.data[1])
        elif self.kind == 3:
            scalar_job(block, self.job, self.choice, <int64_t*>block.data[1])
        else:
            scalar_job(block, self.job, self.choice, <uint8_t*>block.data[1])


cdef double sum_of_products(const Block* block, floating* _) noexcept nogil:
    cdef Py_ssize_t row, i
    cdef double total = 0, x
    for row in range(block.n_rows):
        for i in range(block.width):
            x = (<floating*>at(block, 0, row, i))[0]
            total += x * (<floating*>at(block, 1, row, i))[0]
    return total


cdef class WeightedSum(Strided):
    """``sum(x * weights)`` in double precision, the weights broadcast to `x`."""

    cdef char* out
    cdef double total
    cdef int itemsize

    def __init__(self, out, x, weights):
        Strided.__init__(self, [x, weights], 1)
        self.out, self.itemsize = self.hold(out), out.itemsize

    cdef int run(self) noexcept nogil:
        self.total = 0
        Strided.run(self)
        write_real(self.out, 0, self.itemsize, self.total)
        return 0

    cdef void visit(self, const Block* block) noexcept nogil:
        if self.itemsize == 4:
            self.total += sum_of_products(block, <float*>NULL)
        else:
            self.total += sum_of_products(block, <double*>NULL)


cdef void running_sums(const Block* block, bint exclusive, floating* _) noexcept nogil:
    cdef Py_ssize_t row, i, start = 0, end
    cdef double totals[64]
    cdef double before
    if block.width == 1:
        totals[0] = 0
        for row in range(block.n_rows):
            before = totals[0]
            totals[0] = before + (<floating*>at(block, 1, row, 0))[0]
            (<floating*>at(block, 0, row, 0))[0] = <floating>(before if exclusive else totals[0])
        return
    while start < block.width:
        end = min(start + 64, block.width)
        for i in range(end - start):
            totals[i] = 0
        for row in range(block.n_rows):
            for i in range(end - start):
                before = totals[i]
                totals[i] = before + (<floating*>at(block, 1, row, start + i))[0]
                (<floating*>at(block, 0, row, start + i))[0] = <floating>(
                    before if exclusive else totals[i]
                )
        start = end


cdef class Cumsum(Step):
    """Running sums along the middle of three axes, kept in double precision."""

    cdef Block first
    cdef Py_ssize_t outer, run_length
    cdef Py_ssize_t outer_strides[2]
    cdef bint exclusive
    cdef int itemsize

    def __init__(self, out, x, bint exclusive, int threads):
        self.outer, self.first.n_rows, self.first.width = x.shape
        self.exclusive, self.itemsize, self.threads = exclusive, x.itemsize, threads
        self.run_length = ceil_div(self.outer, 4 * threads)
        for k, array in enumerate([out, x]):
            self.first.data[k] = self.hold(array)
            self.outer_strides[k], self.first.row_strides[k], self.first.strides[k] = array.strides

    cdef int run(self) noexcept nogil:
        self.spread(0, ceil_div(self.outer, self.run_length))
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Block block = self.first
        cdef Py_ssize_t index
        cdef int k
        for index in range(task * self.run_length, min((task + 1) * self.run_length, self.outer)):
            for k in range(2):
                block.data[k] = self.first.data[k] + index * self.outer_strides[k]
            if self.itemsize == 4:
                running_sums(&block, self.exclusive, <float*>NULL)
            else:
                running_sums(&block, self.exclusive, <double*>NULL)


cdef class Gather(Step):
    """``out[i, j] = source[i, indices[j]]``, where the last axis is the bytes of a slice."""

    cdef uint8_t[:, :, ::1] out
    cdef const uint8_t[:, :, ::1] source
    cdef const char* indices
    cdef bint is_long

    def __init__(self, out, source, indices):
        self.out, self.source = out, source
        self.indices, self.is_long = self.hold(indices), indices.itemsize == 8

    cdef int run(self) noexcept nogil:
        cdef Py_ssize_t i, j, index
        for i in range(self.out.shape[0]):
            for j in range(self.out.shape[1]):
                index = (<int64_t*>self.indices)[j] if self.is_long else (<int32_t*>self.indices)[j]
                if not 0 <= index < self.source.shape[1]:
                    return 1
                memcpy(&self.out[i, j, 0], &self.source[i, index, 0], self.out.shape[2])
        return 0
