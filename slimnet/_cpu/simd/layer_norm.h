/* Layer norm and RMS norm. A row stays in the first-level cache while it is gone over. */

/* A row's mean is `rough + rest`, of which the second restores what rounding the first has lost. */
typedef struct {
    real rough, rest, inverse_spread;
} row_moments;

INLINE row_moments moments_of(const real *x, const sn_layer_norm *s) {
    const real share = 1 / (real)s->width;
    long_sum values = {{0}, 0}, deviations = {{0}, 0}, squares = {{0}, 0};
    if (s->centres) EACH_VECTOR(s->width, i, n, add_term(&values, load_some(x + i, n), i));
    const real rough = sum_of(values) * share;
    EACH_VECTOR(s->width, i, n, {
        vec deviation = or_else(load_some(x + i, n) - rough, n, 0);
        add_term(&deviations, deviation, i);
        add_term(&squares, deviation * deviation, i);
    });
    const real rest = s->centres ? sum_of(deviations) / (real)s->width : 0;
    const real variance = sum_of(squares) * share - rest * rest;
    return (row_moments){rough, rest, 1 / FOR_REAL(sqrtf, sqrt)(MAX(0, variance) + (real)s->epsilon)};
}

INLINE vec standardized(vec x, row_moments m) { return (x - m.rough - m.rest) * m.inverse_spread; }

/* Each row's moments end in a chain of slow steps, which those of a few rows can go through together. */
enum { ROWS_TOGETHER = 4 };

static void layer_norm(const sn_layer_norm *arguments) {
    const sn_layer_norm s = *arguments;
    const real *scale = (const real *)s.scale, *offset = (const real *)s.offset;
    for (ptrdiff_t first = 0; first < s.n_rows; first += ROWS_TOGETHER) {
        const ptrdiff_t n_rows = MIN(ROWS_TOGETHER, s.n_rows - first);
        const real *x = (const real *)s.x + first * s.width;
        real *out = (real *)s.out + first * s.width;
        row_moments moments[ROWS_TOGETHER];
        for (ptrdiff_t row = 0; row < n_rows; row++) moments[row] = moments_of(x + row * s.width, &s);
        for (ptrdiff_t row = 0; row < n_rows; row++, x += s.width, out += s.width) {
            const row_moments m = moments[row];
            EACH_VECTOR(s.width, i, n, {
                vec y = standardized(load_some(x + i, n), m) * load_some(scale + i, n);
                store_some(out + i, offset ? y + load_some(offset + i, n) : y, n);
            });
        }
    }
}

static void layer_norm_gradient(const sn_layer_norm *arguments) {
    const sn_layer_norm s = *arguments;
    const ptrdiff_t padded = (s.width + LANES - 1) / LANES * LANES;
    const real *scale = (const real *)s.scale;
    real *by_scale = (real *)s.recent, *by_offset = by_scale + padded;
    memset(by_scale, 0, 2 * padded * sizeof(real));
    for (ptrdiff_t row = 0; row < s.n_rows; row++) {
        const real *x = (const real *)s.x + row * s.width, *grad = (const real *)s.grad + row * s.width;
        real *out = (real *)s.out + row * s.width;
        const row_moments m = moments_of(x, &s);
        long_sum plain = {{0}, 0}, weighted = {{0}, 0};
        EACH_VECTOR(s.width, i, n, {
            vec normal = or_else(standardized(load_some(x + i, n), m), n, 0), by_y = load_some(grad + i, n);
            vec by_normal = by_y * load_some(scale + i, n);
            add_term(&plain, by_normal, i);
            add_term(&weighted, by_normal * normal, i);
            store(by_scale + i, load(by_scale + i) + by_y * normal);
            store(by_offset + i, load(by_offset + i) + by_y);
        });
        const real level = s.centres ? sum_of(plain) / (real)s.width : 0, tilt = sum_of(weighted) / (real)s.width;
        EACH_VECTOR(s.width, i, n, {
            vec by_normal = load_some(grad + i, n) * load_some(scale + i, n);
            store_some(out + i, (by_normal - level - standardized(load_some(x + i, n), m) * tilt) * m.inverse_spread, n);
        });
    }
    for (ptrdiff_t i = 0; i < 2 * padded; i += LANES) add_widened(s.totals + i, load(by_scale + i));
}
