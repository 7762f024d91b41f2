// What every kernel shares. No system header is included, since NVRTC finds none.
//
// A kernel is a struct: first its arguments, one to a line, then a blank line, then `run`. The
// launcher reads those lines, so they are the only statement of a kernel's signature. It takes a
// pointer to const as read and any other as written, to find the launches that can be merged.

#define DEVICE __device__ __forceinline__

constexpr int THREADS = 256;

using int64 = long long;
using uint64 = unsigned long long;

// A block's number among those that work on one set of arguments.
struct Place {
    int item;
    int block;
    int n_blocks;
};

// The bound leaves registers for two blocks on a multiprocessor.
#define ENTRY extern "C" __global__ void __launch_bounds__(THREADS, 2)

// `name` does one job, and `name_many` a table of them. Neither does anything once `guard` is set.
#define KERNEL(name, ...)                                                                          \
    ENTRY name(const __VA_ARGS__ job, const int* guard) {                                          \
        if (guard && *guard) return;                                                               \
        job.run(Place{0, (int)blockIdx.x, (int)gridDim.x});                                        \
    }                                                                                              \
    ENTRY name##_many(const __VA_ARGS__* __restrict__ jobs, const Place* places, const int* guard) { \
        if (guard && *guard) return;                                                               \
        const Place at = places[blockIdx.x];                                                       \
        jobs[at.item].run(at);                                                                     \
    }

#define FOR_FLOATS(Job) KERNEL(Job##_float32, Job<float>) KERNEL(Job##_float64, Job<double>)
#define FOR_INTEGERS(Job)                                         \
    KERNEL(Job##_int32, Job<int>) KERNEL(Job##_int64, Job<int64>) \
    KERNEL(Job##_uint8, Job<unsigned char>)
// For kernels that only move elements.
#define FOR_SIZES(Job)                                                                 \
    KERNEL(Job##_uint8, Job<unsigned char>) KERNEL(Job##_uint16, Job<unsigned short>) \
    KERNEL(Job##_uint32, Job<unsigned>) KERNEL(Job##_uint64, Job<uint64>)

// The launcher keeps arrays below 2^30 elements, so an int holds every index.
#define EACH(i, size, at) \
    for (int i = at.block * THREADS + threadIdx.x; i < (size); i += at.n_blocks * THREADS)
// The same among the threads of one block.
#define EACH_OF(i, size) for (int i = threadIdx.x; i < (size); i += THREADS)

DEVICE double infinity() { return __longlong_as_double(0x7ff0000000000000LL); }

// Unlike fmax and fmin, these keep a NaN.
template <typename T> DEVICE T greater(T a, T b) { return a > b || a != a ? a : b; }
template <typename T> DEVICE T lesser(T a, T b) { return a < b || a != a ? a : b; }

// Returns how many of `size` ascending items are less than `bound`.
template <typename T> DEVICE int n_below(const T* items, int size, T bound) {
    int low = 0;
    while (low < size) {
        const int middle = low + (size - low) / 2;
        if (items[middle] < bound) low = middle + 1;
        else size = middle;
    }
    return low;
}

// Divides by multiplying, as Granlund and Montgomery do: a GPU has no integer division.
struct Divisor {
    int value;
    unsigned multiplier;
    int shift;

    DEVICE int quotient(int n) const { return (__umulhi(n, multiplier) + n) >> shift; }
    DEVICE int remainder(int n) const { return n - quotient(n) * value; }
    // Removes the last digit of `n` in this base, and returns it.
    DEVICE int peel(int& n) const {
        const int rest = quotient(n), digit = n - rest * value;
        n = rest;
        return digit;
    }
};

template <typename T> struct Epilogue {
    const T* bias;
    const T* addend;
    const T* gate;
    T low;
    T high;

    DEVICE T operator()(T y, int index, int channel) const {
        if (bias) y += bias[channel];
        if (addend) y += addend[index];
        y = y < low ? low : y > high ? high : y;
        return !gate || gate[index] > 0 ? y : 0;
    }
};

// A window's walk along one axis of an image.
struct Slide {
    int size;
    int taps;
    int stride;
    int dilation;
    int pad;
    int steps;

    DEVICE int pixel(int step, int tap) const { return step * stride + tap * dilation - pad; }
    DEVICE bool holds(int pixel) const { return (unsigned)pixel < (unsigned)size; }
};

// Merges the values of a team of `depth` threads, `stride` apart, in a fixed order, and gives each
// of them the result. All the threads of a block must call it.
template <typename Value, typename Merge>
DEVICE Value across(Value value, int lane, int depth, int stride, Merge merge) {
    __shared__ Value values[THREADS];
    if (depth == 1) return value;
    const int self = threadIdx.x;
    values[self] = value;
    __syncthreads();
    for (int n = depth; n > 1; n = (n + 1) / 2) {
        const int half = (n + 1) / 2;
        if (lane + half < n) values[self] = merge(values[self], values[self + half * stride]);
        __syncthreads();
    }
    value = values[self - lane * stride];
    __syncthreads();
    return value;
}
