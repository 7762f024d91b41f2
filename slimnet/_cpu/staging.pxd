"""Finding a band of a convolution, and staging its source. See bands.py."""

from libc.string cimport memset

from slimnet._cpu.isa cimport (
    SN_PLANE_VECTORS, SN_TILES, sn_ahead, sn_depthwise, sn_epilogue, sn_simd, sn_winograd,
)
from slimnet._cpu.loop cimport ceil_div, round_up
from slimnet._cpu.pipeline cimport Chunk, locate


cdef struct Banding:
    Py_ssize_t n_images, rows, columns, channels, out_rows, out_columns, up, down, top, left
    Py_ssize_t band_images, band_steps, per_image, count
    # Of Winograd's tiles.
    Py_ssize_t kind, dilation, tile_rows, tiles_across, n_positions, n_filters
    Py_ssize_t staged_rows, staged_columns, staged_channels
    bint is_staged


cdef struct Band:
    Py_ssize_t image, n_images, step, n_rows, first_pixel, n_pixels
    # Set by `stage`: the band's first image, the part of the source that it reads, and whether that
    # is free of values that a transform could overflow.
    const char* images
    const char* source
    bint is_moderate


cdef inline Py_ssize_t staged_bytes(const Banding* all, int itemsize) noexcept nogil:
    """Return the size of a band's staged source, with a vector to spare."""
    cdef Py_ssize_t n_pixels = all.band_images * all.staged_rows * all.staged_columns
    return round_up(n_pixels * all.staged_channels * itemsize + 64, 64) if all.is_staged else 0


cdef inline Band find_band(const Banding* all, Py_ssize_t index) noexcept nogil:
    cdef Band band
    band.image = index // all.per_image * all.band_images
    band.n_images = min(all.band_images, all.n_images - band.image)
    band.step = index % all.per_image * all.band_steps
    band.n_rows = min(all.band_steps * all.up, all.out_rows - band.step * all.up)
    band.first_pixel = (band.image * all.out_rows + band.step * all.up) * all.out_columns
    band.n_pixels = band.n_images * band.n_rows * all.out_columns
    band.images, band.source, band.is_moderate = NULL, NULL, True
    return band


cdef inline Py_ssize_t bands_before(const Banding* all, Py_ssize_t image) noexcept nogil:
    """Return how many bands hold the images before this one, which starts a chunk or is the end."""
    return ceil_div(image, all.band_images) * all.per_image


cdef inline void stage(
    const Banding* all, Band* band, const sn_simd* simd, const char* source, const Chunk* chunk
) noexcept nogil:
    """Point a band at its source, or at a padded copy at the start of the workspace."""
    cdef Py_ssize_t source_bytes = all.columns * all.channels * simd.itemsize, image
    cdef Py_ssize_t row_bytes = all.staged_columns * all.staged_channels * simd.itemsize
    cdef Py_ssize_t first = band.step * all.down - all.top
    cdef Py_ssize_t above = min(max(-first, 0), all.staged_rows)
    cdef Py_ssize_t n_rows = max(min(all.staged_rows, all.rows - first) - above, 0)
    cdef Py_ssize_t left = min(all.left, all.staged_columns)
    cdef Py_ssize_t n_columns = min(all.columns, all.staged_columns - left)
    cdef char* staged = chunk.workspace
    cdef char* middle
    band.images = (
        locate(chunk, source, all.rows * source_bytes) + band.image * all.rows * source_bytes
    )
    source = band.images + ((first + above) * source_bytes if n_rows else 0)
    band.source = <const char*>staged if all.is_staged else source
    for image in range(band.n_images if all.is_staged else 0):
        middle = staged + above * row_bytes
        memset(staged, 0, above * row_bytes)
        if all.staged_channels == all.channels:
            band.is_moderate &= simd.pad_rows(
                middle, all.staged_columns * all.channels, left * all.channels,
                source + image * all.rows * source_bytes, all.columns * all.channels,
                n_columns * all.channels, n_rows,
            )
        else:
            simd.pad_pixels(
                middle, all.staged_columns, left, source + image * all.rows * source_bytes,
                all.columns, n_columns, n_rows, all.channels,
            )
        memset(middle + n_rows * row_bytes, 0, (all.staged_rows - above - n_rows) * row_bytes)
        staged += all.staged_rows * row_bytes


cdef inline void aim_depthwise(
    sn_depthwise* walk, const Banding* all, const Band* band, char* results, int itemsize
) noexcept nogil:
    """Set the fields that tell one band from another. `results` is the whole tensor."""
    cdef Py_ssize_t image_bytes = all.out_rows * all.out_columns * all.channels * itemsize
    walk.source, walk.result = band.images, results + band.image * image_bytes
    walk.rows, walk.columns, walk.channels = all.rows, all.columns, all.channels
    walk.n_images, walk.out_rows, walk.out_columns = band.n_images, all.out_rows, all.out_columns
    walk.first_row, walk.stride = band.step * all.up, all.up * all.down
    walk.end_row = walk.first_row + band.n_rows


cdef inline Py_ssize_t winograd_tiles(const Banding* all, const Band* band) noexcept nogil:
    return band.n_images * ceil_div(band.n_rows, all.tile_rows) * all.tiles_across


cdef inline sn_winograd source_tiles(
    const Banding* all, const Band* band, char* planes
) noexcept nogil:
    """Return an empty run of the tiles of a band's staged source."""
    return sn_winograd(
        image=<char*>band.source, planes=planes, kind=all.kind, dilation=all.dilation,
        first=0, n_tiles=0,
        tiles_down=ceil_div(band.n_rows, all.tile_rows), tiles_across=all.tiles_across,
        rows=all.staged_rows, columns=all.staged_columns, pixel_stride=all.channels,
        width=all.channels, epilogue=sn_epilogue(NULL, NULL, NULL, 0, 0, 0),
    )


cdef inline Py_ssize_t next_chunk(Py_ssize_t n_left, Py_ssize_t usual) noexcept nogil:
    """Return how many of the tiles that are left to transform at once."""
    return n_left if n_left <= SN_TILES else usual


cdef inline Py_ssize_t plane_bytes(const sn_simd* simd, Py_ssize_t width) noexcept nogil:
    """Return the size of the planes for so many channels."""
    return round_up(width, simd.lanes) * SN_PLANE_VECTORS * simd.itemsize


cdef inline Py_ssize_t spaced(Py_ssize_t size, int itemsize) noexcept nogil:
    """Round up to an odd number of cache lines, so that the positions fall into different sets."""
    return (ceil_div(size * itemsize, 64) | 1) * 64 // itemsize


cdef inline void look_ahead(
    sn_ahead* ahead, const Banding* all, Py_ssize_t index, int itemsize, const char* source,
    const char** results, Py_ssize_t width, Py_ssize_t n_rows,
) noexcept nogil:
    """Have the next `n_rows` rows of products prefetch band `index`.

    That is its source, and its part of the three `results`, of which some may be NULL.
    """
    ahead.n_ranges = 0
    if index >= all.count:
        return
    cdef Band band = find_band(all, index)
    cdef Py_ssize_t first = min(max(band.step * all.down - all.top, 0), all.rows), total = 0, k
    cdef Py_ssize_t end = min(first + all.band_steps * all.down + all.top, all.rows)
    cdef Py_ssize_t row_bytes = all.columns * all.channels * itemsize
    for k in range(3):
        if results[k] != NULL and (k == 0 or results[k] != results[0]):
            ahead.next[ahead.n_ranges] = results[k] + band.first_pixel * width * itemsize
            ahead.end[ahead.n_ranges] = (
                ahead.next[ahead.n_ranges] + band.n_pixels * width * itemsize
            )
            ahead.n_ranges += 1
    ahead.next[ahead.n_ranges] = source + (band.image * all.rows + first) * row_bytes
    ahead.end[ahead.n_ranges] = (
        source + ((band.image + band.n_images - 1) * all.rows + end) * row_bytes
    )
    ahead.n_ranges += 1
    for k in range(ahead.n_ranges):
        total += ahead.end[k] - ahead.next[k]
    ahead.row_bytes = ceil_div(total, n_rows)
    # A larger band would push the present one out of the cache.
    if total > 512 * 1024:
        ahead.n_ranges = 0
