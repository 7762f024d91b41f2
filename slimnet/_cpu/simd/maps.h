/* Elementwise functions of one or two operands, named as the ops are. */

#define BY_LANE(expression)                                           \
    UNROLLED(int lane = 0; lane < LANES; lane++) a[lane] = expression; \
    return a

INLINE vec hard_gate(vec x) { return at_most(at_least(x + 3, splat(0)), splat(6)) * (real)(1.0 / 6); }

INLINE vec apply(const int function, vec a, vec b, real alpha) {
    const vec zero = {0};
    vec slope;
    switch (function) {
    case SN_Neg: return -a;
    case SN_Abs: return magnitude(a);
    case SN_Sign: return choose(a > 0, splat(1), choose(a < 0, splat(-1), a));
    case SN_Square: return a * a;
    case SN_Sqrt: return root(a);
    case SN_Rsqrt: return 1 / root(a);
    case SN_Reciprocal: return 1 / a;
    case SN_Exp: return exponential(a);
    case SN_Log: return logarithm(a);
    case SN_Floor: BY_LANE(FOR_REAL(floorf, floor)(a[lane]));
    case SN_Ceil: BY_LANE(FOR_REAL(ceilf, ceil)(a[lane]));
    case SN_Round: BY_LANE(FOR_REAL(rintf, rint)(a[lane]));
    case SN_Relu: return at_least(a, zero);
    case SN_Relu6: return at_most(at_least(a, zero), splat(6));
    case SN_LeakyRelu: return choose(a > 0, a, alpha * a);
    case SN_Elu: return choose(a > 0, a, expm1_of_negative(at_most(a, zero)));
    case SN_Sigmoid: return sigmoid(a);
    case SN_Tanh: return hyperbolic_tangent(a);
    case SN_Softplus: return softplus(a);
    case SN_Sin: return circular(a, SINE);
    case SN_Cos: return circular(a, COSINE);
    case SN_Tan: return circular(a, TANGENT);
    case SN_Asin: return by_library(FOR_REAL(asinf, asin), a);
    case SN_Acos: return by_library(FOR_REAL(acosf, acos), a);
    case SN_Atan: return by_library(FOR_REAL(atanf, atan), a);
    case SN_Sinh: return by_library(FOR_REAL(sinhf, sinh), a);
    case SN_Cosh: return by_library(FOR_REAL(coshf, cosh), a);
    case SN_Asinh: return by_library(FOR_REAL(asinhf, asinh), a);
    case SN_Acosh: return by_library(FOR_REAL(acoshf, acosh), a);
    case SN_Atanh: return by_library(FOR_REAL(atanhf, atanh), a);
    case SN_Log1p: return logarithm_of_one_plus(a);
    case SN_Expm1: return exponential_minus_one(a);
    case SN_Erf: return by_library(FOR_REAL(erff, erf), a);
    case SN_Erfc: return by_library(FOR_REAL(erfcf, erfc), a);
    case SN_Gelu: return a * normal_gate(a, &slope);
    case SN_CubicGelu: return a * cubic_gate(a, &slope);
    case SN_Swish: return times_sigmoid(a, a);
    case SN_HardSwish: return a * hard_gate(a);
    case SN_AddV2: return a + b;
    case SN_Sub: return a - b;
    case SN_Mul: return a * b;
    case SN_RealDiv: return a / b;
    case SN_DivNoNan: return choose(b == 0, zero, a / b);
    case SN_Maximum: return greater(a, b);
    case SN_Minimum: return lesser(a, b);
    case SN_SquaredDifference: return (a - b) * (a - b);
    case SN_Pow: BY_LANE(FOR_REAL(powf, pow)(a[lane], b[lane]));
    case SN_ReluGrad: return where_positive(b, a);
    case SN_Relu6Grad: return choose((b > 0) & (b < 6), a, zero);
    case SN_LeakyReluGrad: return choose(b > 0, a, alpha * a);
    case SN_EluGrad: return choose(b > 0, a, a * (b + 1));
    case SN_SigmoidGrad: return b * a * (1 - a);
    case SN_TanhGrad: return b * (1 - a * a);
    case SN_KeepMask: return choose(a < b, 1 / b, zero);
    case SN_Atan2: BY_LANE(FOR_REAL(atan2f, atan2)(a[lane], b[lane]));
    case SN_GeluGrad: return normal_gate(b, &slope), a * slope;
    case SN_CubicGeluGrad: return cubic_gate(b, &slope), a * slope;
    case SN_SwishGrad: return slope = sigmoid(b), a * (slope + b * slope * (1 - slope));
    case SN_HardSwishGrad: return a * (hard_gate(b) + choose((b + 3 > 0) & (b + 3 < 6), b * (real)(1.0 / 6), zero));
    default: return a;
    }
}

/* Does the leading groups of vectors in which no magnitude is far out, and returns their size. */
INLINE ptrdiff_t moderate_sigmoids(real *out, const real *a, ptrdiff_t size, const int function) {
    ptrdiff_t i = 0;
    for (; i + GROUP * LANES <= size; i += GROUP * LANES) {
        vec x[GROUP];
        bits excess = {0};
        /* Magnitudes are ordered as their bits are, and integers leave the multipliers free. */
        UP_TO(k, GROUP) x[k] = load(a + i + k * LANES), excess |= (bits)splat(MODERATE) - (bits)magnitude(x[k]);
        if (any_lane(excess < 0)) break;
        moderate_exponentials(x, -1, 1, GROUP);
        UNROLLED(int k = 0; k < GROUP; k++) {
            store(out + i + k * LANES, (function == SN_Swish ? load(a + i + k * LANES) : splat(1)) / x[k]);
        }
    }
    return i;
}

/* Likewise for GELU of `a` or, given a `grad`, for its gradient. */
INLINE ptrdiff_t gelus(real *out, const real *a, const real *grad, ptrdiff_t size) {
    enum { N = 3 };
    ptrdiff_t i = 0;
    for (; i + N * LANES <= size; i += N * LANES) {
        vec x[N], bell[N];
        IN_TURN(x, load(a + i + k * LANES))
        normal_gates(x, bell, N);
        UNROLLED(int k = 0; k < N; k++) {
            const vec value = load(a + i + k * LANES);
            store(out + i + k * LANES, grad ? load(grad + i + k * LANES) * normal_slope(value, x[k], bell[k]) : value * x[k]);
        }
    }
    return i;
}

INLINE void map(const sn_map *arguments, const int function) {
    const sn_map m = *arguments;
    const int is_binary = function >= SN_AddV2;
    for (ptrdiff_t row = 0; row < m.n_rows; row++) {
        real *out = (real *)m.out + row * m.out_stride;
        const real *a = (const real *)m.a + row * m.a_stride;
        const real *b = is_binary ? (const real *)m.b + row * m.b_stride : a;
        ptrdiff_t done = 0;
        if (IS_TUNED && !m.a_repeats && !(is_binary && m.b_repeats)) {
            if (function == SN_Sigmoid || function == SN_Swish) done = moderate_sigmoids(out, a, m.width, function);
            if (function == SN_Gelu) done = gelus(out, a, NULL, m.width);
            if (function == SN_GeluGrad) done = gelus(out, b, a, m.width);
        }
        out += done, a += done, b += done;
        EACH_VECTOR(m.width - done, i, n, {
            vec x = m.a_repeats ? splat(*a) : load_some(a + i, n);
            vec y = !is_binary ? x : m.b_repeats ? splat(*b) : load_some(b + i, n);
            store_some(out + i, apply(function, x, y, (real)m.alpha), n);
        });
    }
}

#define DEFINE_MAP(name) static void map_##name(const sn_map *m) { map(m, SN_##name); }
SN_MAPS(DEFINE_MAP)
