// One tiled matrix product, which is also the convolution and both of its gradients.
//
// The left matrix is never built. A row and a term each stand for three digits: a pixel is
// (example, y, x), and a tap is (y, x, channel). An element's address in the image, and its y and
// x there, are each the row's share plus the term's share. What falls outside the image is zero.

#include "common.cuh"
#include "copies.cuh"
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

// An operand's tile in shared memory: LINES rows or columns, of TERMS each. It lies as the operand
// does, with terms or else lines adjacent, so that it is copied RUN elements at a time.
template <typename T, int LINES, int TERMS, int OWN, bool ALONG_TERMS, int RUN> struct Panel {
    // Each thread loads at one place among the terms, so that it works out the digits of only one.
    static constexpr int N_PLACES = ALONG_TERMS ? TERMS / RUN : TERMS, LOADERS = THREADS / N_PLACES;
    static constexpr int N_RUNS = ALONG_TERMS ? LINES : LINES / RUN, N_LOADS = (N_RUNS + LOADERS - 1) / LOADERS;
    // To multiply, each thread of a team takes the same OWN lines.
    static constexpr int N_TEAMS = LINES / OWN;
    static_assert(LOADERS * N_PLACES == THREADS && N_TEAMS * OWN == LINES && OWN % 4 == 0, "threads cannot share this tile");

    // The spare one at each end spreads neighbouring threads over the banks.
    Run<T, 4> fours[ALONG_TERMS ? LINES : TERMS][(ALONG_TERMS ? TERMS : LINES) / 4 + 1];

    DEVICE static int term_to_load() { return ALONG_TERMS ? threadIdx.x % N_PLACES * RUN : threadIdx.x / LOADERS; }
    DEVICE static int line_to_load(int n) {
        return ALONG_TERMS ? threadIdx.x / N_PLACES + n * LOADERS : (threadIdx.x % LOADERS + n * LOADERS) * RUN;
    }
    DEVICE void load(int n, const T* source, bool exists) {
        const int line = line_to_load(n), term = term_to_load();
        if (N_RUNS % LOADERS && line >= LINES) return;
        start_copy<RUN>(ALONG_TERMS ? (T*)fours[line] + term : (T*)fours[term] + line, source, exists);
    }
    DEVICE static int own_line(int team, int i) {
        return ALONG_TERMS ? team + i * N_TEAMS : (team + i / 4 * N_TEAMS) * 4 + i % 4;
    }
    // Reads the terms from ``4 * four`` on, of a team's lines.
    DEVICE void read(T (&values)[OWN][4], int team, int four) const {
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            const Run<T, 4> run = ALONG_TERMS ? fours[own_line(team, i)][four] : fours[4 * four + i % 4][team + i / 4 * N_TEAMS];
#pragma unroll
            for (int n = 0; n < 4; n++) (ALONG_TERMS ? values[i][n] : values[i / 4 * 4 + n][i % 4]) = run.of[n];
        }
    }
};

// A thread holds ROWS by COLUMNS sums. Where that leaves threads to spare, they form groups that
// share out the terms of each tile, which keeps a GPU busy on a small matrix.
//
// With more than one part, each block takes `part_terms` terms and writes to its own copy of the
// output. `batch` leads to each matrix of a stack, in the output, the image and the right operand.
template <typename T, int TILE_ROWS, int TILE_COLUMNS, int TILE_TERMS, int ROWS, int COLUMNS,
          bool IMAGE_ALONG_TERMS, int IMAGE_RUN, bool RIGHT_ALONG_TERMS, int RIGHT_RUN>
struct Product {
    T* out;
    const T* image;
    const T* right;
    MixedRadix rows;
    MixedRadix terms;
    int height;
    int width;
    int n_columns;
    int column_stride;
    int part_terms;
    int part_size;
    Divisor n_column_tiles;
    Divisor n_row_tiles;
    Divisor n_parts;
    Walk batch;
    Epilogue<T> epilogue;

    using Left = Panel<T, TILE_ROWS, TILE_TERMS, ROWS, IMAGE_ALONG_TERMS, IMAGE_RUN>;
    using Right = Panel<T, TILE_COLUMNS, TILE_TERMS, COLUMNS, RIGHT_ALONG_TERMS, RIGHT_RUN>;
    struct Stage {
        Left left;
        Right right;
    };
    static constexpr int GROUP = Left::N_TEAMS * Right::N_TEAMS, N_GROUPS = THREADS / GROUP;
    // As many tiles are under way as a block has room for, but more than three would gain nothing.
    static constexpr int N_FITTING = 46 * 1024 / sizeof(Stage), N_STAGES = N_FITTING < 4 ? N_FITTING : 4;
    static_assert(N_GROUPS * GROUP == THREADS && TILE_TERMS % (4 * N_GROUPS) == 0 && N_STAGES >= 2,
                  "threads cannot share this tile");

    DEVICE void run(Place at) const {
        __shared__ union {
            Stage stages[N_STAGES];
            T sums[N_GROUPS][TILE_ROWS][TILE_COLUMNS + 4];
        } room;
        __shared__ int row_starts[TILE_ROWS];

        int matrix = at.block;
        const int first_column = n_column_tiles.peel(matrix) * TILE_COLUMNS;
        const int first_row = n_row_tiles.peel(matrix) * TILE_ROWS, part = n_parts.peel(matrix);
        const Offsets starts = batch(matrix);
        const int first_term = part * part_terms, end = min(first_term + part_terms, terms.size);

        Share own_rows[Left::N_LOADS];
#pragma unroll
        for (int n = 0; n < Left::N_LOADS; n++) {
            own_rows[n] = rows(first_row + Left::line_to_load(n));
            own_rows[n].image += starts.of[1];
        }
        auto load = [&](Stage& stage, int term) {
            const Share tap = terms(term + Left::term_to_load());
#pragma unroll
            for (int n = 0; n < Left::N_LOADS; n++) {
                const Share& row = own_rows[n];
                const bool is_inside = (row.y + tap.y < (unsigned)height) & (row.x + tap.x < (unsigned)width);
                stage.left.load(n, image + (int)(row.image + tap.image), is_inside);
            }
            const int right_term = term + Right::term_to_load(), line = starts.of[2] + terms(right_term).other;
#pragma unroll
            for (int n = 0; n < Right::N_LOADS; n++) {
                const int column = first_column + Right::line_to_load(n);
                stage.right.load(n, right + (line + column * column_stride), (right_term < end) & (column < n_columns));
            }
        };

        const int group = threadIdx.x / GROUP;
        const int row_team = threadIdx.x % GROUP / Right::N_TEAMS, column_team = threadIdx.x % Right::N_TEAMS;
        T sums[ROWS][COLUMNS] = {};
        auto multiply = [&](const Stage& stage) {
#pragma unroll
            for (int four = 0; four < TILE_TERMS / 4; four += N_GROUPS) {
                T a[ROWS][4], b[COLUMNS][4];
                stage.left.read(a, row_team, four + group);
                stage.right.read(b, column_team, four + group);
#pragma unroll
                for (int k = 0; k < 4; k++)
#pragma unroll
                    for (int i = 0; i < ROWS; i++)
#pragma unroll
                        for (int j = 0; j < COLUMNS; j++) sums[i][j] += a[i][k] * b[j][k];
            }
        };

        // Each round starts to load one tile, and multiplies an earlier one while that arrives.
        constexpr int AHEAD = (N_STAGES - 1) * TILE_TERMS;
#pragma unroll 1
        for (unsigned round = 0; first_term + (int)round * TILE_TERMS - AHEAD < end; round++) {
            const int term = first_term + round * TILE_TERMS;
            if (round >= N_STAGES - 1) await_copies<N_STAGES - 2>();
            if (term < end) load(room.stages[round % N_STAGES], term);
            group_copies();
            if (round >= N_STAGES - 1) multiply(room.stages[(round + 1) % N_STAGES]);
        }

        __syncthreads();
        EACH_OF(row, TILE_ROWS) row_starts[row] = part * part_size + starts.of[0] + rows(first_row + row).other;
#pragma unroll
        for (int i = 0; i < ROWS; i++)
#pragma unroll
            for (int j = 0; j < COLUMNS; j++)
                room.sums[group][Left::own_line(row_team, i)][Right::own_line(column_team, j)] = sums[i][j];
        __syncthreads();

        const int within = threadIdx.x % TILE_COLUMNS, column = first_column + within;
        const int n_rows = column < n_columns ? min(TILE_ROWS, rows.size - first_row) : 0;
        // Copies, which no store can be suspected of changing.
        const Epilogue<T> finish = epilogue;
        T* const results = out + column;
        in_batches(
            threadIdx.x / TILE_COLUMNS, n_rows, THREADS / TILE_COLUMNS,
            [&](int row) { return finish.load(row_starts[row] + column, column); },
            [&](int row, typename Epilogue<T>::Operands with) {
                T sum = room.sums[0][row][within];
#pragma unroll
                for (int other = 1; other < N_GROUPS; other++) sum += room.sums[other][row][within];
                results[row_starts[row]] = finish(sum, with);
            });
    }
};
