// Kernels that move elements and compute nothing.

#include "common.cuh"
#include "strided.cuh"

// Copies `chosen`, or `other` where there is a condition and it is false.
template <typename T> struct Move {
    T* out;
    const T* chosen;
    const T* other;
    const bool* condition;
    Walk walk;

    DEVICE void run(Place at) const {
        struct Moved {
            int place;
            T value;
        };
        auto load = [&](int i) {
            const Offsets offsets = walk(i);
            const bool is_chosen = !condition || condition[offsets.of[3]];
            return Moved{offsets.of[0], *(is_chosen ? chosen + offsets.of[1] : other + offsets.of[2])};
        };
        in_batches(walk.size, at, load, [&](int, Moved x) { out[x.place] = x.value; });
    }
};

// Takes [outer, n_indices, inner] from [outer, n_rows, inner].
template <typename T> struct Gather {
    T* out;
    const T* source;
    const int* narrow_indices;
    const int64* wide_indices;
    int* failed;
    int size;
    int n_rows;
    Divisor n_indices;
    Divisor inner;

    DEVICE void run(Place at) const {
        EACH(i, size, at) {
            int outer = i;
            const int within = inner.peel(outer), which = n_indices.peel(outer);
            const int64 row = narrow_indices ? narrow_indices[which] : wide_indices[which];
            if (row < 0 || row >= n_rows) *failed = 1;
            else out[i] = source[(outer * n_rows + (int)row) * inner.value + within];
        }
    }
};

// Copies a feed into its place. A captured graph cannot change its arguments, so `addresses` holds
// two in memory: that of the values, and that of the rows to take from them, or zero.
template <typename T> struct Receive {
    T* out;
    const uint64* addresses;
    int size;
    Divisor row_size;

    DEVICE void run(Place at) const {
        const T* values = (const T*)addresses[0];
        const int64* rows = (const int64*)addresses[1];
        EACH(i, size, at) {
            int row = i;
            const int within = row_size.peel(row);
            out[i] = values[rows ? rows[row] * row_size.value + within : i];
        }
    }
};
