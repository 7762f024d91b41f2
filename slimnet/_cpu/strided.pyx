"""Kernels that visit the elements of arrays of any strides: copies, casts and elementwise maps."""

from cython cimport floating
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memcpy

from slimnet._cpu.isa cimport Table, sn_map, sn_map_function
from slimnet._cpu.loop cimport Step, ceil_div, round_up
from slimnet._cpu.pipeline cimport Chunk, Stage, locate
from slimnet._cpu.vectors cimport FLOAT32, FLOAT64, INT32, INT64, UINT8, UINT16, Source, Target

import numpy as np

from slimnet._cpu.arrays import as_span, as_vector
from slimnet._cpu.vectors import source, target

cdef enum:
    MOST_OPERANDS = 4
    # So many short rows are taken as one, which is whole vectors on any processor.
    N_JOINED = 16
    SHORT_ROW = 64

ctypedef fused word:
    uint8_t
    uint16_t
    int32_t
    int64_t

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

WORDS = {1: np.uint8, 2: np.uint16, 4: np.int32, 8: np.int64}
NUMBERS = [np.dtype(name) for name in ("float32", "float64", "int32", "int64", "uint8")]
COMPARISONS = ["Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"]
INTEGER_MAPS = ["AddV2", "Sub", "Mul", "Maximum", "Minimum"]


cdef struct Block:
    # A matrix of each operand, the output first, in the vector that the operand lies in.
    Py_ssize_t starts[MOST_OPERANDS]
    Py_ssize_t row_strides[MOST_OPERANDS]
    Py_ssize_t strides[MOST_OPERANDS]
    Py_ssize_t n_rows, width


cdef inline Py_ssize_t at(const Block* block, int k, Py_ssize_t row, Py_ssize_t i) noexcept nogil:
    return block.starts[k] + row * block.row_strides[k] + i * block.strides[k]


def check_alike(*arrays):
    if len({array.dtype for array in arrays}) > 1:
        raise TypeError(f"the arrays differ in type: {[str(array.dtype) for array in arrays]}")


def merged_axes(arrays):
    """Return [size, stride of each array] for each axis, with as few axes as can be, but two.

    The strides count elements.
    """
    sizes = arrays[0].shape
    strides = [
        [0] * (len(sizes) - a.ndim)
        + [s // a.itemsize * (n != 1) for s, n in zip(a.strides, a.shape)]
        for a in arrays
    ]
    axes = []
    for size, *steps in zip(sizes, *strides):
        if axes and size != 1 and axes[len(axes) - 1][1:] == [size * step for step in steps]:
            axes.append([axes.pop()[0] * size, *steps])
        elif size != 1:
            axes.append([size, *steps])
    return [[1] * (1 + len(arrays))] * (2 - len(axes)) + axes


cdef class Strided(Stage):
    """Hands `visit` one matrix after another of the arrays, broadcast to the first."""

    cdef Block whole
    cdef const Py_ssize_t[:, ::1] outer_axes
    cdef Py_ssize_t n_lines, n_pieces, lines_per_task, piece_width
    cdef int n_operands

    cdef list lay_out(self, arrays, int threads):
        """Return the vectors that the arrays lie in."""
        spans = []
        *outer, rows, columns = merged_axes(arrays)
        self.n_operands, self.threads = len(arrays), threads
        self.whole.n_rows, self.whole.width = rows[0], columns[0]
        for index, array in enumerate(arrays):
            span, self.whole.starts[index] = as_span(array)
            spans.append(span)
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
        return spans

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
        cdef Py_ssize_t rest, row, axis, size
        cdef int k
        block.width = min(self.piece_width, self.whole.width - column)
        while line < end:
            rest, row = line // self.whole.n_rows, line % self.whole.n_rows
            block.n_rows = min(end - line, self.whole.n_rows - row)
            for k in range(self.n_operands):
                block.starts[k] = at(whole, k, row, column)
            axis = 0
            while rest:
                size = self.outer_axes[axis, 0]
                for k in range(self.n_operands):
                    block.starts[k] += rest % size * self.outer_axes[axis, 1 + k]
                rest //= size
                axis += 1
            self.visit(&block)
            line += block.n_rows


cdef void map_joined_rows(sn_map_function function, sn_map* rest, int itemsize) noexcept nogil:
    """Do most of some short rows, where one operand is the same for all, and leave the rest."""
    cdef double copies[N_JOINED * SHORT_ROW]
    cdef sn_map joined = rest[0]
    cdef Py_ssize_t i, n_bytes = rest.width * itemsize
    cdef const char** shared = &joined.a if rest.b_stride else &joined.b
    for i in range(N_JOINED):
        memcpy(<char*>copies + i * n_bytes, shared[0], n_bytes)
    shared[0] = <char*>copies
    joined.n_rows //= N_JOINED
    joined.width *= N_JOINED
    joined.out_stride *= N_JOINED
    joined.a_stride *= N_JOINED
    joined.b_stride *= N_JOINED
    function(&joined)
    rest.out += joined.n_rows * joined.out_stride * itemsize
    rest.a += joined.n_rows * joined.a_stride * itemsize
    rest.b += joined.n_rows * joined.b_stride * itemsize
    rest.n_rows %= N_JOINED


cdef inline bint can_join_rows(const sn_map* m) noexcept nogil:
    return (
        m.out_stride == m.width <= SHORT_ROW and m.n_rows >= 4 * N_JOINED
        and not (m.a_repeats or m.b_repeats)
        and m.a_stride * m.b_stride == 0 and m.a_stride + m.b_stride == m.width
    )


cdef class Map(Strided):
    """A vector function of one or two arrays, whose last axes are contiguous or repeated."""

    cdef sn_map_function function
    cdef sn_map arguments
    cdef char* data[MOST_OPERANDS]
    cdef Py_ssize_t image_sizes[MOST_OPERANDS]
    cdef int itemsize

    def __init__(self, Table table, int function, arrays, double alpha, int threads, chunking):
        self.join(chunking)
        if chunking is None:
            spans = self.lay_out(arrays, threads)
        else:
            # The layout is then that of one image.
            spans = self.lay_out([x[0] if x.ndim == 4 else x for x in arrays], 1)
            for k, x in enumerate(arrays):
                if x.ndim == 4 and len(x) == chunking.n_images:
                    spans[k], self.image_sizes[k] = as_vector(x), x[0].size
        cdef int second = len(arrays) - 1
        self.declare(table, spans[0], spans[1], spans[second])
        self.function, self.arguments.alpha = table.simd.map[function], alpha
        steps = {self.whole.strides[1], self.whole.strides[second]}
        if arrays[0].size and (self.whole.strides[0] != 1 or steps - {0, 1}):
            raise ValueError("a vector function needs last axes that are contiguous or repeated")
        self.arguments.out_stride = self.whole.row_strides[0]
        self.arguments.a_stride = self.whole.row_strides[1]
        self.arguments.b_stride = self.whole.row_strides[second]
        self.arguments.a_repeats = self.whole.strides[1] == 0
        self.arguments.b_repeats = self.whole.strides[second] == 0

    def declare(self, Table table, floating[::1] out, const floating[::1] a, const floating[::1] b):
        self.itemsize = table.functions(sizeof(floating)).itemsize
        self.views += [out, a, b]
        self.data[0], self.data[1], self.data[2] = <char*>&out[0], <char*>&a[0], <char*>&b[0]

    cdef void visit(self, const Block* block) noexcept nogil:
        cdef sn_map arguments = self.arguments
        arguments.out = self.data[0] + block.starts[0] * self.itemsize
        arguments.a = self.data[1] + block.starts[1] * self.itemsize
        arguments.b = self.data[2] + block.starts[self.n_operands - 1] * self.itemsize
        arguments.n_rows, arguments.width = block.n_rows, block.width
        if can_join_rows(&arguments):
            map_joined_rows(self.function, &arguments, self.itemsize)
        self.function(&arguments)

    cdef void take(self, const Chunk* chunk) noexcept nogil:
        cdef Block block = self.whole
        cdef Py_ssize_t size, moved, _
        cdef int k
        for k in range(self.n_operands):
            size = self.image_sizes[k]
            moved = locate(chunk, self.data[k], size * self.itemsize) - self.data[k]
            block.starts[k] += moved // self.itemsize + chunk.first * size
        for _ in range(chunk.first, chunk.end):
            self.visit_lines(&block, 0, self.n_lines, 0)
            for k in range(self.n_operands):
                block.starts[k] += self.image_sizes[k]


cdef void move(const Block* shared, word[::1] out, const word[::1] x) noexcept nogil:
    cdef Block block = shared[0]
    cdef Py_ssize_t row, i, start = 0
    # In strips, so that a transpose uses all of each cache line that it brings in.
    while start < block.width:
        for row in range(block.n_rows):
            for i in range(start, min(start + 32, block.width)):
                out[at(&block, 0, row, i)] = x[at(&block, 1, row, i)]
        start += 32


cdef class Move(Strided):
    """Copies elements of any type, as integers of their size."""

    cdef Target out
    cdef Source x

    def __init__(self, arrays, int threads):
        out, x = [span.view(WORDS[span.itemsize]) for span in self.lay_out(arrays, threads)]
        self.out, self.x = target(out), source(x)
        check_alike(out, x)

    cdef void visit(self, const Block* block) noexcept nogil:
        if self.out.kind == UINT8:
            move(block, self.out.uint8, self.x.uint8)
        elif self.out.kind == UINT16:
            move(block, self.out.uint16, self.x.uint16)
        elif self.out.kind == INT32:
            move(block, self.out.int32, self.x.int32)
        else:
            move(block, self.out.int64, self.x.int64)


cdef void choose(
    const Block* shared, word[::1] out, const uint8_t[::1] condition, const word[::1] a,
    const word[::1] b,
) noexcept nogil:
    cdef Block block = shared[0]
    cdef Py_ssize_t row, i
    cdef word chosen, other
    for row in range(block.n_rows):
        for i in range(block.width):
            chosen, other = a[at(&block, 2, row, i)], b[at(&block, 3, row, i)]
            out[at(&block, 0, row, i)] = chosen if condition[at(&block, 1, row, i)] else other


cdef class Select(Strided):
    """Copies each element from one of two arrays, as a condition says."""

    cdef Target out
    cdef const uint8_t[::1] condition
    cdef Source a, b

    def __init__(self, arrays, int threads):
        spans = [span.view(WORDS[span.itemsize]) for span in self.lay_out(arrays, threads)]
        out, self.condition, a, b = spans
        self.out, self.a, self.b = target(out), source(a), source(b)
        check_alike(out, a, b)

    cdef void visit(self, const Block* block) noexcept nogil:
        if self.out.kind == UINT8:
            choose(block, self.out.uint8, self.condition, self.a.uint8, self.b.uint8)
        elif self.out.kind == UINT16:
            choose(block, self.out.uint16, self.condition, self.a.uint16, self.b.uint16)
        elif self.out.kind == INT32:
            choose(block, self.out.int32, self.condition, self.a.int32, self.b.int32)
        else:
            choose(block, self.out.int64, self.condition, self.a.int64, self.b.int64)


cdef void convert(const Block* block, other_number[::1] out, const number[::1] x) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(block.starts[0], block.starts[0] + block.width):
        out[i] = <other_number>x[i]


cdef void convert_to(const Block* block, Target out, const number[::1] x) noexcept nogil:
    if out.kind == FLOAT32:
        convert(block, out.float32, x)
    elif out.kind == FLOAT64:
        convert(block, out.float64, x)
    elif out.kind == INT32:
        convert(block, out.int32, x)
    else:
        convert(block, out.int64, x)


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


cdef void scalar_job(
    const Block* shared, Job job, int choice, Target any_out, number[::1] out, const number[::1] x,
    const number[::1] y,
) noexcept nogil:
    """`out` is the view of `any_out` that has the inputs' type. Only arithmetic writes to it."""
    cdef Block block = shared[0]
    cdef Py_ssize_t row, i
    cdef number a, b
    if job == CAST:
        convert_to(&block, any_out, x)
        return
    for row in range(block.n_rows):
        for i in range(block.width):
            a, b = x[at(&block, 1, row, i)], y[at(&block, 2, row, i)]
            if job == COMPARE:
                any_out.uint8[at(&block, 0, row, i)] = compare(a, b, choice)
            else:
                out[at(&block, 0, row, i)] = <number>combine(<int64_t>a, <int64_t>b, choice)


cdef class Scalar(Strided):
    """A cast, a comparison or integer arithmetic, by the op's type name, on one of `NUMBERS`."""

    cdef Target out
    cdef Source a, b
    cdef Job job
    cdef int choice

    def __init__(self, str name, arrays, int threads):
        if name == "Cast":
            arrays = list(map(as_vector, arrays))
        out, *inputs = self.lay_out(arrays, threads)
        self.out, self.a, self.b = target(out), source(inputs[0]), source(inputs[len(inputs) - 1])
        check_alike(*inputs)
        if name == "Cast":
            self.job, out_types = CAST, NUMBERS[:4]
        elif name in COMPARISONS:
            self.job, self.choice, out_types = COMPARE, COMPARISONS.index(name), [np.uint8]
        else:
            self.job, self.choice, out_types = COMBINE, INTEGER_MAPS.index(name), [inputs[0].dtype]
        if inputs[0].dtype not in NUMBERS or out.dtype not in out_types:
            raise TypeError(f"{name} has no kernel from {inputs[0].dtype} to {out.dtype}")

    cdef void visit(self, const Block* block) noexcept nogil:
        cdef Job job = self.job
        cdef int k = self.choice
        if self.a.kind == FLOAT32:
            scalar_job(block, job, k, self.out, self.out.float32, self.a.float32, self.b.float32)
        elif self.a.kind == FLOAT64:
            scalar_job(block, job, k, self.out, self.out.float64, self.a.float64, self.b.float64)
        elif self.a.kind == INT32:
            scalar_job(block, job, k, self.out, self.out.int32, self.a.int32, self.b.int32)
        elif self.a.kind == INT64:
            scalar_job(block, job, k, self.out, self.out.int64, self.a.int64, self.b.int64)
        else:
            scalar_job(block, job, k, self.out, self.out.uint8, self.a.uint8, self.b.uint8)


cdef double sum_of_products(
    const Block* block, const floating[::1] x, const floating[::1] weights
) noexcept nogil:
    cdef Py_ssize_t row, i
    cdef double total = 0
    for row in range(block.n_rows):
        for i in range(block.width):
            total += <double>x[at(block, 0, row, i)] * weights[at(block, 1, row, i)]
    return total


cdef class WeightedSum(Strided):
    """``sum(x * weights)`` in double precision, the weights broadcast to `x`."""

    cdef Target out
    cdef Source x, weights
    cdef double total

    def __init__(self, out, x, weights):
        self.declare(as_vector(out), *self.lay_out([x, weights], 1))

    def declare(self, floating[::1] out, const floating[::1] x, const floating[::1] weights):
        self.out, self.x, self.weights = target(out), source(x), source(weights)

    cdef int run(self) noexcept nogil:
        self.total = 0
        Strided.run(self)
        self.out.put(0, self.total)
        return 0

    cdef void visit(self, const Block* block) noexcept nogil:
        if self.x.kind == FLOAT32:
            self.total += sum_of_products[float](block, self.x.float32, self.weights.float32)
        else:
            self.total += sum_of_products[double](block, self.x.float64, self.weights.float64)


cdef void running_sums(
    floating[:, :, :] out, const floating[:, :, :] x, Py_ssize_t first, Py_ssize_t end,
    bint exclusive,
) noexcept nogil:
    cdef Py_ssize_t index, row, i, start, count
    cdef double totals[64]
    cdef double before, total
    for index in range(first, min(end, x.shape[0])):
        if x.shape[2] == 1:
            total = 0
            for row in range(x.shape[1]):
                before, total = total, total + x[index, row, 0]
                out[index, row, 0] = <floating>(before if exclusive else total)
            continue
        for start in range(0, x.shape[2], 64):
            count = min(64, x.shape[2] - start)
            for i in range(count):
                totals[i] = 0
            for row in range(x.shape[1]):
                for i in range(count):
                    before = totals[i]
                    totals[i] = before + x[index, row, start + i]
                    out[index, row, start + i] = <floating>(before if exclusive else totals[i])


cdef class Cumsum(Step):
    """Running sums along the middle of three axes, kept in double precision."""

    cdef float[:, :, :] out32
    cdef double[:, :, :] out64
    cdef const float[:, :, :] x32
    cdef const double[:, :, :] x64
    cdef Py_ssize_t outer, run_length
    cdef bint exclusive, is_double

    def __init__(self, out, x, bint exclusive, int threads):
        self.outer, self.exclusive, self.is_double = len(x), exclusive, x.itemsize == 8
        if self.is_double:
            self.out64, self.x64 = out, x
        else:
            self.out32, self.x32 = out, x
        self.threads, self.run_length = threads, ceil_div(self.outer, 4 * threads)

    cdef int run(self) noexcept nogil:
        self.spread(0, ceil_div(self.outer, self.run_length))
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t first = task * self.run_length, end = first + self.run_length
        if self.is_double:
            running_sums[double](self.out64, self.x64, first, end, self.exclusive)
        else:
            running_sums[float](self.out32, self.x32, first, end, self.exclusive)
