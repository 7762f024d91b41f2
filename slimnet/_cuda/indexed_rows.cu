// Kernels on the rows of a table that some indices name. No other row costs anything.
//
// Atomic sums would come out in another order each time. So the indices are sorted, as entries that
// hold a row and then a position. No two are equal, and each row's entries lie side by side.

#include "common.cuh"

DEVICE int row_of(uint64 entry) { return (int)(entry >> 32); }
DEVICE int position_of(uint64 entry) { return (int)(unsigned)entry; }

// Returns where entry `i` goes when sorted runs of `length`, a power of two, are merged in pairs.
DEVICE int merged_place(const uint64* entries, int size, int length, int i) {
    const int own = i & -length, other = min(own ^ length, size);
    return (own & ~length) + (i - own) + n_below(entries + other, min(length, size - other), entries[i]);
}

// Each block sorts one run. An index from `n_rows` up to `limit` gets the row `n_rows`, which is
// passed over. So does any other that is out of range, which fails if there is a flag.
template <typename T, int RUN> struct SortRuns {
    uint64* entries;
    const T* indices;
    int* failed;
    int size;
    int n_rows;
    int limit;

    DEVICE void run(Place at) const {
        __shared__ uint64 runs[2][RUN];
        const int first = at.block * RUN, n = min(RUN, size - first);
        EACH_OF(i, n) {
            const int64 index = indices[first + i];
            if (failed && (index < 0 || index >= limit)) *failed = 1;
            runs[0][i] = (uint64)(index < 0 || index >= n_rows ? n_rows : index) << 32 | (first + i);
        }
        int side = 0;
        for (int length = 1; length < n; length *= 2, side ^= 1) {
            __syncthreads();
            EACH_OF(i, n) runs[side ^ 1][merged_place(runs[side], n, length, i)] = runs[side][i];
        }
        __syncthreads();
        EACH_OF(i, n) entries[first + i] = runs[side][i];
    }
};

template <typename T> struct MergeRuns {
    T* out;
    const T* entries;
    int size;
    int length;

    DEVICE void run(Place at) const {
        EACH(i, size, at) out[merged_place(entries, size, length, i)] = entries[i];
    }
};

// Lists the distinct rows, and where the entries of each start. `n_rows` fills the list, and its
// first start is the end of the last true row. Each block takes a run of the entries. If there are
// several, a launch without `rows` has first left in `counts` how many rows start in each.
template <typename T, int RUN> struct ListRows {
    int64* rows;
    int* starts;
    int* counts;
    const T* entries;
    int size;
    int n_rows;
    int n_places;

    DEVICE int row(int i) const { return i < size ? row_of(entries[i]) : n_rows; }
    DEVICE bool is_first(int i) const { return i <= size && (i == 0 || row(i) != row(i - 1)); }
    DEVICE void run(Place at) const {
        constexpr int SPAN = RUN / THREADS;
        __shared__ int found[THREADS];
        const int self = threadIdx.x, first = at.block * RUN + self * SPAN;
        auto sum = [&](int n) { return across(n, THREADS, Plus{}); };
        int own = 0;
        for (int n = 0; n < SPAN; n++) own += is_first(first + n);
        found[self] = own;
        __syncthreads();
        const int in_block = sum(own);
        if (!rows) {
            if (self == 0) counts[at.block] = in_block;
            return;
        }
        int before = 0, after = 0;
        if (counts) {
            EACH_OF(block, at.n_blocks) {
                before += block < at.block ? counts[block] : 0;
                after += block > at.block ? counts[block] : 0;
            }
        }
        int place = sum(before);
        const int n_listed = place + in_block + sum(after);
        for (int thread = 0; thread < self; thread++) place += found[thread];
        for (int i = first; i < first + SPAN; i++) {
            if (is_first(i)) {
                if (place < n_places) rows[place] = row(i);
                starts[place++] = i;
            }
            if (i >= n_listed && i < n_places) rows[i] = n_rows;
        }
    }
};

// Values of [outer, n_indices, inner], in the order of the sorted entries.
template <typename T> struct SortedValues {
    const T* values;
    const uint64* entries;
    int n_indices;
    Divisor inner;
    Divisor chunk;

    DEVICE double sum(int outer, int column, int start, int end) const {
        double total = 0;
#pragma unroll 4
        for (int i = start; i < end; i++)
            total += values[(outer * n_indices + position_of(entries[i])) * inner.value + column];
        return total;
    }
};

// Sums each chunk of entries that has only one row. One id, such as that of padding, may be most of
// a batch, which would otherwise be left to one thread for each column.
template <typename T> struct SumChunks {
    double* chunks;
    SortedValues<T> sorted;
    int size;
    Divisor n_chunks;

    DEVICE void run(Place at) const {
        EACH(i, size, at) {
            int outer = i;
            const int column = sorted.inner.peel(outer), start = n_chunks.peel(outer) * sorted.chunk.value;
            const int end = start + sorted.chunk.value;
            if (row_of(sorted.entries[start]) == row_of(sorted.entries[end - 1]))
                chunks[i] = sorted.sum(outer, column, start, end);
        }
    }
};

// Writes each listed row's sum to its place in the list if `is_packed`, or else to that row.
template <typename T> struct SumRows {
    T* out;
    const int64* rows;
    const int* starts;
    const double* chunks;
    SortedValues<T> sorted;
    int size;
    int n_rows;
    int is_packed;
    Divisor n_places;

    DEVICE double sum(int outer, int column, int start, int end) const {
        const Divisor& chunk = sorted.chunk;
        const int first = chunk.quotient(start + chunk.value - 1), last = chunk.quotient(end);
        if (!chunks || first >= last) return sorted.sum(outer, column, start, end);
        double total = sorted.sum(outer, column, start, first * chunk.value);
        for (int n = first; n < last; n++)
            total += chunks[(outer * chunk.quotient(sorted.n_indices) + n) * sorted.inner.value + column];
        return total + sorted.sum(outer, column, last * chunk.value, end);
    }
    DEVICE void run(Place at) const {
        EACH(i, size, at) {
            int outer = i;
            const int column = sorted.inner.peel(outer), place = n_places.peel(outer), row = (int)rows[place];
            const T total = row < n_rows ? (T)sum(outer, column, starts[place], starts[place + 1]) : 0;
            if (is_packed) out[i] = total;
            else if (row < n_rows) out[(outer * n_rows + row) * sorted.inner.value + column] = total;
        }
    }
};

// Of several rows for one index, the last counts.
template <typename T> struct ScatterRows {
    T* table;
    const T* rows;
    const uint64* entries;
    int n_indices;
    int n_rows;
    Divisor inner;

    DEVICE void run(Place at) const {
        EACH(i, n_indices * inner.value, at) {
            int entry = i;
            const int column = inner.peel(entry), row = row_of(entries[entry]);
            if (row < n_rows && (entry + 1 == n_indices || row_of(entries[entry + 1]) != row))
                table[row * inner.value + column] = rows[position_of(entries[entry]) * inner.value + column];
        }
    }
};

constexpr int N_PARTS = 16;

// Takes the rows that these parts of a table hold. Part `n` has those from `edges[n]` to the next.
template <typename T> struct GatherFromParts {
    T* out;
    const T* parts[N_PARTS];
    const int* narrow_indices;
    const int64* wide_indices;
    int* failed;
    int64 edges[N_PARTS + 1];
    int64 n_rows;
    int size;
    Divisor inner;

    DEVICE void run(Place at) const {
        EACH(i, size, at) {
            int which = i;
            const int column = inner.peel(which);
            const int64 row = narrow_indices ? narrow_indices[which] : wide_indices[which];
            if (row < 0 || row >= n_rows) *failed = 1;
#pragma unroll
            for (int n = 0; n < N_PARTS; n++)
                if (row >= edges[n] && row < edges[n + 1]) out[i] = parts[n][(row - edges[n]) * inner.value + column];
        }
    }
};
