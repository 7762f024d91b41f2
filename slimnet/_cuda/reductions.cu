// Sums, extremes and norms.

#include "common.cuh"
#include "fold.cuh"
#include "strided.cuh"

enum class Reduction { Sum, Mean, Max, Min };

// Returns the index of an output's term in [outer, n_terms, inner].
DEVICE int term_of(int outer, int index, int n_terms, const Divisor& inner) {
    const int within = inner.peel(outer);
    return (outer * n_terms + index) * inner.value + within;
}

// Reduces that middle axis. The epilogue serves a product whose terms were split into parts.
template <typename T> struct Reduce {
    T* out;
    const T* x;
    Reduction kind;
    Divisor inner;
    Divisor channels;
    Fold fold;
    Epilogue<T> epilogue;

    DEVICE Totals<1> term(int output, int index) const { return {{x[term_of(output, index, fold.n_terms, inner)]}}; }
    DEVICE void finish(int output, Totals<1> total) const {
        const double y = kind == Reduction::Mean ? total.of[0] / fold.n_terms : total.of[0];
        out[output] = epilogue((T)y, epilogue.load(output, channels.remainder(output)));
    }
    DEVICE void run(Place at) const {
        const bool is_max = kind == Reduction::Max, is_min = kind == Reduction::Min;
        const Totals<1> nothing = {{is_max ? -infinity() : is_min ? infinity() : 0}};
        fold.run(*this, at, nothing, [=](Totals<1> first, Totals<1> second) {
            const double a = first.of[0], b = second.of[0];
            return Totals<1>{{is_max ? greater(a, b) : is_min ? lesser(a, b) : a + b}};
        });
    }
};

// The same but for the mean. A sum wraps as NumPy's does.
template <typename T> struct IntegerReduce {
    T* out;
    const T* x;
    Reduction kind;
    Divisor inner;
    Fold fold;

    using Total = Totals<1, int64>;
    DEVICE Total term(int output, int index) const { return {{x[term_of(output, index, fold.n_terms, inner)]}}; }
    DEVICE void finish(int output, Total total) const { out[output] = (T)total.of[0]; }
    DEVICE void run(Place at) const {
        constexpr int64 MOST = ~0ULL >> 1;
        const bool is_max = kind == Reduction::Max, is_min = kind == Reduction::Min;
        fold.run(*this, at, Total{{is_max ? -MOST - 1 : is_min ? MOST : 0}}, [=](Total first, Total second) {
            const int64 a = first.of[0], b = second.of[0];
            return Total{{is_max ? greater(a, b) : is_min ? lesser(a, b) : (int64)((uint64)a + (uint64)b)}};
        });
    }
};

// The place of the first NaN or else of the first greatest term, or with the `sign` -1, least.
template <typename T> struct FindExtreme {
    int* narrow_out;
    int64* wide_out;
    const T* x;
    int sign;
    Divisor inner;
    Fold fold;

    DEVICE Totals<2> term(int output, int index) const {
        return {{(double)sign * x[term_of(output, index, fold.n_terms, inner)], (double)index}};
    }
    DEVICE void finish(int output, Totals<2> best) const {
        if (narrow_out) narrow_out[output] = (int)best.of[1];
        else wide_out[output] = (int64)best.of[1];
    }
    DEVICE void run(Place at) const {
        fold.run(*this, at, Totals<2>{{-infinity(), infinity()}}, [](Totals<2> first, Totals<2> second) {
            const double a = first.of[0], b = second.of[0];
            const bool is_tie = a == b || (a != a && b != b);
            return (is_tie ? first.of[1] < second.of[1] : a > b || a != a) ? first : second;
        });
    }
};

template <typename T> struct WeightedSum {
    T* out;
    const T* x;
    const T* weights;
    Walk walk;
    Fold fold;

    DEVICE Totals<1> term(int, int index) const {
        const Offsets offsets = walk(index);
        return {{(double)x[offsets.of[0]] * weights[offsets.of[1]]}};
    }
    DEVICE void finish(int, Totals<1> total) const { *out = (T)total.of[0]; }
    DEVICE void run(Place at) const { fold.run(*this, at, Totals<1>{}, Summed{}); }
};

// Running sums along the lines that `walk` finds. `depth` threads share a line, a stretch to each.
template <typename T> struct Cumsum {
    T* out;
    const T* x;
    Walk walk;
    int length;
    int out_stride;
    int x_stride;
    int exclusive;
    int depth;

    DEVICE void run(Place at) const {
        __shared__ double stretches[THREADS];
        const int self = threadIdx.x, width = THREADS / depth, lane = self / width;
        const int line = at.block * width + self % width, span = (length + depth - 1) / depth;
        const int first = lane * span, end = line < walk.size ? min(first + span, length) : 0;
        const Offsets offsets = walk(min(line, walk.size - 1));
        double sum = 0;
        for (int i = first; i < end; i++) sum += x[offsets.of[1] + i * x_stride];
        stretches[self] = sum;
        __syncthreads();
        sum = 0;
        for (int earlier = self % width; earlier < self; earlier += width) sum += stretches[earlier];
        for (int i = first; i < end; i++) {
            const double next = sum + x[offsets.of[1] + i * x_stride];
            out[offsets.of[0] + i * out_stride] = (T)(exclusive ? sum : next);
            sum = next;
        }
    }
};

// Unlike hypot, it keeps a NaN beside an infinity.
DEVICE double joint_norm(double a, double b) { return a != a || b != b ? a + b : hypot(a, b); }

// Each block writes the Euclidean norm of its share of `x` to one of the two outputs. No square
// overflows or underflows.
template <typename T> struct Norm {
    double* wide;
    float* narrow;
    const T* x;
    int size;

    DEVICE void run(Place at) const {
        double norm = 0;
        if constexpr (sizeof(T) < sizeof(double)) {
            in_batches(size, at, [&](int i) { return x[i]; }, [&](int, double term) { norm += term * term; });
            norm = sqrt(across(norm, THREADS, Plus{}));
        } else {
            EACH(i, size, at) norm = joint_norm(norm, x[i]);
            norm = across(norm, THREADS, [](double a, double b) { return joint_norm(a, b); });
        }
        if (threadIdx.x > 0) return;
        if (wide) wide[at.block] = norm;
        else narrow[at.block] = (float)norm;
    }
};
