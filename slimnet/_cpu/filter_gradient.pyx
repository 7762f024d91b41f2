"""The gradient of a convolution by its filter: direct, and by Winograd's transform."""

from libc.stddef cimport ptrdiff_t

from slimnet._cpu.isa cimport (
    SN_AddV2, Table, sn_ahead, sn_epilogue, sn_map, sn_simd, sn_stack, sn_tile, sn_winograd,
)
from slimnet._cpu.loop cimport ceil_div, round_up
from slimnet._cpu.products cimport FIRST_FREE_PHASE, MULTIPLY, Tiled
from slimnet._cpu.staging cimport (
    Band, Banding, find_band, look_ahead, next_chunk, plane_bytes, spaced, stage, staged_bytes,
    winograd_tiles,
)

import numpy as np

cdef enum:
    ADD_SHARES = FIRST_FREE_PHASE

# Adding a share to the others costs about as much as summing over a few pixels.
cdef Py_ssize_t LEAST_SHARE_PIXELS = 128
cdef Py_ssize_t ADDED_PER_TASK = 8192
# So many pixels' gradients, a panel wide, stay near the first-level cache while all taps pass.
cdef Py_ssize_t BLOCK_BYTES = 16384


cdef class FilterGradient(Tiled):
    """The tile's rows are (tap, channel), and its sum runs over the pixels.

    The bands are dealt into a fixed number of shares, each summed on its own, so the result does
    not depend on which thread took what. A task is one share by one group of panels.
    """

    cdef Banding bands
    cdef const sn_simd* wide_simd
    cdef const sn_simd* staging_simd
    cdef char* out
    cdef const char* source
    cdef const char* grad
    cdef const ptrdiff_t* windows
    cdef const ptrdiff_t* outputs
    cdef const ptrdiff_t* taps
    cdef const ptrdiff_t* filter_rows
    cdef Py_ssize_t n_rows, n_shares, share_bytes, group_panels, n_groups, block_pixels
    cdef Py_ssize_t shares_at, threads_at, thread_bytes

    def __init__(
        self, Table table, Table wide_table, bands, out, source, grad, *,
        bint depthwise, int threads,
    ):
        self.lay_out_panels(table, grad.shape[3], depthwise, threads)
        self.staging_simd = table.simd if depthwise else wide_table.simd
        self.bands, self.wide_simd = bands.fields(), wide_table.simd
        self.out, self.source, self.grad = self.hold(out), self.hold(source), self.hold(grad)
        windows, outputs = bands.pixels(0, 0)
        taps = np.add.outer(bands.taps(0, 0)[0], np.arange(1 if depthwise else bands.channels))
        self.windows, self.outputs = self.offsets(windows), self.offsets(outputs)
        self.taps, self.n_rows = self.offsets(taps.ravel()), taps.size
        self.filter_rows = self.offsets(np.arange(self.n_rows) * self.width)
        self.block_pixels = max(BLOCK_BYTES // (self.panel_width * self.itemsize), 128)

        self.divide(grad.size // self.width)
        self.n_groups = ceil_div(self.n_panels, self.group_panels)
        self.share_bytes = round_up(out.nbytes, 64)
        self.shares_at = self.reserve((self.n_shares - 1) * self.share_bytes)
        self.thread_bytes = (
            staged_bytes(&self.bands, self.itemsize) + round_up(self.working_bytes(), 64)
        )
        self.threads_at = self.reserve(threads * self.thread_bytes)

    cdef divide(self, Py_ssize_t n_pixels):
        """Set the number of shares, and the panels in a group."""
        cdef Py_ssize_t n_tasks = 1 if self.threads == 1 else 2 * self.threads
        # Each group stages the source again, which only a depthwise product would notice.
        self.group_panels = self.n_panels if self.depthwise else ceil_div(self.n_panels, n_tasks)
        n_groups = ceil_div(self.n_panels, self.group_panels)
        self.n_shares = ceil_div(n_tasks, n_groups)
        while self.n_shares * n_groups % self.threads and self.n_shares < n_tasks:
            self.n_shares += 1
        self.n_shares = max(min(self.n_shares, self.bands.count, n_pixels // LEAST_SHARE_PIXELS), 1)

    cdef Py_ssize_t working_bytes(self) except -1:
        return self.block_pixels * self.panel_width * self.itemsize

    cdef inline char* share(self, Py_ssize_t index) noexcept nogil:
        return self.scratch + self.shares_at + (index - 1) * self.share_bytes if index else self.out

    cdef int run(self) noexcept nogil:
        self.spread(MULTIPLY, self.n_shares * self.n_groups)
        if self.n_shares > 1:
            self.spread(ADD_SHARES, ceil_div(self.n_rows * self.width, ADDED_PER_TASK))
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        if phase == ADD_SHARES:
            self.add_shares(task * ADDED_PER_TASK)
            return
        cdef Py_ssize_t index = task // self.n_groups
        cdef Py_ssize_t first = task % self.n_groups * self.group_panels
        self.sum_share(
            self.share(index),
            self.bands.count * index // self.n_shares,
            self.bands.count * (index + 1) // self.n_shares,
            first,
            min(first + self.group_panels, self.n_panels),
            self.scratch + self.threads_at + thread * self.thread_bytes,
        )

    cdef void add_shares(self, Py_ssize_t start) noexcept nogil:
        cdef Py_ssize_t size = min(ADDED_PER_TASK, self.n_rows * self.width - start), index
        cdef char* total = self.out + start * self.itemsize
        cdef sn_map addition = sn_map(total, total, NULL, 1, size, 0, 0, 0, False, False, 0)
        for index in range(1, self.n_shares):
            addition.b = self.share(index) + start * self.itemsize
            self.wide_simd.map[<int>SN_AddV2](&addition)

    cdef void look_past(self, Py_ssize_t index, sn_ahead* ahead, Py_ssize_t n_rows) noexcept nogil:
        cdef const char* results[3]
        results[0], results[1], results[2] = self.grad, NULL, NULL
        ahead.writes = False
        look_ahead(
            ahead, &self.bands, index + 1, self.itemsize, self.source, results, self.width, n_rows
        )

    cdef void sum_share(
        self, char* total, Py_ssize_t first_band, Py_ssize_t end_band, Py_ssize_t first,
        Py_ssize_t end, char* workspace,
    ) noexcept nogil:
        """Sum over some bands, for the panels from `first` to `end`."""
        cdef char* block = workspace + staged_bytes(&self.bands, self.itemsize)
        cdef Py_ssize_t index, panel, column, pixel, block_pixels
        cdef const char* grad
        cdef Band band
        cdef sn_tile tile
        cdef sn_ahead ahead
        tile.ahead = &ahead
        tile.a_rows, tile.c_rows, tile.n_rows = self.taps, self.filter_rows, self.n_rows
        tile.epilogue = sn_epilogue(NULL, NULL, NULL, 0, 0, 0)
        for index in range(first_band, end_band):
            band = find_band(&self.bands, index)
            stage(&self.bands, &band, self.staging_simd, self.source, workspace)
            block_pixels = ceil_div(band.n_pixels, ceil_div(band.n_pixels, self.block_pixels))
            self.look_past(
                index, &ahead, (end - first) * self.n_rows * ceil_div(band.n_pixels, block_pixels)
            )
            for panel in range(first, end):
                column = panel * self.panel_width
                grad = self.grad + (band.first_pixel * self.width + column) * self.itemsize
                tile.a = band.source + (column * self.itemsize if self.depthwise else 0)
                tile.c, tile.width = total + column * self.itemsize, self.columns_in(panel)
                pixel = 0
                while pixel < band.n_pixels:
                    tile.a_columns = self.windows + pixel
                    tile.depth = min(block_pixels, band.n_pixels - pixel)
                    tile.epilogue.addend = tile.c if pixel or index > first_band else NULL
                    tile.b, tile.b_stride = grad + pixel * self.width * self.itemsize, self.width
                    if not self.reads_in_place(panel, band.first_pixel + pixel + tile.depth):
                        tile.b, tile.b_stride = block, self.padded_in(panel)
                        self.simd.pack(
                            block, tile.b_stride, grad, self.outputs + pixel,
                            tile.depth, 1, tile.width,
                        )
                    self.multiply(&tile)
                    pixel += tile.depth

    cdef inline bint reads_in_place(self, Py_ssize_t panel, Py_ssize_t end_pixel) noexcept nogil:
        """Tell whether a block of the gradient can serve as it lies, unpacked."""
        cdef Py_ssize_t n_pixels = (
            self.bands.n_images * self.bands.out_rows * self.bands.out_columns
        )
        # A row's last vector runs on into the next pixels, which is harmless if they exist.
        cdef Py_ssize_t overrun = self.padded_in(panel) - self.columns_in(panel)
        cdef bint is_compact = self.n_panels == 1 or self.depthwise
        return is_compact and overrun <= (n_pixels - end_pixel) * self.width


cdef class WinogradFilterGradient(FilterGradient):
    """Sums the products of the transformed source and gradient, and transforms back once."""

    cdef Py_ssize_t chunk, sum_stride

    def __init__(self, Py_ssize_t chunk, *arguments, **options):
        FilterGradient.__init__(self, *arguments, **options)
        self.chunk = chunk

    cdef divide(self, Py_ssize_t n_pixels):
        # Every share transforms a whole filter back, so there are as few as keep the threads even.
        self.group_panels, self.n_shares = 1, 1
        while self.n_shares * self.n_panels % self.threads and self.n_shares < self.bands.count:
            self.n_shares += 1

    cdef Py_ssize_t working_bytes(self) except -1:
        self.sum_stride = spaced(self.bands.channels * self.panel_width, self.itemsize)
        return max(
            plane_bytes(self.simd, self.bands.channels) + plane_bytes(self.simd, self.panel_width)
            + 36 * self.sum_stride * self.itemsize,
            FilterGradient.working_bytes(self),
        )

    cdef void sum_share(
        self, char* total, Py_ssize_t first_band, Py_ssize_t end_band, Py_ssize_t panel,
        Py_ssize_t end, char* workspace,
    ) noexcept nogil:
        cdef Py_ssize_t channels = self.bands.channels, column = panel * self.panel_width
        cdef Py_ssize_t index, n_tiles, channel, itemsize = self.itemsize
        cdef sn_winograd source = sn_winograd(
            image=workspace, planes=workspace + staged_bytes(&self.bands, itemsize),
            first=0, n_tiles=0, tiles_down=0, tiles_across=ceil_div(self.bands.out_columns, 4),
            rows=self.bands.staged_rows, columns=self.bands.staged_columns, pixel_stride=channels,
            width=channels, epilogue=sn_epilogue(NULL, NULL, NULL, 0, 0, 0),
        )
        cdef sn_winograd grad = source
        grad.planes += plane_bytes(self.simd, channels)
        grad.columns, grad.pixel_stride = self.bands.out_columns, self.width
        grad.width = self.columns_in(panel)
        cdef sn_ahead ahead
        cdef sn_stack stack = sn_stack(
            source=source.planes, result=grad.planes,
            filter=grad.planes + plane_bytes(self.simd, self.panel_width),
            filter_stride=self.sum_stride, n_tiles=0, channels=channels,
            n_vectors=self.padded_in(panel) // self.simd.lanes, adds=False, ahead=&ahead,
        )
        cdef Band band
        for index in range(first_band, end_band):
            band = find_band(&self.bands, index)
            stage(&self.bands, &band, self.staging_simd, self.source, workspace)
            if not band.is_moderate:
                FilterGradient.sum_share(self, total, first_band, end_band, panel, end, workspace)
                return
            n_tiles, source.first = winograd_tiles(&self.bands, &band), 0
            self.look_past(index, &ahead, 36 * channels * max(n_tiles // self.chunk, 1))
            source.tiles_down = grad.tiles_down = ceil_div(band.n_rows, 4)
            grad.image = <char*>self.grad + (band.first_pixel * self.width + column) * itemsize
            grad.rows = band.n_rows
            while source.first < n_tiles:
                stack.n_tiles = next_chunk(n_tiles - source.first, self.chunk)
                source.n_tiles, grad.n_tiles, grad.first = (
                    stack.n_tiles, stack.n_tiles, source.first
                )
                self.simd.winograd_input(&source)
                self.simd.winograd_gradient(&grad)
                self.simd.winograd_sum(&stack)
                source.first, stack.adds = source.first + stack.n_tiles, True
        for channel in range(channels):
            self.simd.winograd_filter_gradient(
                total + (channel * self.width + column) * itemsize, channels * self.width,
                stack.filter + channel * self.padded_in(panel) * itemsize, self.sum_stride,
                grad.width,
            )
