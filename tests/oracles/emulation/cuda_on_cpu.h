// Lets g++ compile a .cu file, and runs its kernels on the CPU.
//
// Blocks run one after another. Each thread is a fiber that runs until it meets a barrier. The order
// of threads and of blocks turns round with each launch, so a result that depends on it shows. This
// cannot show speed, or a race between blocks.

// No header of the standard library's, which would take longer to compile than a kernel does.
#include <ucontext.h>

#define ONE(n)                                              \
    inline float n(float x) { return __builtin_##n##f(x); } \
    inline double n(double x) { return __builtin_##n(x); }
#define TWO(n)                                                          \
    inline float n(float x, float y) { return __builtin_##n##f(x, y); } \
    inline double n(double x, double y) { return __builtin_##n(x, y); }
ONE(fabs) ONE(sqrt) ONE(exp) ONE(expm1) ONE(log) ONE(log1p) ONE(floor) ONE(ceil) ONE(rint) ONE(erf)
ONE(erfc) ONE(sin) ONE(cos) ONE(tan) ONE(asin) ONE(acos) ONE(atan) ONE(sinh) ONE(cosh) ONE(tanh)
ONE(asinh) ONE(acosh) ONE(atanh) TWO(atan2) TWO(pow) TWO(hypot) TWO(fmod) TWO(copysign)
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __align__(n) __attribute__((aligned(n)))
#define memcpy __builtin_memcpy
#define __launch_bounds__(...)
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx, gridDim;
// The 48 KiB that a block can have, and a margin.
__align__(16) double dynamic_shared[6 * 1024 + 32];

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
template <typename T> T __ldcg(const T* at) { return *at; }
inline void __threadfence() {}
inline unsigned atomicInc(unsigned* at, unsigned limit) {
    const unsigned old = *at;
    *at = old >= limit ? 0 : old + 1;
    return old;
}

namespace emulation {

constexpr int MAX_THREADS = 1024, STACK_BYTES = 1 << 16, MARGIN = 256, SHUFFLE = 1 << 20;
// The built-in jumps, since swapcontext makes a system call each time.
using Jump = void* [5];

static Jump scheduler;
static struct { Jump resume; bool exists; int line, n_shuffles, offered[2]; } fibers[MAX_THREADS];
static void (*kernel)(void**);
static void** arguments;

__attribute__((noinline)) static void jump(Jump to) { __builtin_longjmp(to, 1); }

// `line` is that of the barrier at which the thread waits, SHUFFLE, or 0 once it has returned.
__attribute__((noinline)) static void yield(int line) {
    fibers[threadIdx.x].line = line;
    if (!__builtin_setjmp(fibers[threadIdx.x].resume)) jump(scheduler);
}

static void live() {
    for (;;) kernel(arguments), yield(0);
}

__attribute__((noinline)) static void resume(int thread) {
    threadIdx.x = thread;
    if (__builtin_setjmp(scheduler)) return;
    if (fibers[thread].exists) jump(fibers[thread].resume);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {__builtin_malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&context, live, 0);
    fibers[thread].exists = true;
    setcontext(&context);
}

// Takes a warp to its next barrier, so that a shuffle does nothing to bring other warps along.
static void resume_warp(int first, int n_threads, bool backwards) {
    for (int n_shuffling = n_threads; n_shuffling == n_threads;) {
        for (int n = 0; n < n_threads; n++) resume(first + (backwards ? n_threads - 1 - n : n));
        n_shuffling = 0;
        for (int n = 0; n < n_threads; n++) n_shuffling += fibers[first + n].line == SHUFFLE;
    }
}

// Returns 0, or the line of a barrier that only some of a block's threads reach, or -1 if a block
// has written past its shared bytes.
static int launch(void (*body)(void**), void** given, int n_blocks, int n_threads, int shared_bytes) {
    static bool backwards;
    kernel = body, arguments = given, gridDim.x = n_blocks, backwards = !backwards;
    for (int block = 0; block < n_blocks; block++) {
        blockIdx.x = backwards ? n_blocks - 1 - block : block;
        __builtin_memset(dynamic_shared, 0xFF, shared_bytes + MARGIN);
        do {
            for (int n = 0; n < n_threads; n += 32)
                resume_warp(backwards ? (n_threads - 1 - n) / 32 * 32 : n, min(n_threads, 32), backwards);
            for (int n = 1; n < n_threads; n++) {
                if (fibers[n].line == fibers[0].line) continue;
                for (auto& fiber : fibers) fiber.exists = false, fiber.n_shuffles = 0;
                return max(fibers[n].line, fibers[0].line);
            }
        } while (fibers[0].line);
        for (int n = 0; n < MARGIN; n++)
            if (((unsigned char*)dynamic_shared)[shared_bytes + n] != 0xFF) return -1;
    }
    return 0;
}

// As the driver does, takes each argument from the address that it is given.
template <typename A, typename B> void call(void (*f)(A, B), void** at) { f(*(A*)at[0], *(B*)at[1]); }
template <typename A, typename B, typename C> void call(void (*f)(A, B, C), void** at) {
    f(*(A*)at[0], *(B*)at[1], *(C*)at[2]);
}
template <typename... A> constexpr int argument_bytes(void (*)(A...)) { return (sizeof(A) + ...); }

}  // namespace emulation

inline int __shfl_xor_sync(unsigned, int word, int mask) {
    auto& own = emulation::fibers[threadIdx.x];
    const int turn = own.n_shuffles++ % 2;
    own.offered[turn] = word;
    emulation::yield(emulation::SHUFFLE);
    return emulation::fibers[threadIdx.x ^ mask].offered[turn];
}

#define __syncthreads() emulation::yield(__LINE__)

#define EMULATE(name)                                                                             \
    extern "C" int name##_launch(void** arguments, int n_blocks, int n_threads, int shared_bytes) { \
        return emulation::launch([](void** at) { emulation::call(name, at); }, arguments, n_blocks, \
                                 n_threads, shared_bytes);                                          \
    }                                                                                               \
    extern "C" const int name##_argument_bytes = emulation::argument_bytes(name);
