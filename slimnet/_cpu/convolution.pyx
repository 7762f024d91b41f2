"""Convolutions and their transposes, full or depthwise: direct, and by Winograd's transform."""

from libc.stddef cimport ptrdiff_t

from slimnet._cpu.column_sums cimport (
    Columns, column_moments, merge_moments, part_length, plan_columns, workspace_bytes,
)
from slimnet._cpu.isa cimport Table, sn_ahead, sn_simd, sn_stack, sn_tile, sn_winograd
from slimnet._cpu.loop cimport ceil_div
from slimnet._cpu.products cimport FIRST_FREE_PHASE, MULTIPLY, PACK, Weighted
from slimnet._cpu.staging cimport (
    Band, Banding, find_band, look_ahead, next_chunk, plane_bytes, spaced, stage, staged_bytes,
    winograd_tiles,
)

import numpy as np

cdef enum:
    TRANSFORM_FILTER = FIRST_FREE_PHASE

cdef enum:
    # The columns of `Convolution.phases`.
    ROW_PHASE, PIXELS_ACROSS, FIRST_PIXEL, FIRST_TAP, DEPTH

cdef Py_ssize_t CHANNELS_PER_TASK = 32


cdef class Convolution(Weighted):
    """A task is one band by one group of panels. There are several groups if bands are few."""

    cdef Banding bands
    cdef const sn_simd* wide_simd
    cdef const sn_simd* staging_simd
    cdef const char* source
    cdef const Py_ssize_t[:, ::1] phases
    cdef const ptrdiff_t* windows
    cdef const ptrdiff_t* outputs
    cdef const ptrdiff_t* taps
    cdef char* mean
    cdef char* variance
    cdef Py_ssize_t group_panels, n_groups, parts_at, threads_at, thread_bytes

    def __init__(
        self, Table table, Table wide_table, bands, out, source, filters, epilogue, *,
        bint depthwise, bint transposed, bint steady, int threads,
    ):
        self.lay_out_panels(table, out.shape[3], depthwise, threads)
        self.staging_simd = table.simd if depthwise else wide_table.simd
        self.take_output(out, epilogue)
        self.bands, self.source, self.wide_simd = bands.fields(), self.hold(source), wide_table.simd

        # The sum runs over (tap, channel). A depthwise filter has one row for each tap.
        channels = np.arange(1 if depthwise else bands.channels)
        per_tap, n_outputs = filters.shape[2] * filters.shape[3], filters.shape[3]
        channel_step, column_step = (1, n_outputs) if transposed or depthwise else (n_outputs, 1)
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
        self.take_weights(filters, rows, column_step, steady, self.transformed_filter_bytes())

        self.n_groups = ceil_div(threads, bands.count)
        self.group_panels = ceil_div(self.n_panels, self.n_groups)
        self.n_groups = ceil_div(self.n_panels, self.group_panels)
        if epilogue.moments is not None:
            self.mean, self.variance = (
                self.hold(epilogue.moments[0]), self.hold(epilogue.moments[1])
            )
            self.parts_at = self.reserve(bands.count * part_length(self.width) * sizeof(double))
        # The moments are taken when a band is done, so they can work in the same bytes.
        self.thread_bytes = max(
            staged_bytes(&self.bands, self.itemsize) + self.transformed_data_bytes(),
            workspace_bytes(self.width),
        )
        self.threads_at = self.reserve(threads * self.thread_bytes)

    cdef Py_ssize_t transformed_filter_bytes(self) except -1:
        return 0

    cdef Py_ssize_t transformed_data_bytes(self) except -1:
        return 0

    cdef int run(self) noexcept nogil:
        if not self.steady:
            self.pack()
        self.spread(MULTIPLY, self.bands.count * self.n_groups)
        if self.mean != NULL:
            merge_moments(
                <double*>(self.scratch + self.parts_at), self.bands.count, self.width,
                self.mean, self.variance, self.itemsize,
            )
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        if phase == PACK:
            Weighted.work(self, phase, task, thread)
            return
        cdef Py_ssize_t index = task // self.n_groups
        cdef Py_ssize_t first = task % self.n_groups * self.group_panels
        cdef Py_ssize_t end = min(first + self.group_panels, self.n_panels)
        cdef char* workspace = self.scratch + self.threads_at + thread * self.thread_bytes
        cdef Band band = find_band(&self.bands, index)
        stage(&self.bands, &band, self.staging_simd, self.source, workspace)
        cdef sn_ahead ahead
        ahead.writes = True
        cdef const char* results[3]
        results[0], results[1], results[2] = self.out, self.epilogue.addend, self.epilogue.gate
        look_ahead(
            &ahead, &self.bands, index + 1, self.itemsize, self.source, results, self.width,
            (end - first) * self.rows_per_panel(&band),
        )
        self.convolve(
            &band, first, end, workspace + staged_bytes(&self.bands, self.itemsize), &ahead
        )
        if self.mean == NULL:
            return
        cdef Py_ssize_t column = first * self.panel_width
        cdef Py_ssize_t n_columns = min(end * self.panel_width, self.width) - column
        cdef Columns columns = plan_columns(self.wide_simd, n_columns, self.width, band.n_pixels)
        cdef double* part = (
            <double*>(self.scratch + self.parts_at) + index * part_length(self.width)
        )
        if first == 0:
            part[2 * self.width] = band.n_pixels
        column_moments(
            &columns, self.out + (band.first_pixel * self.width + column) * self.itemsize,
            band.n_pixels, part + column, part + self.width + column, workspace,
        )

    cdef Py_ssize_t rows_per_panel(self, const Band* band) noexcept nogil:
        return band.n_pixels

    cdef void convolve(
        self, const Band* band, Py_ssize_t first, Py_ssize_t end, char* workspace, sn_ahead* ahead
    ) noexcept nogil:
        """Compute a band's panels from `first` to `end`."""
        cdef sn_tile tile
        cdef const Py_ssize_t* phase
        cdef Py_ssize_t panel, index, column, offset, n_steps
        tile.ahead = ahead
        for panel in range(first, end):
            column = panel * self.panel_width
            offset = band.first_pixel * self.width + column
            tile.a = band.source + (column * self.itemsize if self.depthwise else 0)
            tile.c, tile.epilogue = (
                self.out + offset * self.itemsize, self.epilogue_at(offset, column)
            )
            tile.width, tile.b_stride = self.columns_in(panel), self.padded_in(panel)
            for index in range(self.phases.shape[0]):
                phase = &self.phases[index, 0]
                n_steps = ceil_div(band.n_rows - phase[ROW_PHASE], self.bands.up)
                tile.n_rows = band.n_images * n_steps * phase[PIXELS_ACROSS]
                tile.a_rows = self.windows + phase[FIRST_PIXEL]
                tile.c_rows = self.outputs + phase[FIRST_PIXEL]
                tile.a_columns, tile.depth = self.taps + phase[FIRST_TAP], phase[DEPTH]
                tile.b = self.packed(panel) + phase[FIRST_TAP] * tile.b_stride * self.itemsize
                self.multiply(&tile)


cdef class Winograd(Convolution):
    """A 3 by 3 convolution of stride 1, as 36 matrix products over tiles of 4 by 4 pixels.

    The transforms would spread a NaN or an infinity over a whole tile, so a band with one in its
    source is convolved directly.
    """

    cdef Py_ssize_t chunk, filter_stride

    def __init__(self, Py_ssize_t chunk, *arguments, **options):
        Convolution.__init__(self, *arguments, **options)
        self.chunk = chunk

    cdef Py_ssize_t transformed_filter_bytes(self) except -1:
        self.filter_stride = spaced(self.bands.channels * self.panel_width, self.itemsize)
        return 36 * self.n_panels * self.filter_stride * self.itemsize

    cdef Py_ssize_t transformed_data_bytes(self) except -1:
        return plane_bytes(self.simd, self.bands.channels) + plane_bytes(
            self.simd, self.panel_width
        )

    cdef inline char* transformed_filter(self, Py_ssize_t panel) noexcept nogil:
        return self.packed(self.n_panels) + 36 * panel * self.filter_stride * self.itemsize

    cdef void pack(self) noexcept nogil:
        Convolution.pack(self)
        self.spread(
            TRANSFORM_FILTER, self.n_panels * ceil_div(self.bands.channels, CHANNELS_PER_TASK)
        )

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        if phase != TRANSFORM_FILTER:
            Convolution.work(self, phase, task, thread)
            return
        cdef Py_ssize_t channels = self.bands.channels
        cdef Py_ssize_t n_blocks = ceil_div(channels, CHANNELS_PER_TASK), panel = task // n_blocks
        cdef Py_ssize_t first = task % n_blocks * CHANNELS_PER_TASK, padded = self.padded_in(panel)
        self.simd.winograd_filter(
            self.transformed_filter(panel) + first * padded * self.itemsize, self.filter_stride,
            self.packed(panel) + first * padded * self.itemsize, channels * padded,
            min(CHANNELS_PER_TASK, channels - first) * padded,
        )

    cdef Py_ssize_t rows_per_panel(self, const Band* band) noexcept nogil:
        return 36 * winograd_tiles(&self.bands, band)

    cdef void convolve(
        self, const Band* band, Py_ssize_t first, Py_ssize_t end, char* workspace, sn_ahead* ahead
    ) noexcept nogil:
        if not band.is_moderate:
            Convolution.convolve(self, band, first, end, workspace, ahead)
            return
        cdef Py_ssize_t n_tiles = winograd_tiles(&self.bands, band), panel, column, offset
        cdef sn_winograd source = sn_winograd(
            image=<char*>band.source, planes=workspace, first=0, n_tiles=0,
            tiles_down=ceil_div(band.n_rows, 4), tiles_across=ceil_div(self.bands.out_columns, 4),
            rows=self.bands.staged_rows, columns=self.bands.staged_columns,
            pixel_stride=self.bands.channels, width=self.bands.channels, epilogue=self.epilogue,
        )
        cdef sn_winograd result = source
        cdef sn_stack stack = sn_stack(
            source=workspace, result=NULL, filter=NULL, filter_stride=self.filter_stride,
            n_tiles=0, channels=self.bands.channels, n_vectors=0, adds=False, ahead=ahead,
        )
        result.rows, result.columns = band.n_rows, self.bands.out_columns
        result.pixel_stride = self.width
        while source.first < n_tiles:
            source.n_tiles = next_chunk(n_tiles - source.first, self.chunk)
            self.simd.winograd_input(&source)
            result.first, result.n_tiles = source.first, source.n_tiles
            for panel in range(first, end):
                column = panel * self.panel_width
                offset = band.first_pixel * self.width + column
                # The last panel's products replace the source's transform, which is in the cache.
                result.planes = workspace
                if panel < end - 1:
                    result.planes += plane_bytes(self.simd, self.bands.channels)
                stack.result, stack.filter = result.planes, self.transformed_filter(panel)
                stack.n_tiles = source.n_tiles
                stack.n_vectors = self.padded_in(panel) // self.simd.lanes
                self.simd.winograd_product(&stack)
                result.image = self.out + offset * self.itemsize
                result.width, result.epilogue = (
                    self.columns_in(panel), self.epilogue_at(offset, column)
                )
                self.simd.winograd_output(&result)
            source.first += source.n_tiles
