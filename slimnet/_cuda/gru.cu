// The pass of a GRU over a whole sequence, each way. _base/gru_arrays.py describes the arrays.

#include "recurrence.cuh"

// With an `inner_bias`, the reset gate comes after the candidate's product.
template <typename T> struct GruCell {
    const T* to_gates;
    const T* to_candidate;
    const T* inner_bias;
    int n_units;
};

template <typename T, int UNITS> struct GruForward {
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

    struct Operands {
        T kept, reset, candidate;
    };

    DEVICE Operands load(Sequence sequence, int step) const {
        const int U = cell.n_units, u = threadIdx.x;
        if (u >= U || !sequence.takes(step)) return {};
        const int start = sequence.row(step) * U;
        return {driven_gates[2 * start + u], driven_gates[2 * start + U + u], driven_candidate[start + u]};
    }

    DEVICE void run(Place at) const {
        __shared__ Vector<T, UNITS> all_h;
        __shared__ T gate_sums[2 * UNITS], candidate_sums[UNITS];
        const int U = cell.n_units, u = threadIdx.x;
        const Sequence sequence = sequences.of(at.block);
        const Matrix<T, UNITS, 2 * UNITS, 3 * UNITS * UNITS, false> to_gates(cell.to_gates, U, 2 * U);
        const Matrix<T, UNITS, UNITS, 3 * UNITS * UNITS, false> to_candidate(cell.to_candidate, U, U);
        const T bias = cell.inner_bias && u < U ? cell.inner_bias[u] : 0;
        T h = u < U ? first_h[at.block * U + u] : 0;
        Operands next = load(sequence, 0);
        for (int step = 0; step < sequences.n_steps; step++) {
            const int start = sequence.row(step) * U;
            const Operands now = next;
            next = load(sequence, step + 1);
            if (u < U) earlier_h[start + u] = h;
            T kept = 0, reset = 0, recall = 0, proposed = 0;
            if (sequence.takes(step)) {
                if (u < UNITS) all_h[u] = h;
                __syncthreads();
                to_gates.multiply(gate_sums, all_h);
                if (cell.inner_bias) to_candidate.multiply(candidate_sums, all_h);
                __syncthreads();
                if (u < U) kept = sigmoid(now.kept + gate_sums[u]), reset = sigmoid(now.reset + gate_sums[U + u]);
                if (!cell.inner_bias) {
                    if (u < UNITS) all_h[u] = recall = reset * h;
                    __syncthreads();
                    to_candidate.multiply(candidate_sums, all_h);
                    __syncthreads();
                }
                if (u < U) {
                    T sum = candidate_sums[u];
                    if (cell.inner_bias) sum = reset * (recall = sum + bias);
                    proposed = tanh(now.candidate + sum);
                    h = kept * h + (1 - kept) * proposed;
                }
            }
            if (u < U) {
                gates[2 * start + u] = kept, gates[2 * start + U + u] = reset;
                candidate[start + u] = proposed, recalled[start + u] = recall;
                y[start + u] = sequence.takes(step) ? h : 0;
            }
        }
        if (u < U) last_h[at.block * U + u] = h;
    }
};

template <typename T, int UNITS> struct GruBackward {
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
    GruCell<T> cell;
    Sequences sequences;

    struct Operands {
        T kept, reset, proposed, recall, earlier, by_y;
    };

    DEVICE Operands load(Sequence sequence, int step) const {
        const int U = cell.n_units, u = threadIdx.x;
        if (u >= U || !sequence.takes(step)) return {};
        const int start = sequence.row(step) * U, own = start + u;
        return {gates[start + own], gates[start + U + own], candidate[own], recalled[own], earlier_h[own], by_y[own]};
    }

    DEVICE void run(Place at) const {
        __shared__ Vector<T, 2 * UNITS> all_by_gates;
        __shared__ Vector<T, UNITS> all_by_product;
        __shared__ T gate_sums[UNITS], candidate_sums[UNITS];
        const int U = cell.n_units, u = threadIdx.x;
        const Sequence sequence = sequences.of(at.block);
        const Matrix<T, 2 * UNITS, UNITS, 3 * UNITS * UNITS, true> to_gates(cell.to_gates, 2 * U, U);
        const Matrix<T, UNITS, UNITS, 3 * UNITS * UNITS, true> to_candidate(cell.to_candidate, U, U);
        T to_h = u < U ? by_last_h[at.block * U + u] : 0;
        Operands next = load(sequence, sequences.n_steps - 1);
        all_by_gates.clear(), all_by_product.clear();
        __syncthreads();
        for (int step = sequences.n_steps - 1; step >= 0; step--) {
            const int start = sequence.row(step) * U;
            const Operands now = next;
            next = load(sequence, step - 1);
            T by_kept = 0, by_reset = 0, by_sum = 0, by_product = 0;
            if (sequence.takes(step)) {
                const T total = to_h + now.by_y, by_new = total * (1 - now.kept);
                by_product = by_sum = by_new * (1 - now.proposed * now.proposed);
                by_kept = by_new * now.kept * (now.earlier - now.proposed);
                if (cell.inner_bias) by_product *= now.reset, by_reset = by_product * (1 - now.reset) * now.recall;
                if (u < U) all_by_product[u] = by_product, all_by_gates[u] = by_kept, all_by_gates[U + u] = by_reset;
                __syncthreads();
                to_candidate.multiply(candidate_sums, all_by_product);
                const T share = cell.inner_bias ? 1 : now.reset;
                if (!cell.inner_bias) {
                    __syncthreads();
                    if (u < U) all_by_gates[U + u] = by_reset = candidate_sums[u] * share * (1 - share) * now.earlier;
                    __syncthreads();
                }
                to_gates.multiply(gate_sums, all_by_gates);
                __syncthreads();
                if (u < U) to_h = total * now.kept + candidate_sums[u] * share + gate_sums[u];
            }
            if (u < U) {
                by_gates[2 * start + u] = by_kept, by_gates[2 * start + U + u] = by_reset;
                by_candidate[start + u] = by_sum;
                if (cell.inner_bias) by_recalled[start + u] = by_product;
            }
        }
        if (u < U) by_h[at.block * U + u] = to_h;
    }
};
