/* Depthwise convolutions of 3 by 3 taps, at a stride of 1 or 2.
 *
 * So few products per element cannot pay for a padded copy of the source, or for a load each. These
 * loops walk along a row of the source where it lies, with the nine taps in registers, and hand each
 * pixel to all the sums that need it.
 */

enum { SLIDES, STRIDES, SPREADS };
/* So many pixels share one load of the taps, or one addition to their gradients. */
enum { PIXELS_PER_FILTER = 28, PIXELS_PER_GRADIENT = 56 };

#define IS_WITHIN(index, size) ((size_t)(index) < (size_t)(size))
#define EACH_OF_THREE(k) UNROLLED(int k = 0; k < 3; k++)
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

/* Neighbouring rows of the result share most of their loads. */
INLINE void sliding_rows(const sn_depthwise *d, const real *rows[], vec taps[3][3], vec bias,
                         ptrdiff_t at, ptrdiff_t n, const int ROWS) {
    vec done[2], older[2] = {bias, bias}, newer[2] = {bias, bias};
    for (ptrdiff_t x = -2, column = -d->left; x < d->out_columns; x++, column++) {
        UNROLLED(int m = 0; m < ROWS; m++) done[m] = older[m], older[m] = newer[m], newer[m] = bias;
        if (IS_WITHIN(column, d->columns)) UNROLLED(int row = 0; row < ROWS + 2; row++) {
            vec pixel = PIXEL_OF(rows[row], column);
            UNROLLED(int m = 0; m < ROWS; m++) if (IS_WITHIN(row - m, 3)) {
                const vec *tap = taps[row - m];
                done[m] += tap[2] * pixel, older[m] += tap[1] * pixel, newer[m] += tap[0] * pixel;
            }
        }
        if (x >= 0) UNROLLED(int m = 0; m < ROWS; m++) {
            emit(d, at + (m * d->out_columns + x) * d->channels, done[m], n);
        }
    }
}

INLINE void striding_row(const sn_depthwise *d, const real *rows[3], vec taps[3][3], vec bias,
                         ptrdiff_t at, ptrdiff_t n) {
    vec next = bias;
    if (d->left == 0) EACH_OF_THREE(k) next += taps[k][0] * PIXEL_OF(rows[k], 0);
    for (ptrdiff_t x = 0, column = 1 - d->left; x < d->out_columns; x++, column += 2) {
        vec done = next;
        next = bias;
        if (IS_WITHIN(column, d->columns)) EACH_OF_THREE(k) done += taps[k][1] * PIXEL_OF(rows[k], column);
        if (IS_WITHIN(column + 1, d->columns)) EACH_OF_THREE(k) {
            vec pixel = PIXEL_OF(rows[k], column + 1);
            done += taps[k][2] * pixel, next += taps[k][0] * pixel;
        }
        emit(d, at + x * d->channels, done, n);
    }
}

/* The transpose at stride 2. A row of the result meets the middle row of taps, or the other two. */
INLINE void spreading_row(const sn_depthwise *d, const real *rows[3], vec taps[3][3], vec bias,
                          ptrdiff_t at, ptrdiff_t n, const int MIDDLE) {
    vec next = bias;
    for (ptrdiff_t x = -d->left, column = 0; x < d->out_columns; x += 2, column++) {
        vec even = next, odd = bias;
        next = bias;
        if (column < d->columns) UNROLLED(int k = MIDDLE; k < 3; k += 2) {
            vec pixel = PIXEL_OF(rows[k], column);
            even += taps[k][0] * pixel, odd += taps[k][1] * pixel, next += taps[k][2] * pixel;
        }
        if (x >= 0) emit(d, at + x * d->channels, even, n);
        if (IS_WITHIN(x + 1, d->out_columns)) emit(d, at + (x + 1) * d->channels, odd, n);
    }
}

INLINE void depthwise_block(const sn_depthwise *d, ptrdiff_t image, ptrdiff_t first, ptrdiff_t end,
                            ptrdiff_t i, ptrdiff_t n, const int KIND) {
    const vec bias = d->epilogue.bias ? load_some((const real *)d->epilogue.bias + i, n) : splat(0);
    const int is_flipped = KIND == SLIDES && d->transposed;
    const real *filter = (const real *)d->filter + i + (is_flipped ? 8 * d->channels : 0);
    vec taps[3][3];
    EACH_OF_THREE(k) EACH_OF_THREE(j) {
        taps[k][j] = load_some(filter, n);
        filter += is_flipped ? -d->channels : d->channels;
    }
    for (ptrdiff_t y = first; y < end; y++) {
        const ptrdiff_t at = (image * d->out_rows + y) * d->out_columns * d->channels + i;
        const real *rows[4];
        UNROLLED(int k = 0; k < 4; k++) {
            ptrdiff_t row = KIND == SPREADS ? (y + d->top - k) >> 1 : y * d->stride - d->top + k;
            rows[k] = source_row(d, image, row, i);
        }
        fetch_ahead(d->ahead, d->out_columns);
        if (KIND == SLIDES && REGISTERS == 32 && y + 1 < end) {
            fetch_ahead(d->ahead, d->out_columns);
            sliding_rows(d, rows, taps, bias, at, n, 2), y++;
        } else if (KIND == SLIDES) sliding_rows(d, rows, taps, bias, at, n, 1);
        else if (KIND == STRIDES) striding_row(d, rows, taps, bias, at, n);
        else if ((y + d->top) & 1) spreading_row(d, rows, taps, bias, at, n, 1);
        else spreading_row(d, rows, taps, bias, at, n, 0);
    }
}

/* Runs `body` for each `image`, and each block of its rows from `first` to `end`. */
#define EACH_BLOCK(d, pixels, ...)                                                       \
    for (ptrdiff_t image = 0; image < d.n_images; image++) {                             \
        const ptrdiff_t n_rows = 2 * ((pixels / 2 + d.out_columns - 1) / d.out_columns); \
        for (ptrdiff_t first = d.first_row, end; first < d.end_row; first = end) {       \
            end = MIN(first + n_rows, d.end_row);                                        \
            __VA_ARGS__;                                                                 \
        }                                                                                \
    }

INLINE void depthwise_of_kind(const sn_depthwise d, const int KIND) {
    /* A whole last vector that overlaps the one before is quicker than a part. It cannot serve
     * with an addend, which may be the result itself. */
    const int overlaps = d.width >= LANES && !d.epilogue.addend;
    EACH_BLOCK(d, PIXELS_PER_FILTER, for (ptrdiff_t i = 0; i < d.width; i += LANES) {
        if (overlaps || i + LANES <= d.width) depthwise_block(&d, image, first, end, MIN(i, d.width - LANES), LANES, KIND);
        else depthwise_block(&d, image, first, end, i, d.width - i, KIND);
    })
}

static void depthwise(const sn_depthwise *arguments) {
    sn_depthwise d = *arguments;
    if (d.stride == 1 && d.transposed) d.top = 2 - d.top, d.left = 2 - d.left;
    if (d.stride == 1) depthwise_of_kind(d, SLIDES);
    else if (d.transposed) depthwise_of_kind(d, SPREADS);
    else depthwise_of_kind(d, STRIDES);
}

INLINE void gradient_block(const sn_depthwise *d, ptrdiff_t image, ptrdiff_t first, ptrdiff_t end,
                           ptrdiff_t i, ptrdiff_t n) {
    vec sums[3][3] = {{{0}}};
    for (ptrdiff_t y = first; y < end; y++) {
        const real *grad = (const real *)d->result + (image * d->out_rows + y) * d->out_columns * d->channels + i;
        const real *rows[3];
        EACH_OF_THREE(k) rows[k] = source_row(d, image, y * d->stride - d->top + k, i);
        fetch_ahead(d->ahead, d->out_columns);
        /* The gradients of the windows in which a column of the source is the first, second, third. */
        vec grads[3] = {{0}};
        if (d->stride == 1) for (ptrdiff_t x = 0, column = -d->left; column < d->columns; x++, column++) {
            grads[2] = grads[1], grads[1] = grads[0];
            if (x < d->out_columns) grads[0] = PIXEL_OF(grad, x);
            if (column < 0) continue;
            vec pixels[3];
            EACH_OF_THREE(k) pixels[k] = PIXEL_OF(rows[k], column);
            EACH_OF_THREE(j) if (IS_WITHIN(x - j, d->out_columns)) EACH_OF_THREE(k) sums[k][j] += grads[j] * pixels[k];
        } else for (ptrdiff_t x = 0, column = -d->left; x < d->out_columns; x++, column += 2) {
            grads[0] = PIXEL_OF(grad, x);
            EACH_OF_THREE(j) if (IS_WITHIN(column + j, d->columns)) {
                EACH_OF_THREE(k) sums[k][j] += grads[0] * PIXEL_OF(rows[k], column + j);
            }
        }
    }
    const ptrdiff_t padded = (d->width + LANES - 1) / LANES * LANES;
    EACH_OF_THREE(k) EACH_OF_THREE(j) {
        real *total = (real *)d->filter + (3 * k + j) * padded + i;
        store(total, load(total) + sums[k][j]);
    }
}

static void depthwise_gradient(const sn_depthwise *arguments) {
    const sn_depthwise d = *arguments;
    EACH_BLOCK(d, PIXELS_PER_GRADIENT, EACH_VECTOR(d.width, i, n, gradient_block(&d, image, first, end, i, n)))
}
