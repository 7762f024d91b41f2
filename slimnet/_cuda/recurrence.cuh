// What the passes of an LSTM and a GRU over a whole sequence share.
//
// Examples are independent, so a block takes one of them through all the steps, with a thread for
// each unit. A step is too short to wait for memory. So the state and as many weights as fit stay in
// registers, and each step loads the operands of the next.
//
// A kernel is compiled for widths up to a power of two, which its template's arguments give.

// The weights take all the registers that one block can have.
#define BLOCKS_AT_ONCE 1
#include "common.cuh"

template <typename T> DEVICE T sigmoid(T x) { return 1 / (1 + exp(-x)); }

template <int A, int B> constexpr int MOST = A > B ? A : B;
template <int A, int B> constexpr int LEAST = A < B ? A : B;

// One example's way through the arrays, which have time first.
struct Sequence {
    int example;
    int length;
    int first_row;
    int stride;
    int first_step;

    DEVICE int row(int step) const { return first_row + step * stride; }
    DEVICE bool takes(int step) const { return (unsigned)(step - first_step) < (unsigned)length; }
};

struct Sequences {
    const int* lengths;
    int reverse;
    int n_steps;
    int n_examples;

    DEVICE Sequence of(int example) const {
        const int length = lengths ? max(min(lengths[example], n_steps), 0) : n_steps;
        if (!reverse) return {example, length, example, n_examples, 0};
        return {example, length, (n_steps - 1) * n_examples + example, -n_examples, n_steps - length};
    }
};

// A vector in shared memory. What lies past its real size must be zero.
template <typename T, int SIZE> struct alignas(16) Vector {
    T of[SIZE];

    DEVICE T& operator[](int i) { return of[i]; }
    DEVICE void clear() { EACH_OF(i, SIZE) of[i] = 0; }
};

// A block's matrix of up to N_IN by N_OUT, one of N_ALL weights in all. A transposed one lies in
// memory as N_OUT by N_IN.
template <typename T, int N_IN, int N_OUT, int N_ALL, bool IS_TRANSPOSED> struct Matrix {
    // A team of DEPTH threads shares each of ROWS sums. Eight use all that memory hands over of a row.
    static constexpr int DEPTH = IS_TRANSPOSED ? 8 : MOST<LEAST<THREADS / N_OUT, 8>, 1>;
    static constexpr int TEAMS = THREADS / DEPTH, ROWS = MOST<N_OUT / TEAMS, 1>, TERMS = N_IN / DEPTH;
    // A thread may have 255 registers. A larger block has fewer, and needs them for loads under way.
    static constexpr int ROOM = THREADS <= 256 ? 192 * THREADS * 4 / (int)sizeof(T) : 0;
    static constexpr int HELD = LEAST<TERMS, (int)((int64)TERMS * ROOM / N_ALL)> / 4 * 4;
    // So many sums are under way in a thread, so that none waits for its last term.
    static constexpr int PARTS = MOST<4 / ROWS, 1>;

    const T* weights;
    int n_in;
    int n_out;
    T held[ROWS][MOST<HELD, 1>];

    DEVICE Matrix(const T* weights, int n_in, int n_out) : weights(weights), n_in(n_in), n_out(n_out) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
#pragma unroll
            for (int k = 0; k < HELD; k++) held[r][k] = term(k) < n_in ? at(term(k), output(r)) : 0;
        }
    }

    DEVICE int lane() const { return threadIdx.x % DEPTH; }
    DEVICE int output(int r) const { return r * TEAMS + threadIdx.x / DEPTH; }
    DEVICE int term(int k) const { return (k / 4 * DEPTH + lane()) * 4 + k % 4; }
    DEVICE T at(int i, int j) const { return j < n_out ? weights[IS_TRANSPOSED ? j * n_in + i : i * n_out + j] : 0; }

    // Writes `vector @ matrix`. It is no barrier.
    DEVICE void multiply(T* out, const Vector<T, N_IN>& vector) const {
        T sums[ROWS][PARTS] = {};
#pragma unroll
        for (int k = 0; k < HELD; k += 4) {
            const Run<T, 4> run = *(const Run<T, 4>*)(vector.of + term(k));
#pragma unroll
            for (int n = 0; n < 4 * ROWS; n++) sums[n / 4][n % PARTS] += run.of[n % 4] * held[n / 4][k + n % 4];
        }
        if constexpr (HELD < TERMS) {
            constexpr int AT_ONCE = MOST<16 / ROWS, 1>;
#pragma unroll AT_ONCE
            for (int i = HELD * DEPTH + lane(); i < n_in; i += DEPTH) {
#pragma unroll
                for (int r = 0; r < ROWS; r++) sums[r][0] += vector.of[i] * at(i, output(r));
            }
        }
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
#pragma unroll
            for (int n = 1; n < PARTS; n++) sums[r][0] += sums[r][n];
            sums[r][0] = across(sums[r][0], DEPTH, Plus{});
        }
#pragma unroll
        for (int r = 0; r < ROWS; r++) if (lane() == r % DEPTH && output(r) < n_out) out[output(r)] = sums[r][0];
    }
};
