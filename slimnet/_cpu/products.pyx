"""What every product that runs on the register tile shares, and the matrix product itself."""

from cython cimport floating
from libc.math cimport INFINITY

from slimnet._cpu.isa cimport SN_ROW_VECTORS, SN_AddV2, sn_ahead, sn_map
from slimnet._cpu.loop cimport ceil_div, round_up

import numpy as np

from slimnet._cpu.arrays import as_matrix, as_vector

cdef Py_ssize_t PACKED_ROWS_PER_TASK = 256
# Packing fewer elements than this is not worth another thread.
cdef Py_ssize_t FEW_WEIGHTS = 16384
# A block of a panel, and the rows that pass over it, stay in the second-level cache.
cdef Py_ssize_t BLOCK_DEPTH = 256
# A transposed `a` takes a cache line for each term, so its blocks are shorter.
cdef Py_ssize_t TRANSPOSED_DEPTH = 128
cdef Py_ssize_t MOST_BLOCK_ROWS = 256
# A shorter part of a sum would not pay for adding it to the others.
cdef Py_ssize_t LEAST_PART_DEPTH = 64

cdef enum:
    ADD_PARTS = FIRST_FREE_PHASE


cdef class Tiled(Stage):
    """A product whose columns are cut into panels as wide as a tile."""

    cdef lay_out_panels(
        self, Table table, Py_ssize_t width, bint depthwise, int threads, bint has_one_row=False
    ):
        cdef Py_ssize_t n_vectors = ceil_div(width, table.lanes)
        self.simd, self.itemsize, self.threads = table.simd, table.simd.itemsize, threads
        self.width, self.depthwise = width, depthwise
        most = table.depthwise_vectors if depthwise else table.tile_vectors
        self.n_panels = ceil_div(n_vectors, SN_ROW_VECTORS if has_one_row else most)
        self.panel_width = ceil_div(n_vectors, self.n_panels) * table.lanes
        self.label = f"{self.label} {self.panel_width // table.lanes}x{table.lanes}"

    cdef Py_ssize_t columns_in(self, Py_ssize_t panel) noexcept nogil:
        return min(self.panel_width, self.width - panel * self.panel_width)

    cdef Py_ssize_t padded_in(self, Py_ssize_t panel) noexcept nogil:
        return (self.columns_in(panel) + self.simd.lanes - 1) & -<Py_ssize_t>self.simd.lanes

    cdef void multiply(self, const sn_tile* tile) noexcept nogil:
        if self.depthwise:
            self.simd.depthwise_product(tile)
        else:
            self.simd.product(tile)


cdef class Weighted(Tiled):
    """A product with weights, packed panel after panel, and an epilogue."""

    cdef lay_out_weights(self, rows, Py_ssize_t step, bint steady, Py_ssize_t extra_bytes=0):
        """Row `k` of the weights starts at ``rows[k]``, and its elements are `step` apart."""
        self.weight_rows = self.offsets(rows)
        self.depth, self.weight_step, self.steady = len(rows), step, steady
        self.packed_bytes = self.depth * self.n_panels * self.panel_width * self.itemsize
        self.packed_bytes += extra_bytes
        if steady:
            self.own = self.allocate(self.packed_bytes)

    cdef take_output(self, Table table, out, epilogue):
        addend, gate = as_matrix(epilogue.addend), as_matrix(epilogue.gate)
        self.declare_output(table, as_matrix(out), as_vector(epilogue.bias), addend, gate)
        self.epilogue.low, self.epilogue.high = epilogue.low, epilogue.high
        self.epilogue.clips = epilogue.low > -INFINITY or epilogue.high < INFINITY

    def declare_output(
        self, Table table, floating[:, ::1] out, const floating[::1] bias,
        const floating[:, ::1] addend, const floating[:, ::1] gate,
    ):
        self.simd = table.functions(sizeof(floating))
        self.views += [out, bias, addend, gate]
        self.out, self.epilogue.bias = <char*>&out[0, 0], <const char*>&bias[0]
        self.epilogue.addend = <const char*>&addend[0, 0]
        self.epilogue.gate = <const char*>&gate[0, 0]

    cdef char* packed(self, char* weights, Py_ssize_t panel) noexcept nogil:
        return weights + panel * self.depth * self.panel_width * self.itemsize

    cdef char* shared_weights(self) noexcept nogil:
        return self.own if self.steady else self.scratch

    cdef void pack(self, char* weights) noexcept nogil:
        """Pack into `weights`, on all threads if they share those."""
        cdef Py_ssize_t n_tasks = self.n_panels * ceil_div(self.depth, PACKED_ROWS_PER_TASK), task
        if not self.packs_for_each_thread and self.depth * self.width > FEW_WEIGHTS:
            self.spread(PACK, n_tasks)
        else:
            for task in range(n_tasks):
                self.pack_block(weights, task)

    cdef void prepare(self) noexcept nogil:
        if self.steady:
            self.pack(self.own)

    cdef void pack_block(self, char* weights, Py_ssize_t task) noexcept nogil:
        cdef Py_ssize_t n_blocks = ceil_div(self.depth, PACKED_ROWS_PER_TASK)
        cdef Py_ssize_t panel = task // n_blocks, first = task % n_blocks * PACKED_ROWS_PER_TASK
        self.simd.pack(
            self.packed(weights, panel) + first * self.padded_in(panel) * self.itemsize,
            self.padded_in(panel),
            self.weights + panel * self.panel_width * self.weight_step * self.itemsize,
            self.weight_rows + first,
            min(PACKED_ROWS_PER_TASK, self.depth - first),
            self.weight_step,
            self.columns_in(panel),
        )


cdef class MatMul(Weighted):
    """``out = a @ b`` for matrices of any strides.

    A task is a block of rows by one panel. Unless `b` is steady, the task packs each block of it
    just before use, while it is on its way through the cache in any case.

    In training, the other steps of a dense layer give each thread a stretch of the weights' rows.
    If the weights outweigh the batch, this one does too, so that they stay in one core's cache: a
    task is then a part of the sum by one panel, and a second phase adds the parts. For the
    gradient of the weights, whose sum runs down the batch, a task takes all the panels through each
    block, and prefetches the next.
    """

    cdef const char* a
    cdef const ptrdiff_t* a_rows
    cdef const ptrdiff_t* a_columns
    cdef const ptrdiff_t* c_rows
    cdef Py_ssize_t n_rows, block_rows, block_depth, a_row_step, a_column_step
    cdef Py_ssize_t n_sums, part_depth, part_bytes, b_row_step, n_groups
    cdef bint goes_backwards, runs_down_both

    def __init__(self, Table table, out, a, b, epilogue, bint steady, int threads):
        self.lay_out_panels(table, out.shape[1], False, threads, len(out) == 1)
        self.take_output(table, out, epilogue)
        self.declare(table, a, b)
        self.n_rows, depth = a.shape
        self.a_row_step, self.a_column_step = [stride // self.itemsize for stride in a.strides]
        self.b_row_step, b_column_step = [stride // self.itemsize for stride in b.strides]
        self.lay_out_weights(np.arange(depth) * self.b_row_step, b_column_step, steady)

        self.part_depth, n_blocks = depth, ceil_div(self.n_rows, MOST_BLOCK_ROWS)
        is_deep = n_blocks == 1 and depth >= max(2 * self.n_rows, LEAST_PART_DEPTH * threads)
        is_deep = is_deep and not steady and b_column_step == 1
        self.runs_down_both = (
            is_deep and self.a_row_step == 1 and self.a_column_step == self.n_rows
            and self.b_row_step == self.width and depth >= self.width and self.n_rows > 1
        )
        self.n_groups = 1 if self.runs_down_both else self.n_panels
        if threads > 1 and is_deep:
            self.part_depth = round_up(ceil_div(depth, threads), 64 // self.itemsize)
        elif threads > 1 and n_blocks * self.n_panels < 4 * threads:
            # With so few tasks, their number must be a multiple of the threads'.
            while n_blocks * self.n_panels % threads:
                n_blocks += 1
        self.n_sums, self.part_bytes = ceil_div(depth, self.part_depth), round_up(out.nbytes, 64)
        self.reserve(self.n_sums * self.part_bytes if self.n_sums > 1 else 0)
        self.block_rows = min(round_up(ceil_div(self.n_rows, n_blocks), 8), self.n_rows)
        # A single tile of rows reads each weight once, so blocks would save it nothing.
        most_depth = BLOCK_DEPTH * (4 if steady and self.n_rows <= table.tile_rows else 1)
        # In a longer sum, more blocks would add more error than shorter ones take away.
        if self.runs_down_both and self.part_depth <= TRANSPOSED_DEPTH * BLOCK_DEPTH:
            most_depth = TRANSPOSED_DEPTH
        self.block_depth = ceil_div(self.part_depth, ceil_div(self.part_depth, most_depth))
        self.a_rows = self.offsets(np.arange(self.block_rows) * self.a_row_step)
        self.c_rows = self.offsets(np.arange(self.block_rows) * self.width)
        self.a_columns = self.offsets(np.arange(self.block_depth) * self.a_column_step)
        self.reserve_workspaces(
            0 if steady else self.block_depth * self.panel_width * self.itemsize, 0
        )

    def declare(self, Table table, const floating[:, :] a, const floating[:, :] b):
        self.simd = table.functions(sizeof(floating))
        self.views += [a, b]
        self.a, self.weights = <const char*>&a[0, 0], <const char*>&b[0, 0]

    cdef int run(self) noexcept nogil:
        # Back and forth, so that a run starts on the panels that the last left in the cache.
        self.goes_backwards = self.steady and self.threads == 1 and not self.goes_backwards
        self.spread(MULTIPLY, ceil_div(self.n_rows, self.block_rows) * self.n_sums * self.n_groups)
        if self.n_sums > 1:
            self.spread(ADD_PARTS, self.n_panels)
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t block = task // self.n_groups, panel = task % self.n_groups
        cdef sn_epilogue part = sn_epilogue(NULL, NULL, NULL, 0, 0, 0)
        if self.goes_backwards:
            panel = self.n_panels - 1 - panel
        if phase == PACK:
            self.pack_block(self.own, task)
        elif phase == ADD_PARTS:
            self.add_parts(task)
        elif self.n_sums == 1:
            self.sum_block(self.out, self.epilogue, block * self.block_rows, panel, 0, thread)
        else:
            if block == 0:
                part.addend = self.epilogue.addend
            self.sum_block(
                self.scratch + block * self.part_bytes, part, 0, panel, block * self.part_depth,
                thread,
            )

    cdef sn_tile tile_at(
        self, char* out, sn_epilogue epilogue, Py_ssize_t row, Py_ssize_t panel
    ) noexcept nogil:
        """Return a tile of no depth."""
        cdef Py_ssize_t column = panel * self.panel_width, offset = row * self.width + column
        return sn_tile(
            a=self.a, b=self.weights, c=out + offset * self.itemsize,
            a_rows=self.a_rows, a_columns=self.a_columns, c_rows=self.c_rows,
            b_stride=self.padded_in(panel), n_rows=min(self.block_rows, self.n_rows - row),
            depth=0, width=self.columns_in(panel),
            epilogue=epilogue_at(epilogue, offset, column, self.itemsize), ahead=NULL,
        )

    cdef void sum_block(
        self, char* out, sn_epilogue epilogue, Py_ssize_t row, Py_ssize_t panel, Py_ssize_t start,
        int thread,
    ) noexcept nogil:
        """Sum one part for a panel or, if the sum `runs_down_both` operands, for all."""
        cdef Py_ssize_t k = start, end = min(start + self.part_depth, self.depth), each
        cdef sn_epilogue whole
        cdef sn_ahead ahead
        cdef sn_tile tile
        while k < end:
            ahead.n_ranges = 0
            if self.runs_down_both and k + self.block_depth < end:
                self.look_ahead(&ahead, k + self.block_depth, min(k + 2 * self.block_depth, end))
            for each in range(panel, self.n_panels if self.runs_down_both else panel + 1):
                tile = self.tile_at(out, epilogue, row, each)
                tile.depth, whole = min(self.block_depth, end - k), tile.epilogue
                tile.a = self.a + (row * self.a_row_step + k * self.a_column_step) * self.itemsize
                tile.b = self.block_of_weights(&tile, each, k, thread)
                tile.ahead = &ahead if ahead.n_ranges else NULL
                # Later blocks add to what the first stored, and the last does the other stages.
                if k + tile.depth < end:
                    tile.epilogue = sn_epilogue(NULL, NULL, NULL, 0, 0, 0)
                tile.epilogue.addend = <const char*>tile.c if k > start else whole.addend
                self.multiply(&tile)
            k += self.block_depth

    cdef const char* block_of_weights(
        self, const sn_tile* tile, Py_ssize_t panel, Py_ssize_t k, int thread
    ) noexcept nogil:
        cdef Py_ssize_t skipped = panel * self.panel_width * self.weight_step * self.itemsize
        if self.steady:
            return self.packed(self.own, panel) + k * tile.b_stride * self.itemsize
        self.simd.pack(
            self.workspace(thread), tile.b_stride, self.weights + skipped, self.weight_rows + k,
            tile.depth, self.weight_step, tile.width,
        )
        return self.workspace(thread)

    cdef void look_ahead(self, sn_ahead* ahead, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        """Prefetch both operands' terms from `first` to `end`, a little ahead of the need."""
        cdef Py_ssize_t a_bytes = self.n_rows * self.itemsize, b_bytes = self.width * self.itemsize
        ahead.next[0], ahead.end[0] = self.weights + first * b_bytes, self.weights + end * b_bytes
        ahead.next[1], ahead.end[1] = self.a + first * a_bytes, self.a + end * a_bytes
        ahead.n_ranges, ahead.writes = 2, 0
        ahead.row_bytes = ceil_div(
            (end - first) * (a_bytes + b_bytes) * 9 // 8, self.n_rows * self.n_panels
        )

    cdef void add_parts(self, Py_ssize_t panel) noexcept nogil:
        cdef sn_tile tile = self.tile_at(self.out, self.epilogue, 0, panel)
        cdef const char* first = self.scratch + (tile.c - self.out)
        cdef sn_map addition = sn_map(
            tile.c, first, NULL, self.n_rows, tile.width, self.width, self.width, self.width,
            False, False, 0,
        )
        cdef Py_ssize_t part
        for part in range(1, self.n_sums):
            addition.b = first + part * self.part_bytes
            self.simd.map[<int>SN_AddV2](&addition)
            addition.a = tile.c
        tile.epilogue.addend = tile.c
        self.multiply(&tile)
