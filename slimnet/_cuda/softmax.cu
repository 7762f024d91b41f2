// Softmax along the rows of a matrix, and the cross-entropies that start from it.

#include "common.cuh"

// `depth` threads share a row. With `loss`, one kind of labels is given, and `out` is the gradient.
template <typename T> struct Softmax {
    T* out;
    T* loss;
    const T* logits;
    const T* dense_labels;
    const int* narrow_labels;
    const int64* wide_labels;
    int* failed;
    int takes_log;
    int n_rows;
    int width;
    int depth;

    DEVICE void run(Place at) const {
        const int lane = threadIdx.x % depth, row = at.block * (THREADS / depth) + threadIdx.x / depth;
        // A thread past the last row has nothing to loop over, but still meets the others.
        const int start = row * width, first = start + lane, end = row < n_rows ? start + width : 0;
        const bool leads = lane == 0 && row < n_rows;
        auto sum = [&](double term) { return across(term, depth, Plus{}); };

        const int64 label = row >= n_rows ? 0 : narrow_labels ? narrow_labels[row] : wide_labels ? wide_labels[row] : 0;
        T most = (T)-infinity();
        in_batches(first, end, depth, [&](int i) { return logits[i]; }, [&](int, T x) { most = greater(most, x); });
        most = across(most, depth, Greater{});
        double powers = 0;
        for (int i = first; i < end; i += depth) powers += exp(logits[i] - most);
        const T total = (T)sum(powers), log_total = log(total);

        if (!loss) {
            for (int i = first; i < end; i += depth)
                out[i] = takes_log ? logits[i] - most - log_total : exp(logits[i] - most) / total;
        } else if (dense_labels) {
            double mass = 0, surprises = 0;
            for (int i = first; i < end; i += depth) {
                const T share = dense_labels[i], surprise = log_total - (logits[i] - most);
                mass += share;
                if (share != 0 || surprise != (T)infinity()) surprises += share * surprise;
            }
            const T weight = (T)sum(mass), row_loss = (T)sum(surprises);
            if (leads) loss[row] = row_loss;
            for (int i = first; i < end; i += depth)
                out[i] = exp(logits[i] - most) / total * weight - dense_labels[i];
        } else if (row < n_rows) {
            if (label < 0 || label >= width) *failed = 1;
            else if (leads) loss[row] = log_total - (logits[start + label] - most);
            for (int i = first; i < end; i += depth)
                out[i] = exp(logits[i] - most) / total - (i - start == label);
        }
    }
};
