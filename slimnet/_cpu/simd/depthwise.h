/* Depthwise convolutions of 3 by 3 or 5 by 5 TAPS, at a stride of 1 or 2.
 *
 * So few products per element cannot pay for a padded copy of the source, or for a load each. These
 * loops read the source where it lies, and hand each pixel to all the sums that need it.
 */

/* A larger filter's gradients are left to the general tile, since their taps would not fit into the
 * registers. */
enum { DEPTHWISE_TAPS = REGISTERS == 32 && REAL_BYTES == 4 ? 5 : 3 };
enum { MOST_PIXELS = 8 };
/* So many pixels share one load of the taps, or one addition to their gradients. */
enum { PIXELS_PER_FILTER = 28, PIXELS_PER_GRADIENT = 56 };

typedef vec square_filter[DEPTHWISE_TAPS][DEPTHWISE_TAPS];

#define IS_WITHIN(index, size) ((size_t)(index) < (size_t)(size))
#define PIXEL_OF(row, column) load_some((row) + (column) * d->channels, n)

INLINE const real *source_row(const sn_depthwise *d, ptrdiff_t image, ptrdiff_t y, ptrdiff_t i) {
    if (!IS_WITHIN(y, d->rows)) return (const real *)d->zeros + i;
    return (const real *)d->source + (image * d->rows + y) * d->columns * d->channels + i;
}

/* Some pixels side by side in the result. A bit of `outside` is set for each column of their windows
 * that is padding. `source` and `filter` start at the first of the `n_rows` that are not. */
typedef struct {
    const real *source, *filter;
    real *result;
    ptrdiff_t at, n_rows, row_step, pixel_step, tap_step, width;
    unsigned outside;
    epilogue epilogue;
} pixel_run;

INLINE void run_vector(const pixel_run *r, ptrdiff_t i, ptrdiff_t n, const int PIXELS, const int TAPS, const int STRIDE) {
    const epilogue *e = &r->epilogue;
    const ptrdiff_t step = r->pixel_step, tap_step = r->tap_step;
    const real *row = r->source + i, *filter = r->filter + i;
    vec sums[MOST_PIXELS];
    UP_TO(x, PIXELS) sums[x] = e->bias ? load_some(e->bias + i, n) : splat(0);
    for (ptrdiff_t n_left = r->n_rows; n_left > 0; n_left--, row += r->row_step) {
        const real *source = row;
        unsigned outside = r->outside;
        vec taps[5];
        __asm__ volatile("" : "+r"(outside));
        UP_TO(j, TAPS) taps[j] = load_some(filter, n), filter += tap_step;
        _Pragma("GCC unroll 20") for (int column = 0; column < (PIXELS - 1) * STRIDE + TAPS; column++) {
            const int is_sure = column >= TAPS - 1 && column <= (PIXELS - 1) * STRIDE;
            if (is_sure || __builtin_expect(!(outside >> column & 1), 1)) {
                vec pixel = load_some(source, n);
                IN_REGISTER(pixel);
                UP_TO(x, PIXELS) if (IS_WITHIN(column - x * STRIDE, TAPS)) sums[x] += taps[column - x * STRIDE] * pixel;
            }
            ADVANCE(source, step);
        }
    }
    real *result = r->result + r->at + i;
    if (e->is_plain) {
        const vec low = splat(e->low);
        UP_TO(x, PIXELS) { store_some(result, at_least(sums[x], low), n); ADVANCE(result, step); }
        return;
    }
    FINISH(*e, UP_TO(x, PIXELS), sums[x], load_some(operand + r->at + i + x * r->pixel_step, n));
    UP_TO(x, PIXELS) { store_some(result, sums[x], n); ADVANCE(result, step); }
}

/* The channels are innermost, so memory is read in order. */
INLINE void run(const pixel_run *r, const int PIXELS, const int TAPS, const int STRIDE) {
    for (ptrdiff_t i = 0; i < r->width; i += LANES) run_vector(r, MIN(i, r->width - LANES), LANES, PIXELS, TAPS, STRIDE);
}

INLINE void narrow_run(const pixel_run *r, const int PIXELS, const int TAPS, const int STRIDE) {
    for (ptrdiff_t i = 0; i < r->width; i += LANES) run_vector(r, i, MIN(LANES, r->width - i), PIXELS, TAPS, STRIDE);
}

#define EACH_RUN(X, TAPS, STRIDE)                                                                     \
    X(run, 1, TAPS, STRIDE) X(run, 2, TAPS, STRIDE) X(run, 3, TAPS, STRIDE) X(run, 4, TAPS, STRIDE)   \
    X(run, 5, TAPS, STRIDE) X(run, 6, TAPS, STRIDE) X(run, 7, TAPS, STRIDE) X(run, 8, TAPS, STRIDE)   \
    X(narrow_run, 1, TAPS, STRIDE) X(narrow_run, 4, TAPS, STRIDE)
#define DEFINE_RUN(kind, PIXELS, TAPS, STRIDE) \
    static void kind##_##PIXELS##_##TAPS##_##STRIDE(const pixel_run *r) { kind(r, PIXELS, TAPS, STRIDE); }
#define HAS_run(PIXELS) (IS_TUNED || PIXELS == 4)
#define HAS_narrow_run(PIXELS) 1
#define RUN_POINTER(kind, PIXELS, TAPS, STRIDE) HAS_##kind(PIXELS) ? kind##_##PIXELS##_##TAPS##_##STRIDE : NULL,
EACH_RUN(DEFINE_RUN, 3, 1) EACH_RUN(DEFINE_RUN, 3, 2) EACH_RUN(DEFINE_RUN, 5, 1) EACH_RUN(DEFINE_RUN, 5, 2)
static void (*const RUNS[2][2][MOST_PIXELS + 2])(const pixel_run *) = {
    {{EACH_RUN(RUN_POINTER, 3, 1)}, {EACH_RUN(RUN_POINTER, 3, 2)}},
    {{EACH_RUN(RUN_POINTER, 5, 1)}, {EACH_RUN(RUN_POINTER, 5, 2)}},
};

/* A whole last vector that overlaps the one before is quicker than a part. It cannot serve with an
 * addend that is the result itself. */
INLINE int can_overlap(const sn_depthwise *d) {
    return d->width % LANES == 0 || (d->width > LANES && d->epilogue.addend != d->result);
}

/* The convolution, or its transpose at stride 1, which is one with the filter turned round. */
static void gather(const sn_depthwise d) {
    void (*const *const runs)(const pixel_run *) = RUNS[d.taps == 5][d.stride == 2];
    const ptrdiff_t n_runs = (d.out_columns + MOST_PIXELS - 1) / MOST_PIXELS, n_vectors = (d.width + LANES - 1) / LANES;
    const ptrdiff_t length = d.out_columns / n_runs, n_longer = d.out_columns % n_runs;
    const ptrdiff_t top = d.transposed ? d.taps - 1 - d.top : d.top, left = d.transposed ? d.taps - 1 - d.left : d.left;
    const real *filter = (const real *)d.filter + (d.transposed ? d.taps * d.taps - 1 : 0) * d.channels;
    const int overlaps = can_overlap(&d);
    pixel_run r = {
        .result = (real *)d.result, .row_step = d.columns * d.channels, .pixel_step = d.channels,
        .tap_step = d.transposed ? -d.channels : d.channels, .width = d.width, .epilogue = unpacked(&d.epilogue),
    };
    for (ptrdiff_t image = 0; image < d.n_images; image++) {
        for (ptrdiff_t y = d.first_row; y < d.end_row; y++) {
            const ptrdiff_t row = y * d.stride - top, skipped = MAX(-row, 0);
            const real *source = (const real *)d.source + (image * d.rows + row + skipped) * r.row_step;
            r.filter = filter + skipped * d.taps * r.tap_step, r.n_rows = MIN(d.taps, d.rows - row) - skipped;
            for (ptrdiff_t x = 0, count = 0, n; x < d.out_columns; x += n, count++) {
                const ptrdiff_t column = x * d.stride - left;
                n = IS_TUNED && overlaps ? length + (count < n_longer) : d.out_columns - x >= 4 ? 4 : 1;
                r.source = source + column * d.channels;
                r.at = ((image * d.out_rows + y) * d.out_columns + x) * d.channels;
                r.outside = ~0u << MIN(d.columns - column, 31) | ~(~0u << MAX(-column, 0));
                fetch_ahead(d.ahead, n * n_vectors);
                runs[overlaps && HAS_run(n) ? n - 1 : MOST_PIXELS + (n == 4)](&r);
            }
        }
    }
}

INLINE void emit(const sn_depthwise *d, const epilogue *e, ptrdiff_t at, vec sum, ptrdiff_t n) {
    FINISH(*e, , sum, load_some(operand + at, n));
    store_some((real *)d->result + at, sum, n);
}

/* `sums[j]` is to become the result `j` pixels to the right of `x`. */
INLINE void move_on(vec sums[], vec bias, const int COUNT, const int BY) {
    UP_TO(j, COUNT) sums[j] = j + BY < COUNT ? sums[j + BY] : bias;
}

/* The transpose at stride 2. A row of the result meets the ODD rows of taps, or the even ones. */
INLINE void spreading_row(const sn_depthwise *d, const epilogue *e, const real *rows[], square_filter taps, vec bias,
                          ptrdiff_t at, ptrdiff_t n, const int TAPS, const int ODD) {
    vec sums[DEPTHWISE_TAPS];
    move_on(sums, bias, TAPS, TAPS);
    for (ptrdiff_t x = -d->left, column = 0; x < d->out_columns; x += 2, column++) {
        if (column < d->columns) UNROLLED(int k = ODD; k < TAPS; k += 2) {
            vec pixel = PIXEL_OF(rows[k], column);
            UP_TO(j, TAPS) sums[j] += taps[k][j] * pixel;
        }
        UP_TO(j, 2) if (IS_WITHIN(x + j, d->out_columns)) emit(d, e, at + (x + j) * d->channels, sums[j], n);
        move_on(sums, bias, TAPS, 2);
    }
}

INLINE void spreading_block(const sn_depthwise *d, const epilogue *e, ptrdiff_t image, ptrdiff_t first,
                            ptrdiff_t end, ptrdiff_t i, ptrdiff_t n, const int TAPS) {
    const vec bias = e->bias ? load_some(e->bias + i, n) : splat(0);
    square_filter taps;
    UP_TO(k, TAPS) UP_TO(j, TAPS) taps[k][j] = PIXEL_OF((const real *)d->filter + i, TAPS * k + j);
    for (ptrdiff_t y = first; y < end; y++) {
        const ptrdiff_t at = (image * d->out_rows + y) * d->out_columns * d->channels + i;
        const real *rows[DEPTHWISE_TAPS];
        UP_TO(k, TAPS) rows[k] = source_row(d, image, (y + d->top - k) >> 1, i);
        fetch_ahead(d->ahead, d->out_columns);
        if ((y + d->top) & 1) spreading_row(d, e, rows, taps, bias, at, n, TAPS, 1);
        else spreading_row(d, e, rows, taps, bias, at, n, TAPS, 0);
    }
}

/* Runs `body` for each `image`, and each block of an even number of its rows, from `first` to `end`. */
#define EACH_BLOCK(d, pixels, ...)                                                       \
    for (ptrdiff_t image = 0; image < d.n_images; image++) {                             \
        const ptrdiff_t n_rows = 2 * ((pixels / 2 + d.out_columns - 1) / d.out_columns); \
        for (ptrdiff_t first = d.first_row, end; first < d.end_row; first = end) {       \
            end = MIN(first + n_rows, d.end_row);                                        \
            __VA_ARGS__;                                                                 \
        }                                                                                \
    }

INLINE void spread_of_size(const sn_depthwise d, const int TAPS) {
    const epilogue e = unpacked(&d.epilogue);
    const int overlaps = can_overlap(&d);
    EACH_BLOCK(d, PIXELS_PER_FILTER, for (ptrdiff_t i = 0; i < d.width; i += LANES) {
        if (overlaps || i + LANES <= d.width) spreading_block(&d, &e, image, first, end, MIN(i, d.width - LANES), LANES, TAPS);
        else spreading_block(&d, &e, image, first, end, i, d.width - i, TAPS);
    })
}

INLINE void gradient_block(const sn_depthwise *d, ptrdiff_t image, ptrdiff_t first, ptrdiff_t end,
                           ptrdiff_t i, ptrdiff_t n, const int TAPS) {
    square_filter sums = {{{0}}};
    for (ptrdiff_t y = first; y < end; y++) {
        const real *grad = (const real *)d->result + (image * d->out_rows + y) * d->out_columns * d->channels + i;
        const real *rows[DEPTHWISE_TAPS];
        UP_TO(k, TAPS) rows[k] = source_row(d, image, y * d->stride - d->top + k, i);
        fetch_ahead(d->ahead, d->out_columns);
        if (d->stride == 1) for (ptrdiff_t x = d->left, column = 0; column < d->columns; x++, column++) {
            vec pixels[DEPTHWISE_TAPS];
            UP_TO(k, TAPS) pixels[k] = PIXEL_OF(rows[k], column);
            UP_TO(j, TAPS) if (IS_WITHIN(x - j, d->out_columns)) {
                UP_TO(k, TAPS) sums[k][j] += PIXEL_OF(grad, x - j) * pixels[k];
            }
        } else for (ptrdiff_t x = 0, column = -d->left; x < d->out_columns; x++, column += 2) {
            const vec by_result = PIXEL_OF(grad, x);
            UP_TO(j, TAPS) if (IS_WITHIN(column + j, d->columns)) {
                UP_TO(k, TAPS) sums[k][j] += by_result * PIXEL_OF(rows[k], column + j);
            }
        }
    }
    const ptrdiff_t padded = (d->width + LANES - 1) / LANES * LANES;
    UP_TO(k, TAPS) UP_TO(j, TAPS) {
        real *total = (real *)d->filter + (TAPS * k + j) * padded + i;
        store(total, load(total) + sums[k][j]);
    }
}

INLINE void gradient_of_size(const sn_depthwise d, const int TAPS) {
    EACH_BLOCK(d, PIXELS_PER_GRADIENT, EACH_VECTOR(d.width, i, n, gradient_block(&d, image, first, end, i, n, TAPS)))
}

#define BY_SIZE(name, function)                                                   \
    static void name(const sn_depthwise *d) {                                     \
        if (DEPTHWISE_TAPS == 3 || d->taps == 3) function(*d, 3);                 \
        else function(*d, DEPTHWISE_TAPS);                                        \
    }
BY_SIZE(spread, spread_of_size)
BY_SIZE(depthwise_gradient, gradient_of_size)

static void depthwise(const sn_depthwise *d) { d->transposed && d->stride == 2 ? spread(d) : gather(*d); }
