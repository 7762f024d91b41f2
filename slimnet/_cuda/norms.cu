// Batch norm, on arrays of [n_rows, channels].

#include "common.cuh"
#include "fold.cuh"

template <typename T> struct Moments {
    T* mean;
    T* variance;
    const T* x;
    Fold fold;

    // Measured from the first row, so that a large mean does not cancel the spread.
    DEVICE double origin(int channel) const {
        const double first = x[channel];
        return fabs(first) < infinity() ? first : 0;
    }
    DEVICE Totals<2> term(int channel, int row) const {
        const double distance = x[row * fold.n_outputs + channel] - origin(channel);
        return {{distance, distance * distance}};
    }
    DEVICE void finish(int channel, Totals<2> total) const {
        const double shift = total.of[0] / fold.n_terms;
        mean[channel] = (T)(origin(channel) + shift);
        variance[channel] = (T)greater(total.of[1] / fold.n_terms - shift * shift, 0.0);
    }
    DEVICE void run(Place at) const { fold.run(*this, at, Totals<2>{}, Summed{}); }
};

// A thread takes ROWS elements of one channel, `step` apart, and so works out its factors only once.
struct Columns {
    int size;
    int step;
    Divisor channels;

    // Calls `use(i, load(i, channel), factors(channel))`, with all the loads under way at once.
    template <int ROWS, typename Load, typename Factors, typename Use>
    DEVICE void run(Place at, Load load, Factors factors, Use use) const {
        const int first = at.block * THREADS + threadIdx.x, channel = channels.remainder(first);
        if (first >= step) return;
        decltype(load(0, 0)) loaded[ROWS];
#pragma unroll
        for (int n = 0; n < ROWS; n++) loaded[n] = load(first + n * step < size ? first + n * step : first, channel);
        const auto own = factors(channel);
#pragma unroll
        for (int n = 0; n < ROWS; n++) if (first + n * step < size) use(first + n * step, loaded[n], own);
    }
};

template <typename T, int ROWS> struct Normalize {
    T* out;
    const T* x;
    const T* mean;
    const T* variance;
    const T* scale;
    T epsilon;
    Columns columns;
    Epilogue<T> epilogue;

    DEVICE void run(Place at) const {
        struct Loaded {
            T x;
            typename Epilogue<T>::Operands with;
        };
        struct Factors {
            T mean, gain;
        };
        columns.run<ROWS>(
            at, [&](int i, int c) { return Loaded{x[i], epilogue.load(i, c)}; },
            [&](int c) { return Factors{mean[c], scale[c] / sqrt(variance[c] + epsilon)}; },
            [&](int i, Loaded own, Factors by) { out[i] = epilogue((own.x - by.mean) * by.gain, own.with); });
    }
};

// The gradients by the scale and the offset.
template <typename T> struct NormalizeSums {
    T* by_scale;
    T* by_offset;
    const T* grad;
    const T* x;
    const T* mean;
    const T* variance;
    double epsilon;
    Fold fold;

    DEVICE Totals<2> term(int channel, int row) const {
        const int i = row * fold.n_outputs + channel;
        return {{(double)grad[i] * (x[i] - mean[channel]), grad[i]}};
    }
    DEVICE void finish(int channel, Totals<2> total) const {
        by_scale[channel] = (T)(total.of[0] / sqrt(variance[channel] + epsilon));
        by_offset[channel] = (T)total.of[1];
    }
    DEVICE void run(Place at) const { fold.run(*this, at, Totals<2>{}, Summed{}); }
};

template <typename T, int ROWS> struct NormalizeGradient {
    T* by_x;
    const T* by_scale;
    const T* by_offset;
    const T* grad;
    const T* x;
    const T* mean;
    const T* variance;
    const T* scale;
    T epsilon;
    T row_share;
    Columns columns;

    DEVICE void run(Place at) const {
        struct Loaded {
            T x, grad;
        };
        struct Factors {
            T mean, scale, by_offset, by_scale, inverse;
        };
        columns.run<ROWS>(
            at, [&](int i, int) { return Loaded{x[i], grad[i]}; },
            [&](int c) { return Factors{mean[c], scale[c], by_offset[c], by_scale[c], 1 / sqrt(variance[c] + epsilon)}; },
            [&](int i, Loaded own, Factors f) {
                const T normal = (own.x - f.mean) * f.inverse;
                by_x[i] = f.scale * f.inverse * (own.grad - (f.by_offset + normal * f.by_scale) * row_share);
            });
    }
};
