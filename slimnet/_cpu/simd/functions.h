/* Elementary functions, within a few units in the last place over the whole range. */

enum { FRACTION_BITS = FOR_REAL(23, 52), EXPONENT_BIAS = FOR_REAL(127, 1023) };

/* ln 2 in two parts, the first so short that its product with an exponent is exact. */
static const real LN2_HIGH = FOR_REAL(0.693359375f, 0.693147180369123816490);
static const real LN2_LOW = FOR_REAL(-2.12194440e-4f, 1.90821492927058770002e-10);
static const real LOG2_E = (real)1.44269504088896340736;
/* Adding this leaves the nearest integer in the low bits. */
static const real ROUNDER = FOR_REAL(0x1.8p23f, 0x1.8p52);

typedef FOR_REAL(uint32_t, uint64_t) unsigned_bits __attribute__((vector_size(VECTOR_BYTES)));

INLINE vec power_of_two(bits n) { return (vec)(((unsigned_bits)n + EXPONENT_BIAS) << FRACTION_BITS); }

/* The coefficients of (exp(r) - 1 - r) / r^2, for |r| <= ln 2 / 2. */
#if REAL_BYTES == 4
/* A minimax fit, which leaves exp(r) - 1 a relative error of 1.4e-8. */
static const real SERIES[] = {0.00138706644f, 0.00836626347f, 0.0416674353f, 0.166665465f, 0.49999997f};
#else
static const real SERIES[] = {
    1 / 6227020800.0, 1 / 479001600.0, 1 / 39916800.0, 1 / 3628800.0, 1 / 362880.0, 1 / 40320.0,
    1 / 5040.0, 1 / 720.0, 1 / 120.0, 1 / 24.0, 1 / 6.0, 1 / 2.0,
};
#endif
enum { N_TERMS = sizeof SERIES / sizeof(real) };

/* Writes x as n ln 2 + r, and returns exp(r) - 1. */
INLINE vec reduced_expm1(vec x, bits *n) {
    vec shifted = x * LOG2_E + ROUNDER, count = shifted - ROUNDER;
    vec r = x - count * LN2_HIGH - count * LN2_LOW;
    *n = (bits)((unsigned_bits)shifted - (unsigned_bits)splat(ROUNDER));
    vec series = splat(SERIES[0]);
    UNROLLED(int term = 1; term < N_TERMS; term++) series = series * r + SERIES[term];
    return r + r * r * series;
}

/* Up to this magnitude, an exponential and its inverse are normal numbers. */
static const real MODERATE = FOR_REAL(80, 700);

/* One step on each of N vectors. Their chains of steps are too long for a processor to overlap them
 * by itself. */
enum { GROUP = 4 };
#define IN_TURN(array, expression) UNROLLED(int k = 0; k < N; k++) { array[k] = expression; if (N > 1) IN_REGISTER(array[k]); }

/* Runs `body` for each group of N vectors in `size` elements. LOADED and STORE reach its vector `k`. */
#define EACH_GROUP(size, ...)                                                              \
    do {                                                                                   \
        ptrdiff_t first = 0;                                                               \
        GROUPS_OF(GROUP, IS_TUNED && first + GROUP * LANES <= size, LANES, __VA_ARGS__)    \
        GROUPS_OF(2, IS_TUNED && first + 2 * LANES <= size, LANES, __VA_ARGS__)            \
        GROUPS_OF(1, first < size, MIN(LANES, size - first), __VA_ARGS__)                  \
    } while (0)
#define GROUPS_OF(count, condition, lanes, ...) \
    for (; condition; first += count * LANES) { enum { N = count }; const ptrdiff_t n_lanes = lanes; __VA_ARGS__; }
#define LOADED(array) load_some((array) + first + k * LANES, n_lanes)
#define STORE(array, x) store_some((array) + first + k * LANES, x, n_lanes)

/* Turns each MODERATE x into exp(sign * x) + addend, which takes fewer steps. */
INLINE void moderate_exponentials(vec x[], const real sign, const real addend, const int N) {
    vec shifted[GROUP], count[GROUP], series[GROUP];
    IN_TURN(shifted, x[k] * (sign * LOG2_E) + (ROUNDER + EXPONENT_BIAS))
    IN_TURN(count, shifted[k] - (ROUNDER + EXPONENT_BIAS))
    /* From here on, x is sign * r. */
    IN_TURN(x, x[k] - count[k] * (sign * LN2_HIGH))
    IN_TURN(x, x[k] - count[k] * (sign * LN2_LOW))
    UNROLLED(int k = 0; k < N; k++) series[k] = splat(SERIES[0] * (N_TERMS % 2 ? 1 : sign));
    UNROLLED(int term = 1; term < N_TERMS; term++) IN_TURN(series, series[k] * x[k] + SERIES[term] * ((N_TERMS - term) % 2 ? 1 : sign))
    IN_TURN(series, series[k] * x[k] + sign)
    IN_TURN(shifted, (vec)((unsigned_bits)shifted[k] << FRACTION_BITS))
    IN_TURN(x, x[k] * shifted[k])
    IN_TURN(x, series[k] * x[k] + (addend ? shifted[k] + addend : shifted[k]))
}

INLINE vec moderate_exponential(vec x, const real addend) { return moderate_exponentials(&x, 1, addend, 1), x; }

INLINE vec exponential(vec x) {
    bits n;
    vec bounded = at_most(at_least(x, splat(FOR_REAL(-105, -750))), splat(FOR_REAL(89, 710)));
    vec fraction = 1 + reduced_expm1(bounded, &n);
    /* In two steps, so that results can overflow and underflow as they should. */
    return fraction * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
}

INLINE vec expm1_of_negative(vec x) {
    bits n;
    vec fraction = reduced_expm1(at_least(x, splat(-60)), &n), scale = power_of_two(n);
    return fraction * scale + (scale - 1);
}

INLINE vec logarithm(vec x) {
    bits is_tiny = x < (real)FOR_REAL(0x1p-126, 0x1p-1022);
    unsigned_bits normal = (unsigned_bits)choose(is_tiny, x * (real)0x1p60, x);
    /* Takes out the power of two that leaves m between the roots of 1/2 and of 2. */
    bits n = (bits)(normal - (unsigned_bits)splat((real)0.70710678118654752440)) >> FRACTION_BITS;
    vec m = (vec)(normal - ((unsigned_bits)n << FRACTION_BITS));
    vec count = (vec)((n - (is_tiny & 60)) + (bits)splat(ROUNDER)) - ROUNDER;
    /* ln m = 2 atanh(s). */
    vec s = (m - 1) / (m + 1), square = s * s, series = {0};
    UNROLLED(int odd = FOR_REAL(11, 23); odd > 1; odd -= 2) series = series * square + (real)(2.0 / odd);
    vec y = count * LN2_HIGH + (s + s + (s * square * series + count * LN2_LOW));
    vec special = choose(x == 0, splat(-INFINITY), choose(x < 0, splat(NAN), x));
    return choose((x > 0) & (x < (real)INFINITY), y, special);
}

/* factor * sigmoid(x). The tail goes down to the subnormal numbers, but few vectors need that. */
INLINE vec times_sigmoid(vec factor, vec x) {
    const bits is_far = magnitude(x) > MODERATE;
    if (__builtin_expect(!any_lane(is_far), 1)) return factor / moderate_exponential(-x, 1);
    const vec tail = choose(x < 0, exponential(at_most(x, splat(0))), splat(1));
    return choose(is_far, factor * tail, factor / moderate_exponential(choose(is_far, splat(0), -x), 1));
}

INLINE vec sigmoid(vec x) { return times_sigmoid(splat(1), x); }

INLINE void hyperbolic_tangents(vec x[], const int N) {
    vec t[GROUP];
    IN_TURN(t, at_most(magnitude(x[k] + x[k]), splat(60)))
    moderate_exponentials(t, -1, -1, N);
    UP_TO(k, N) x[k] = (vec)((bits)magnitude(t[k] / (t[k] + 2)) | ((bits)x[k] & (bits)splat(-0.0f)));
}

INLINE vec hyperbolic_tangent(vec x) { return hyperbolic_tangents(&x, 1), x; }

INLINE vec softplus(vec x) {
    /* The last term restores what rounding 1 + small has lost. */
    vec small = exponential(-magnitude(x)), sum = 1 + small;
    return at_least(x, splat(0)) + (logarithm(sum) + (small - (sum - 1)) / sum);
}

INLINE vec logarithm_of_one_plus(vec x) {
    vec sum = 1 + x, y = logarithm(sum);
    bits is_regular = (sum > 0) & (sum < (real)INFINITY);
    return choose(sum == 1, x, choose(is_regular, y + (x - (sum - 1)) / sum, y));
}

INLINE vec exponential_minus_one(vec x) {
    bits n;
    vec fraction = reduced_expm1(at_most(at_least(x, splat(-60)), splat(FOR_REAL(89, 710))), &n);
    /* Half the power of two, since the whole can overflow where the result does not. */
    vec half = power_of_two(n - 1);
    return choose(magnitude(x) < (real)0x1p-60, x, 2 * (fraction * half + (half - (real)0.5)));
}

static __attribute__((noinline)) vec by_library(real (*function)(real), vec x) {
    for (int lane = 0; lane < LANES; lane++) x[lane] = function(x[lane]);
    return x;
}

enum { SINE, COSINE, TANGENT };

/* pi / 2 in parts, all but the last so short that their products with a count of quarter turns
 * are exact up to MOST_REDUCED. */
static const real HALF_PI[] = {
    FOR_REAL(0x1.922p+0f, 0x1.921fb544p+0), FOR_REAL(-0x1.2afp-18f, 0x1.0b4611a6p-34),
    FOR_REAL(0x1.0b48p-34f, 0x1.3198a2ep-69), FOR_REAL(-0x1.ee59dap-50f, 0x1.b839a252049c1p-104),
};
static const real MOST_REDUCED = FOR_REAL(0x1p10f, 0x1p20);

/* The Taylor series of the sine (an odd last power) or the cosine, less its first term, over r^3
 * or r^2. */
INLINE vec circular_series(vec square, const int last_power) {
    double coefficient = last_power / 2 % 2 ? -1 : 1;
    _Pragma("GCC unroll 17") for (int k = 2; k <= last_power; k++) coefficient /= k;
    vec series = splat((real)coefficient);
    UNROLLED(int power = last_power; power > 3; power -= 2) {
        coefficient *= -power * (power - 1);
        series = series * square + (real)coefficient;
    }
    return series;
}

INLINE vec circular(vec x, const int kind) {
    vec shifted = x * (real)0.63661977236758134308 + ROUNDER, count = shifted - ROUNDER, r = x;
    UNROLLED(int part = 0; part < 4; part++) r -= count * HALF_PI[part];
    vec square = r * r;
    vec sine = choose(x == 0, x, r + r * square * circular_series(square, FOR_REAL(9, 17)));
    vec cosine = 1 + square * circular_series(square, FOR_REAL(10, 16));

    unsigned_bits quarter = (unsigned_bits)shifted + (kind == COSINE);
    bits is_odd = -(bits)(quarter & 1);
    vec y = choose(is_odd, cosine, sine);
    if (kind == TANGENT) y /= choose(is_odd, -sine, cosine);
    else y = (vec)((unsigned_bits)y ^ (quarter & 2) << (8 * REAL_BYTES - 2));

    bits is_far = magnitude(x) > MOST_REDUCED;
    if (!any_lane(is_far)) return y;
    real (*const exact[])(real) = {FOR_REAL(sinf, sin), FOR_REAL(cosf, cos), FOR_REAL(tanf, tan)};
    return choose(is_far, by_library(exact[kind], x), y);
}
