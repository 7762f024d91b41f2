"""Batch normalization: the moments, the pass that normalizes, and the gradient's two passes."""

from cython cimport floating
from libc.math cimport sqrt
from libc.string cimport memcpy

from slimnet._cpu.column_sums cimport (
    WIDEST_FOLDED, Columns, add_parts, column_moments, column_sums, exact_fold, merge_moments,
    part_length, plan_columns, workspace_bytes,
)
from slimnet._cpu.isa cimport Table, sn_affine, sn_simd, write_real
from slimnet._cpu.loop cimport ceil_div, round_up
from slimnet._cpu.pipeline cimport Chunk, Stage, locate
from slimnet._cpu.vectors cimport Source, Target

from slimnet._cpu.arrays import as_matrix, as_vector
from slimnet._cpu.vectors import source, target

# The more rows a block has, the further its sampled centre can be from its mean.
cdef Py_ssize_t MOST_BLOCK_ROWS = 4096

cdef enum:
    CENTRE, FACTOR, SHIFT, WEIGHT, N_PARAMETERS


cdef class ChannelStep(Stage):
    """Works on a tensor as a matrix with a column for each channel, a block of rows at a time.

    In a pipeline, a block is a chunk.
    """

    cdef const sn_simd* simd
    cdef const char* x
    cdef Source mean, variance
    cdef double epsilon
    cdef Py_ssize_t n_rows, width, row_bytes, image_rows, block_rows, n_blocks, fold

    def declare(
        self, Table table, const floating[:, ::1] x, const floating[::1] mean,
        const floating[::1] variance,
    ):
        self.simd = table.functions(sizeof(floating))
        self.views.append(x)
        self.x, self.mean, self.variance = <const char*>&x[0, 0], source(mean), source(variance)

    cdef lay_out(self, Table table, x, mean, variance, double epsilon, int threads, chunking):
        self.declare(table, as_matrix(x), as_vector(mean), as_vector(variance))
        self.threads, self.epsilon = threads, epsilon
        self.join(chunking)
        self.width = x.shape[x.ndim - 1]
        self.n_rows, self.row_bytes = x.size // self.width, self.width * x.itemsize
        self.image_rows = self.n_rows // len(x)
        self.block_rows = self.chunk_images * self.image_rows
        # Taking so many rows as one makes every vector of the affine map whole and aligned.
        self.fold = exact_fold(self.simd, self.width)
        if self.width > WIDEST_FOLDED or self.n_rows < 16 * self.fold:
            self.fold = 1
        if chunking is None:
            self.block_rows = ceil_div(self.n_rows, 1 if threads == 1 else 4 * threads)
            self.block_rows = round_up(min(self.block_rows, MOST_BLOCK_ROWS), self.fold)
        self.n_blocks = ceil_div(self.n_rows, self.block_rows)

    cdef inline double inverse_deviation(self, Py_ssize_t channel) noexcept nogil:
        return 1 / sqrt(self.variance.real(channel) + self.epsilon)

    cdef inline char* at_row(
        self, const Chunk* chunk, const char* tensor, Py_ssize_t row
    ) noexcept nogil:
        if tensor == NULL:
            return NULL
        return locate(chunk, tensor, self.image_rows * self.row_bytes) + row * self.row_bytes

    cdef void take_rows(self, const Chunk* chunk, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        pass

    cdef int run(self) noexcept nogil:
        self.begin()
        self.spread(0, self.n_blocks)
        self.finish()
        return 0

    cdef void work(self, int phase, Py_ssize_t block, int thread) noexcept nogil:
        cdef Chunk chunk = self.alone(thread)
        cdef Py_ssize_t first = block * self.block_rows
        chunk.share = block
        self.take_rows(&chunk, first, min(first + self.block_rows, self.n_rows))

    cdef void take(self, const Chunk* chunk) noexcept nogil:
        self.take_rows(chunk, chunk.first * self.image_rows, chunk.end * self.image_rows)


cdef class ChannelSums(ChannelStep):
    """The scratch begins with a record of sums for each share, or else for each block."""

    cdef Columns columns
    cdef Py_ssize_t n_records

    cdef reserve_records(self):
        cdef Py_ssize_t record_bytes = part_length(self.width) * sizeof(double)
        self.columns = plan_columns(self.simd, self.width, self.width, self.block_rows)
        self.n_records = self.n_shares or self.n_blocks
        self.reserve(self.n_records * record_bytes)
        self.reserve_workspaces(workspace_bytes(self.width) + record_bytes, 0)

    cdef inline double* record(self, Py_ssize_t index) noexcept nogil:
        return <double*>self.scratch + index * part_length(self.width)


cdef class Moments(ChannelSums):
    """Each channel's mean and biased variance. It never joins a pipeline."""

    cdef Target new_mean, new_variance

    def __init__(self, Table table, mean, variance, x, int threads):
        self.new_mean, self.new_variance = target(as_vector(mean)), target(as_vector(variance))
        self.lay_out(table, x, mean, variance, 0, threads, None)
        self.reserve_records()

    cdef void take_rows(self, const Chunk* chunk, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        cdef double* record = self.record(chunk.share)
        record[2 * self.width] = end - first
        column_moments(
            &self.columns, self.x + first * self.row_bytes, end - first, record,
            record + self.width, chunk.workspace,
        )

    cdef void finish(self) noexcept nogil:
        merge_moments(self.record(0), self.n_records, self.width, self.new_mean, self.new_variance)


cdef class NormalizeSums(ChannelSums):
    """The gradients of batch norm in training, by its scale and its offset."""

    cdef const char* grad
    cdef Target by_scale, by_offset

    def __init__(
        self, Table table, by_scale, by_offset, grad, x, mean, variance, epsilon, threads, chunking
    ):
        self.lay_out(table, x, mean, variance, epsilon, threads, chunking)
        self.reserve_records()
        self.declare_sums(table, by_scale, by_offset, as_matrix(grad))

    def declare_sums(
        self, Table table, floating[::1] by_scale, floating[::1] by_offset,
        const floating[:, ::1] grad,
    ):
        self.simd = table.functions(sizeof(floating))
        self.views.append(grad)
        self.by_scale, self.by_offset = target(by_scale), target(by_offset)
        self.grad = <const char*>&grad[0, 0]

    cdef void take_rows(self, const Chunk* chunk, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        cdef double* whole = self.record(chunk.share)
        cdef double* own = <double*>(chunk.workspace + workspace_bytes(self.width))
        cdef double* sums = whole if chunk.opens else own
        cdef Py_ssize_t i
        column_sums(
            &self.columns, self.at_row(chunk, self.grad, first), self.at_row(chunk, self.x, first),
            self.mean.address, end - first, sums, sums + self.width, chunk.workspace,
        )
        for i in range(0 if chunk.opens else 2 * self.width):
            whole[i] += own[i]

    cdef void finish(self) noexcept nogil:
        cdef double* sums = self.record(0)
        cdef Py_ssize_t i
        add_parts(sums, self.n_records, self.width)
        for i in range(self.width):
            self.by_offset.put(i, sums[i])
            self.by_scale.put(i, sums[self.width + i] * self.inverse_deviation(i))


cdef class Normalize(ChannelStep):
    """``(x - mean) * scale / sqrt(variance + epsilon)``, then the epilogue but for its gate.

    The scratch holds the parameters of the affine map.
    """

    cdef sn_affine affine
    cdef Source scale
    cdef const char* offset
    cdef Py_ssize_t parameter_bytes

    def __init__(
        self, Table table, out, x, mean, variance, scale, epsilon, epilogue, threads, chunking
    ):
        self.lay_out(table, x, mean, variance, epsilon, threads, chunking)
        self.declare_map(table, as_matrix(out), scale, epilogue.bias, as_matrix(epilogue.addend))
        self.affine.low, self.affine.high = epilogue.low, epilogue.high
        self.parameter_bytes = round_up(self.fold * self.row_bytes, 64)
        self.reserve(N_PARAMETERS * self.parameter_bytes)

    def declare_map(
        self, Table table, floating[:, ::1] out, const floating[::1] scale,
        const floating[::1] offset, const floating[:, ::1] addend,
    ):
        self.simd = table.functions(sizeof(floating))
        self.views += [out, offset, addend]
        self.scale, self.offset = source(scale), <const char*>&offset[0]
        self.affine.out, self.affine.addend = <char*>&out[0, 0], <const char*>&addend[0, 0]

    cdef inline char* parameter(self, int which) noexcept nogil:
        return self.scratch + which * self.parameter_bytes

    cdef void begin(self) noexcept nogil:
        cdef int itemsize = self.simd.itemsize
        cdef Py_ssize_t i
        memcpy(self.parameter(SHIFT), self.offset, self.row_bytes)
        for i in range(self.width):
            write_real(
                self.parameter(FACTOR), i, itemsize, self.scale.real(i) * self.inverse_deviation(i)
            )
        self.complete_parameters(WEIGHT)

    cdef void complete_parameters(self, int n_parameters) noexcept nogil:
        """Set the centre, and repeat the first row of each parameter."""
        cdef Py_ssize_t copy
        cdef char* first
        cdef int which
        memcpy(self.parameter(CENTRE), self.mean.address, self.row_bytes)
        for which in range(n_parameters):
            first = self.parameter(which)
            for copy in range(1, self.fold):
                memcpy(first + copy * self.row_bytes, first, self.row_bytes)
        self.affine.centre, self.affine.factor = self.parameter(CENTRE), self.parameter(FACTOR)
        self.affine.shift = self.parameter(SHIFT)
        self.affine.weight = self.parameter(WEIGHT) if n_parameters > WEIGHT else NULL

    cdef void take_rows(self, const Chunk* chunk, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        cdef Py_ssize_t n_left = (end - first) % self.fold
        self.map_rows(chunk, first, (end - first) // self.fold, self.fold * self.width)
        if n_left:
            self.map_rows(chunk, end - n_left, 1, n_left * self.width)

    cdef void map_rows(
        self, const Chunk* chunk, Py_ssize_t first, Py_ssize_t n_rows, Py_ssize_t width
    ) noexcept nogil:
        cdef sn_affine affine = self.affine
        affine.out = self.at_row(chunk, affine.out, first)
        affine.x = self.at_row(chunk, self.x, first)
        affine.addend = self.at_row(chunk, affine.addend, first)
        affine.n_rows, affine.width = n_rows, width
        self.simd.affine(&affine)


cdef class NormalizeGradient(Normalize):
    """The gradient of batch norm in training by its input. `epilogue.addend` is that by its output.

    With n = (x - mean) / deviation, it is scale / deviation times
    ``grad - mean(grad) - n * mean(grad * n)``, which is affine in x and grad. The two sums are
    the gradients by the offset and the scale.
    """

    cdef Source by_scale, by_offset

    def __init__(self, by_scale, by_offset, *arguments):
        Normalize.__init__(self, *arguments)
        self.by_scale, self.by_offset = source(by_scale), source(by_offset)

    cdef void begin(self) noexcept nogil:
        cdef int itemsize = self.simd.itemsize
        cdef Py_ssize_t i
        cdef double inverse, weight, share
        for i in range(self.width):
            inverse = self.inverse_deviation(i)
            weight = self.scale.real(i) * inverse
            share = -weight / self.n_rows
            write_real(self.parameter(WEIGHT), i, itemsize, weight)
            write_real(self.parameter(FACTOR), i, itemsize, share * inverse * self.by_scale.real(i))
            write_real(self.parameter(SHIFT), i, itemsize, share * self.by_offset.real(i))
        self.complete_parameters(N_PARAMETERS)
