/* The transforms of Winograd's F(4x4, 3x3), which does 36 multiplications in place of 144.
 *
 * It evaluates polynomials at 0, +-P, +-Q and infinity. With P = 5/8 and Q = 3/2 the constants of
 * the data transforms are exact, and the error is several times lower than with the usual 1 and 2.
 * Each two-dimensional transform is its one-dimensional one down the columns, then along the rows.
 */
static const real P = 0.625, Q = 1.5;

INLINE void input_line(const vec d[6], vec r[6]) {
    vec even_p = d[4] - Q * Q * d[2], odd_p = d[3] - Q * Q * d[1];
    vec even_q = d[4] - P * P * d[2], odd_q = d[3] - P * P * d[1];
    r[0] = P * P * Q * Q * d[0] + (d[4] - (P * P + Q * Q) * d[2]);
    r[1] = even_p + P * odd_p, r[2] = even_p - P * odd_p;
    r[3] = even_q + Q * odd_q, r[4] = even_q - Q * odd_q;
    r[5] = P * P * Q * Q * d[1] + (d[5] - (P * P + Q * Q) * d[3]);
}

INLINE void output_line(const vec m[6], vec y[4]) {
    vec even_p = m[1] + m[2], odd_p = m[1] - m[2], even_q = m[3] + m[4], odd_q = m[3] - m[4];
    y[0] = m[0] + even_p + even_q;
    y[1] = P * odd_p + Q * odd_q;
    y[2] = P * P * even_p + Q * Q * even_q;
    y[3] = P * P * P * odd_p + (Q * Q * Q * odd_q + m[5]);
}

/* The transpose of output_line. */
INLINE void gradient_line(const vec y[4], vec m[6]) {
    vec even_p = y[0] + P * P * y[2], odd_p = y[1] + P * P * y[3];
    vec even_q = y[0] + Q * Q * y[2], odd_q = y[1] + Q * Q * y[3];
    m[0] = y[0], m[5] = y[3];
    m[1] = even_p + P * odd_p, m[2] = even_p - P * odd_p;
    m[3] = even_q + Q * odd_q, m[4] = even_q - Q * odd_q;
}

#define AT_ZERO ((real)(1.0 / (P * P * Q * Q)))
#define AT_P ((real)(0.5 / (P * P * (P * P - Q * Q))))
#define AT_Q ((real)(0.5 / (Q * Q * (Q * Q - P * P))))

INLINE void filter_line(const vec g[3], vec u[6]) {
    vec even_p = g[0] + P * P * g[2], even_q = g[0] + Q * Q * g[2];
    u[0] = AT_ZERO * g[0], u[5] = g[2];
    u[1] = AT_P * (even_p + P * g[1]), u[2] = AT_P * (even_p - P * g[1]);
    u[3] = AT_Q * (even_q + Q * g[1]), u[4] = AT_Q * (even_q - Q * g[1]);
}

/* The transpose of filter_line. */
INLINE void filter_gradient_line(const vec u[6], vec g[3]) {
    vec even_p = AT_P * (u[1] + u[2]), even_q = AT_Q * (u[3] + u[4]);
    g[0] = AT_ZERO * u[0] + even_p + even_q;
    g[1] = AT_P * P * (u[1] - u[2]) + AT_Q * Q * (u[3] - u[4]);
    g[2] = P * P * even_p + Q * Q * even_q + u[5];
}

/* From FROM by FROM values, which `read` gives for `y` and `x`, to TO by TO, which `write` takes
 * from `value`. */
#define TRANSFORM(line, FROM, TO, read, write)                      \
    do {                                                            \
        vec half[6][6], in[6], out[6];                              \
        UNROLLED(int x = 0; x < FROM; x++) {                        \
            UNROLLED(int y = 0; y < FROM; y++) in[y] = read;        \
            line(in, out);                                          \
            UNROLLED(int y = 0; y < TO; y++) half[y][x] = out[y];   \
        }                                                           \
        UNROLLED(int y = 0; y < TO; y++) {                          \
            line(half[y], out);                                     \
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
            ptrdiff_t corner = ((image * w.rows + 4 * down) * w.columns + 4 * across) * w.pixel_stride; \
            real *positions = (real *)w.planes + tile * LANES;                                  \
            ptrdiff_t below = w.rows - 4 * down, right = w.columns - 4 * across;                \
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
#define INSIDE_OR_NOT(...)                     \
    if (below >= 4 && right >= 4) {            \
        const ptrdiff_t below = 4, right = 4;  \
        __VA_ARGS__;                           \
    } else {                                   \
        __VA_ARGS__;                           \
    }
#define EACH_PIXEL \
    UNROLLED(int y = 0; y < 4; y++) UNROLLED(int x = 0; x < 4; x++) if (y < below && x < right)

static void winograd_gradient(const sn_winograd *arguments) {
    const sn_winograd w = *arguments;
    EACH_TILE(w, {
        for (ptrdiff_t i = 0; i < w.width; i += LANES) {
            ptrdiff_t n = MIN(LANES, w.width - i);
            vec pixels[4][4] = {{{0}}};
            INSIDE_OR_NOT(EACH_PIXEL pixels[y][x] = load_part((real *)w.image + PIXEL, n))
            TRANSFORM(gradient_line, 4, 6, pixels[y][x], store(POSITION, value));
        }
    });
}

static void winograd_output(const sn_winograd *arguments) {
    const sn_winograd w = *arguments;
    const sn_epilogue e = w.epilogue;
    EACH_TILE(w, {
        for (ptrdiff_t i = 0; i < w.width; i += LANES) {
            ptrdiff_t n = MIN(LANES, w.width - i);
            vec sums[4][4];
            TRANSFORM(output_line, 6, 4, load(POSITION), sums[y][x] = value);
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

static void winograd_filter(char *positions, ptrdiff_t position_stride, const char *taps,
                            ptrdiff_t tap_stride, ptrdiff_t size) {
    for (ptrdiff_t i = 0; i < size; i += LANES) {
        TRANSFORM(filter_line, 3, 6, load((const real *)taps + (3 * y + x) * tap_stride + i),
                  store((real *)positions + (6 * y + x) * position_stride + i, value));
    }
}

static void winograd_filter_gradient(char *taps, ptrdiff_t tap_stride, const char *positions,
                                     ptrdiff_t position_stride, ptrdiff_t size) {
    for (ptrdiff_t i = 0; i < size; i += LANES) {
        TRANSFORM(filter_gradient_line, 6, 3,
                  load((const real *)positions + (6 * y + x) * position_stride + i),
                  store_part((real *)taps + (3 * y + x) * tap_stride + i, value, MIN(LANES, size - i)));
    }
}
