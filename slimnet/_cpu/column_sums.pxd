"""Sums down the columns of a block of rows, for every kernel that takes statistics of channels."""

from libc.string cimport memcpy, memset

from slimnet._cpu.isa cimport read_real, sn_simd, sn_sums, write_real
from slimnet._cpu.loop cimport round_up
from slimnet._cpu.vectors cimport Target


cdef struct Columns:
    const sn_simd* simd
    # So that narrow rows fill their vectors, `fold` of them are taken as one.
    Py_ssize_t width, stride, fold, padded


cdef enum:
    WIDEST_FOLDED = 64
    MOST_LANES = 16


cdef inline Py_ssize_t exact_fold(const sn_simd* simd, Py_ssize_t width) noexcept nogil:
    """Return how many rows together are a whole number of vectors."""
    return simd.lanes // min(width & -width, <Py_ssize_t>simd.lanes)


cdef inline Columns plan_columns(
    const sn_simd* simd, Py_ssize_t width, Py_ssize_t stride, Py_ssize_t n_rows
) noexcept nogil:
    cdef Py_ssize_t fold = 2, best = 1, lanes = simd.lanes
    # Whole, aligned vectors are the quickest, but a wide fold has many sums to clear and collect.
    if width == stride <= WIDEST_FOLDED and n_rows >= 40 * exact_fold(simd, width):
        best = exact_fold(simd, width)
    while width == stride and 0 < fold * width <= 4 * lanes:
        if fold * round_up(best * width, lanes) > best * round_up(fold * width, lanes):
            best = fold
        fold += 1
    return Columns(simd, width, stride, best, round_up(best * width, lanes))


cdef inline Py_ssize_t workspace_bytes(Py_ssize_t width) noexcept nogil:
    """Return enough for `column_sums` or `column_moments` at any width up to this."""
    return 4 * round_up(max(width, WIDEST_FOLDED * MOST_LANES), MOST_LANES) * sizeof(double)


cdef inline void column_sums(
    const Columns* columns, const char* x, const char* z, const char* centre, Py_ssize_t n_rows,
    double* first, double* second, char* workspace,
) noexcept nogil:
    """Set `first` and `second`, which may be NULL, to what `sn_sums` describes."""
    cdef Py_ssize_t width = columns.width, row_bytes = width * columns.simd.itemsize, copy, i
    cdef double* totals = <double*>workspace
    cdef char* centres = <char*>(totals + 2 * columns.padded)
    cdef sn_sums sums = sn_sums(
        x, z, NULL, totals, totals + columns.padded,
        n_rows // columns.fold, width * columns.fold, columns.stride * columns.fold,
    )
    memset(totals, 0, 3 * columns.padded * sizeof(double))
    if centre != NULL:
        sums.centre = centres
        for copy in range(columns.fold):
            memcpy(centres + copy * row_bytes, centre, row_bytes)
    columns.simd.sums(&sums)
    if n_rows % columns.fold:
        i = sums.n_rows * columns.fold * row_bytes
        sums.x, sums.z = x + i, (z + i if z != NULL else NULL)
        sums.n_rows, sums.width = 1, n_rows % columns.fold * width
        columns.simd.sums(&sums)
    for copy in range(1, columns.fold):
        for i in range(width):
            sums.first[i] += sums.first[copy * width + i]
            sums.second[i] += sums.second[copy * width + i]
    memcpy(first, sums.first, width * sizeof(double))
    if second != NULL:
        memcpy(second, sums.second, width * sizeof(double))


cdef inline void column_moments(
    const Columns* columns, const char* x, Py_ssize_t n_rows, double* means, double* spreads,
    char* workspace,
) noexcept nogil:
    """Set each column's mean, and its sum of squared distances from that mean.

    The squares are taken about the mean of a few rows, which is near enough to the true mean that
    correcting for the difference cancels nothing.
    """
    cdef int itemsize = columns.simd.itemsize
    cdef Py_ssize_t n_samples = min(n_rows, 16), i
    cdef char* centre = workspace + 3 * columns.padded * sizeof(double)
    cdef Columns sample = plan_columns(columns.simd, columns.width, -1, n_samples)
    cdef double share = 1.0 / n_samples
    sample.stride = n_rows // n_samples * columns.stride
    column_sums(&sample, x, NULL, NULL, n_samples, means, NULL, workspace)
    for i in range(columns.width):
        write_real(centre, i, itemsize, means[i] * share)
    column_sums(columns, x, NULL, centre, n_rows, means, spreads, workspace)
    share = 1.0 / n_rows
    for i in range(columns.width):
        spreads[i] -= means[i] * means[i] * share
        means[i] = read_real(centre, i, itemsize) + means[i] * share


cdef inline Py_ssize_t part_length(Py_ssize_t width) noexcept nogil:
    """Return the doubles in a block's record: two sums for each column, then its number of rows."""
    return round_up(2 * width + 1, 8)


cdef inline void merge_part(double* whole, const double* part, Py_ssize_t width) noexcept nogil:
    """Take one record of moments into another, by Chan's formula."""
    cdef double count = whole[2 * width], gap
    cdef double share = part[2 * width] / (count + part[2 * width])
    cdef Py_ssize_t i
    for i in range(width):
        gap = part[i] - whole[i]
        whole[i] += gap * share
        whole[width + i] += part[width + i] + gap * gap * count * share
    whole[2 * width] += part[2 * width]


cdef inline void merge_moments(
    double* parts, Py_ssize_t n_parts, Py_ssize_t width, Target mean, Target variance
) noexcept nogil:
    """Combine the blocks' moments, in order and in the first record."""
    cdef Py_ssize_t part, i
    for part in range(1, n_parts):
        merge_part(parts, parts + part * part_length(width), width)
    cdef double count = parts[2 * width]
    for i in range(width):
        mean.put(i, parts[i])
        variance.put(i, 0 if parts[width + i] < 0 else parts[width + i] / count)


cdef inline void add_parts(double* parts, Py_ssize_t n_parts, Py_ssize_t width) noexcept nogil:
    """Add the blocks' sums, in order, into the first record."""
    cdef Py_ssize_t part, i, length = part_length(width)
    for part in range(1, n_parts):
        for i in range(2 * width):
            parts[i] += parts[part * length + i]
