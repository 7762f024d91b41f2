"""The gradient of a convolution by its filter: direct, depthwise, and by Winograd's transform."""

from cython cimport floating
from libc.stddef cimport ptrdiff_t
from libc.string cimport memcpy, memset

from slimnet._cpu.isa cimport (
    SN_AddV2, Table, sn_ahead, sn_depthwise, sn_epilogue, sn_map, sn_simd, sn_stack, sn_tile,
    sn_winograd,
)
from slimnet._cpu.loop cimport ceil_div, round_up
from slimnet._cpu.pipeline cimport Chunk, locate
from slimnet._cpu.products cimport FIRST_FREE_PHASE, MULTIPLY, Tiled
from slimnet._cpu.staging cimport (
    Band, Banding, aim_depthwise, bands_before, find_band, look_ahead, next_chunk, plane_bytes,
    source_tiles, spaced, stage, staged_bytes, winograd_tiles,
)

import numpy as np

cdef enum:
    ADD_SHARES = FIRST_FREE_PHASE
    TALLY_BYTES = 64

# Adding a share to the others costs about as much as summing over a few pixels.
cdef Py_ssize_t LEAST_SHARE_PIXELS = 128
cdef Py_ssize_t ADDED_PER_TASK = 8192
# So many pixels' gradients, a panel wide, stay near the first-level cache while all taps pass.
cdef Py_ssize_t BLOCK_BYTES = 16384


cdef struct Tally:
    # A share's sum so far, for the panels from `first` to `end`. It is in `total`, laid out like
    # the filter, or in `sums`, in a subclass's own form.
    char* total
    char* sums
    Py_ssize_t first, end
    bint has_total, has_sums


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
    cdef Py_ssize_t n_rows, share_bytes, group_panels, n_groups, block_pixels
    cdef Py_ssize_t shares_at

    def __init__(
        self, Table table, Table wide_table, bands, out, source, grad, *,
        bint depthwise, int threads, chunking,
    ):
        self.lay_out_panels(table, grad.shape[3], depthwise, threads)
        self.join(chunking)
        self.staging_simd = table.simd if depthwise else wide_table.simd
        self.bands, self.wide_simd = bands.fields(), wide_table.functions(self.itemsize)
        self.declare(table, out, source, grad)
        self.n_rows = out.size // self.width
        self.take_geometry(bands)

        self.group_panels = self.n_panels
        if chunking is None:
            self.divide(grad.size // self.width)
        self.n_groups = ceil_div(self.n_panels, self.group_panels)
        self.share_bytes = round_up(out.nbytes, 64)
        self.shares_at = self.reserve((self.n_shares - 1) * self.share_bytes)
        self.reserve_workspaces(
            staged_bytes(&self.bands, self.itemsize) + self.working_bytes(),
            TALLY_BYTES + self.group_panels * self.panel_sum_bytes(),
        )
        cdef Band band = find_band(&self.bands, 0)
        self.prefetching_rows = (
            self.n_rows_in(&band, self.n_panels) * bands.per_image / band.n_images
        )
        self.prefetching_cycles = bands.n_windows * out.size / table.lanes

    def declare(
        self, Table table, floating[:, :, :, ::1] out, const floating[:, :, :, ::1] source,
        const floating[:, :, :, ::1] grad,
    ):
        self.simd = table.functions(sizeof(floating))
        self.views += [out, source, grad]
        self.out, self.source = <char*>&out[0, 0, 0, 0], <const char*>&source[0, 0, 0, 0]
        self.grad = <const char*>&grad[0, 0, 0, 0]

    cdef take_geometry(self, bands):
        windows, outputs = bands.pixels(0, 0)
        channels = np.arange(1 if self.depthwise else bands.channels)
        self.windows, self.outputs = self.offsets(windows), self.offsets(outputs)
        self.taps = self.offsets(np.add.outer(bands.taps(0, 0)[0], channels).ravel())
        self.filter_rows = self.offsets(np.arange(self.n_rows) * self.width)
        self.block_pixels = max(BLOCK_BYTES // (self.panel_width * self.itemsize), 128)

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

    cdef Py_ssize_t panel_sum_bytes(self) noexcept nogil:
        return 0

    cdef Py_ssize_t n_rows_in(self, const Band* band, Py_ssize_t n_panels) noexcept nogil:
        """Return how many rows of products, each of which prefetches, so many panels take."""
        return n_panels * self.n_rows * ceil_div(band.n_pixels, self.block_pixels)

    cdef inline char* share(self, Py_ssize_t index) noexcept nogil:
        return self.scratch + self.shares_at + (index - 1) * self.share_bytes if index else self.out

    cdef inline void open(self, Tally* tally, Py_ssize_t share, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t end = min(first + self.group_panels, self.n_panels)
        tally[0] = Tally(self.share(share), <char*>tally + TALLY_BYTES, first, end, False, False)

    cdef void close(self, Tally* tally) noexcept nogil:
        """Turn a tally's `sums` into its `total`."""

    cdef int run(self) noexcept nogil:
        self.spread(MULTIPLY, self.n_shares * self.n_groups)
        self.finish()
        return 0

    cdef void finish(self) noexcept nogil:
        if self.n_shares > 1:
            self.spread(ADD_SHARES, ceil_div(self.n_rows * self.width, ADDED_PER_TASK))

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        if phase == ADD_SHARES:
            self.add_shares(task * ADDED_PER_TASK)
            return
        cdef Py_ssize_t share = task // self.n_groups, count = self.bands.count, index
        cdef Chunk chunk = self.alone(thread)
        cdef Tally* tally = <Tally*>chunk.kept
        cdef Band band
        cdef sn_ahead ahead
        cdef const char* results[3]
        results[0], results[1], results[2] = self.grad, NULL, NULL
        ahead.writes, chunk.ahead = 0, &ahead
        self.open(tally, share, task % self.n_groups * self.group_panels)
        for index in range(count * share // self.n_shares, count * (share + 1) // self.n_shares):
            band = find_band(&self.bands, index)
            look_ahead(
                &ahead, &self.bands, index + 1, self.itemsize, self.source, results, self.width,
                self.n_rows_in(&band, tally.end - tally.first),
            )
            stage(&self.bands, &band, self.staging_simd, self.source, &chunk)
            self.add_band(tally, &band, self.grad, &chunk)
        self.close(tally)

    cdef void take(self, const Chunk* chunk) noexcept nogil:
        cdef Py_ssize_t n_pixels = self.bands.out_rows * self.bands.out_columns, index
        cdef Py_ssize_t first = bands_before(&self.bands, chunk.first)
        cdef const char* grad = locate(chunk, self.grad, n_pixels * self.width * self.itemsize)
        cdef Tally* tally = <Tally*>chunk.kept
        cdef Band band
        if chunk.opens:
            self.open(tally, chunk.share, 0)
        for index in range(first, bands_before(&self.bands, chunk.end)):
            band = find_band(&self.bands, index)
            stage(&self.bands, &band, self.staging_simd, self.source, chunk)
            self.add_band(tally, &band, grad, chunk)
        if chunk.closes:
            self.close(tally)

    cdef void add_shares(self, Py_ssize_t start) noexcept nogil:
        cdef Py_ssize_t size = min(ADDED_PER_TASK, self.n_rows * self.width - start), index
        cdef char* total = self.out + start * self.itemsize
        cdef sn_map addition = sn_map(total, total, NULL, 1, size, 0, 0, 0, False, False, 0)
        for index in range(1, self.n_shares):
            addition.b = self.share(index) + start * self.itemsize
            self.wide_simd.map[<int>SN_AddV2](&addition)

    cdef void add_band(
        self, Tally* tally, const Band* band, const char* all_grad, const Chunk* chunk
    ) noexcept nogil:
        cdef char* block = chunk.workspace + staged_bytes(&self.bands, self.itemsize)
        cdef Py_ssize_t n_blocks = ceil_div(band.n_pixels, self.block_pixels)
        cdef Py_ssize_t block_pixels = ceil_div(band.n_pixels, n_blocks), panel, column, pixel
        cdef const char* grad
        cdef sn_tile tile
        tile.ahead = chunk.ahead
        tile.a_rows, tile.c_rows, tile.n_rows = self.taps, self.filter_rows, self.n_rows
        tile.epilogue = sn_epilogue(NULL, NULL, NULL, 0, 0, 0)
        for panel in range(tally.first, tally.end):
            column = panel * self.panel_width
            grad = all_grad + (band.first_pixel * self.width + column) * self.itemsize
            tile.a = band.source + (column * self.itemsize if self.depthwise else 0)
            tile.c, tile.width = tally.total + column * self.itemsize, self.columns_in(panel)
            pixel = 0
            while pixel < band.n_pixels:
                tile.a_columns = self.windows + pixel
                tile.depth = min(block_pixels, band.n_pixels - pixel)
                tile.epilogue.addend = tile.c if pixel or tally.has_total else NULL
                tile.b, tile.b_stride = grad + pixel * self.width * self.itemsize, self.width
                if not self.reads_in_place(panel, band.first_pixel + pixel + tile.depth):
                    tile.b, tile.b_stride = block, self.padded_in(panel)
                    self.simd.pack(
                        block, tile.b_stride, grad, self.outputs + pixel, tile.depth, 1, tile.width
                    )
                self.multiply(&tile)
                pixel += tile.depth
        tally.has_total = True

    cdef inline bint reads_in_place(self, Py_ssize_t panel, Py_ssize_t end_pixel) noexcept nogil:
        """Tell whether a block of the gradient can serve as it lies, unpacked."""
        cdef Py_ssize_t n_pixels = (
            self.bands.n_images * self.bands.out_rows * self.bands.out_columns
        )
        # A row's last vector runs on into the next pixels, which is harmless if they exist. A slab
        # has a vector to spare for it.
        cdef Py_ssize_t overrun = self.padded_in(panel) - self.columns_in(panel)
        cdef bint is_compact = self.n_panels == 1 or self.depthwise
        return is_compact and overrun <= (n_pixels - end_pixel) * self.width


cdef class DepthwiseFilterGradient(FilterGradient):
    """For a small filter. A tally's sums are its taps, each padded to whole vectors."""

    cdef sn_depthwise walk

    cdef take_geometry(self, bands):
        (self.walk.top, self.walk.left), self.walk.width = bands.padding, self.width
        self.walk.taps = bands.taps_across
        cdef Py_ssize_t row_bytes = self.bands.columns * self.width * self.itemsize
        self.walk.zeros = <char*>memset(self.allocate(row_bytes), 0, row_bytes)

    cdef Py_ssize_t panel_sum_bytes(self) noexcept nogil:
        return self.n_rows * self.panel_width * self.itemsize

    cdef Py_ssize_t n_rows_in(self, const Band* band, Py_ssize_t n_panels) noexcept nogil:
        return ceil_div(self.width, self.simd.lanes) * band.n_pixels

    cdef void add_band(
        self, Tally* tally, const Band* band, const char* all_grad, const Chunk* chunk
    ) noexcept nogil:
        cdef sn_depthwise walk = self.walk
        if not tally.has_sums:
            memset(tally.sums, 0, self.n_panels * self.panel_sum_bytes())
        aim_depthwise(&walk, &self.bands, band, <char*>all_grad, self.itemsize)
        walk.filter, walk.ahead, tally.has_sums = tally.sums, chunk.ahead, True
        self.simd.depthwise_gradient(&walk)

    cdef void close(self, Tally* tally) noexcept nogil:
        cdef Py_ssize_t row_bytes = self.width * self.itemsize, tap
        cdef Py_ssize_t padded_bytes = round_up(self.width, self.simd.lanes) * self.itemsize
        for tap in range(self.n_rows):
            memcpy(tally.total + tap * row_bytes, tally.sums + tap * padded_bytes, row_bytes)


cdef class WinogradFilterGradient(FilterGradient):
    """Sums the products of the transformed source and gradient, and transforms back once.

    From a band whose source has a NaN or an infinity on, a share is summed directly.
    """

    cdef Py_ssize_t chunk

    def __init__(self, Py_ssize_t chunk, *arguments, **options):
        self.chunk = chunk
        FilterGradient.__init__(self, *arguments, **options)

    cdef divide(self, Py_ssize_t n_pixels):
        # Every share transforms a whole filter back, so there are as few as keep the threads even.
        self.group_panels, self.n_shares = 1, 1
        while self.n_shares * self.n_panels % self.threads and self.n_shares < self.bands.count:
            self.n_shares += 1

    cdef Py_ssize_t working_bytes(self) except -1:
        return max(
            plane_bytes(self.simd, self.bands.channels) + plane_bytes(self.simd, self.panel_width),
            FilterGradient.working_bytes(self),
        )

    cdef inline Py_ssize_t sum_stride(self) noexcept nogil:
        return spaced(self.bands.channels * self.panel_width, self.itemsize)

    cdef Py_ssize_t panel_sum_bytes(self) noexcept nogil:
        return self.bands.n_positions * self.sum_stride() * self.itemsize

    cdef Py_ssize_t n_rows_in(self, const Band* band, Py_ssize_t n_panels) noexcept nogil:
        cdef Py_ssize_t n_chunks = max(winograd_tiles(&self.bands, band) // self.chunk, 1)
        return n_panels * self.bands.n_positions * self.bands.channels * n_chunks

    cdef void add_band(
        self, Tally* tally, const Band* band, const char* all_grad, const Chunk* chunk
    ) noexcept nogil:
        if tally.has_total or not band.is_moderate:
            self.close(tally)
            FilterGradient.add_band(self, tally, band, all_grad, chunk)
            return
        cdef Py_ssize_t channels = self.bands.channels, itemsize = self.itemsize, panel
        cdef Py_ssize_t n_tiles = winograd_tiles(&self.bands, band)
        cdef sn_winograd source = source_tiles(
            &self.bands, band, chunk.workspace + staged_bytes(&self.bands, itemsize)
        )
        cdef sn_winograd grad = source
        grad.planes += plane_bytes(self.simd, channels)
        grad.rows, grad.columns, grad.pixel_stride = band.n_rows, self.bands.out_columns, self.width
        cdef sn_stack stack = sn_stack(
            source=source.planes, result=grad.planes, filter=NULL, filter_stride=self.sum_stride(),
            kind=self.bands.kind, n_tiles=0, channels=channels, n_vectors=0,
            adds=False, ahead=chunk.ahead,
        )
        all_grad += band.first_pixel * self.width * itemsize
        while source.first < n_tiles:
            stack.n_tiles = next_chunk(n_tiles - source.first, self.chunk)
            source.n_tiles, grad.n_tiles, grad.first = stack.n_tiles, stack.n_tiles, source.first
            self.simd.winograd_input(&source)
            for panel in range(tally.first, tally.end):
                grad.image = <char*>all_grad + panel * self.panel_width * itemsize
                grad.width = self.columns_in(panel)
                self.simd.winograd_gradient(&grad)
                stack.filter = tally.sums + (panel - tally.first) * self.panel_sum_bytes()
                stack.n_vectors = self.padded_in(panel) // self.simd.lanes
                stack.adds = tally.has_sums
                self.simd.winograd_sum(&stack)
            source.first, tally.has_sums = source.first + stack.n_tiles, True

    cdef void close(self, Tally* tally) noexcept nogil:
        cdef Py_ssize_t channels = self.bands.channels, panel, channel
        cdef const char* sums = tally.sums
        if not tally.has_sums:
            return
        for panel in range(tally.first, tally.end):
            for channel in range(channels):
                self.simd.winograd_filter_gradient(
                    tally.total + (channel * self.width + panel * self.panel_width) * self.itemsize,
                    channels * self.width, sums + channel * self.padded_in(panel) * self.itemsize,
                    self.sum_stride(), self.columns_in(panel), self.bands.kind,
                )
            sums += self.panel_sum_bytes()
        tally.has_total, tally.has_sums = True, False
