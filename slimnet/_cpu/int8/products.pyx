"""Convolutions of every kind and dense layers, as tiles over one staged copy of their input."""

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int8_t, uint8_t

from slimnet._cpu.int8.isa cimport SN_PATCHES, Table, as_clamp, sn_int8, sn_staging, sn_tile8
from slimnet._cpu.loop cimport Step, ceil_div, round_up

cdef enum:
    STAGING, MULTIPLYING


cdef class Product(Step):
    """Pads and widens `x`, of [images, rows, bytes], and then runs the tiles of some `Part`s.

    `margins` are the rows above and below each image, and the elements before and after each row.
    `kind` is ``"tiles"``, ``"rows"``, ``"winograd"`` or ``"depthwise"``.
    """

    cdef const sn_int8* simd
    cdef int8_t[::1] out
    cdef const int8_t[:, :, ::1] x
    cdef sn_staging staging
    cdef sn_tile8* tiles
    cdef Py_ssize_t top, bottom, row_bytes, n_rows, task_rows, n_tiles
    cdef void (*multiply)(const sn_tile8*) noexcept nogil

    def __init__(
        self, Table table, int8_t[::1] out, const int8_t[:, :, ::1] x, margins, int zero_point,
        parts, clamp, str kind, int threads,
    ):
        self.simd, self.out, self.x, self.threads = table.simd, out, x, threads
        self.label, is_depthwise = f"int8 {kind} {table.name}", kind == "depthwise"
        self.multiply = self.simd.row_product if kind == "rows" else self.simd.product
        if is_depthwise:
            self.multiply = self.simd.depthwise
        elif kind == "winograd":
            self.multiply = self.simd.winograd
            self.thread_bytes = 16 * (SN_PATCHES * round_up(2 * parts[0].depth, 64) + 64)
        self.top, self.bottom, self.staging.before, self.staging.after = margins
        self.staging.width, self.staging.fill = x.shape[2], zero_point
        self.staging.itemsize = 2 if is_depthwise else 4 // table.group
        self.staging.offset = 0 if is_depthwise else table.offset
        self.row_bytes = (margins[2] + x.shape[2] + margins[3]) * self.staging.itemsize
        self.n_rows = x.shape[0] * x.shape[1]
        self.task_rows = ceil_div(self.n_rows, threads)
        # The last word of a row, or its last vector, reaches past it, and counts for nothing there.
        self.reserve(x.shape[0] * (self.top + x.shape[1] + self.bottom) * self.row_bytes + 64)

        tasks = [(part, block, panel) for part in parts for block in part.blocks
                 for panel in part.panels]
        self.n_tiles = len(tasks)
        self.tiles = <sn_tile8*>self.allocate(len(tasks) * sizeof(sn_tile8))
        for index, (part, (first, end), (start, width, weights, factors)) in enumerate(tasks):
            self.tiles[index].clamp = as_clamp(clamp)
            self.declare(
                &self.tiles[index], part.sources[first:end], part.targets[first:end].ravel(),
                part.columns, weights, factors, part.source_offset + start * 2 * is_depthwise,
                part.target_offset + start, width,
            )
            self.tiles[index].depth = part.depth or len(part.columns)

    cdef declare(
        self, sn_tile8* tile, const Py_ssize_t[::1] sources, const Py_ssize_t[::1] targets,
        const Py_ssize_t[::1] columns, const uint8_t[::1] weights, const uint8_t[::1] factors,
        Py_ssize_t source_offset, Py_ssize_t target_offset, Py_ssize_t width,
    ):
        self.views += [sources, targets, columns, weights, factors]
        tile.a, tile.c = <char*>source_offset, <char*>&self.out[target_offset]
        tile.b, tile.factors = <const char*>&weights[0], <const char*>&factors[0]
        tile.a_rows, tile.c_rows = <const ptrdiff_t*>&sources[0], <const ptrdiff_t*>&targets[0]
        tile.a_columns = <const ptrdiff_t*>&columns[0]
        tile.n_rows, tile.width, tile.is_wide = sources.shape[0], width, False

    cdef int run(self) noexcept nogil:
        self.spread(STAGING, ceil_div(self.n_rows, self.task_rows))
        self.spread(MULTIPLYING, self.n_tiles)
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef sn_tile8 tile
        if phase == STAGING:
            self.stage(task * self.task_rows, min((task + 1) * self.task_rows, self.n_rows))
            return
        tile = self.tiles[task]
        tile.a, tile.workspace = self.scratch + <Py_ssize_t>tile.a, self.workspace(thread)
        self.multiply(&tile)

    cdef void stage(self, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        cdef sn_staging rows = self.staging
        cdef Py_ssize_t image, row, height = self.x.shape[1]
        while first < end:
            image, row = first // height, first % height
            rows.source, rows.n_rows = &self.x[image, row, 0], min(height - row, end - first)
            rows.staged = self.scratch + self.row_bytes * (
                image * (self.top + height + self.bottom) + self.top + row
            )
            self.simd.stage(&rows)
            if row == 0:
                self.fill(rows.staged - self.top * self.row_bytes, self.top)
            if row + rows.n_rows == height:
                self.fill(rows.staged + rows.n_rows * self.row_bytes, self.bottom)
            first += rows.n_rows

    cdef void fill(self, char* start, Py_ssize_t n_rows) noexcept nogil:
        cdef sn_staging margin = self.staging
        margin.source, margin.staged, margin.n_rows = &self.x[0, 0, 0], start, 1
        margin.before, margin.width, margin.after = n_rows * self.row_bytes // margin.itemsize, 0, 0
        self.simd.stage(&margin)
