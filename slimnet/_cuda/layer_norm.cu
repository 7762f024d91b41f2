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

template <typename T> struct RowElement {
    T x, scale, other;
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
    // Calls `visit(index, element)`, where the element's `other` comes from a row of `others`, if given.
    template <typename Visit> DEVICE void each_column(int row, const T* others, Visit visit) const {
        auto load = [&](int column) {
            return RowElement<T>{x[row * width + column], scale[column], others ? others[column] : 0};
        };
        in_batches(threadIdx.x % depth, row < n_rows ? width : 0, depth, load,
                   [&](int column, RowElement<T> element) { visit(row * width + column, element); });
    }
    // Returns the means of the two numbers that `term(element)` gives.
    template <typename Term> DEVICE Totals<2> means(int row, const T* others, Term term) const {
        Totals<2> total = {};
        each_column(row, others, [&](int, RowElement<T> element) { total = Summed{}(total, term(element)); });
        total = across(total, depth, Summed{});
        return {{total.of[0] / width, total.of[1] / width}};
    }
    DEVICE RowMoments<T> moments(int row) const {
        const T rough = centres ? (T)means(row, nullptr, [](RowElement<T> e) { return Totals<2>{{e.x, 0}}; }).of[0] : 0;
        const Totals<2> mean = means(row, nullptr, [&](RowElement<T> e) {
            const double deviation = e.x - rough;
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
        rows.each_column(row, offset, [&](int i, RowElement<T> e) { out[i] = moments.standardized(e.x) * e.scale + e.other; });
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
            const T* row_of_grad = grad + (first + team) * rows.width;
            const Totals<2> mean = rows.means(first + team, row_of_grad, [&](RowElement<T> e) {
                const T by_normal = e.other * e.scale;
                return Totals<2>{{by_normal, by_normal * moments.standardized(e.x)}};
            });
            if (threadIdx.x % rows.depth == 0) found[team] = moments;
            __syncthreads();
            EACH_OF(column, rows.width) {
                double by_scale = 0, by_offset = 0;
#pragma unroll 4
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
            const T level = rows.centres ? (T)mean.of[0] : 0, tilt = (T)mean.of[1];
            rows.each_column(first + team, row_of_grad, [&](int i, RowElement<T> e) {
                by_x[i] = (e.other * e.scale - level - moments.standardized(e.x) * tilt) * moments.inverse_spread;
            });
        }
    }
};
