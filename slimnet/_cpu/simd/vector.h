/* The vector type and its few operations. Nothing else in this folder knows the instruction set. */

#if REAL_BYTES == 4
typedef float real;
typedef int32_t whole;
#define FOR_REAL(single, twice) single
#else
typedef double real;
typedef int64_t whole;
#define FOR_REAL(single, twice) twice
#endif

enum { LANES = VECTOR_BYTES / REAL_BYTES };

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef whole bits __attribute__((vector_size(VECTOR_BYTES)));
typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef real unaligned __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
typedef double unaligned_doubles __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))
#if defined(__SANITIZE_ADDRESS__)
#define UNROLLED for /* Unrolled and instrumented, the tiles take many minutes to compile. */
#else
#define UNROLLED _Pragma("GCC unroll 16") for
#endif
#define UP_TO(k, count) UNROLLED(int k = 0; k < (count); k++)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#if defined(X86_TARGET) && VECTOR_BYTES == 64
#define X86(name) FOR_REAL(_mm512_##name##_ps, _mm512_##name##_pd)
#elif defined(X86_TARGET)
#define X86(name) FOR_REAL(_mm256_##name##_ps, _mm256_##name##_pd)
#elif defined(__x86_64__)
#include <emmintrin.h>
#define X86(name) FOR_REAL(_mm_##name##_ps, _mm_##name##_pd)
#endif
#if defined(X86_TARGET) && REGISTERS == 32
#define HAS_MASKS
#endif

/* Special cases gain a tenth or so and take as long to compile as all the rest, so only the tables
 * that most people run have them. */
#if REAL_BYTES == 4 && (defined(X86_TARGET) || defined(__aarch64__))
#define IS_TUNED 1
#else
#define IS_TUNED 0
#endif

/* Has the compiler make a value here, and not load it again for each of its uses. */
#if defined(X86)
#define IN_REGISTER(x) __asm__ volatile("" : "+v"(x))
#else
#define IN_REGISTER(x)
#endif

/* Has the compiler read a variable's fields when they are needed, and keep no registers for them. */
#define IN_MEMORY(x) __asm__("" : : "r"(&(x)) : "memory")
/* Moves a pointer where the compiler cannot see it, or that would keep a register for each offset. */
#define ADVANCE(pointer, step) __asm__("" : "=r"(pointer) : "0"(pointer + (step)))

/* Subtracting zero keeps a negative zero, which adding it would not. */
INLINE vec splat(real x) { return x - (vec){0}; }
INLINE vec load(const real *p) { return *(const unaligned *)p; }
INLINE void store(real *p, vec x) { *(unaligned *)p = x; }
INLINE vec choose(bits mask, vec a, vec b) {
#if defined(X86) && !defined(X86_TARGET)
    /* Hides where the mask came from: GCC 12 crashes on some selections of doubles for SSE2. */
    __asm__("" : "+x"(mask));
#endif
    return (vec)((mask & (bits)a) | (~mask & (bits)b));
}
INLINE vec magnitude(vec x) { return (vec)((bits)x & ~(bits)splat(-0.0f)); }

INLINE bits first_lanes(ptrdiff_t n) {
    bits index;
    UNROLLED(int lane = 0; lane < LANES; lane++) index[lane] = lane;
    return index < (whole)n;
}

/* The first n lanes, for n from 1 to LANES. A load sets the others to zero. */
#if defined(HAS_MASKS)
INLINE vec load_part(const real *p, ptrdiff_t n) { return X86(maskz_loadu)((1u << n) - 1, p); }
INLINE void store_part(real *p, vec x, ptrdiff_t n) { X86(mask_storeu)(p, (1u << n) - 1, x); }
#else
/* In halves, quarters and so on: AVX2's masked store is very slow on AMD's processors. */
static __attribute__((noinline)) void store_pieces(real *p, vec x, ptrdiff_t n) {
    const real *lanes = (const real *)&x;
    UNROLLED(int piece = LANES / 2; piece; piece /= 2) {
        if (n & piece) memcpy(p, lanes, piece * sizeof(real)), p += piece, lanes += piece;
    }
}
INLINE void store_part(real *p, vec x, ptrdiff_t n) { n == LANES ? store(p, x) : store_pieces(p, x, n); }
#if defined(X86_TARGET)
INLINE vec load_part(const real *p, ptrdiff_t n) { return X86(maskload)(p, (__m256i)first_lanes(n)); }
#else
static __attribute__((noinline)) vec load_pieces(const real *p, ptrdiff_t n) {
    vec x = {0};
    UNROLLED(int lane = 0; lane < LANES - 1; lane++) if (lane < n) x[lane] = p[lane];
    return x;
}
INLINE vec load_part(const real *p, ptrdiff_t n) { return n == LANES ? load(p) : load_pieces(p, n); }
#endif
#endif

/* The same, where n is often the constant LANES. */
INLINE vec load_some(const real *p, ptrdiff_t n) {
    return __builtin_constant_p(n) && n == LANES ? load(p) : load_part(p, n);
}
INLINE void store_some(real *p, vec x, ptrdiff_t n) {
    __builtin_constant_p(n) && n == LANES ? store(p, x) : store_part(p, x, n);
}

/* Runs `body`, in which STORE_LANES stores the first `n` lanes. The way is chosen once for all. */
#define STORE_LANES(p, x) store_by(p, x, stored_lanes, PIECE)
#define IN_PIECES(piece, n, ...) { enum { PIECE = piece }; const ptrdiff_t stored_lanes = n; __VA_ARGS__; }
#if defined(HAS_MASKS)
#define STORING(n, ...) IN_PIECES(0, n, __VA_ARGS__)
INLINE void store_by(real *p, vec x, ptrdiff_t n, const int PIECE) { store_part(p, x, n); }
#elif defined(X86_TARGET) && REAL_BYTES == 4
#define STORING(n, ...)                                 \
    if (n == LANES) IN_PIECES(LANES, n, __VA_ARGS__)    \
    else if (n >= 4) IN_PIECES(4, n, __VA_ARGS__)       \
    else if (n >= 2) IN_PIECES(2, n, __VA_ARGS__)       \
    else IN_PIECES(1, n, __VA_ARGS__)
/* The first PIECE lanes and the last, which may overlap. */
INLINE void store_by(real *p, vec x, ptrdiff_t n, const int PIECE) {
    if (PIECE == LANES) return store(p, x);
    const __m128 head = _mm256_castps256_ps128(x);
    const __m128 tail = _mm256_castps256_ps128(_mm256_permutevar8x32_ps(x, (__m256i)((bits){0, 1, 2, 3} + (whole)(n - PIECE))));
    if (PIECE == 4) _mm_storeu_ps(p, head), _mm_storeu_ps(p + n - 4, tail);
    else if (PIECE == 2) _mm_storel_epi64((__m128i *)p, (__m128i)head), _mm_storel_epi64((__m128i *)(p + n - 2), (__m128i)tail);
    else _mm_store_ss(p, head);
}
#else
#define STORING(n, ...) if (n == LANES) IN_PIECES(LANES, n, __VA_ARGS__) else IN_PIECES(0, n, __VA_ARGS__)
INLINE void store_by(real *p, vec x, ptrdiff_t n, const int PIECE) { PIECE ? store(p, x) : store_pieces(p, x, n); }
#endif

/* Runs `body` with the offset `i` and the count `n` of each vector in `size` elements. */
#define EACH_VECTOR(size, i, n, ...)                         \
    do {                                                     \
        ptrdiff_t i = 0;                                     \
        for (; i + LANES <= (size); i += LANES) {            \
            const ptrdiff_t n = LANES;                       \
            __VA_ARGS__;                                     \
        }                                                    \
        if (i < (size)) {                                    \
            const ptrdiff_t n = (size) - i;                  \
            __VA_ARGS__;                                     \
        }                                                    \
    } while (0)

/* A NaN in `x` comes through. One in `bound` does not. */
#if defined(X86)
INLINE vec at_least(vec x, vec bound) { return X86(max)(bound, x); }
INLINE vec at_most(vec x, vec bound) { return X86(min)(bound, x); }
INLINE vec root(vec x) { return X86(sqrt)(x); }
#else
INLINE vec at_least(vec x, vec bound) { return choose(bound > x, bound, x); }
INLINE vec at_most(vec x, vec bound) { return choose(bound < x, bound, x); }
INLINE vec root(vec x) {
    UNROLLED(int lane = 0; lane < LANES; lane++) x[lane] = FOR_REAL(sqrtf, sqrt)(x[lane]);
    return x;
}
#endif

INLINE int any_lane(bits mask) {
#if VECTOR_BYTES == 64
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
#elif defined(X86)
    return X86(movemask)((vec)mask);
#else
    whole found = 0;
    UNROLLED(int lane = 0; lane < LANES; lane++) found |= mask[lane];
    return found != 0;
#endif
}

/* A NaN in either comes through. */
INLINE vec greater(vec a, vec b) { return choose(b != b, b, at_least(a, b)); }
INLINE vec lesser(vec a, vec b) { return choose(b != b, b, at_most(a, b)); }
INLINE vec where_positive(vec gate, vec x) { return choose(gate > 0, x, splat(0)); }

#if VECTOR_BYTES == 64
INLINE real lane_sum(vec x) { return X86(reduce_add)(x); }
INLINE real lane_max(vec x) { return X86(reduce_max)(x); }
#else
INLINE real lane_sum(vec x) {
#if defined(X86_TARGET) && REAL_BYTES == 4
    __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
#else
    real total = 0;
    UNROLLED(int lane = 0; lane < LANES / 2; lane++) total += x[lane] + x[lane + LANES / 2];
    return total;
#endif
}
INLINE real lane_max(vec x) {
    real most = x[0];
    UNROLLED(int lane = 1; lane < LANES; lane++) most = MAX(most, x[lane]);
    return most;
}
#endif

/* A vector is one or two PIECES when its lanes are widened to double precision. */
enum { PIECES = 8 / REAL_BYTES };
INLINE doubles widened(vec x, int piece) {
#if REAL_BYTES == 8
    return x;
#elif VECTOR_BYTES == 64
    return _mm512_cvtps_pd(piece ? _mm512_extractf32x8_ps(x, 1) : _mm512_castps512_ps256(x));
#elif defined(X86_TARGET)
    return _mm256_cvtps_pd(piece ? _mm256_extractf128_ps(x, 1) : _mm256_castps256_ps128(x));
#else
    return (doubles){x[2 * piece], x[2 * piece + 1]};
#endif
}
INLINE void add_widened(double *totals, vec x) {
    UNROLLED(int piece = 0; piece < PIECES; piece++) ((unaligned_doubles *)totals)[piece] += widened(x, piece);
}
