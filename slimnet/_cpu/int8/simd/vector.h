/* The vector types and their few operations. Nothing else here knows the instruction set. */

enum { LANES = VECTOR_BYTES / 4 };

typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t naturals __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
/* As many as two vectors of ints have. */
typedef int8_t bytes __attribute__((vector_size(VECTOR_BYTES / 2)));

#define INLINE static inline __attribute__((always_inline))
#if defined(__SANITIZE_ADDRESS__)
#define UNROLLED for
#else
#define UNROLLED _Pragma("GCC unroll 16") for
#endif
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define EACH_LANE(lane) UNROLLED(int lane = 0; lane < LANES; lane++)

#if defined(X86_TARGET) && VECTOR_BYTES == 64
#define X86(name) _mm512_##name
typedef __m512i native;
#elif defined(X86_TARGET)
#define X86(name) _mm256_##name
typedef __m256i native;
#elif defined(NEON)
#include <arm_neon.h>
#elif defined(__x86_64__) && VECTOR_BYTES == 16
#include <emmintrin.h>
#define X86(name) _mm_##name
typedef __m128i native;
#endif

INLINE ints splat(int32_t x) { return x + (ints){0}; }
INLINE ints choose(ints mask, ints a, ints b) { return (a & mask) | (b & ~mask); }

INLINE ints load(const char *p) {
    ints x;
    memcpy(&x, p, sizeof x);
    return x;
}

INLINE ints splat_word(const char *p) {
    int32_t word;
    memcpy(&word, p, 4);
    return splat(word);
}

/* Adds the products of each word's two int16. Sums wrap around, as a device's do. */
INLINE ints dot2(ints sum, ints a, ints b) {
#if defined(X86_TARGET) && GROUP == 4
    return (ints)X86(dpwssd_epi32)((native)sum, (native)a, (native)b);
#elif defined(X86_TARGET)
    /* Left to itself, GCC adds into the product's register and moves the sum back. */
    __asm__("vpaddd %1, %0, %0" : "+x"(sum) : "x"(X86(madd_epi16)((native)a, (native)b)));
    return sum;
#elif defined(X86)
    return (ints)X86(add_epi32)((native)sum, X86(madd_epi16)((native)a, (native)b));
#elif defined(NEON)
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    return vaddq_s32(sum, vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
#else
    shorts x = (shorts)a, y = (shorts)b;
    EACH_LANE(i) sum[i] += (uint32_t)(x[2 * i] * y[2 * i] + x[2 * i + 1] * y[2 * i + 1]);
    return sum;
#endif
}

/* The same for words of GROUP inputs and weights. */
INLINE ints dot(ints sum, ints a, ints b) {
#if GROUP == 2
    return dot2(sum, a, b);
#elif defined(X86_TARGET)
    return (ints)X86(dpbusd_epi32)((native)sum, (native)a, (native)b);
#elif defined(__ARM_FEATURE_DOTPROD)
    return vdotq_s32(sum, (int8x16_t)a, (int8x16_t)b);
#elif defined(__clang__)
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
#else
    __asm__(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
#endif
}

/* Pairs the int16 of two vectors. The words come in an order that `in_order` undoes. */
INLINE void zip(ints a, ints b, ints pairs[2]) {
#if defined(X86)
    pairs[0] = (ints)X86(unpacklo_epi16)((native)a, (native)b);
    pairs[1] = (ints)X86(unpackhi_epi16)((native)a, (native)b);
#elif defined(NEON)
    pairs[0] = (ints)vzip1q_s16((int16x8_t)a, (int16x8_t)b);
    pairs[1] = (ints)vzip2q_s16((int16x8_t)a, (int16x8_t)b);
#else
    int16_t all[4 * LANES];
    for (int i = 0; i < 2 * LANES; i++) all[2 * i] = ((shorts)a)[i], all[2 * i + 1] = ((shorts)b)[i];
    memcpy(pairs, all, sizeof all);
#endif
}

INLINE void in_order(ints x[2]) {
#if defined(X86_TARGET)
    native a = (native)x[0], b = (native)x[1];
#if VECTOR_BYTES == 64
    x[0] = (ints)_mm512_permutex2var_epi64(a, _mm512_set_epi64(11, 10, 3, 2, 9, 8, 1, 0), b);
    x[1] = (ints)_mm512_permutex2var_epi64(a, _mm512_set_epi64(15, 14, 7, 6, 13, 12, 5, 4), b);
#else
    x[0] = (ints)_mm256_permute2x128_si256(a, b, 0x20);
    x[1] = (ints)_mm256_permute2x128_si256(a, b, 0x31);
#endif
#else
    (void)x;
#endif
}

INLINE shorts as_shorts(bytes x) {
#if defined(X86_TARGET) && VECTOR_BYTES == 64
    return (shorts)_mm512_cvtepi8_epi16((__m256i)x);
#elif defined(X86_TARGET)
    return (shorts)_mm256_cvtepi8_epi16((__m128i)x);
#else
    return __builtin_convertvector(x, shorts);
#endif
}

/* Reads LANES bytes. */
INLINE ints as_ints(const int8_t *p) {
#if defined(X86_TARGET) && VECTOR_BYTES == 64
    return (ints)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)p));
#elif defined(X86_TARGET)
    return (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)p));
#else
    int8_t __attribute__((vector_size(LANES))) x;
    memcpy(&x, p, LANES);
    return __builtin_convertvector(x, ints);
#endif
}

/* A vector of biases and rescalings. */
#if defined(X86_TARGET)
typedef int64_t longs __attribute__((vector_size(VECTOR_BYTES)));

/* Both roundings are added to the 64-bit product, whose upper half is then shifted. */
typedef struct {
    ints bias, multipliers[2], left, right;
    longs roundings[2], borrows[2];
} factor;

INLINE void set_factor(factor *f, int lane, int32_t multiplier, int shift) {
    f->left[lane] = shift < 0 ? 0 : shift + 1;
    f->right[lane] = shift < 0 ? -shift - 1 : 0;
    ((int32_t *)&f->multipliers[lane & 1])[lane & ~1] = multiplier;
    f->roundings[lane & 1][lane / 2] = shift < 0 ? (1 << 30) + (1LL << (30 - shift)) : 1LL << 31;
    f->borrows[lane & 1][lane / 2] = shift < 0 ? 1LL << 31 : 0;
}

INLINE ints rescale(ints x, const factor *f, const int is_simple) {
    if (!is_simple) x = (ints)X86(sllv_epi32)((native)x, (native)f->left);
    longs halves[2] = {(longs)x, (longs)X86(shuffle_epi32)((native)x, 0xF5)};
    UNROLLED(int k = 0; k < 2; k++) {
        longs product = (longs)X86(mul_epi32)((native)halves[k], (native)f->multipliers[k]);
        halves[k] = product + f->roundings[k] - (is_simple ? (longs){0} : halves[k] & f->borrows[k]);
    }
    native upper = (native)X86(shuffle_ps)((floats)halves[0], (floats)halves[1], 0xDD);
    return (ints)X86(srav_epi32)(X86(shuffle_epi32)(upper, 0xD8), (native)f->right);
}
#else
typedef struct {
    ints bias, multipliers, left, right;
} factor;

INLINE void set_factor(factor *f, int lane, int32_t multiplier, int shift) {
    f->multipliers[lane] = multiplier, f->left[lane] = MAX(shift, 0), f->right[lane] = MIN(shift, 0);
}

INLINE ints rescale(ints x, const factor *f, const int is_simple) {
    if (!is_simple) x = (ints)((naturals)x << (naturals)f->left);
#if defined(NEON)
    x = vqrdmulhq_s32(x, f->multipliers);
    /* The shift's ties go up, so negative numbers first take a step down. */
    if (!is_simple) x = vqaddq_s32(x, (x & f->right) >> 31);
    return vrshlq_s32(x, f->right);
#else
    EACH_LANE(i) {
        int64_t product = ((int64_t)x[i] * f->multipliers[i] + (1 << 30)) >> 31;
        int64_t half = (1LL << -f->right[i]) >> 1;
        x[i] = (int32_t)((product + half - (product < 0 && half)) >> -f->right[i]);
    }
    return x;
#endif
}
#endif

/* A clamp, spread over vectors. */
typedef struct {
    shorts zero_point;
    bytes low, high;
} limits;

INLINE limits limits_of(sn_clamp clamp) {
    return (limits){(int16_t)clamp.zero_point + (shorts){0}, (int8_t)clamp.low + (bytes){0},
                    (int8_t)clamp.high + (bytes){0}};
}

/* Adds the zero point to two vectors, and clamps. */
INLINE bytes finish(ints a, ints b, const limits *l) {
#if defined(X86_TARGET) && VECTOR_BYTES == 64
    __m512i x = _mm512_adds_epi16(_mm512_packs_epi32((native)a, (native)b), (native)l->zero_point);
    x = _mm512_permutexvar_epi64(_mm512_set_epi64(7, 5, 3, 1, 6, 4, 2, 0), x);
    __m256i y = _mm256_max_epi8(_mm512_cvtsepi16_epi8(x), (__m256i)l->low);
    return (bytes)_mm256_min_epi8(y, (__m256i)l->high);
#elif defined(X86_TARGET)
    __m256i x = _mm256_adds_epi16(_mm256_packs_epi32((native)a, (native)b), (native)l->zero_point);
    __m128i y = _mm_packs_epi16(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
    y = _mm_max_epi8(_mm_shuffle_epi32(y, 0xD8), (__m128i)l->low);
    return (bytes)_mm_min_epi8(y, (__m128i)l->high);
#elif defined(NEON)
    int8x8_t y = vqmovn_s16(vqaddq_s16(vqmovn_high_s32(vqmovn_s32(a), b), l->zero_point));
    return vmin_s8(vmax_s8(y, l->low), l->high);
#else
    bytes y = {0};
    for (int i = 0; i < 2 * LANES; i++) {
        int64_t x = (int64_t)(i < LANES ? a[i] : b[i - LANES]) + l->zero_point[0];
        y[i] = (int8_t)MIN(MAX(x, l->low[0]), l->high[0]);
    }
    return y;
#endif
}

/* Copies fewer than 64 bytes, in pieces of fixed sizes. */
INLINE void copy_few(void *to, const void *from, ptrdiff_t n) {
    UNROLLED(int size = 32; size; size /= 2) {
        if (size <= 2 * LANES && n & size) {
            memcpy(to, from, size);
            to = (char *)to + size, from = (const char *)from + size;
        }
    }
}

INLINE void store_some(char *p, bytes x, ptrdiff_t n) {
    if (n >= 2 * LANES) {
        memcpy(p, &x, 2 * LANES);
    } else if (n == LANES) {
        memcpy(p, &x, LANES);
    } else {
        const bytes held = x;
        copy_few(p, &held, n);
    }
}
