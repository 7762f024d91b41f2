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

template <typename T> struct Normalize {
    T* out;
    const T* x;
    const T* mean;
    const T* variance;
    const T* scale;
    T epsilon;
    int size;
    Divisor channels;
    Epilogue<T> epilogue;

    DEVICE void run(Place at) const {
        EACH(i, size, at) {
            const int c = channels.remainder(i);
            out[i] = epilogue((x[i] - mean[c]) * (scale[c] / sqrt(variance[c] + epsilon)), i, c);
        }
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

template <typename T> struct NormalizeGradient {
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
    int size;
    Divisor channels;

    DEVICE void run(Place at) const {
        EACH(i, size, at) {
            const int c = channels.remainder(i);
            const T inverse = 1 / sqrt(variance[c] + epsilon), normal = (x[i] - mean[c]) * inverse;
            by_x[i] = scale[c] * inverse * (grad[i] - (by_offset[c] + normal * by_scale[c]) * row_share);
        }
    }
};
