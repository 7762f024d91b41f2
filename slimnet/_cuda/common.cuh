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

// The compiler leaves registers for so many blocks on a multiprocessor.
#ifndef BLOCKS_AT_ONCE
#define BLOCKS_AT_ONCE 2
#endif
#define ENTRY extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)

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
extern __shared__ __align__(16) double dynamic_shared[];

// The launcher keeps arrays below 2^30 elements, so an int holds every index.
#define EACH(i, size, at) \
    for (int i = at.block * THREADS + threadIdx.x; i < (size); i += at.n_blocks * THREADS)
// The same among the threads of one block.
#define EACH_OF(i, size) for (int i = threadIdx.x; i < (size); i += THREADS)

// Calls `use(i, load(i))` for every `step`-th index. The compiler moves no load ahead of a store, so
// a plain loop would wait for memory at each index. `load` should not compute with what it reads.
template <int N = 4, typename Load, typename Use>
DEVICE void in_batches(int first, int end, int step, Load load, Use use) {
    for (; first < end; first += N * step) {
        decltype(load(0)) loaded[N] = {};
#pragma unroll
        for (int n = 0; n < N; n++) if (first + n * step < end) loaded[n] = load(first + n * step);
#pragma unroll
        for (int n = 0; n < N; n++) if (first + n * step < end) use(first + n * step, loaded[n]);
    }
}

// The same over the indices of EACH.
template <typename Load, typename Use> DEVICE void in_batches(int size, Place at, Load load, Use use) {
    in_batches(at.block * THREADS + threadIdx.x, size, at.n_blocks * THREADS, load, use);
}

// Aligned, so that it moves in one or two instructions.
template <typename T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Run {
    T of[N];
};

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

    struct Operands {
        T bias, addend, gate;
    };

    // Adding -0 changes nothing, not even the sign of a zero.
    DEVICE Operands load(int index, int channel) const {
        return {bias ? bias[channel] : (T)-0.0, addend ? addend[index] : (T)-0.0, gate ? gate[index] : 1};
    }
    DEVICE T operator()(T y, Operands with) const {
        y = y + with.bias + with.addend;
        y = y < low ? low : y;
        y = y > high ? high : y;
        return with.gate > 0 ? y : 0;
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

constexpr int WARP = 32;

// Returns the value of the warp's thread whose number differs by the bits of `mask`.
template <typename Value> DEVICE Value of_partner(Value value, int mask) {
    int words[sizeof(Value) / sizeof(int)];
    memcpy(words, &value, sizeof(Value));
#pragma unroll
    for (int& word : words) word = __shfl_xor_sync(~0u, word, mask);
    memcpy(&value, words, sizeof(Value));
    return value;
}

// Merges the values of each team of `depth` neighbouring threads, a power of two, in a fixed order,
// and gives each of them the result. All the threads of a block must call it, but it is no barrier.
template <typename Value, typename Merge> DEVICE Value across(Value value, int depth, Merge merge) {
    for (int mask = 1; mask < min(depth, WARP); mask *= 2) value = merge(value, of_partner(value, mask));
    if (depth <= WARP) return value;
    __shared__ Value by_warp[THREADS / WARP];
    const int n_warps = depth / WARP, warp = threadIdx.x / WARP;
    __syncthreads();
    if (threadIdx.x % WARP == 0) by_warp[warp] = value;
    __syncthreads();
    value = by_warp[(warp & -n_warps) + (threadIdx.x & (n_warps - 1))];
    for (int mask = 1; mask < n_warps; mask *= 2) value = merge(value, of_partner(value, mask));
    return value;
}

struct Plus {
    template <typename T> DEVICE T operator()(T a, T b) const { return a + b; }
};

struct Greater {
    template <typename T> DEVICE T operator()(T a, T b) const { return greater(a, b); }
};
