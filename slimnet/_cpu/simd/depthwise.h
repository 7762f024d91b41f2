/* Depthwise convolutions of 3 by 3 or 5 by 5 TAPS, at a stride of 1 or 2.
 *
 * So few products per element cannot pay for a padded copy of the source, or for a load each. These
 * loops walk along a row of the source where it lies, with the taps in registers, and hand each
 * pixel to all the sums that need it.
 */

/* The larger filter is left to the general tile where it would not fit into the registers. */
enum { DEPTHWISE_TAPS = REGISTERS == 32 && REAL_BYTES == 4 ? 5 : 3 };
enum { SLIDES, STRIDES, SPREADS };
/* So many pixels share one load of the taps, or one addition to their gradients. */
enum { PIXELS_PER_FILTER = 28, PIXELS_PER_GRADIENT = 56 };

typedef vec square_filter[DEPTHWISE_TAPS][DEPTHWISE_TAPS];

#define IS_WITHIN(index, size) ((size_t)(index) < (size_t)(size))
#define UP_TO(k, count) UNROLLED(int k = 0; k < (count); k++)
#define PIXEL_OF(row, column) load_some((row) + (column) * d->channels, n)

INLINE const real *source_row(const sn_depthwise *d, ptrdiff_t image, ptrdiff_t y, ptrdiff_t i) {
    if (!IS_WITHIN(y, d->rows)) return (const real *)d->zeros + i;
    return (const real *)d->source + (image * d->rows + y) * d->columns * d->channels + i;
}

INLINE void emit(const sn_depthwise *d, ptrdiff_t at, vec sum, ptrdiff_t n) {
    const sn_epilogue *e = &d->epilogue;
    if (e->addend) sum += load_some((const real *)e->addend + at, n);
    if (e->clips) sum = clipped(sum, e);
    if (e->gate) sum = where_positive(load_some((const real *)e->gate + at, n), sum);
    store_some((real *)d->result + at, sum, n);
}

/* In these three, `sums[j]` is to become the result `j` pixels to the right of `x`. */
INLINE void move_on(vec sums[], vec bias, const int COUNT, const int BY) {
    UP_TO(j, COUNT) sums[j] = j + BY < COUNT ? sums[j + BY] : bias;
}

/* Neighbouring ROWS of the result share most of their loads. */
INLINE void sliding_rows(const sn_depthwise *d, const real *rows[], square_filter taps, vec bias,
                         ptrdiff_t at, ptrdiff_t n, const int TAPS, const int ROWS) {
    vec sums[2][DEPTHWISE_TAPS];
    UP_TO(m, ROWS) move_on(sums[m], bias, TAPS, TAPS);
    for (ptrdiff_t x = 1 - TAPS, column = -d->left; x < d->out_columns; x++, column++) {
        if (IS_WITHIN(column, d->columns)) UP_TO(row, ROWS + TAPS - 1) {
            vec pixel = PIXEL_OF(rows[row], column);
            UP_TO(m, ROWS) if (IS_WITHIN(row - m, TAPS)) UP_TO(j, TAPS) sums[m][j] += taps[row - m][TAPS - 1 - j] * pixel;
        }
        if (x >= 0) UP_TO(m, ROWS) emit(d, at + (m * d->out_columns + x) * d->channels, sums[m][0], n);
        UP_TO(m, ROWS) move_on(sums[m], bias, TAPS, 1);
    }
}

INLINE void striding_row(const sn_depthwise *d, const real *rows[], square_filter taps, vec bias,
                         ptrdiff_t at, ptrdiff_t n, const int TAPS) {
    vec sums[DEPTHWISE_TAPS];
    move_on(sums, bias, TAPS / 2 + 1, TAPS);
    for (ptrdiff_t x = -(TAPS / 2), column = -1 - d->left; x < d->out_columns; x++, column += 2) {
        UP_TO(later, 2) if (IS_WITHIN(column + later, d->columns)) UP_TO(k, TAPS) {
            vec pixel = PIXEL_OF(rows[k], column + later);
            UP_TO(j, TAPS / 2 + later) sums[j] += taps[k][TAPS - 2 + later - 2 * j] * pixel;
        }
        if (x >= 0) emit(d, at + x * d->channels, sums[0], n);
        move_on(sums, bias, TAPS / 2 + 1, 1);
    }
}

/* The transpose at stride 2. A row of the result meets the ODD rows of taps, or the even ones. */
INLINE void spreading_row(const sn_depthwise *d, const real *rows[], square_filter taps, vec bias,
                          ptrdiff_t at, ptrdiff_t n, const int TAPS, const int ODD) {
    vec sums[DEPTHWISE_TAPS];
    move_on(sums, bias, TAPS, TAPS);
    for (ptrdiff_t x = -d->left, column = 0; x < d->out_columns; x += 2, column++) {
        if (column < d->columns) UNROLLED(int k = ODD; k < TAPS; k += 2) {
            vec pixel = PIXEL_OF(rows[k], column);
            UP_TO(j, TAPS) sums[j] += taps[k][j] * pixel;
        }
        UP_TO(j, 2) if (IS_WITHIN(x + j, d->out_columns)) emit(d, at + (x + j) * d->channels, sums[j], n);
        move_on(sums, bias, TAPS, 2);
    }
}

INLINE void depthwise_block(const sn_depthwise *d, ptrdiff_t image, ptrdiff_t first, ptrdiff_t end,
                            ptrdiff_t i, ptrdiff_t n, const int TAPS, const int KIND) {
    const vec bias = d->epilogue.bias ? load_some((const real *)d->epilogue.bias + i, n) : splat(0);
    const int is_flipped = KIND == SLIDES && d->transposed;
    ptrdiff_t tap = i + (is_flipped ? (TAPS * TAPS - 1) * d->channels : 0);
    square_filter taps;
    UP_TO(k, TAPS) UP_TO(j, TAPS) {
        taps[k][j] = load_some((const real *)d->filter + tap, n);
        tap += is_flipped ? -d->channels : d->channels;
    }
    for (ptrdiff_t y = first; y < end; y++) {
        const ptrdiff_t at = (image * d->out_rows + y) * d->out_columns * d->channels + i;
        const int takes_two = KIND == SLIDES && REGISTERS == 32 && TAPS == 3 && y + 1 < end;
        const real *rows[DEPTHWISE_TAPS + 1];
        UP_TO(k, TAPS + 1) {
            ptrdiff_t row = KIND == SPREADS ? (y + d->top - k) >> 1 : y * d->stride - d->top + k;
            rows[k] = source_row(d, image, row, i);
        }
        fetch_ahead(d->ahead, (1 + takes_two) * d->out_columns);
        if (takes_two) sliding_rows(d, rows, taps, bias, at, n, TAPS, 2), y++;
        else if (KIND == SLIDES) sliding_rows(d, rows, taps, bias, at, n, TAPS, 1);
        else if (KIND == STRIDES) striding_row(d, rows, taps, bias, at, n, TAPS);
        else if ((y + d->top) & 1) spreading_row(d, rows, taps, bias, at, n, TAPS, 1);
        else spreading_row(d, rows, taps, bias, at, n, TAPS, 0);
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

INLINE void depthwise_of_kind(const sn_depthwise d, const int TAPS, const int KIND) {
    /* A whole last vector that overlaps the one before is quicker than a part. It cannot serve
     * with an addend, which may be the result itself. */
    const int overlaps = d.width >= LANES && !d.epilogue.addend;
    EACH_BLOCK(d, PIXELS_PER_FILTER, for (ptrdiff_t i = 0; i < d.width; i += LANES) {
        if (overlaps || i + LANES <= d.width) depthwise_block(&d, image, first, end, MIN(i, d.width - LANES), LANES, TAPS, KIND);
        else depthwise_block(&d, image, first, end, i, d.width - i, TAPS, KIND);
    })
}

INLINE void depthwise_of_size(sn_depthwise d, const int TAPS) {
    if (d.stride == 1 && d.transposed) d.top = TAPS - 1 - d.top, d.left = TAPS - 1 - d.left;
    if (d.stride == 1) depthwise_of_kind(d, TAPS, SLIDES);
    else if (d.transposed) depthwise_of_kind(d, TAPS, SPREADS);
    else depthwise_of_kind(d, TAPS, STRIDES);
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
BY_SIZE(depthwise, depthwise_of_size)
BY_SIZE(depthwise_gradient, gradient_of_size)
