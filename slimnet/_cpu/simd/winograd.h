/* The transforms of Winograd's F(4x4, 3x3) and F(2x2, 5x5), which do 36 multiplications in place of
 * 144 and 100. A tile of results has a SIDE of 4 or 2, and the filter 7 - SIDE taps each way. With one of
 * the AXES, for sequences, it is F(2, 5), with 6 in place of 10.
 *
 * Both evaluate polynomials at 0, +-P, +-Q and infinity. With P = 5/8 and Q = 3/2 the constants of
 * the data transforms are exact, and the error is several times lower than with the usual 1 and 2.
 * Each two-dimensional transform is its one-dimensional one down the columns, then along the rows.
 */
static const real P = 0.625, Q = 1.5;

INLINE void input_line(const vec d[6], vec r[6], const int N) {
    vec even_p = d[4] - Q * Q * d[2], odd_p = d[3] - Q * Q * d[1];
    vec even_q = d[4] - P * P * d[2], odd_q = d[3] - P * P * d[1];
    r[0] = P * P * Q * Q * d[0] + (d[4] - (P * P + Q * Q) * d[2]);
    r[1] = even_p + P * odd_p, r[2] = even_p - P * odd_p;
    r[3] = even_q + Q * odd_q, r[4] = even_q - Q * odd_q;
    r[5] = P * P * Q * Q * d[1] + (d[5] - (P * P + Q * Q) * d[3]);
}

INLINE real raised(real x, const int power) {
    return power == 0 ? 1 : power == 1 ? x : power == 2 ? x * x : power == 3 ? x * x * x : x * x * x * x;
}

/* The values of a polynomial of N coefficients at the six points. */
INLINE void evaluate_line(const vec c[], vec v[6], const int N) {
    vec at_p[2] = {c[0], c[1]}, at_q[2] = {c[0], c[1]};
    UNROLLED(int i = 2; i < N; i++) at_p[i & 1] += raised(P, i & ~1) * c[i], at_q[i & 1] += raised(Q, i & ~1) * c[i];
    v[0] = c[0], v[5] = c[N - 1];
    v[1] = at_p[0] + P * at_p[1], v[2] = at_p[0] - P * at_p[1];
    v[3] = at_q[0] + Q * at_q[1], v[4] = at_q[0] - Q * at_q[1];
}

/* The transpose of evaluate_line. */
INLINE void combine_line(const vec v[6], vec c[], const int N) {
    const vec at_p[2] = {v[1] + v[2], v[1] - v[2]}, at_q[2] = {v[3] + v[4], v[3] - v[4]};
    c[0] = v[0] + at_p[0] + at_q[0];
    UNROLLED(int i = 1; i < N; i++) {
        const vec rest = raised(Q, i) * at_q[i & 1];
        c[i] = raised(P, i) * at_p[i & 1] + (i == N - 1 ? rest + v[5] : rest);
    }
}

#define AT_ZERO ((real)(1.0 / (P * P * Q * Q)))
#define AT_P ((real)(0.5 / (P * P * (P * P - Q * Q))))
#define AT_Q ((real)(0.5 / (Q * Q * (Q * Q - P * P))))

/* The filter takes on the divisions of the interpolation, so that the data's transforms have none. */
INLINE void filter_line(const vec g[], vec u[6], const int N) {
    evaluate_line(g, u, N);
    u[0] *= AT_ZERO, u[1] *= AT_P, u[2] *= AT_P, u[3] *= AT_Q, u[4] *= AT_Q;
}

/* The transpose of filter_line. */
INLINE void filter_gradient_line(const vec u[6], vec g[], const int N) {
    const vec scaled[6] = {AT_ZERO * u[0], AT_P * u[1], AT_P * u[2], AT_Q * u[3], AT_Q * u[4], u[5]};
    combine_line(scaled, g, N);
}

/* At stride 2, neighbouring windows share a pixel, so two results take five products in place of six.
 * Each result is made of its own window's pixels alone. The filter has only four distinct values:
 * SHARED says which of them each product takes. */
static const int SHARED[5] = {0, 1, 2, 1, 3};

INLINE void strided_input_line(const vec d[5], vec r[5], const int N) {
    r[0] = d[0] - d[2], r[1] = d[1], r[2] = d[2], r[3] = d[3], r[4] = d[4] - d[2];
}

INLINE void strided_filter_line(const vec g[3], vec u[4], const int N) { u[0] = g[0], u[1] = g[1], u[2] = g[0] + g[2], u[3] = g[2]; }

INLINE void strided_combine_line(const vec v[5], vec c[2], const int N) { c[0] = v[0] + v[2] + v[1], c[1] = v[4] + v[2] + v[3]; }

#define EITHER(name, ...) STRIDE == 2 ? strided_##name(__VA_ARGS__) : name(__VA_ARGS__)
#define INPUT_LINE(...) EITHER(input_line, __VA_ARGS__)
#define FILTER_LINE(...) EITHER(filter_line, __VA_ARGS__)
#define COMBINE_LINE(...) EITHER(combine_line, __VA_ARGS__)

/* A tile has so many rows, where it has `count` columns. */
#define DOWN(count) (1 + (AXES - 1) * ((count) - 1))

/* From FROM values along each axis, which `read` gives for `y` and `x`, to TO. `write` takes each
 * row `y` of them from `out`. */
#define TRANSFORM(line, FROM, TO, read, ...)                              \
    do {                                                                  \
        vec half[6][6], in[6], out[6];                                    \
        UNROLLED(int x = 0; x < FROM; x++) {                              \
            UNROLLED(int y = 0; y < DOWN(FROM); y++) out[y] = in[y] = read; \
            if (AXES == 2) line(in, out, MIN(FROM, TO));                  \
            UNROLLED(int y = 0; y < DOWN(TO); y++) half[y][x] = out[y];   \
        }                                                                 \
        UNROLLED(int y = 0; y < DOWN(TO); y++) {                          \
            line(half[y], out, MIN(FROM, TO));                            \
            __VA_ARGS__;                                                  \
        }                                                                 \
    } while (0)
#define ACROSS(count) UNROLLED(int x = 0; x < (count); x++)

/* Runs `body` for each tile, STEP pixels from the last, with its `corner` in the image, its `positions`, and how many rows
 * and columns of the image lie `below` and to the `right` of the corner. */
#define EACH_TILE(w, STEP, ...)                                                                    \
    do {                                                                                           \
        const ptrdiff_t gap = AXES == 2 ? 1 : w.dilation;                                          \
        ptrdiff_t across = w.first % w.tiles_across, down = w.first / w.tiles_across % w.tiles_down; \
        ptrdiff_t image = w.first / w.tiles_across / w.tiles_down;                                 \
        ptrdiff_t phase = across % gap, left = (across - phase) * STEP + phase;                    \
        for (ptrdiff_t tile = 0; tile < w.n_tiles; tile++) {                                       \
            const ptrdiff_t top = DOWN(STEP) * down, below = w.rows - top, right = w.columns - left; \
            const ptrdiff_t corner = ((image * w.rows + top) * w.columns + left) * w.pixel_stride; \
            real *positions = (real *)w.planes + tile * LANES;                                     \
            (void)below, (void)right;                                                              \
            __VA_ARGS__;                                                                           \
            left++;                                                                                \
            if (AXES == 2 || ++phase == gap) phase = 0, left += (STEP - 1) * gap;                  \
            if (++across < w.tiles_across) continue;                                               \
            across = phase = left = 0;                                                             \
            if (++down == w.tiles_down) down = 0, image++;                                         \
        }                                                                                          \
    } while (0)

#define PIXEL (corner + (y * w.columns + x * gap) * w.pixel_stride + i)
#define POSITION (positions + (POINTS * y + x) * SN_TILES * LANES + i * SN_PLANE_VECTORS)

INLINE vec next_pixel(const real **pixel, ptrdiff_t step) {
    vec x = load(*pixel);
    IN_REGISTER(x);
    ADVANCE(*pixel, step);
    return x;
}

#define SHAPE const int SIDE, const int AXES, const int STRIDE, const int POINTS

/* The image is padded to whole tiles, and has a vector to spare at its end. */
INLINE void input_tiles(const sn_winograd w, SHAPE) {
    const ptrdiff_t row_step = w.columns * w.pixel_stride;
    const ptrdiff_t to_next_column = (AXES == 2 ? 1 : w.dilation) * w.pixel_stride - (DOWN(POINTS) - 1) * row_step;
    EACH_TILE(w, SIDE * STRIDE, {
        for (ptrdiff_t i = 0; i < w.width; i += LANES) {
            const real *pixel = (const real *)w.image + corner + i;
            TRANSFORM(INPUT_LINE, POINTS, POINTS, next_pixel(&pixel, y < DOWN(POINTS) - 1 ? row_step : to_next_column),
                      ACROSS(POINTS) store(POSITION, out[x]));
        }
    });
}

/* Most tiles lie wholly inside the image, and get code that asks nothing. */
#define INSIDE_OR_NOT(...)                                       \
    if (IS_TUNED && below >= DOWN(SIDE) && right > (SIDE - 1) * gap) { \
        const int IS_INSIDE = 1;                                 \
        __VA_ARGS__;                                             \
    } else {                                                     \
        const int IS_INSIDE = 0;                                 \
        __VA_ARGS__;                                             \
    }
#define IN_IMAGE (IS_INSIDE || (y < below && x * gap < right))

INLINE void gradient_tiles(const sn_winograd w, SHAPE) {
    EACH_TILE(w, SIDE, INSIDE_OR_NOT(for (ptrdiff_t i = 0; i < w.width; i += LANES) {
        const ptrdiff_t n = MIN(LANES, w.width - i);
        TRANSFORM(evaluate_line, SIDE, 6, IN_IMAGE ? load_part((real *)w.image + PIXEL, n) : splat(0),
                  ACROSS(6) store(POSITION, out[x]));
    }));
}

#define OUTPUT_VECTOR(n)                                                                               \
    const vec bias = e.bias ? load_some(e.bias + i, n) : splat(0);                                     \
    const ptrdiff_t step = gap * w.pixel_stride;                                                       \
    ptrdiff_t at = corner + i;                                                                         \
    TRANSFORM(COMBINE_LINE, POINTS, SIDE, load(POSITION), if (IS_INSIDE || y < below) {                \
        real *pixel = (real *)w.image + at;                                                            \
        ACROSS(SIDE) out[x] += bias;                                                                   \
        FINISH(e, ACROSS(SIDE), out[x], IN_IMAGE ? load_some(operand + at + x * step, n) : splat(0));  \
        STORING(n, ACROSS(SIDE) if (IN_IMAGE) { STORE_LANES(pixel, out[x]); ADVANCE(pixel, step); })   \
        ADVANCE(at, w.columns * w.pixel_stride);                                                       \
    })

INLINE void output_tiles(const sn_winograd w, SHAPE) {
    epilogue e = unpacked(&w.epilogue);
    IN_MEMORY(e);
    EACH_TILE(w, SIDE, INSIDE_OR_NOT({
        ptrdiff_t i = 0;
        for (; IS_INSIDE && i + LANES <= w.width; i += LANES) { OUTPUT_VECTOR(LANES); }
        for (; i < w.width; i += LANES) {
            const ptrdiff_t n = MIN(LANES, w.width - i);
            OUTPUT_VECTOR(n);
        }
    }));
}

/* Runs `body` with the constants for a kind of filter. The strided one has no gradients. */
#define IF_KIND(is_kind, taps, side, axes, stride, ...) \
    if (is_kind) { enum { TAPS = taps, SIDE = side, AXES = axes, STRIDE = stride, POINTS = 7 - stride }; __VA_ARGS__; }
#define WITH_UNIT_STRIDE(kind, ...)                        \
    IF_KIND(kind == SN_3_BY_3, 3, 4, 2, 1, __VA_ARGS__)    \
    IF_KIND(kind == SN_5_BY_5, 5, 2, 2, 1, __VA_ARGS__)    \
    IF_KIND(kind == SN_1_BY_5, 5, 2, 1, 1, __VA_ARGS__)
#define WITH_KIND(kind, ...) WITH_UNIT_STRIDE(kind, __VA_ARGS__) IF_KIND(kind == SN_STRIDED_3_BY_3, 3, 2, 2, 2, __VA_ARGS__)

static void winograd_input(const sn_winograd *w) { WITH_KIND(w->kind, input_tiles(*w, SIDE, AXES, STRIDE, POINTS)) }
static void winograd_output(const sn_winograd *w) { WITH_KIND(w->kind, output_tiles(*w, SIDE, AXES, STRIDE, POINTS)) }
static void winograd_gradient(const sn_winograd *w) { WITH_UNIT_STRIDE(w->kind, gradient_tiles(*w, SIDE, AXES, STRIDE, POINTS)) }

static void winograd_filter(char *positions, ptrdiff_t position_stride, const char *taps,
                            ptrdiff_t tap_stride, ptrdiff_t size, int kind) {
    WITH_KIND(kind, for (ptrdiff_t i = 0; i < size; i += LANES) {
        enum { DISTINCT = STRIDE == 2 ? 4 : 6 };
        TRANSFORM(FILTER_LINE, (int)TAPS, (int)DISTINCT, load((const real *)taps + (TAPS * y + x) * tap_stride + i),
                  ACROSS(DISTINCT) store((real *)positions + (DISTINCT * y + x) * position_stride + i, out[x]));
    })
}

static void winograd_filter_gradient(char *taps, ptrdiff_t tap_stride, const char *positions,
                                     ptrdiff_t position_stride, ptrdiff_t size, int kind) {
    WITH_UNIT_STRIDE(kind, for (ptrdiff_t i = 0; i < size; i += LANES) {
        TRANSFORM(filter_gradient_line, 6, TAPS,
                  load((const real *)positions + (6 * y + x) * position_stride + i),
                  ACROSS(TAPS) store_part((real *)taps + (TAPS * y + x) * tap_stride + i, out[x], MIN(LANES, size - i)));
    })
}
