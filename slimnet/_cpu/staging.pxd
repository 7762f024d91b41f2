"""Finding a band of a convolution, and staging its source. See bands.py."""

from libc.string cimport memset

from slimnet._cpu.isa cimport sn_simd
from slimnet._cpu.loop cimport ceil_div, round_up


cdef struct Banding:
    Py_ssize_t n_images, rows, columns, channels, out_rows, out_columns, up, down, top, left
    Py_ssize_t band_images, band_steps, per_image, count, staged_rows, staged_columns
    bint is_staged


cdef struct Band:
    Py_ssize_t image, n_images, step, n_rows, first_pixel, n_pixels
    # Set by `stage`: the source, and whether it is free of values that a transform could overflow.
    const char* source
    bint is_moderate


cdef inline Py_ssize_t staged_bytes(const Banding* all, int itemsize) noexcept nogil:
    """Return the size of a band's staged source, with a vector to spare."""
    cdef Py_ssize_t n_pixels = all.band_images * all.staged_rows * all.staged_columns
    return round_up(n_pixels * all.channels * itemsize + 64, 64) if all.is_staged else 0


cdef inline Band find_band(const Banding* all, Py_ssize_t index) noexcept nogil:
    cdef Band band
    band.image = index // all.per_image * all.band_images
    band.n_images = min(all.band_images, all.n_images - band.image)
    band.step = index % all.per_image * all.band_steps
    band.n_rows = min(all.band_steps * all.up, all.out_rows - band.step * all.up)
    band.first_pixel = (band.image * all.out_rows + band.step * all.up) * all.out_columns
    band.n_pixels = band.n_images * band.n_rows * all.out_columns
    band.source, band.is_moderate = NULL, True
    return band


cdef inline void stage(
    const Banding* all, Band* band, const sn_simd* simd, const char* source, char* staged
) noexcept nogil:
    cdef Py_ssize_t pixel_bytes = all.channels * simd.itemsize, image
    cdef Py_ssize_t source_bytes = all.columns * pixel_bytes
    cdef Py_ssize_t row_bytes = all.staged_columns * pixel_bytes
    cdef Py_ssize_t first = band.step * all.down - all.top
    cdef Py_ssize_t above = min(max(-first, 0), all.staged_rows)
    cdef Py_ssize_t n_rows = max(min(all.staged_rows, all.rows - first) - above, 0)
    cdef Py_ssize_t left = min(all.left, all.staged_columns)
    if n_rows:
        source += (band.image * all.rows + first + above) * source_bytes
    band.source = <const char*>staged if all.is_staged else source
    for image in range(band.n_images if all.is_staged else 0):
        memset(staged, 0, above * row_bytes)
        band.is_moderate &= simd.pad_rows(
            staged + above * row_bytes, all.staged_columns * all.channels, left * all.channels,
            source + image * all.rows * source_bytes, all.columns * all.channels,
            min(all.columns, all.staged_columns - left) * all.channels, n_rows,
        )
        memset(staged + (above + n_rows) * row_bytes, 0, (all.staged_rows - above - n_rows) * row_bytes)
        staged += all.staged_rows * row_bytes


cdef inline Py_ssize_t winograd_tiles(const Banding* all, const Band* band) noexcept nogil:
    return band.n_images * ceil_div(band.n_rows, 4) * ceil_div(all.out_columns, 4)
