// Layer norm and RMS norm, along the rows of a matrix. A result may take the place of an input.

#include "common.cuh"
#include "fold.cuh"

// A row's mean is `rough + rest`, of which the second restores what rounding the first has lost.
template <typename T> struct RowMoments {
    T rough;
    T rest;
    T inverse_spread;

    DEVICE T standardized(T x) const { return (x - rough - rest) * inverse_spread; }
};

// `depth` threads share a row. One past the last row has no columns, but still meets the others.
template <typename T> struct NormedRows {
    const T* x;
    const T* scale;
    double epsilon;
    int centres;
    int n_rows;
    int width;
    int depth;

    DEVICE int per_block() const { return THREADS / depth; }
    template <typename Visit> DEVICE void each_column(int row, Visit visit) const {
        if (row >= n_rows) return;
        for (int column = threadIdx.x % depth; column < width; column += depth) visit(row * width + column, column);
    }
    // Returns the means of the two numbers that `term(index, column)` gives.
    template <typename Term> DEVICE Totals<2> means(int row, Term term) const {
        Totals<2> total = {};
        each_column(row, [&](int i, int column) { total = Summed{}(total, term(i, column)); });
        total = across(total, threadIdx.x % depth, depth, 1, Summed{});
        return {{total.of[0] / width, total.of[1] / width}};
    }
    DEVICE RowMoments<T> moments(int row) const {
        const T rough = centres ? (T)means(row, [&](int i, int) { return Totals<2>{{x[i], 0}}; }).of[0] : 0;
        const Totals<2> mean = means(row, [&](int i, int) {
            const double deviation = x[i] - rough;
            return Totals<2>{{deviation, deviation * deviation}};
        });
        const double rest = centres ? mean.of[0] : 0, variance = greater(mean.of[1] - rest * rest, 0.0);
        return {rough, (T)rest, (T)(1 / sqrt(variance + epsilon))};
    }
};

template <typename T> struct LayerNorm {
    T* out;
    const T* offset;
    NormedRows<T> rows;

    DEVICE void run(Place at) const {
        const int row = at.block * rows.per_block() + threadIdx.x / rows.depth;
        const RowMoments<T> moments = rows.moments(row);
        rows.each_column(row, [&](int i, int column) {
            out[i] = moments.standardized(rows.x[i]) * rows.scale[column] + (offset ? offset[column] : 0);
        });
    }
};

// Each block leaves its rows' share of the gradients by the scale and the offset in a row of the parts.
template <typename T> struct LayerNormGradient {
    T* by_x;
    T* scale_parts;
    T* offset_parts;
    const T* grad;
    NormedRows<T> rows;

    DEVICE void run(Place at) const {
        __shared__ RowMoments<T> found[THREADS];
        const int team = threadIdx.x / rows.depth, start = at.block * rows.per_block();
        for (int first = start; first < rows.n_rows; first += at.n_blocks * rows.per_block()) {
            const RowMoments<T> moments = rows.moments(first + team);
            if (threadIdx.x % rows.depth == 0) found[team] = moments;
            __syncthreads();
            EACH_OF(column, rows.width) {
                double by_scale = 0, by_offset = 0;
                for (int n = 0; n < min(rows.per_block(), rows.n_rows - first); n++) {
                    const int i = (first + n) * rows.width + column;
                    by_scale += grad[i] * found[n].standardized(rows.x[i]);
                    by_offset += grad[i];
                }
                const int part = at.block * rows.width + column;
                scale_parts[part] = (T)(by_scale + (first > start ? scale_parts[part] : 0));
                if (offset_parts) offset_parts[part] = (T)(by_offset + (first > start ? offset_parts[part] : 0));
            }
            __syncthreads();
            const Totals<2> mean = rows.means(first + team, [&](int i, int column) {
                const T by_normal = grad[i] * rows.scale[column];
                return Totals<2>{{by_normal, by_normal * moments.standardized(rows.x[i])}};
            });
            const T level = rows.centres ? (T)mean.of[0] : 0, tilt = (T)mean.of[1];
            rows.each_column(first + team, [&](int i, int column) {
                const T normal = moments.standardized(rows.x[i]);
                by_x[i] = (grad[i] * rows.scale[column] - level - normal * tilt) * moments.inverse_spread;
            });
        }
    }
};
