"""Kernels that hand whole rows to a vector function: softmax, the cross-entropies and pooling."""

from cython cimport floating
from libc.string cimport memset

from slimnet._cpu.isa cimport (
    SN_DENSE_LOSS, SN_INT32_LOSS, SN_INT64_LOSS, SN_LOG_SOFTMAX, SN_SOFTMAX, Table, sn_pooling,
    sn_simd, sn_softmax,
)
from slimnet._cpu.loop cimport Step, ceil_div
from slimnet._cpu.pipeline cimport Chunk, Stage, locate
from slimnet._cpu.vectors cimport INT32, INT64, Source

from slimnet._cpu.arrays import as_matrix, as_vector
from slimnet._cpu.vectors import source


cdef class Softmax(Step):
    """Softmax or its logarithm; given labels, each row's loss and, in `out`, its derivative."""

    cdef const sn_simd* simd
    cdef sn_softmax whole
    cdef Source classes
    cdef Py_ssize_t block_rows, label_bytes

    def __init__(self, Table table, out, logits, int threads, log=False, loss=None, labels=None):
        is_dense = labels is not None and labels.dtype.kind == "f"
        distributions = as_matrix(labels) if is_dense else None
        self.declare(table, as_matrix(out), as_matrix(logits), as_vector(loss), distributions)
        self.threads = threads
        self.block_rows = ceil_div(self.whole.n_rows, 1 if threads == 1 else 4 * threads)
        if labels is None:
            self.whole.kind = SN_LOG_SOFTMAX if log else SN_SOFTMAX
            return
        self.whole.kind, self.label_bytes = SN_DENSE_LOSS, labels.nbytes // self.whole.n_rows
        if not is_dense:
            self.classes = source(as_vector(labels))
            self.whole.labels = self.classes.address
            self.whole.kind = {INT32: SN_INT32_LOSS, INT64: SN_INT64_LOSS}[self.classes.kind]

    def declare(
        self, Table table, floating[:, ::1] out, const floating[:, ::1] logits, floating[::1] loss,
        const floating[:, ::1] distributions,
    ):
        self.simd = table.functions(sizeof(floating))
        self.views += [out, logits, loss, distributions]
        self.whole.out, self.whole.logits = <char*>&out[0, 0], <const char*>&logits[0, 0]
        self.whole.loss, self.whole.labels = <char*>&loss[0], <const char*>&distributions[0, 0]
        self.whole.n_rows, self.whole.width = logits.shape[0], logits.shape[1]

    cdef int run(self) noexcept nogil:
        cdef Py_ssize_t row
        for row in range(0 if self.classes is None else self.whole.n_rows):
            if not 0 <= self.classes.index(row) < self.whole.width:
                return 1
        self.spread(0, ceil_div(self.whole.n_rows, self.block_rows))
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef sn_softmax block = self.whole
        cdef Py_ssize_t first = task * self.block_rows, itemsize = self.simd.itemsize
        block.n_rows = min(self.block_rows, block.n_rows - first)
        block.logits += first * block.width * itemsize
        block.out += first * block.width * itemsize
        if block.labels != NULL:
            block.labels += first * self.label_bytes
            block.loss += first * itemsize
        self.simd.softmax(&block)


cdef class Pool(Stage):
    """A pool of `image` into `pooled` or, given `grad`, its gradient into `by_image`.

    An average's gradient needs neither `image` nor `pooled`.
    """

    cdef const sn_simd* simd
    cdef sn_pooling whole
    cdef Py_ssize_t n_lines, lines_per_task, rows, steps, taps, stride, pad

    def __init__(
        self, Table table, window, bint is_max, image, pooled, int threads, chunking,
        grad=None, by_image=None,
    ):
        self.join(chunking)
        down, across = window
        self.declare(table, pooled if grad is None else by_image, image, pooled, grad)
        self.threads, self.whole.is_max = threads, is_max
        self.rows, self.taps, self.stride, _, self.pad, self.steps = down
        self.whole.columns, self.whole.taps, self.whole.stride = across[:3]
        self.whole.pad, self.whole.steps = across[4:]
        n_images, _, _, self.whole.channels = (pooled if grad is None else grad).shape
        self.n_lines = n_images * self.steps
        # Windows overlap, so only one thread may add to an image's gradient.
        self.lines_per_task = ceil_div(self.n_lines, 4 * threads) if grad is None else self.steps

    def declare(
        self, Table table, floating[:, :, :, ::1] out, const floating[:, :, :, ::1] image,
        const floating[:, :, :, ::1] pooled, const floating[:, :, :, ::1] grad,
    ):
        self.simd = table.functions(sizeof(floating))
        self.views += [out, image, pooled, grad]
        self.whole.out, self.whole.image = <char*>&out[0, 0, 0, 0], <const char*>&image[0, 0, 0, 0]
        self.whole.pooled = <const char*>&pooled[0, 0, 0, 0]
        self.whole.grad = <const char*>&grad[0, 0, 0, 0]

    cdef int run(self) noexcept nogil:
        self.spread(0, ceil_div(self.n_lines, self.lines_per_task))
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Chunk chunk = self.alone(thread)
        cdef Py_ssize_t first = task * self.lines_per_task
        self.take_lines(&chunk, first, min(first + self.lines_per_task, self.n_lines))

    cdef void take(self, const Chunk* chunk) noexcept nogil:
        self.take_lines(chunk, chunk.first * self.steps, chunk.end * self.steps)

    cdef void take_lines(self, const Chunk* chunk, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        cdef sn_pooling row = self.whole
        cdef Py_ssize_t pixel_bytes = row.channels * self.simd.itemsize, line, top, start, result
        cdef Py_ssize_t row_bytes = row.columns * pixel_bytes, image_bytes = self.rows * row_bytes
        cdef Py_ssize_t pooled_bytes = self.steps * row.steps * pixel_bytes
        cdef const char* image = locate(chunk, row.image, image_bytes)
        cdef const char* pooled = locate(chunk, row.pooled, pooled_bytes)
        cdef const char* grad = locate(chunk, row.grad, pooled_bytes)
        cdef char* out = locate(chunk, row.out, pooled_bytes if grad == NULL else image_bytes)
        for line in range(first, end):
            top = line % self.steps * self.stride - self.pad
            row.n_rows = min(top + self.taps, self.rows) - max(top, 0)
            start = (line // self.steps * self.rows + max(top, 0)) * row_bytes
            result = line * row.steps * pixel_bytes
            if image != NULL:
                row.image, row.pooled = image + start, pooled + result
            if grad == NULL:
                row.out = out + result
                self.simd.pool(&row)
                continue
            if line % self.steps == 0:
                memset(out + line // self.steps * image_bytes, 0, image_bytes)
            row.out, row.grad = out + start, grad + result
            self.simd.pool_gradient(&row)
