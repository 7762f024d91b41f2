"""The gradient of a convolution by its filter: direct, and by Winograd's transform."""

from libc.stddef cimport ptrdiff_t

from slimnet._cpu.isa cimport SN_AddV2, Table, sn_epilogue, sn_map, sn_simd, sn_tile, sn_winograd
from slimnet._cpu.loop cimport ceil_div, round_up
from slimnet._cpu.products cimport FIRST_FREE_PHASE, MULTIPLY, Tiled
from slimnet._cpu.staging cimport Band, Banding, find_band, stage, staged_bytes, winograd_tiles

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
        self, Table table, Table wide_table, bands, out, source, grad, *, bint depthwise, int threads
    ):
        self.lay_out_panels(table, grad.shape[3], depthwise, threads)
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
        self.thread_bytes = staged_bytes(&self.bands, self.itemsize) + round_up(self.working_bytes(), 64)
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
        cdef Py_ssize_t index = task // self.n_groups, first = task % self.n_groups * self.group_panels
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
        tile.a_rows, tile.c_rows, tile.n_rows = self.taps, self.filter_rows, self.n_rows
        tile.epilogue = sn_epilogue(NULL, NULL, NULL, 0, 0, 0)
        for index in range(first_band, end_band):
            band = find_band(&self.bands, index)
            stage(&self.bands, &band, self.wide_simd, self.source, workspace)
            block_pixels = ceil_div(band.n_pixels, ceil_div(band.n_pixels, self.block_pixels))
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
                            block, tile.b_stride, grad, self.outputs + pixel, tile.depth, 1, tile.width
                        )
                    self.multiply(&tile)
                    pixel += tile.depth

    cdef inline bint reads_in_place(self, Py_ssize_t panel, Py_ssize_t end_pixel) noexcept nogil:
        """Tell whether a block of the gradient can serve as it lies, unpacked."""
        cdef Py_ssize_t n_pixels = self.bands.n_images * self.bands.out_rows * self.bands.out_columns
        # A row's last vector runs on into the next pixels, which is harmless if they exist.
        cdef Py_ssize_t overrun = self.padded_in(panel) - self.columns_in(panel)
        cdef bint is_compact = self.n_panels == 1 or self.depthwise
        return is_compact and overrun <= (n_pixels - end_pixel) * self.width


cdef class WinogradFilterGradient(FilterGradient):
    """Sums the products of the transformed source and gradient, and transforms back once."""

    cdef const sn_simd* source_simd
    cdef const ptrdiff_t* tile_offsets
    cdef const ptrdiff_t* channel_offsets
    cdef const ptrdiff_t* sum_rows
    cdef Py_ssize_t chunk, slot, source_stride, grad_stride, sum_stride

    def __init__(self, Table source_table, Py_ssize_t chunk, *arguments, **options):
        self.source_simd, self.chunk = source_table.simd, chunk
        FilterGradient.__init__(self, *arguments, **options)
        self.tile_offsets = self.offsets(np.arange(self.chunk) * self.slot)
        self.channel_offsets = self.offsets(np.arange(self.bands.channels))
        self.sum_rows = self.offsets(np.arange(self.bands.channels) * self.panel_width)

    cdef divide(self, Py_ssize_t n_pixels):
        # Every share transforms a whole filter back, so there are as few as keep the threads even.
        self.group_panels, self.n_shares = 1, 1
        while self.n_shares * self.n_panels % self.threads and self.n_shares < self.bands.count:
            self.n_shares += 1

    cdef inline Py_ssize_t spaced(self, Py_ssize_t size) noexcept:
        # An odd number of cache lines, so that the 36 positions fall into different sets.
        return (ceil_div(size * self.itemsize, 64) | 1) * 64 // self.itemsize

    cdef Py_ssize_t working_bytes(self) except -1:
        cdef Band first = find_band(&self.bands, 0)
        cdef Py_ssize_t n_tiles = winograd_tiles(&self.bands, &first)
        self.chunk = ceil_div(n_tiles, ceil_div(n_tiles, self.chunk))
        self.slot = round_up(self.bands.channels, self.source_simd.lanes)
        self.source_stride = self.spaced(self.chunk * self.slot)
        self.grad_stride = self.spaced(self.chunk * self.panel_width)
        self.sum_stride = self.spaced(self.bands.channels * self.panel_width)
        return max(
            36 * (self.source_stride + self.grad_stride + self.sum_stride) * self.itemsize,
            FilterGradient.working_bytes(self),
        )

    cdef void sum_share(
        self, char* total, Py_ssize_t first_band, Py_ssize_t end_band, Py_ssize_t panel,
        Py_ssize_t end, char* workspace,
    ) noexcept nogil:
        cdef Py_ssize_t channels = self.bands.channels, column = panel * self.panel_width
        cdef Py_ssize_t index, position, n_tiles, channel, itemsize = self.itemsize
        cdef sn_epilogue nothing = sn_epilogue(NULL, NULL, NULL, 0, 0, 0)
        cdef sn_winograd source = sn_winograd(
            image=workspace, transformed=workspace + staged_bytes(&self.bands, itemsize),
            first=0, n_tiles=0, tiles_down=0, tiles_across=ceil_div(self.bands.out_columns, 4),
            rows=self.bands.staged_rows, columns=self.bands.staged_columns, pixel_stride=channels,
            width=channels, tile_stride=self.slot, position_stride=self.source_stride,
            epilogue=nothing,
        )
        cdef sn_winograd grad = sn_winograd(
            image=NULL, transformed=source.transformed + 36 * self.source_stride * itemsize,
            first=0, n_tiles=0, tiles_down=0, tiles_across=source.tiles_across,
            rows=0, columns=self.bands.out_columns, pixel_stride=self.width,
            width=self.columns_in(panel), tile_stride=self.panel_width,
            position_stride=self.grad_stride, epilogue=nothing,
        )
        cdef char* sums = grad.transformed + 36 * self.grad_stride * itemsize
        cdef sn_tile tile = sn_tile(
            a=NULL, b=NULL, c=NULL, a_rows=self.channel_offsets, a_columns=self.tile_offsets,
            c_rows=self.sum_rows, b_stride=self.panel_width, n_rows=channels, depth=0,
            width=self.padded_in(panel), epilogue=nothing,
        )
        cdef Band band
        for index in range(first_band, end_band):
            band = find_band(&self.bands, index)
            stage(&self.bands, &band, self.wide_simd, self.source, workspace)
            if not band.is_moderate:
                FilterGradient.sum_share(self, total, first_band, end_band, panel, end, workspace)
                return
            n_tiles, source.first = winograd_tiles(&self.bands, &band), 0
            source.tiles_down = grad.tiles_down = ceil_div(band.n_rows, 4)
            grad.image = <char*>self.grad + (band.first_pixel * self.width + column) * itemsize
            grad.rows = band.n_rows
            while source.first < n_tiles:
                source.n_tiles = grad.n_tiles = tile.depth = min(self.chunk, n_tiles - source.first)
                grad.first = source.first
                self.source_simd.winograd_input(&source)
                self.simd.winograd_gradient(&grad)
                for position in range(36):
                    tile.a = source.transformed + position * self.source_stride * itemsize
                    tile.b = grad.transformed + position * self.grad_stride * itemsize
                    tile.c = sums + position * self.sum_stride * itemsize
                    tile.epilogue.addend = tile.c if source.first or index > first_band else NULL
                    self.simd.product(&tile)
                source.first += tile.depth
        for channel in range(channels):
            self.simd.winograd_filter_gradient(
                total + (channel * self.width + column) * itemsize, channels * self.width,
                sums + channel * self.panel_width * itemsize, self.sum_stride, grad.width,
            )
