"""Kernels on the rows of a table that a vector of indices names. No other row costs anything."""

from cython cimport floating
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from slimnet._cpu.loop cimport Step, ceil_div

cdef enum:
    SUMMED_AT_ONCE = 256


cdef struct Entry:
    int64_t row
    Py_ssize_t position


cdef class Indexed(Step):
    """A kernel that reads a vector of indices, of either width."""

    cdef const int32_t[::1] narrow
    cdef const int64_t[::1] wide
    cdef bint is_wide
    cdef Py_ssize_t n_indices

    def __init__(self, indices):
        self.is_wide, self.n_indices = indices.itemsize == 8, len(indices)
        if self.is_wide:
            self.wide = indices
        else:
            self.narrow = indices

    cdef inline int64_t index(self, Py_ssize_t position) noexcept nogil:
        return self.wide[position] if self.is_wide else self.narrow[position]


cdef Entry* sort_by_row(Entry* entries, Entry* spare, Py_ssize_t n, int64_t last) noexcept nogil:
    """A radix sort, a byte at a time. It is stable, so sums are always taken in the same order."""
    cdef Py_ssize_t starts[257]
    cdef Py_ssize_t i, digit
    cdef int shift = 0
    while shift < 64 and last >> shift:
        memset(starts, 0, sizeof(starts))
        for i in range(n):
            starts[(entries[i].row >> shift & 255) + 1] += 1
        for digit in range(256):
            starts[digit + 1] += starts[digit]
        for i in range(n):
            digit = entries[i].row >> shift & 255
            spare[starts[digit]] = entries[i]
            starts[digit] += 1
        entries, spare, shift = spare, entries, shift + 8
    return entries


cdef void sum_entries(
    floating[:, :, ::1] out, const floating[:, :, ::1] values, const Entry* entries, Py_ssize_t n,
    Py_ssize_t first_row, Py_ssize_t end_row,
) noexcept nogil:
    """Fill a range of the output's rows, given the sorted entries that fall in it."""
    cdef double totals[SUMMED_AT_ONCE]
    cdef Py_ssize_t width = out.shape[2], outer, start, end, column, count, i, k
    for outer in range(out.shape[0]):
        memset(&out[outer, first_row, 0], 0, (end_row - first_row) * width * sizeof(floating))
        start = 0
        while start < n:
            end, column = start + 1, 0
            while end < n and entries[end].row == entries[start].row:
                end += 1
            while column < width:
                count = min(<Py_ssize_t>SUMMED_AT_ONCE, width - column)
                for k in range(count):
                    totals[k] = values[outer, entries[start].position, column + k]
                for i in range(start + 1, end):
                    for k in range(count):
                        totals[k] += values[outer, entries[i].position, column + k]
                for k in range(count):
                    out[outer, entries[start].row, column + k] = <floating>totals[k]
                column += count
            start = end


cdef class SumByIndex(Indexed):
    """``out[:, indices[j]] += values[:, j]`` from zeros, summed in double precision.

    Given `rows`, the sums stand side by side instead, and `rows` gets the index of each, in
    ascending order; `n_rows` fills the rest. An index from `n_rows` up to `limit` is passed over,
    and any other that is out of range fails.
    """

    cdef float[:, :, ::1] out32
    cdef double[:, :, ::1] out64
    cdef const float[:, :, ::1] values32
    cdef const double[:, :, ::1] values64
    cdef int64_t[::1] rows
    cdef bint is_double, is_packed
    cdef int64_t n_rows, limit
    cdef Py_ssize_t n_places, n_entries, piece
    cdef Entry* entries

    def __init__(
        self, out, int64_t[::1] rows, values, indices, int64_t n_rows, int64_t limit, int threads
    ):
        Indexed.__init__(self, indices)
        self.is_double, self.is_packed = out.itemsize == 8, rows is not None
        if self.is_double:
            self.out64, self.values64 = out, values
        else:
            self.out32, self.values32 = out, values
        self.rows, self.n_rows, self.limit, self.threads = rows, n_rows, limit, threads
        self.n_places = out.shape[1]
        self.piece = ceil_div(self.n_places, 1 if threads == 1 else 4 * threads)
        self.reserve(2 * self.n_indices * sizeof(Entry))

    cdef int run(self) noexcept nogil:
        cdef Entry* entries = <Entry*>self.scratch
        cdef Py_ssize_t n = 0, position
        cdef int64_t row
        for position in range(self.n_indices):
            row = self.index(position)
            if not 0 <= row < self.limit:
                return 1
            if row < self.n_rows:
                entries[n] = Entry(row, position)
                n += 1
        self.entries = sort_by_row(entries, entries + n, n, self.n_rows - 1)
        self.n_entries = n
        if self.is_packed:
            self.pack()
        self.spread(0, ceil_div(self.n_places, self.piece))
        return 0

    cdef void pack(self) noexcept nogil:
        """List the distinct rows, and send each entry to its row's place in that list."""
        cdef Py_ssize_t n_distinct = 0, i
        for i in range(self.n_entries):
            if not n_distinct or self.entries[i].row != self.rows[n_distinct - 1]:
                self.rows[n_distinct] = self.entries[i].row
                n_distinct += 1
            self.entries[i].row = n_distinct - 1
        for i in range(n_distinct, self.n_places):
            self.rows[i] = self.n_rows

    cdef Py_ssize_t n_entries_before(self, int64_t row) noexcept nogil:
        cdef Py_ssize_t low = 0, high = self.n_entries, middle
        while low < high:
            middle = (low + high) // 2
            if self.entries[middle].row < row:
                low = middle + 1
            else:
                high = middle
        return low

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t first = task * self.piece, end = min(first + self.piece, self.n_places)
        cdef Py_ssize_t start = self.n_entries_before(first), n = self.n_entries_before(end) - start
        if self.is_double:
            sum_entries(self.out64, self.values64, self.entries + start, n, first, end)
        else:
            sum_entries(self.out32, self.values32, self.entries + start, n, first, end)


cdef class Gather(Indexed):
    """``out[i, j] = source[i, indices[j]]``, where the last axis is the bytes of a slice."""

    cdef uint8_t[:, :, ::1] out
    cdef const uint8_t[:, :, ::1] source

    def __init__(self, uint8_t[:, :, ::1] out, const uint8_t[:, :, ::1] source, indices):
        Indexed.__init__(self, indices)
        self.out, self.source = out, source

    cdef int run(self) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.n_indices if self.out.shape[0] else 0):
            if not 0 <= self.index(j) < self.source.shape[1]:
                return 1
        # With a constant size, the copy of one float is a move and not a call.
        if self.out.shape[2] == sizeof(float):
            self.copy_slices(sizeof(float))
        else:
            self.copy_slices(self.out.shape[2])
        return 0

    cdef inline void copy_slices(self, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t i, j, n = self.n_indices
        cdef const int32_t* narrow = NULL
        cdef const int64_t* wide = NULL
        cdef uint8_t* out
        cdef const uint8_t* source
        if self.is_wide:
            wide = &self.wide[0]
        else:
            narrow = &self.narrow[0]
        for i in range(self.out.shape[0]):
            out, source = &self.out[i, 0, 0], &self.source[i, 0, 0]
            for j in range(n):
                memcpy(out + j * size, source + (wide[j] if wide else narrow[j]) * size, size)


cdef class ScatterRows(Indexed):
    """``table[indices[j]] = rows[j]``, in bytes. An index out of range is passed over."""

    cdef uint8_t[:, ::1] table
    cdef const uint8_t[:, ::1] rows

    def __init__(self, uint8_t[:, ::1] table, const uint8_t[:, ::1] rows, indices):
        Indexed.__init__(self, indices)
        self.table, self.rows = table, rows

    cdef int run(self) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.n_indices):
            if 0 <= self.index(j) < self.table.shape[0]:
                memcpy(&self.table[self.index(j), 0], &self.rows[j, 0], self.rows.shape[1])
        return 0


cdef class GatherFromPart(Indexed):
    """``out[j] = table[indices[j]]``, in bytes, for the rows of the table that `part` holds.

    Those are the rows from `start` on. It fails on an index outside of all `n_rows`.
    """

    cdef uint8_t[:, ::1] out
    cdef const uint8_t[:, ::1] part
    cdef int64_t start, n_rows

    def __init__(
        self, uint8_t[:, ::1] out, const uint8_t[:, ::1] part, indices, int64_t start,
        int64_t n_rows,
    ):
        Indexed.__init__(self, indices)
        self.out, self.part, self.start, self.n_rows = out, part, start, n_rows

    cdef int run(self) noexcept nogil:
        cdef Py_ssize_t j
        cdef int64_t row
        for j in range(self.n_indices):
            row = self.index(j)
            if not 0 <= row < self.n_rows:
                return 1
            if 0 <= row - self.start < self.part.shape[0]:
                memcpy(&self.out[j, 0], &self.part[row - self.start, 0], self.out.shape[1])
        return 0
