"""Batch normalization: the moments, the pass that normalizes, and the gradient."""

from libc.math cimport INFINITY, sqrt
from libc.string cimport memcpy

from slimnet._cpu.column_sums cimport (
    WIDEST_FOLDED, Columns, add_parts, column_moments, column_sums, exact_fold, merge_moments,
    part_length, plan_columns, workspace_bytes,
)
from slimnet._cpu.isa cimport Table, read_real, sn_affine, sn_simd, write_real
from slimnet._cpu.loop cimport Step, ceil_div, round_up

# The more rows a block has, the further its sampled centre can be from its mean.
cdef Py_ssize_t MOST_BLOCK_ROWS = 4096

cdef enum:
    SUM, APPLY

cdef enum:
    CENTRE, FACTOR, SHIFT, WEIGHT, N_PARAMETERS


cdef class ChannelStep(Step):
    """Works on a tensor as a matrix with a column for each channel, a block of rows at a time.

    The scratch holds the parameters of the affine map, a record of sums for each block, and a
    workspace for each thread.
    """

    cdef const sn_simd* simd
    cdef Columns columns
    cdef sn_affine affine
    cdef Py_ssize_t n_rows, width, block_rows, n_blocks, fold, parameter_bytes, parts_bytes

    cdef lay_out(self, Table table, x, int threads):
        self.simd, self.threads = table.simd, threads
        self.width = x.shape[x.ndim - 1]
        self.n_rows = x.size // self.width
        # Taking so many rows as one makes every vector of the affine map whole and aligned.
        self.fold = exact_fold(self.simd, self.width)
        if self.width > WIDEST_FOLDED or self.n_rows < 16 * self.fold:
            self.fold = 1
        self.block_rows = ceil_div(self.n_rows, 1 if threads == 1 else 4 * threads)
        self.block_rows = round_up(min(self.block_rows, MOST_BLOCK_ROWS), self.fold)
        self.columns = plan_columns(self.simd, self.width, self.width, self.block_rows)
        self.n_blocks = ceil_div(self.n_rows, self.block_rows)
        self.parameter_bytes = round_up(self.fold * self.width * self.simd.itemsize, 64)
        self.parts_bytes = self.n_blocks * part_length(self.width) * sizeof(double)
        self.scratch_bytes = (
            N_PARAMETERS * self.parameter_bytes + self.parts_bytes
            + threads * workspace_bytes(self.width)
        )
        self.affine.x = self.hold(x)
        self.affine.low, self.affine.high = -INFINITY, INFINITY

    cdef inline char* parameter(self, int which) noexcept nogil:
        return self.scratch + which * self.parameter_bytes

    cdef inline double* part(self, Py_ssize_t block) noexcept nogil:
        return <double*>self.parameter(N_PARAMETERS) + block * part_length(self.width)

    cdef inline char* workspace(self, int thread) noexcept nogil:
        return <char*>self.part(self.n_blocks) + thread * workspace_bytes(self.width)

    cdef void sum_block(
        self, Py_ssize_t offset, Py_ssize_t n_rows, double* part, char* workspace
    ) noexcept nogil:
        pass

    cdef void apply(self, int n_parameters) noexcept nogil:
        """Run the affine map, once the first row of each parameter is set."""
        cdef Py_ssize_t row_bytes = self.width * self.simd.itemsize, copy
        cdef int which
        for which in range(n_parameters):
            for copy in range(1, self.fold):
                memcpy(self.parameter(which) + copy * row_bytes, self.parameter(which), row_bytes)
        self.affine.centre, self.affine.factor = self.parameter(CENTRE), self.parameter(FACTOR)
        self.affine.shift = self.parameter(SHIFT)
        self.affine.weight = self.parameter(WEIGHT) if n_parameters > WEIGHT else NULL
        self.spread(APPLY, self.n_blocks)

    cdef void work(self, int phase, Py_ssize_t block, int thread) noexcept nogil:
        cdef Py_ssize_t row_bytes = self.width * self.simd.itemsize
        cdef Py_ssize_t offset = block * self.block_rows * row_bytes
        cdef Py_ssize_t n_rows = min(self.block_rows, self.n_rows - block * self.block_rows)
        cdef Py_ssize_t whole = n_rows - n_rows % self.fold
        if phase == SUM:
            self.sum_block(offset, n_rows, self.part(block), self.workspace(thread))
            return
        self.map_rows(offset, whole // self.fold, self.fold * self.width)
        if whole < n_rows:
            self.map_rows(offset + whole * row_bytes, 1, (n_rows - whole) * self.width)

    cdef void map_rows(self, Py_ssize_t offset, Py_ssize_t n_rows, Py_ssize_t width) noexcept nogil:
        cdef sn_affine affine = self.affine
        affine.out, affine.x = affine.out + offset, affine.x + offset
        if affine.addend != NULL:
            affine.addend += offset
        affine.n_rows, affine.width = n_rows, width
        self.simd.affine(&affine)


cdef class Moments(ChannelStep):
    """Each channel's mean and biased variance."""

    cdef char* mean
    cdef char* variance

    def __init__(self, Table table, mean, variance, x, int threads):
        self.lay_out(table, x, threads)
        self.mean, self.variance = self.hold(mean), self.hold(variance)

    cdef void sum_block(
        self, Py_ssize_t offset, Py_ssize_t n_rows, double* part, char* workspace
    ) noexcept nogil:
        part[2 * self.width] = n_rows
        column_moments(
            &self.columns, self.affine.x + offset, n_rows, part, part + self.width, workspace
        )

    cdef int run(self) noexcept nogil:
        self.spread(SUM, self.n_blocks)
        merge_moments(
            self.part(0), self.n_blocks, self.width, self.mean, self.variance, self.simd.itemsize
        )
        return 0


cdef class Normalize(ChannelStep):
    """``(x - mean) * scale / sqrt(variance + epsilon)``, then the epilogue but for its gate."""

    cdef const char* mean
    cdef const char* variance
    cdef const char* scale
    cdef const char* offset
    cdef double epsilon

    def __init__(self, Table table, out, x, mean, variance, scale, epsilon, epilogue, int threads):
        self.lay_out(table, x, threads)
        self.mean, self.variance = self.hold(mean), self.hold(variance)
        self.scale, self.offset, self.epsilon = self.hold(scale), self.hold(epilogue.bias), epsilon
        self.affine.out, self.affine.addend = self.hold(out), self.hold(epilogue.addend)
        self.affine.low, self.affine.high = epilogue.low, epilogue.high

    cdef inline double inverse_deviation(self, Py_ssize_t channel) noexcept nogil:
        return 1 / sqrt(read_real(self.variance, channel, self.simd.itemsize) + self.epsilon)

    cdef int run(self) noexcept nogil:
        cdef int itemsize = self.simd.itemsize
        cdef Py_ssize_t i
        memcpy(self.parameter(CENTRE), self.mean, self.width * itemsize)
        memcpy(self.parameter(SHIFT), self.offset, self.width * itemsize)
        for i in range(self.width):
            write_real(
                self.parameter(FACTOR), i, itemsize,
                read_real(self.scale, i, itemsize) * self.inverse_deviation(i),
            )
        self.apply(WEIGHT)
        return 0


cdef class NormalizeGradient(Normalize):
    """The gradients of batch norm in training. `epilogue.addend` is the gradient of its output.

    With n = (x - mean) / deviation, the gradient by x is scale / deviation times
    ``grad - mean(grad) - n * mean(grad * n)``, which is affine in x and grad once the two means
    are known.
    """

    cdef char* by_scale
    cdef char* by_offset

    def __init__(self, by_scale, by_offset, *arguments):
        Normalize.__init__(self, *arguments)
        self.by_scale, self.by_offset = self.hold(by_scale), self.hold(by_offset)

    cdef void sum_block(
        self, Py_ssize_t offset, Py_ssize_t n_rows, double* part, char* workspace
    ) noexcept nogil:
        column_sums(
            &self.columns, self.affine.addend + offset, self.affine.x + offset, self.mean, n_rows,
            part, part + self.width, workspace,
        )

    cdef int run(self) noexcept nogil:
        cdef int itemsize = self.simd.itemsize
        cdef Py_ssize_t i
        cdef double* sums = self.part(0)
        cdef double inverse, weight, by_scale
        self.spread(SUM, self.n_blocks)
        add_parts(sums, self.n_blocks, self.width)
        memcpy(self.parameter(CENTRE), self.mean, self.width * itemsize)
        for i in range(self.width):
            inverse = self.inverse_deviation(i)
            weight, by_scale = (
                read_real(self.scale, i, itemsize) * inverse, sums[self.width + i] * inverse
            )
            write_real(self.by_offset, i, itemsize, sums[i])
            write_real(self.by_scale, i, itemsize, by_scale)
            write_real(self.parameter(WEIGHT), i, itemsize, weight)
            write_real(
                self.parameter(FACTOR), i, itemsize, -weight * inverse * by_scale / self.n_rows
            )
            write_real(self.parameter(SHIFT), i, itemsize, -weight * sums[i] / self.n_rows)
        self.apply(N_PARAMETERS)
        return 0
