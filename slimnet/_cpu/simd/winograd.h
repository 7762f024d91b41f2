/* The transforms of Winograd's F(4x4, 3x3) and F(2x2, 5x5), which do 36 multiplications in place of
 * 144 and 100. A tile of results has a SIDE of 4 or 2, and the filter 7 - SIDE taps each way.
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

/* From FROM by FROM values, which `read` gives for `y` and `x`, to TO by TO, which `write` takes
 * from `value`. */
#define TRANSFORM(line, FROM, TO, read, write)                      \
    do {                                                            \
        vec half[6][6], in[6], out[6];                              \
        UNROLLED(int x = 0; x < FROM; x++) {                        \
            UNROLLED(int y = 0; y < FROM; y++) in[y] = read;        \
            line(in, out, MIN(FROM, TO));                           \
            UNROLLED(int y = 0; y < TO; y++) half[y][x] = out[y];   \
        }                                                           \
        UNROLLED(int y = 0; y < TO; y++) {                          \
            line(half[y], out, MIN(FROM, TO));                      \
            UNROLLED(int x = 0; x < TO; x++) {                      \
                vec value = out[x];                                 \
                write;                                              \
            }                                                       \
        }                                                           \
    } while (0)

/* Runs `body` for each tile, with its `corner` in the image, its `positions`, and how many rows
 * and columns of the image lie `below` and to the `right` of the corner. */
#define EACH_TILE(w, ...)                                                                       \
    do {                                                                                        \
        ptrdiff_t across = w.first % w.tiles_across, down = w.first / w.tiles_across % w.tiles_down; \
        ptrdiff_t image = w.first / w.tiles_across / w.tiles_down;                              \
        for (ptrdiff_t tile = 0; tile < w.n_tiles; tile++) {                                    \
            ptrdiff_t corner = ((image * w.rows + w.side * down) * w.columns + w.side * across) * w.pixel_stride; \
            real *positions = (real *)w.planes + tile * LANES;                                  \
            ptrdiff_t below = w.rows - w.side * down, right = w.columns - w.side * across;      \
            (void)below, (void)right;                                                           \
            __VA_ARGS__;                                                                        \
            if (++across == w.tiles_across && (across = 0, ++down == w.tiles_down)) down = 0, image++; \
        }                                                                                       \
    } while (0)

#define PIXEL (corner + (y * w.columns + x) * w.pixel_stride + i)
#define POSITION (positions + (6 * y + x) * SN_TILES * LANES + i * SN_PLANE_VECTORS)

/* The image is padded to whole tiles, and has a vector to spare at its end. */
static void winograd_input(const sn_winograd *arguments) {
    const sn_winograd w = *arguments;
    EACH_TILE(w, {
        for (ptrdiff_t i = 0; i < w.width; i += LANES) {
            TRANSFORM(input_line, 6, 6, load((real *)w.image + PIXEL), store(POSITION, value));
        }
    });
}

/* Most tiles lie wholly inside the image, and get code that asks nothing. */
#define INSIDE_OR_NOT(...)                           \
    if (below >= SIDE && right >= SIDE) {            \
        const ptrdiff_t below = SIDE, right = SIDE;  \
        __VA_ARGS__;                                 \
    } else {                                         \
        __VA_ARGS__;                                 \
    }
#define EACH_PIXEL \
    UNROLLED(int y = 0; y < SIDE; y++) UNROLLED(int x = 0; x < SIDE; x++) if (y < below && x < right)

INLINE void gradient_tiles(const sn_winograd w, const int SIDE) {
    EACH_TILE(w, {
        for (ptrdiff_t i = 0; i < w.width; i += LANES) {
            ptrdiff_t n = MIN(LANES, w.width - i);
            vec pixels[4][4] = {{{0}}};
            INSIDE_OR_NOT(EACH_PIXEL pixels[y][x] = load_part((real *)w.image + PIXEL, n))
            TRANSFORM(evaluate_line, SIDE, 6, pixels[y][x], store(POSITION, value));
        }
    });
}

INLINE void output_tiles(const sn_winograd w, const int SIDE) {
    const sn_epilogue e = w.epilogue;
    EACH_TILE(w, {
        for (ptrdiff_t i = 0; i < w.width; i += LANES) {
            ptrdiff_t n = MIN(LANES, w.width - i);
            vec sums[4][4];
            TRANSFORM(combine_line, 6, SIDE, load(POSITION), sums[y][x] = value);
            INSIDE_OR_NOT({
                if (e.bias) EACH_PIXEL sums[y][x] += load_part((const real *)e.bias + i, n);
                if (e.addend) EACH_PIXEL sums[y][x] += load_part((const real *)e.addend + PIXEL, n);
                if (e.clips) EACH_PIXEL sums[y][x] = clipped(sums[y][x], &e);
                if (e.gate) EACH_PIXEL sums[y][x] = where_positive(load_part((const real *)e.gate + PIXEL, n), sums[y][x]);
                EACH_PIXEL store_part((real *)w.image + PIXEL, sums[y][x], n);
            })
        }
    });
}

static void winograd_gradient(const sn_winograd *w) { w->side == 4 ? gradient_tiles(*w, 4) : gradient_tiles(*w, 2); }
static void winograd_output(const sn_winograd *w) { w->side == 4 ? output_tiles(*w, 4) : output_tiles(*w, 2); }

/* Runs `call` with the constant TAPS for the side of a tile. */
#define WITH_TAPS(side, ...) \
    if (side == 4) { enum { TAPS = 3 }; __VA_ARGS__; } else { enum { TAPS = 5 }; __VA_ARGS__; }

static void winograd_filter(char *positions, ptrdiff_t position_stride, const char *taps,
                            ptrdiff_t tap_stride, ptrdiff_t size, int side) {
    WITH_TAPS(side, for (ptrdiff_t i = 0; i < size; i += LANES) {
        TRANSFORM(filter_line, TAPS, 6, load((const real *)taps + (TAPS * y + x) * tap_stride + i),
                  store((real *)positions + (6 * y + x) * position_stride + i, value));
    })
}

static void winograd_filter_gradient(char *taps, ptrdiff_t tap_stride, const char *positions,
                                     ptrdiff_t position_stride, ptrdiff_t size, int side) {
    WITH_TAPS(side, for (ptrdiff_t i = 0; i < size; i += LANES) {
        TRANSFORM(filter_gradient_line, 6, TAPS,
                  load((const real *)positions + (6 * y + x) * position_stride + i),
                  store_part((real *)taps + (TAPS * y + x) * tap_stride + i, value, MIN(LANES, size - i)));
    })
}
