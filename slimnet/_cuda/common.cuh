// What every kernel shares. No system header is included, since NVRTC finds none.
//
// A kernel is a struct template: its arguments, then `run`. sources.py defines THREADS, the size of
// a block, ahead of a file. After it, it makes an instance, `Job`, and asserts that declarations.py
// has its fields right. The launcher takes a pointer to const as read and any other as written, to
// find the launches that can be merged.

#define DEVICE __device__ __forceinline__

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
#define ENTRY_POINTS(name)                                                                   \
    ENTRY name(const Job job, const int* guard) {                                            \
        if (guard && *guard) return;                                                         \
        job.run(Place{0, (int)blockIdx.x, (int)gridDim.x});                                  \
    }                                                                                        \
    ENTRY name##_many(const Job* __restrict__ jobs, const Place* places, const int* guard) { \
        if (guard && *guard) return;                                                         \
        const Place at = places[blockIdx.x];                                                 \
        jobs[at.item].run(at);                                                               \
    }

#ifdef __CUDACC_RTC__
#define OFFSET_OF(Struct, field) __INTADDR__(&((Struct*)0)->field)
#else
#define OFFSET_OF(Struct, field) __builtin_offsetof(Struct, field)
#endif

template <typename A, typename B> constexpr bool IS_SAME = false;
template <typename A> constexpr bool IS_SAME<A, A> = true;

#define DECLARED(condition, what) static_assert(condition, what " is not as declarations.py has it");
#define DECLARED_MEMBER(member, number) DECLARED((int)member == number, #member)
#define DECLARED_FIELD(Struct, field, Type, offset) \
    DECLARED((IS_SAME<decltype(Struct::field), Type> && OFFSET_OF(Struct, field) == offset), #Struct "::" #field)
// The binding needs a name for every field, even for one that would hide in the padding.
#define DECLARED_STRUCT(Struct, n_bytes, ...)     \
    DECLARED(sizeof(Struct) == n_bytes, #Struct) \
    DEVICE void has_no_other_field(const Struct& whole_) { [[maybe_unused]] auto& [__VA_ARGS__] = whole_; }

// As many bytes as the launch asks for.
extern __shared__ double dynamic_shared[];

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
