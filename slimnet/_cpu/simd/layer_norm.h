/* Layer norm and RMS norm. A row stays in the first-level cache while it is gone over. */

/* Each row's moments end in a chain of slow steps, which those of a few rows can go through together. */
enum { ROWS_TOGETHER = 4, VECTORS_PER_SUM = 32 };
#define EACH_ROW UNROLLED(int row = 0; row < ROWS; row++)

/* Sets `totals` to the two sums along each row of what `body` adds to `first` and `second`. They move
 * to double precision every so many vectors. */
#define SUM_ROWS(totals, width, ...)                                                          \
    double totals[ROWS_TOGETHER][2] = {{0}};                                                  \
    for (ptrdiff_t start = 0; start < width; start += VECTORS_PER_SUM * LANES) {              \
        vec first[ROWS_TOGETHER] = {{0}}, second[ROWS_TOGETHER] = {{0}};                      \
        EACH_VECTOR(MIN(VECTORS_PER_SUM * LANES, width - start), place, n, {                  \
            const ptrdiff_t i = start + place;                                                \
            __VA_ARGS__;                                                                      \
        });                                                                                   \
        EACH_ROW totals[row][0] += lane_sum(first[row]), totals[row][1] += lane_sum(second[row]); \
    }
#define IN_ROW(array) load_some(array + row * s->width + i, n)

/* A row's mean is `rough + rest`, of which the second restores what rounding the first has lost. */
typedef struct {
    real rough, rest, inverse_spread;
} row_moments;

INLINE void take_moments(row_moments moments[], const real *x, const sn_layer_norm *s, const int ROWS) {
    const double share = 1.0 / s->width;
    SUM_ROWS(values, (s->centres ? s->width : 0), EACH_ROW first[row] += IN_ROW(x))
    EACH_ROW moments[row].rough = (real)(values[row][0] * share);
    SUM_ROWS(deviations, s->width, EACH_ROW {
        const vec deviation = or_else(IN_ROW(x) - moments[row].rough, n, 0);
        first[row] += deviation, second[row] += deviation * deviation;
    })
    EACH_ROW {
        const real rest = moments[row].rest = s->centres ? (real)(deviations[row][0] * share) : 0;
        const real variance = (real)(deviations[row][1] * share) - rest * rest;
        moments[row].inverse_spread = 1 / FOR_REAL(sqrtf, sqrt)(MAX(0, variance) + (real)s->epsilon);
    }
}

INLINE vec standardized(vec x, row_moments m) { return (x - m.rough - m.rest) * m.inverse_spread; }

INLINE void normalize_rows(const sn_layer_norm *s, ptrdiff_t at, const int ROWS) {
    const real *x = (const real *)s->x + at, *scale = (const real *)s->scale, *offset = (const real *)s->offset;
    row_moments moments[ROWS_TOGETHER];
    take_moments(moments, x, s, ROWS);
    EACH_VECTOR(s->width, i, n, {
        const vec factor = load_some(scale + i, n), shift = offset ? load_some(offset + i, n) : splat(-0.0f);
        EACH_ROW store_some((real *)s->out + at + row * s->width + i, standardized(IN_ROW(x), moments[row]) * factor + shift, n);
    });
}

/* Runs `function` on all the rows. */
#define BY_GROUPS(function, s)                                                                     \
    for (ptrdiff_t row = 0; row < s.n_rows;) {                                                     \
        if (row + ROWS_TOGETHER <= s.n_rows) function(&s, row * s.width, ROWS_TOGETHER), row += ROWS_TOGETHER; \
        else function(&s, row * s.width, 1), row++;                                                \
    }

static void layer_norm(const sn_layer_norm *arguments) {
    const sn_layer_norm s = *arguments;
    BY_GROUPS(normalize_rows, s)
}

INLINE void differentiate_rows(const sn_layer_norm *s, ptrdiff_t at, const int ROWS) {
    const real *x = (const real *)s->x + at, *grad = (const real *)s->grad + at, *scale = (const real *)s->scale;
    real *by_scale = (real *)s->recent, *by_offset = by_scale + (s->width + LANES - 1) / LANES * LANES;
    row_moments moments[ROWS_TOGETHER];
    take_moments(moments, x, s, ROWS);
    SUM_ROWS(sums, s->width, {
        vec scale_sum = load(by_scale + i), offset_sum = load(by_offset + i);
        const vec factor = load_some(scale + i, n);
        EACH_ROW {
            const vec normal = or_else(standardized(IN_ROW(x), moments[row]), n, 0), by_y = IN_ROW(grad);
            const vec by_normal = by_y * factor;
            first[row] += by_normal, second[row] += by_normal * normal;
            scale_sum += by_y * normal, offset_sum += by_y;
        }
        store(by_scale + i, scale_sum), store(by_offset + i, offset_sum);
    })
    EACH_ROW {
        const real level = s->centres ? (real)(sums[row][0] / s->width) : 0, tilt = (real)(sums[row][1] / s->width);
        const row_moments m = moments[row];
        EACH_VECTOR(s->width, i, n, {
            const vec by_x = IN_ROW(grad) * load_some(scale + i, n) - level - standardized(IN_ROW(x), m) * tilt;
            store_some((real *)s->out + at + row * s->width + i, by_x * m.inverse_spread, n);
        });
    }
}

static void layer_norm_gradient(const sn_layer_norm *arguments) {
    const sn_layer_norm s = *arguments;
    const ptrdiff_t padded = (s.width + LANES - 1) / LANES * LANES;
    memset(s.recent, 0, 2 * padded * sizeof(real));
    BY_GROUPS(differentiate_rows, s)
    for (ptrdiff_t i = 0; i < 2 * padded; i += LANES) add_widened(s.totals + i, load((const real *)s.recent + i));
}
