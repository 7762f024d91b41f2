// One tiled matrix product, which is also the convolution and both of its gradients.
//
// The left matrix is never built. A row and a term each stand for three digits: a pixel is
// (example, y, x), and a tap is (y, x, channel). An element's address in the image, and its y and
// x there, are each the row's share plus the term's share. What falls outside the image is zero.

#include "common.cuh"
#include "strided.cuh"

// A y that lies outside every image, even when it is added to itself.
constexpr unsigned NOWHERE = 3u << 29;

// Unsigned, since a share may be negative or out of range so long as the sum is not.
struct Linear {
    unsigned start;
    unsigned steps[3];

    DEVICE unsigned operator()(int major, int middle, int minor) const {
        return start + major * steps[0] + middle * steps[1] + minor * steps[2];
    }
};

struct Share {
    unsigned image;
    unsigned y;
    unsigned x;
    unsigned other;
};

// `other` is a row's address in the output, or a term's in the right matrix.
struct MixedRadix {
    int size;
    Divisor n_middle;
    Divisor n_minor;
    Linear image;
    Linear y;
    Linear x;
    Linear other;

    DEVICE Share operator()(int index) const {
        const bool exists = index < size;
        const int minor = n_minor.peel(index), middle = n_middle.peel(index);
        return {image(index, middle, minor), exists ? y(index, middle, minor) : NOWHERE,
                x(index, middle, minor), other(index, middle, minor)};
    }
};

// Aligned, so that it is read from shared memory in one or two instructions.
template <typename T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Run {
    T of[N];
};

// With more than one part, each block takes `part_terms` terms and writes to its own copy of the
// output. The flags say whether terms, rather than rows or columns, are adjacent in memory.
// `batch` leads to each matrix of a stack, in the output, the image and the right operand.
template <typename T, int TILE_ROWS, int TILE_COLUMNS, int TILE_TERMS, int ACROSS> struct Product {
    T* out;
    const T* image;
    const T* right;
    MixedRadix rows;
    MixedRadix terms;
    int height;
    int width;
    int n_columns;
    int column_stride;
    int image_along_terms;
    int right_along_terms;
    int part_terms;
    int part_size;
    Divisor n_column_tiles;
    Divisor n_row_tiles;
    Divisor n_parts;
    Walk batch;
    Epilogue<T> epilogue;

    DEVICE void run(Place at) const {
        // The threads form a grid that is ACROSS wide, and each holds ROWS rows of COLUMNS columns.
        constexpr int ROWS = TILE_ROWS * ACROSS / THREADS, COLUMNS = TILE_COLUMNS / ACROSS;
        // To load a tile, LOADERS threads take each term, so that each works out the digits of one.
        constexpr int LOADERS = THREADS / TILE_TERMS;
        static_assert(ROWS * THREADS == TILE_ROWS * ACROSS && COLUMNS * ACROSS == TILE_COLUMNS && COLUMNS <= 8
                      && LOADERS * TILE_TERMS == THREADS && TILE_ROWS % LOADERS == 0, "threads cannot share this tile");
        constexpr int PADDED = COLUMNS <= 2 ? COLUMNS : COLUMNS <= 4 ? 4 : 8;
        constexpr int LEFT_LOADS = TILE_ROWS / LOADERS;
        constexpr int RIGHT_LOADS = (TILE_COLUMNS + LOADERS - 1) / LOADERS;
        // The spare run at the end of each line spreads the stores over the banks.
        __shared__ Run<T, ROWS> left_tile[TILE_TERMS][TILE_ROWS / ROWS + 1];
        __shared__ Run<T, PADDED> right_tile[TILE_TERMS][ACROSS + 1];

        int matrix = at.block;
        const int first_column = n_column_tiles.peel(matrix) * TILE_COLUMNS;
        const int first_row = n_row_tiles.peel(matrix) * TILE_ROWS, part = n_parts.peel(matrix);
        const Offsets starts = batch(matrix);
        const int first_term = part * part_terms, end = min(first_term + part_terms, terms.size);

        const int self = threadIdx.x;
        const int left_term = image_along_terms ? self % TILE_TERMS : self / LOADERS;
        const int left_row = image_along_terms ? self / TILE_TERMS : self % LOADERS;
        const int right_term = right_along_terms ? self % TILE_TERMS : self / LOADERS;
        const int right_column = right_along_terms ? self / TILE_TERMS : self % LOADERS;
        Share own_rows[LEFT_LOADS];
#pragma unroll
        for (int n = 0; n < LEFT_LOADS; n++) {
            own_rows[n] = rows(first_row + left_row + n * LOADERS);
            own_rows[n].image += starts.of[1];
        }

        T left_next[LEFT_LOADS] = {}, right_next[RIGHT_LOADS] = {}, sums[ROWS][COLUMNS] = {};
        // Each round starts to load one tile, and multiplies the one before while that arrives.
        for (int term = first_term;; term += TILE_TERMS) {
            if (term < end) {
                const Share tap = terms(term + left_term);
#pragma unroll
                for (int n = 0; n < LEFT_LOADS; n++) {
                    const Share& row = own_rows[n];
                    const bool is_inside = row.y + tap.y < (unsigned)height && row.x + tap.x < (unsigned)width;
                    left_next[n] = is_inside ? image[(int)(row.image + tap.image)] : 0;
                }
                const int line = starts.of[2] + terms(term + right_term).other;
#pragma unroll
                for (int n = 0; n < RIGHT_LOADS; n++) {
                    const int within = right_column + n * LOADERS, column = first_column + within;
                    const bool exists = term + right_term < end && within < TILE_COLUMNS && column < n_columns;
                    right_next[n] = exists ? right[line + column * column_stride] : 0;
                }
            }
            if (term > first_term) {
#pragma unroll
                for (int k = 0; k < TILE_TERMS; k++) {
                    const Run<T, ROWS> a = left_tile[k][self / ACROSS];
                    const Run<T, PADDED> b = right_tile[k][self % ACROSS];
#pragma unroll
                    for (int i = 0; i < ROWS; i++)
#pragma unroll
                        for (int j = 0; j < COLUMNS; j++) sums[i][j] += a.of[i] * b.of[j];
                }
            }
            if (term >= end) break;
            __syncthreads();
#pragma unroll
            for (int n = 0; n < LEFT_LOADS; n++) {
                const int row = left_row + n * LOADERS;
                left_tile[left_term][row / ROWS].of[row % ROWS] = left_next[n];
            }
#pragma unroll
            for (int n = 0; n < RIGHT_LOADS; n++) {
                const int column = right_column + n * LOADERS;
                if (column < TILE_COLUMNS) right_tile[right_term][column % ACROSS].of[column / ACROSS] = right_next[n];
            }
            __syncthreads();
        }

#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            const int row = first_row + self / ACROSS * ROWS + i;
            if (row >= rows.size) break;
            const int start = part * part_size + starts.of[0] + rows(row).other;
#pragma unroll
            for (int j = 0; j < COLUMNS; j++) {
                const int column = first_column + self % ACROSS + j * ACROSS;
                if (column < n_columns) out[start + column] = epilogue(sums[i][j], start + column, column);
            }
        }
    }
};
