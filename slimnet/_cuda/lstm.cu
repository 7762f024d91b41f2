// The pass of an LSTM over a whole sequence, each way. _base/recurrence.py describes the arrays.
//
// PROJECTED is the most outputs of a projection, or zero if there is none.

#include "recurrence.cuh"

template <typename T> DEVICE T clipped(T x, T bound) { return x < -bound ? -bound : x > bound ? bound : x; }

template <typename T> struct Cell {
    const T* recurrent;
    const T* peepholes[3];
    const T* projection;
    const T* projection_bias;
    T forget_bias;
    T cell_clip;
    T proj_clip;
    int n_units;
    int n_outputs;
};

// Those of a thread's unit.
template <typename T> struct Peepholes {
    bool exist;
    T of[3];

    DEVICE Peepholes(const Cell<T>& cell) : exist(cell.peepholes[0] && (int)threadIdx.x < cell.n_units) {
#pragma unroll
        for (int n = 0; n < 3; n++) of[n] = exist ? cell.peepholes[n][threadIdx.x] : 0;
    }
    DEVICE T operator()(int n, T value) const { return exist ? of[n] * value : 0; }
};

template <typename T, int UNITS, int PROJECTED> struct LstmForward {
    T* gates;
    T* y;
    T* last_h;
    T* last_c;
    T* earlier_h;
    T* earlier_c;
    T* unprojected;
    const T* driven;
    const T* first_h;
    const T* first_c;
    Cell<T> cell;
    Sequences sequences;

    static constexpr int OUTPUTS = PROJECTED ? PROJECTED : UNITS, N_ALL = (4 * OUTPUTS + PROJECTED) * UNITS;

    DEVICE Run<T, 4> load(Sequence sequence, int step) const {
        Run<T, 4> loaded = {};
        const int U = cell.n_units, u = threadIdx.x;
#pragma unroll
        for (int n = 0; n < 4; n++) {
            if (u < U && sequence.takes(step)) loaded.of[n] = driven[(sequence.row(step) * 4 + n) * U + u];
        }
        return loaded;
    }

    DEVICE void run(Place at) const {
        __shared__ Vector<T, OUTPUTS> all_h;
        __shared__ Vector<T, UNITS> all_unprojected;
        __shared__ T sums[MOST<4 * UNITS, OUTPUTS>];
        const int U = cell.n_units, P = cell.n_outputs, u = threadIdx.x;
        const Sequence sequence = sequences.of(at.block);
        const Matrix<T, OUTPUTS, 4 * UNITS, N_ALL, false> recurrent(cell.recurrent, P, 4 * U);
        const Matrix<T, UNITS, OUTPUTS, N_ALL, false> projection(cell.projection, PROJECTED ? U : 0, P);
        const Peepholes<T> peek(cell);
        const T bias = cell.projection_bias && u < P ? cell.projection_bias[u] : 0;
        T h = u < P ? first_h[at.block * P + u] : 0, c = u < U ? first_c[at.block * U + u] : 0;
        Run<T, 4> next = load(sequence, 0);
        for (int step = 0; step < sequences.n_steps; step++) {
            const int row = sequence.row(step);
            const Run<T, 4> now = next;
            next = load(sequence, step + 1);
            if (u < P) earlier_h[row * P + u] = h;
            if (u < U) earlier_c[row * U + u] = c;
            T i = 0, j = 0, f = 0, o = 0, output = 0;
            if (sequence.takes(step)) {
                if (u < OUTPUTS) all_h[u] = h;
                __syncthreads();
                recurrent.multiply(sums, all_h);
                __syncthreads();
                if (u < U) {
                    i = sigmoid(now.of[0] + sums[u] + peek(0, c));
                    j = tanh(now.of[1] + sums[U + u]);
                    f = sigmoid(now.of[2] + sums[2 * U + u] + peek(1, c) + cell.forget_bias);
                    c = clipped(f * c + i * j, cell.cell_clip);
                    o = sigmoid(now.of[3] + sums[3 * U + u] + peek(2, c));
                    output = o * tanh(c);
                }
                h = output;
                if constexpr (PROJECTED > 0) {
                    if (u < UNITS) all_unprojected[u] = output;
                    __syncthreads();
                    projection.multiply(sums, all_unprojected);
                    __syncthreads();
                    h = u < P ? clipped(sums[u] + bias, cell.proj_clip) : 0;
                }
            }
            if (u < U) {
                T* gate = gates + row * 4 * U + u;
                gate[0] = i, gate[U] = j, gate[2 * U] = f, gate[3 * U] = o;
                if (PROJECTED) unprojected[row * U + u] = output;
            }
            if (u < P) y[row * P + u] = sequence.takes(step) ? h : 0;
        }
        if (u < P) last_h[at.block * P + u] = h;
        if (u < U) last_c[at.block * U + u] = c;
    }
};

template <typename T, int UNITS, int PROJECTED> struct LstmBackward {
    T* by_gates;
    T* by_h;
    T* by_c;
    T* by_projected;
    T* by_vectors;
    const T* gates;
    const T* y;
    const T* earlier_c;
    const T* by_y;
    const T* by_last_h;
    const T* by_last_c;
    Cell<T> cell;
    Sequences sequences;

    static constexpr int OUTPUTS = PROJECTED ? PROJECTED : UNITS, N_ALL = (4 * OUTPUTS + PROJECTED) * UNITS;

    struct Operands {
        T i, j, f, o, before, y, by_y;
    };

    DEVICE Operands load(Sequence sequence, int step) const {
        Operands loaded = {};
        if (!sequence.takes(step)) return loaded;
        const int U = cell.n_units, P = cell.n_outputs, u = threadIdx.x, row = sequence.row(step);
        if (u < U) {
            const T* gate = gates + row * 4 * U + u;
            loaded = {gate[0], gate[U], gate[2 * U], gate[3 * U], earlier_c[row * U + u]};
        }
        if (u < P) loaded.by_y = by_y[row * P + u];
        if (u < P && PROJECTED) loaded.y = y[row * P + u];
        return loaded;
    }

    DEVICE void run(Place at) const {
        __shared__ Vector<T, 4 * UNITS> all_by_gates;
        __shared__ Vector<T, OUTPUTS> all_by_projected;
        __shared__ T sums[MOST<UNITS, OUTPUTS>];
        const int U = cell.n_units, P = cell.n_outputs, u = threadIdx.x;
        const Sequence sequence = sequences.of(at.block);
        const Matrix<T, 4 * UNITS, OUTPUTS, N_ALL, true> recurrent(cell.recurrent, 4 * U, P);
        const Matrix<T, OUTPUTS, UNITS, N_ALL, true> projection(cell.projection, PROJECTED ? P : 0, U);
        const Peepholes<T> peek(cell);
        T to_h = u < P ? by_last_h[at.block * P + u] : 0, to_c = u < U ? by_last_c[at.block * U + u] : 0;
        T totals[7] = {};
        Operands next = load(sequence, sequences.n_steps - 1);
        all_by_gates.clear();
        __syncthreads();
        for (int step = sequences.n_steps - 1; step >= 0; step--) {
            const int row = sequence.row(step);
            const Operands now = next;
            next = load(sequence, step - 1);
            if (!sequence.takes(step)) {
                EACH_OF(g, 4 * U) by_gates[row * 4 * U + g] = 0;
                if (PROJECTED && u < P) by_projected[row * P + u] = 0;
                continue;
            }
            T by_output = now.by_y + to_h;
            if constexpr (PROJECTED > 0) {
                if (fabs(now.y) >= cell.proj_clip) by_output = 0;
                if (u < OUTPUTS) all_by_projected[u] = by_output;
                if (u < P) by_projected[row * P + u] = by_output;
                __syncthreads();
                projection.multiply(sums, all_by_projected);
                __syncthreads();
                if (u < U) by_output = sums[u];
            }
            if (u < U) {
                const T i = now.i, j = now.j, f = now.f, o = now.o, unclipped = f * now.before + i * j;
                const T state = clipped(unclipped, cell.cell_clip), squashed = tanh(state);
                const T by_o = by_output * squashed * o * (1 - o);
                T by_state = to_c + (by_output * o * (1 - squashed * squashed) + peek(2, by_o));
                if (fabs(unclipped) > cell.cell_clip) by_state = 0;
                const T by_i = by_state * j * i * (1 - i), by_f = by_state * now.before * f * (1 - f);
                const T parts[7] = {
                    by_i, by_state * i * (1 - j * j), by_f, by_o, by_i * now.before, by_f * now.before, by_o * state};
#pragma unroll
                for (int n = 0; n < 7; n++) {
                    if (n < 4) by_gates[(row * 4 + n) * U + u] = all_by_gates[n * U + u] = parts[n];
                    totals[n] += parts[n];
                }
                to_c = by_state * f + peek(0, by_i) + peek(1, by_f);
            }
            __syncthreads();
            recurrent.multiply(sums, all_by_gates);
            __syncthreads();
            if (u < P) to_h = sums[u];
        }
        if (u < P) by_h[at.block * P + u] = to_h;
        if (u < U) by_c[at.block * U + u] = to_c;
        const int n_vectors = cell.peepholes[0] ? 7 : 4;
#pragma unroll
        for (int n = 0; n < 7; n++) if (u < U && n < n_vectors) by_vectors[(at.block * n_vectors + n) * U + u] = totals[n];
    }
};
