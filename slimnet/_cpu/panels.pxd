# Small products for kernels that multiply by themselves, within one task.

from libc.stddef cimport ptrdiff_t

from slimnet._cpu.isa cimport SN_ROW_VECTORS, sn_epilogue, sn_simd, sn_tile
from slimnet._cpu.loop cimport ceil_div, round_up

# A float32 sum of this many terms does not drift.
cdef enum:
    TERMS_PER_SUM = 256


cdef struct Panels:
    # A matrix as a tile reads it: panel after panel, each with rows of whole vectors.
    char* data
    Py_ssize_t depth, width, panel_width


cdef struct Layout:
    # The offset of each row of a matrix, and of each column.
    const ptrdiff_t* rows
    const ptrdiff_t* columns


cdef inline Panels panels_for(
    const sn_simd* simd, Py_ssize_t depth, Py_ssize_t width, bint has_one_row
) noexcept nogil:
    """Divide the columns into equal panels, as few as the tile allows."""
    cdef Py_ssize_t n_vectors = ceil_div(width, simd.lanes)
    cdef Py_ssize_t most = <Py_ssize_t>SN_ROW_VECTORS if has_one_row else simd.tile_vectors
    n_vectors = ceil_div(n_vectors, ceil_div(n_vectors, most))
    return Panels(NULL, depth, width, n_vectors * simd.lanes)


cdef inline Py_ssize_t packed_bytes(const sn_simd* simd, Panels b) noexcept nogil:
    return round_up(b.depth * round_up(b.width, simd.lanes) * simd.itemsize, 64)


cdef inline Py_ssize_t padded(const sn_simd* simd, Py_ssize_t width) noexcept nogil:
    return (width + simd.lanes - 1) & -<Py_ssize_t>simd.lanes


cdef inline void pack(
    const sn_simd* simd, Panels b, const char* source, const ptrdiff_t* rows, Py_ssize_t step
) noexcept nogil:
    """Fill `b` from a matrix whose row `k` starts at ``rows[k]``, with elements `step` apart."""
    cdef Py_ssize_t column = 0, width
    while column < b.width:
        width = min(b.panel_width, b.width - column)
        simd.pack(
            b.data + column * b.depth * simd.itemsize, padded(simd, width),
            source + column * step * simd.itemsize, rows, b.depth, step, width,
        )
        column += width


cdef inline sn_tile product(
    char* c, const ptrdiff_t* c_rows, const char* a, Layout layout, Py_ssize_t n_rows,
    Py_ssize_t depth,
) noexcept nogil:
    """Describe ``c = a @ b``, with no epilogue, for `multiply`."""
    return sn_tile(
        a=a, b=NULL, c=c, a_rows=layout.rows, a_columns=layout.columns, c_rows=c_rows, b_stride=0,
        n_rows=n_rows, depth=depth, width=0, epilogue=sn_epilogue(NULL, NULL, NULL, 0, 0, 0),
        ahead=NULL,
    )


cdef inline void multiply(
    const sn_simd* simd, sn_tile whole, Panels b, bint backwards
) noexcept nogil:
    """Do a `product` with the first rows of `b`. Its epilogue may have any stage but a gate."""
    cdef sn_tile tile = whole
    cdef Py_ssize_t column = 0, start, k
    while backwards and column + b.panel_width < b.width:
        column += b.panel_width
    while 0 <= column < b.width:
        start, k = column * simd.itemsize, 0
        tile.c, tile.epilogue = whole.c + start, whole.epilogue
        tile.width = min(b.panel_width, b.width - column)
        tile.b_stride = padded(simd, tile.width)
        if whole.epilogue.bias != NULL:
            tile.epilogue.bias += start
        if whole.epilogue.addend != NULL:
            tile.epilogue.addend += start
        while k < whole.depth:
            tile.depth = min(<Py_ssize_t>TERMS_PER_SUM, whole.depth - k)
            tile.epilogue.clips = whole.epilogue.clips and k + tile.depth == whole.depth
            tile.a_columns = whole.a_columns + k
            tile.b = b.data + start * b.depth + k * tile.b_stride * simd.itemsize
            simd.product(&tile)
            tile.epilogue.bias, tile.epilogue.addend = NULL, tile.c
            k += tile.depth
        column += -b.panel_width if backwards else b.panel_width
