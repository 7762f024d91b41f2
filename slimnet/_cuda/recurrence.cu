// The pass of an LSTM or a GRU over a whole sequence, each way. _base/recurrence.py and
// _base/gru_arrays.py describe the arrays.
//
// Examples are independent, so a block takes one of them through all the steps. Its state lives in
// the outputs that end up holding it, where a barrier makes it visible to the rest of the block.

#include "common.cuh"

template <typename T> DEVICE T sigmoid(T x) { return 1 / (1 + exp(-x)); }
template <typename T> DEVICE T clipped(T x, T bound) { return x < -bound ? -bound : x > bound ? bound : x; }

template <typename T> DEVICE T dot(const T* a, const T* b, int b_stride, int size) {
    T sum = 0;
#pragma unroll 8
    for (int i = 0; i < size; i++) sum += a[i] * b[i * b_stride];
    return sum;
}

// Calls `finish(row, sum)` with each element of `matrix @ vector`, which `depth` threads share.
template <typename T, typename Finish>
DEVICE void multiply_rows(const T* matrix, const T* vector, int n_rows, int width, int depth, Finish finish) {
    const int lane = threadIdx.x % depth;
    for (int first = 0; first < n_rows; first += THREADS / depth) {
        const int row = first + threadIdx.x / depth;
        T sum = 0;
        for (int i = lane; row < n_rows && i < width; i += depth) sum += vector[i] * matrix[row * width + i];
        sum = across(sum, depth, Plus{});
        if (row < n_rows && lane == 0) finish(row, sum);
    }
}

struct Sequences {
    const int* lengths;
    int reverse;
    int n_steps;
    int n_examples;

    DEVICE int time(int step) const { return reverse ? n_steps - 1 - step : step; }
    DEVICE int row(int step, int example) const { return time(step) * n_examples + example; }
    DEVICE bool skips(int step, int example) const { return lengths && time(step) >= lengths[example]; }
};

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

    // What a gate gets from `value` through its peephole.
    DEVICE T peek(const T* peephole, int unit, T value) const { return peephole ? peephole[unit] * value : 0; }
};

template <typename T> struct LstmForward {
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

    DEVICE void run(Place at) const {
        const int U = cell.n_units, P = cell.n_outputs, example = at.block;
        T *h = last_h + example * P, *c = last_c + example * U;
        EACH_OF(p, P) h[p] = first_h[example * P + p];
        EACH_OF(u, U) c[u] = first_c[example * U + u];
        for (int step = 0; step < sequences.n_steps; step++) {
            const int row = sequences.row(step, example);
            T* gate = gates + row * 4 * U;
            __syncthreads();
            EACH_OF(p, P) earlier_h[row * P + p] = h[p];
            EACH_OF(u, U) earlier_c[row * U + u] = c[u];
            if (sequences.skips(step, example)) {
                EACH_OF(g, 4 * U) gate[g] = 0;
                EACH_OF(p, P) y[row * P + p] = 0;
                if (cell.projection) EACH_OF(u, U) unprojected[row * U + u] = 0;
                continue;
            }
            EACH_OF(g, 4 * U) gate[g] = driven[row * 4 * U + g] + dot(h, cell.recurrent + g, 4 * U, P);
            __syncthreads();
            EACH_OF(u, U) {
                const T i = sigmoid(gate[u] + cell.peek(cell.peepholes[0], u, c[u]));
                const T j = tanh(gate[U + u]);
                const T f = sigmoid(gate[2 * U + u] + cell.peek(cell.peepholes[1], u, c[u]) + cell.forget_bias);
                const T state = c[u] = clipped(f * c[u] + i * j, cell.cell_clip);
                const T o = sigmoid(gate[3 * U + u] + cell.peek(cell.peepholes[2], u, state));
                gate[u] = i, gate[U + u] = j, gate[2 * U + u] = f, gate[3 * U + u] = o;
                if (cell.projection) unprojected[row * U + u] = o * tanh(state);
                else y[row * P + u] = h[u] = o * tanh(state);
            }
            if (!cell.projection) continue;
            __syncthreads();
            EACH_OF(p, P) {
                const T bias = cell.projection_bias ? cell.projection_bias[p] : 0;
                const T projected = dot(unprojected + row * U, cell.projection + p, P, U) + bias;
                y[row * P + p] = h[p] = clipped(projected, cell.proj_clip);
            }
        }
    }
};

// `depth` threads share each element of the gradient that goes back through the recurrent weights.
template <typename T> struct LstmBackward {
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
    int depth;
    Cell<T> cell;
    Sequences sequences;

    DEVICE void run(Place at) const {
        const int U = cell.n_units, P = cell.n_outputs, example = at.block;
        const int n_vectors = cell.peepholes[0] ? 7 : 4;
        T *to_h = by_h + example * P, *to_c = by_c + example * U;
        T* vectors = by_vectors + example * n_vectors * U;
        EACH_OF(p, P) to_h[p] = by_last_h[example * P + p];
        EACH_OF(u, U) to_c[u] = by_last_c[example * U + u];
        EACH_OF(v, n_vectors * U) vectors[v] = 0;
        for (int step = sequences.n_steps - 1; step >= 0; step--) {
            const int row = sequences.row(step, example);
            const bool is_skipped = sequences.skips(step, example);
            __syncthreads();
            if (cell.projection) {
                EACH_OF(p, P) {
                    const bool is_flat = is_skipped || fabs(y[row * P + p]) >= cell.proj_clip;
                    by_projected[row * P + p] = is_flat ? 0 : by_y[row * P + p] + to_h[p];
                }
                __syncthreads();
            }
            if (is_skipped) {
                EACH_OF(g, 4 * U) by_gates[row * 4 * U + g] = 0;
                continue;
            }
            EACH_OF(u, U) {
                const T by_output = cell.projection ? dot(by_projected + row * P, cell.projection + u * P, 1, P)
                                                    : by_y[row * P + u] + to_h[u];
                to_c[u] = through_unit(row, u, by_output, to_c[u], vectors);
            }
            __syncthreads();
            multiply_rows(cell.recurrent, by_gates + row * 4 * U, P, 4 * U, depth, [&](int p, T sum) { to_h[p] = sum; });
        }
    }
    // Writes the gradients of a unit's gates, and returns that of its earlier state.
    DEVICE T through_unit(int row, int u, T by_output, T by_state, T* vectors) const {
        const int U = cell.n_units, start = row * 4 * U + u;
        const T i = gates[start], j = gates[start + U], f = gates[start + 2 * U], o = gates[start + 3 * U];
        const T before = earlier_c[row * U + u], unclipped = f * before + i * j;
        const T state = clipped(unclipped, cell.cell_clip), squashed = tanh(state);
        const T by_o = by_output * squashed * o * (1 - o);
        by_state += by_output * o * (1 - squashed * squashed) + cell.peek(cell.peepholes[2], u, by_o);
        if (fabs(unclipped) > cell.cell_clip) by_state = 0;
        const T by_i = by_state * j * i * (1 - i), by_f = by_state * before * f * (1 - f);
        const T parts[7] = {by_i, by_state * i * (1 - j * j), by_f, by_o, by_i * before, by_f * before, by_o * state};
#pragma unroll
        for (int n = 0; n < 7; n++) {
            if (n < 4) by_gates[start + n * U] = parts[n];
            if (n < 4 || cell.peepholes[0]) vectors[n * U + u] += parts[n];
        }
        return by_state * f + cell.peek(cell.peepholes[0], u, by_i) + cell.peek(cell.peepholes[1], u, by_f);
    }
};

// With an `inner_bias`, the reset gate comes after the candidate's product.
template <typename T> struct GruCell {
    const T* to_gates;
    const T* to_candidate;
    const T* inner_bias;
    int n_units;
};

template <typename T> struct GruForward {
    T* gates;
    T* candidate;
    T* recalled;
    T* earlier_h;
    T* y;
    T* last_h;
    const T* driven_gates;
    const T* driven_candidate;
    const T* first_h;
    GruCell<T> cell;
    Sequences sequences;

    DEVICE void run(Place at) const {
        const int U = cell.n_units, example = at.block;
        T* h = last_h + example * U;
        EACH_OF(u, U) h[u] = first_h[example * U + u];
        for (int step = 0; step < sequences.n_steps; step++) {
            const int start = sequences.row(step, example) * U;
            T *gate = gates + 2 * start, *earlier = earlier_h + start, *recall = recalled + start;
            EACH_OF(u, U) earlier[u] = h[u];
            if (sequences.skips(step, example)) {
                EACH_OF(u, U) gate[u] = gate[U + u] = candidate[start + u] = recall[u] = y[start + u] = 0;
                continue;
            }
            __syncthreads();
            EACH_OF(g, 2 * U) {
                gate[g] = sigmoid(driven_gates[2 * start + g] + dot(earlier, cell.to_gates + g, 2 * U, U));
                if (g >= U && !cell.inner_bias) recall[g - U] = gate[g] * earlier[g - U];
            }
            __syncthreads();
            EACH_OF(u, U) {
                T sum = dot<T>(cell.inner_bias ? earlier : recall, cell.to_candidate + u, U, U);
                if (cell.inner_bias) sum = gate[U + u] * (recall[u] = sum + cell.inner_bias[u]);
                const T proposed = candidate[start + u] = tanh(driven_candidate[start + u] + sum);
                y[start + u] = h[u] = gate[u] * earlier[u] + (1 - gate[u]) * proposed;
            }
        }
    }
};

template <typename T> struct GruBackward {
    T* by_gates;
    T* by_candidate;
    T* by_recalled;
    T* by_h;
    const T* gates;
    const T* candidate;
    const T* recalled;
    const T* earlier_h;
    const T* by_y;
    const T* by_last_h;
    int depth;
    GruCell<T> cell;
    Sequences sequences;

    DEVICE void run(Place at) const {
        const int U = cell.n_units, example = at.block;
        T* to_h = by_h + example * U;
        EACH_OF(u, U) to_h[u] = by_last_h[example * U + u];
        for (int step = sequences.n_steps - 1; step >= 0; step--) {
            const int start = sequences.row(step, example) * U;
            const T *kept = gates + 2 * start, *reset = kept + U, *earlier = earlier_h + start;
            T *by_kept = by_gates + 2 * start, *by_reset = by_kept + U;
            if (sequences.skips(step, example)) {
                EACH_OF(u, U) by_kept[u] = by_reset[u] = by_candidate[start + u] = 0;
                if (cell.inner_bias) EACH_OF(u, U) by_recalled[start + u] = 0;
                continue;
            }
            __syncthreads();
            EACH_OF(u, U) {
                const T total = to_h[u] + by_y[start + u], proposed = candidate[start + u];
                const T by_new = total * (1 - kept[u]), by_sum = by_new * (1 - proposed * proposed);
                by_candidate[start + u] = by_sum;
                by_kept[u] = by_new * kept[u] * (earlier[u] - proposed);
                to_h[u] = total * kept[u];
                if (cell.inner_bias) {
                    by_recalled[start + u] = by_sum * reset[u];
                    by_reset[u] = by_sum * reset[u] * (1 - reset[u]) * recalled[start + u];
                }
            }
            __syncthreads();
            const T* by_product = (cell.inner_bias ? by_recalled : by_candidate) + start;
            multiply_rows(cell.to_candidate, by_product, U, U, depth, [&](int u, T sum) {
                if (!cell.inner_bias) by_reset[u] = (sum *= reset[u]) * (1 - reset[u]) * earlier[u];
                to_h[u] += sum;
            });
            __syncthreads();
            multiply_rows<T>(cell.to_gates, by_kept, U, 2 * U, depth, [&](int u, T sum) { to_h[u] += sum; });
        }
    }
};
