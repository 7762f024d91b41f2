"""Convolutions and their transposes, full or depthwise: direct, and by Winograd's transform."""

from cython cimport floating
from libc.stddef cimport ptrdiff_t
from libc.string cimport memset

from slimnet._cpu.column_sums cimport (
    Columns, column_moments, merge_moments, merge_part, part_length, plan_columns, workspace_bytes,
)
from slimnet._cpu.isa cimport (
    Table, sn_ahead, sn_depthwise, sn_epilogue, sn_simd, sn_stack, sn_tile, sn_winograd,
)
from slimnet._cpu.loop cimport ceil_div
from slimnet._cpu.pipeline cimport Chunk, locate
from slimnet._cpu.products cimport FIRST_FREE_PHASE, MULTIPLY, PACK, Weighted, epilogue_at
from slimnet._cpu.staging cimport (
    Band, Banding, aim_depthwise, bands_before, find_band, look_ahead, next_chunk, plane_bytes,
    source_tiles, spaced, stage, staged_bytes, winograd_tiles,
)
from slimnet._cpu.vectors cimport Target

import numpy as np

from slimnet._cpu.arrays import as_vector
from slimnet._cpu.vectors import target

cdef enum:
    TRANSFORM_FILTER = FIRST_FREE_PHASE

cdef enum:
    # The columns of `Convolution.phases`.
    ROW_PHASE, PIXELS_ACROSS, FIRST_PIXEL, FIRST_TAP, DEPTH

cdef Py_ssize_t CHANNELS_PER_TASK = 32


cdef struct Panels:
    # The panels from `first` to `end` of the output.
    char* out
    sn_epilogue epilogue
    Py_ssize_t first, end
    char* weights
    char* workspace
    sn_ahead* ahead


cdef class Convolution(Weighted):
    """A task is one band by one group of panels. There are several groups if bands are few.

    Weights that change are packed at the start of the scratch. In a pipeline, where they are few,
    each thread packs a copy of its own, which is quicker than fetching one from another core.
    """

    cdef Banding bands
    cdef const sn_simd* wide_simd
    cdef const sn_simd* staging_simd
    cdef const char* source
    cdef const Py_ssize_t[:, ::1] phases
    cdef const ptrdiff_t* windows
    cdef const ptrdiff_t* outputs
    cdef const ptrdiff_t* taps
    cdef Target mean, variance
    cdef Py_ssize_t group_panels, n_groups, n_records, records_at

    def __init__(
        self, Table table, Table wide_table, bands, out, source, filters, epilogue, *,
        bint depthwise, bint transposed, bint steady, int threads, chunking,
    ):
        self.lay_out_panels(table, out.shape[3], depthwise, threads)
        self.join(chunking)
        self.staging_simd = table.simd if depthwise else wide_table.simd
        self.take_output(table, out, epilogue)
        self.declare(table, source, filters)
        self.bands, self.wide_simd = bands.fields(), wide_table.functions(self.itemsize)
        self.take_filters(bands, filters, transposed, steady)
        self.packs_for_each_thread = chunking is not None and not steady
        if chunking is None and not steady:
            self.reserve(self.packed_bytes)

        self.n_groups = ceil_div(threads, bands.count)
        self.group_panels = ceil_div(self.n_panels, self.n_groups)
        self.n_groups = ceil_div(self.n_panels, self.group_panels)
        cdef Py_ssize_t record_bytes = part_length(self.width) * sizeof(double)
        if epilogue.moments is not None:
            self.mean, self.variance = [target(as_vector(x)) for x in epilogue.moments]
            self.n_records = self.n_shares or bands.count
            self.records_at = self.reserve(self.n_records * record_bytes)
        # The moments are taken when a band is done, so they can work in the same bytes.
        self.reserve_workspaces(
            max(
                staged_bytes(&self.bands, self.itemsize) + self.transformed_data_bytes(),
                workspace_bytes(self.width) + record_bytes,
            ),
            self.packed_bytes if self.packs_for_each_thread else 0,
        )
        cdef Band band = find_band(&self.bands, 0)
        self.prefetching_rows = (
            self.n_rows_in(&band, 0, self.n_panels) * bands.per_image / band.n_images
        )
        self.prefetching_cycles = bands.n_windows * filters.size / table.lanes

    def declare(
        self, Table table, const floating[:, :, :, ::1] source, const floating[:, :, :, ::1] filters
    ):
        self.simd = table.functions(sizeof(floating))
        self.views += [source, filters]
        self.source = <const char*>&source[0, 0, 0, 0]
        self.weights = <const char*>&filters[0, 0, 0, 0]

    cdef take_filters(self, bands, filters, bint transposed, bint steady):
        # The sum runs over (tap, channel). A depthwise filter has one row for each tap.
        channels = np.arange(1 if self.depthwise else bands.channels)
        per_tap, n_outputs = filters.shape[2] * filters.shape[3], filters.shape[3]
        channel_step, column_step = (
            (1, n_outputs) if transposed or self.depthwise else (n_outputs, 1)
        )
        phases, tables, n_pixels, depth = [], [], 0, 0
        for down, across in bands.phases():
            (windows, outputs), (offsets, numbers) = (
                bands.pixels(down, across), bands.taps(down, across)
            )
            taps = np.add.outer(offsets, channels).ravel()
            rows = np.add.outer(numbers * per_tap, channels * channel_step).ravel()
            phases.append((down, bands.columns.steps(across), n_pixels, depth, len(taps)))
            tables.append((windows, outputs, taps, rows))
            n_pixels, depth = n_pixels + len(windows), depth + len(taps)
        windows, outputs, taps, rows = map(np.concatenate, zip(*tables))
        self.phases = np.array(phases, np.intp)
        self.windows, self.outputs = self.offsets(windows), self.offsets(outputs)
        self.taps = self.offsets(taps)
        self.lay_out_weights(rows, column_step, steady, self.transformed_filter_bytes())

    cdef Py_ssize_t transformed_filter_bytes(self) except -1:
        return 0

    cdef Py_ssize_t transformed_data_bytes(self) except -1:
        return 0

    cdef inline double* record(self, Py_ssize_t index) noexcept nogil:
        return <double*>(self.scratch + self.records_at) + index * part_length(self.width)

    cdef int run(self) noexcept nogil:
        if not self.steady:
            self.pack(self.scratch)
        self.spread(MULTIPLY, self.bands.count * self.n_groups)
        self.finish()
        return 0

    cdef void finish(self) noexcept nogil:
        if self.mean is not None:
            merge_moments(self.record(0), self.n_records, self.width, self.mean, self.variance)

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        if phase == PACK:
            self.pack_block(self.shared_weights(), task)
            return
        cdef Py_ssize_t index = task // self.n_groups
        cdef Py_ssize_t first = task % self.n_groups * self.group_panels
        cdef Py_ssize_t end = min(first + self.group_panels, self.n_panels)
        cdef Band band = find_band(&self.bands, index)
        cdef Chunk chunk = self.alone(thread)
        cdef sn_ahead ahead
        cdef const char* results[3]
        results[0], results[1], results[2] = self.out, self.epilogue.addend, self.epilogue.gate
        ahead.writes, chunk.ahead = 1, &ahead
        look_ahead(
            &ahead, &self.bands, index + 1, self.itemsize, self.source, results, self.width,
            self.n_rows_in(&band, first, end),
        )
        self.compute(&chunk, &band, first, end, self.record(index))

    cdef void take(self, const Chunk* chunk) noexcept nogil:
        cdef Py_ssize_t first = bands_before(&self.bands, chunk.first), index
        cdef double* own = <double*>(chunk.workspace + workspace_bytes(self.width))
        cdef double* whole = self.record(chunk.share)
        cdef Band band
        cdef bint opens
        if chunk.opens and self.packs_for_each_thread:
            self.pack(chunk.kept)
        for index in range(first, bands_before(&self.bands, chunk.end)):
            band, opens = find_band(&self.bands, index), chunk.opens and index == first
            self.compute(chunk, &band, 0, self.n_panels, whole if opens else own)
            if self.mean is not None and not opens:
                merge_part(whole, own, self.width)

    cdef void compute(
        self, const Chunk* chunk, Band* band, Py_ssize_t first, Py_ssize_t end, double* record
    ) noexcept nogil:
        """Compute a band's panels from `first` to `end`, and their moments if those are wanted."""
        cdef Py_ssize_t image_bytes = (
            self.bands.out_rows * self.bands.out_columns * self.width * self.itemsize
        )
        cdef Panels panels = Panels(
            locate(chunk, self.out, image_bytes), self.epilogue, first, end,
            self.shared_weights(),
            chunk.workspace + staged_bytes(&self.bands, self.itemsize), chunk.ahead,
        )
        if self.packs_for_each_thread:
            panels.weights = chunk.kept
        panels.epilogue.addend = locate(chunk, self.epilogue.addend, image_bytes)
        panels.epilogue.gate = locate(chunk, self.epilogue.gate, image_bytes)
        stage(&self.bands, band, self.staging_simd, self.source, chunk)
        self.convolve(band, &panels)
        if self.mean is None:
            return
        cdef Py_ssize_t column = first * self.panel_width
        cdef Py_ssize_t n_columns = min(end * self.panel_width, self.width) - column
        cdef Columns columns = plan_columns(self.wide_simd, n_columns, self.width, band.n_pixels)
        if first == 0:
            record[2 * self.width] = band.n_pixels
        column_moments(
            &columns, panels.out + (band.first_pixel * self.width + column) * self.itemsize,
            band.n_pixels, record + column, record + self.width + column, chunk.workspace,
        )

    cdef Py_ssize_t n_rows_in(
        self, const Band* band, Py_ssize_t first, Py_ssize_t end
    ) noexcept nogil:
        """Return how many rows of products, each of which prefetches, some panels take."""
        return (end - first) * band.n_pixels

    cdef void convolve(self, const Band* band, const Panels* panels) noexcept nogil:
        cdef sn_tile tile
        cdef const Py_ssize_t* phase
        cdef Py_ssize_t panel, index, column, offset, n_steps
        tile.ahead = panels.ahead
        for panel in range(panels.first, panels.end):
            column = panel * self.panel_width
            offset = band.first_pixel * self.width + column
            tile.a = band.source + (column * self.itemsize if self.depthwise else 0)
            tile.c = panels.out + offset * self.itemsize
            tile.epilogue = epilogue_at(panels.epilogue, offset, column, self.itemsize)
            tile.width, tile.b_stride = self.columns_in(panel), self.padded_in(panel)
            for index in range(self.phases.shape[0]):
                phase = &self.phases[index, 0]
                n_steps = ceil_div(band.n_rows - phase[ROW_PHASE], self.bands.up)
                tile.n_rows = band.n_images * n_steps * phase[PIXELS_ACROSS]
                tile.a_rows = self.windows + phase[FIRST_PIXEL]
                tile.c_rows = self.outputs + phase[FIRST_PIXEL]
                tile.a_columns, tile.depth = self.taps + phase[FIRST_TAP], phase[DEPTH]
                tile.b = self.packed(panels.weights, panel)
                tile.b += phase[FIRST_TAP] * tile.b_stride * self.itemsize
                self.multiply(&tile)


cdef class Depthwise(Convolution):
    """A small depthwise convolution, which reads its source and filter where they lie."""

    cdef sn_depthwise walk

    cdef take_filters(self, bands, filters, bint transposed, bint steady):
        self.walk.filter, self.walk.transposed = <char*>self.weights, transposed
        (self.walk.top, self.walk.left), self.walk.taps = bands.padding, bands.taps_across
        cdef Py_ssize_t row_bytes = self.bands.columns * self.width * self.itemsize
        self.walk.zeros = <char*>memset(self.allocate(row_bytes), 0, row_bytes)

    cdef void pack(self, char* weights) noexcept nogil:
        pass

    cdef Py_ssize_t n_rows_in(
        self, const Band* band, Py_ssize_t first, Py_ssize_t end
    ) noexcept nogil:
        cdef Py_ssize_t width = min(end * self.panel_width, self.width) - first * self.panel_width
        return ceil_div(width, self.simd.lanes) * band.n_pixels

    cdef void convolve(self, const Band* band, const Panels* panels) noexcept nogil:
        cdef Py_ssize_t column = panels.first * self.panel_width, skipped = column * self.itemsize
        cdef sn_depthwise walk = self.walk
        aim_depthwise(&walk, &self.bands, band, panels.out + skipped, self.itemsize)
        walk.source, walk.filter = walk.source + skipped, walk.filter + skipped
        walk.width = min(panels.end * self.panel_width, self.width) - column
        walk.epilogue = epilogue_at(
            panels.epilogue, (walk.result - panels.out) // self.itemsize, column, self.itemsize
        )
        walk.ahead = panels.ahead
        self.simd.depthwise(&walk)


cdef class Winograd(Convolution):
    """A convolution of 3 or 5 taps, as a matrix product for each position in a tile of pixels.

    The transforms would spread a NaN or an infinity over a whole tile, so a band with one in its
    source is convolved directly.
    """

    cdef Py_ssize_t chunk, filter_stride

    def __init__(self, Py_ssize_t chunk, *arguments, **options):
        Convolution.__init__(self, *arguments, **options)
        self.chunk = chunk

    cdef Py_ssize_t transformed_filter_bytes(self) except -1:
        self.filter_stride = spaced(self.bands.channels * self.panel_width, self.itemsize)
        return self.bands.n_filters * self.n_panels * self.filter_stride * self.itemsize

    cdef Py_ssize_t transformed_data_bytes(self) except -1:
        return plane_bytes(self.simd, self.bands.channels) + plane_bytes(
            self.simd, self.panel_width
        )

    cdef inline char* transformed_filter(self, char* weights, Py_ssize_t panel) noexcept nogil:
        cdef Py_ssize_t panel_bytes = self.bands.n_filters * self.filter_stride * self.itemsize
        return self.packed(weights, self.n_panels) + panel * panel_bytes

    cdef void pack(self, char* weights) noexcept nogil:
        cdef Py_ssize_t n_tasks = self.n_panels * ceil_div(self.bands.channels, CHANNELS_PER_TASK)
        cdef Py_ssize_t task
        Convolution.pack(self, weights)
        if self.packs_for_each_thread:
            for task in range(n_tasks):
                self.transform_block(weights, task)
        else:
            self.spread(TRANSFORM_FILTER, n_tasks)

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        if phase == TRANSFORM_FILTER:
            self.transform_block(self.shared_weights(), task)
        else:
            Convolution.work(self, phase, task, thread)

    cdef void transform_block(self, char* weights, Py_ssize_t task) noexcept nogil:
        cdef Py_ssize_t channels = self.bands.channels
        cdef Py_ssize_t n_blocks = ceil_div(channels, CHANNELS_PER_TASK), panel = task // n_blocks
        cdef Py_ssize_t first = task % n_blocks * CHANNELS_PER_TASK, padded = self.padded_in(panel)
        cdef Py_ssize_t skipped = first * padded * self.itemsize
        self.simd.winograd_filter(
            self.transformed_filter(weights, panel) + skipped, self.filter_stride,
            self.packed(weights, panel) + skipped, channels * padded,
            min(CHANNELS_PER_TASK, channels - first) * padded, self.bands.kind,
        )

    cdef Py_ssize_t n_rows_in(
        self, const Band* band, Py_ssize_t first, Py_ssize_t end
    ) noexcept nogil:
        return (end - first) * self.bands.n_positions * winograd_tiles(&self.bands, band)

    cdef void convolve(self, const Band* band, const Panels* panels) noexcept nogil:
        if not band.is_moderate:
            Convolution.convolve(self, band, panels)
            return
        cdef char* workspace = panels.workspace
        cdef Py_ssize_t n_tiles = winograd_tiles(&self.bands, band), panel, column, offset
        cdef sn_winograd source = source_tiles(&self.bands, band, workspace)
        cdef sn_winograd result = source
        cdef sn_stack stack = sn_stack(
            source=workspace, result=NULL, filter=NULL, filter_stride=self.filter_stride,
            kind=self.bands.kind, n_tiles=0, channels=self.bands.channels,
            n_vectors=0, adds=False, ahead=panels.ahead,
        )
        result.rows, result.columns = band.n_rows, self.bands.out_columns
        result.pixel_stride = self.width
        while source.first < n_tiles:
            source.n_tiles = next_chunk(n_tiles - source.first, self.chunk)
            self.simd.winograd_input(&source)
            result.first, result.n_tiles = source.first, source.n_tiles
            for panel in range(panels.first, panels.end):
                column = panel * self.panel_width
                offset = band.first_pixel * self.width + column
                # The last panel's products replace the source's transform, which is in the cache.
                result.planes = workspace
                if panel < panels.end - 1:
                    result.planes += plane_bytes(self.simd, self.bands.channels)
                stack.result = result.planes
                stack.filter = self.transformed_filter(panels.weights, panel)
                stack.n_tiles = source.n_tiles
                stack.n_vectors = self.padded_in(panel) // self.simd.lanes
                self.simd.winograd_product(&stack)
                result.image = panels.out + offset * self.itemsize
                result.width = self.columns_in(panel)
                result.epilogue = epilogue_at(panels.epilogue, offset, column, self.itemsize)
                self.simd.winograd_output(&result)
            source.first += source.n_tiles
