/* Convolutions and dense layers in int8.

   `terms` has each channel's bias and multiplier, and `shifts` its shift, as `requantize` takes
   them. Weights lie in the order in which they are read. */

/* to[i] = from[i] - zero. */
HOT void widen(const int8_t *from, int32_t n, int32_t zero, int16_t *to)
{
    const int8_t *end = from + n;
#if SLIMNET_DSP
    const uint32_t offsets = (uint16_t)-zero * 0x10001u;
    for (const int8_t *last = from + (n & ~3); from != last; from += 4, to += 4) {
        int32_t odd = word_at(from), even, first;
        __asm__("sxtab16 %1, %3, %0\n\t"
                "sxtab16 %0, %3, %0, ror #8\n\t"
                "pkhbt %2, %1, %0, lsl #16\n\t"
                "pkhtb %0, %0, %1, asr #16"
                : "+&r"(odd), "=&r"(even), "=&r"(first)
                : "r"(offsets));
        __builtin_memcpy(to, &first, 4);
        __builtin_memcpy(to + 2, &odd, 4);
    }
#endif
    while (from != end)
        *to++ = (int16_t)(*from++ - zero);
}

/* Copies what one output pixel reads of `depth` channels, less the zero point. Padding is 0. */
APART void gather_patch(const struct window *w, int32_t place, const int8_t *x, int32_t depth,
                        int32_t zero, int16_t *patch)
{
    const struct reach r = reach_of(w, place);
    const int32_t across = w->column_dilation * w->channels, row = w->column_taps * depth;
    const int32_t down = w->row_dilation * w->columns * w->channels;
    if (r.rows < w->row_taps || r.columns < w->column_taps)
        memset(patch, 0, (size_t)(w->row_taps * row) * sizeof *patch);
    x += r.pixel * w->channels;
    patch += r.first_row * row + r.first_column * depth;
    if (across == depth)
        for (int32_t i = 0; i < r.rows; i++)
            widen(x + i * down, r.columns * depth, zero, patch + i * row);
    else
        for (int32_t i = 0; i < r.rows; i++)
            for (int32_t j = 0; j < r.columns; j++)
                widen(x + i * down + j * across, depth, zero, patch + i * row + j * depth);
}

/* Computes n channels of two pixels, whose patches follow one another. `length` is a multiple of
   4, and the weights are [n / 2][length][2]. The second pixel lies `apart` from the first. */
APART void multiply_patches(const int16_t *patches, int32_t length, const int8_t *weights,
                            const int32_t *terms, const int8_t *shifts, int32_t offset, int32_t n,
                            int8_t *y, int32_t apart)
{
    for (const int16_t *end = patches + length; n > 0; n -= 2, terms += 4, shifts += 2, y += 2) {
        int32_t a0 = terms[0], b0 = a0, a1 = terms[2], b1 = a1;
        const int16_t *x = patches;
#if SLIMNET_DSP
#define TWO_TAPS(word) \
    "ldr %[pair], [%[x], %[length], lsl #1]\n\t" \
    "sxtb16 %[even], " word "\n\t" \
    "sxtb16 " word ", " word ", ror #8\n\t" \
    "smlad %[b0], %[pair], %[even], %[b0]\n\t" \
    "smlad %[b1], %[pair], " word ", %[b1]\n\t" \
    "ldr %[pair], [%[x]], #4\n\t" \
    "smlad %[a0], %[pair], %[even], %[a0]\n\t" \
    "smlad %[a1], %[pair], " word ", %[a1]\n\t"
        /* With plain inputs beside early outputs, GCC can run out of registers. */
        int32_t first, second, even, pair;
        __asm__("1:\n\t"
                "ldrd %[first], %[second], [%[w]], #8\n\t"
                TWO_TAPS("%[first]") TWO_TAPS("%[second]")
                "cmp %[x], %[end]\n\t"
                "bne 1b"
                : [a0] "+r"(a0), [a1] "+r"(a1), [b0] "+r"(b0), [b1] "+r"(b1), [x] "+r"(x),
                  [w] "+r"(weights), [end] "+r"(end), [length] "+r"(length), [first] "=r"(first),
                  [second] "=r"(second), [even] "=r"(even), [pair] "=r"(pair)
                :
                : "cc", "memory");
#else
        for (const int16_t *z = end; x != end; x += 2, z += 2, weights += 4) {
            a0 = plus(a0, (int32_t)x[0] * weights[0] + (int32_t)x[1] * weights[2]);
            a1 = plus(a1, (int32_t)x[0] * weights[1] + (int32_t)x[1] * weights[3]);
            b0 = plus(b0, (int32_t)z[0] * weights[0] + (int32_t)z[1] * weights[2]);
            b1 = plus(b1, (int32_t)z[0] * weights[1] + (int32_t)z[1] * weights[3]);
        }
#endif
        int32_t multiplier = terms[1], shift = shifts[0];
        y[0] = (int8_t)requantize(a0, multiplier, shift, offset);
        y[apart] = (int8_t)requantize(b0, multiplier, shift, offset);
        if (n > 1) {
            multiplier = terms[3], shift = shifts[1];
            y[1] = (int8_t)requantize(a1, multiplier, shift, offset);
            y[apart + 1] = (int8_t)requantize(b1, multiplier, shift, offset);
        }
    }
}

/* A convolution, two pixels at a time. Each group has an even number of channels in the
   constants, and a patch's length is rounded up to a multiple of 4. */
APART void convolve_int8(const struct window *w, const struct levels *q, const int8_t *weights,
                         const int32_t *terms, const int8_t *shifts, const int8_t *x, int8_t *y,
                         int16_t *patches)
{
    const int32_t n = count_places(w), outputs = w->out_channels;
    const int32_t taps = w->row_taps * w->column_taps;
    const int32_t depth = w->channels / w->groups, length = (taps * depth + 3) & ~3;
    const int32_t width = outputs / w->groups, stored = (width + 1) & ~1;
    const int is_pointwise = taps * w->row_stride * w->column_stride == 1
                             && w->rows == w->out_rows && w->columns == w->out_columns;
    memset(patches, 0, 2 * (size_t)length * sizeof *patches);
    for (int32_t turn = 0; turn < n; turn += 2) {
        const int32_t a = place_at(turn, n, x, y);
        const int32_t b = turn + 1 < n ? place_at(turn + 1, n, x, y) : a;
        for (int32_t g = 0; g < w->groups; g++) {
            if (is_pointwise) {
                widen(x + a * w->channels + g * depth, depth, q->input_zero, patches);
                widen(x + b * w->channels + g * depth, depth, q->input_zero, patches + length);
            } else {
                gather_patch(w, a, x + g * depth, depth, q->input_zero, patches);
                gather_patch(w, b, x + g * depth, depth, q->input_zero, patches + length);
            }
            multiply_patches(patches, length, weights + g * stored * length, terms + 2 * g * stored,
                             shifts + g * stored, 2 * q->zero + 1, width,
                             y + a * outputs + g * width, (b - a) * outputs);
        }
    }
    clamp_bytes(q, y, n * outputs);
}

/* Computes four channels at a time of one pixel, up to `last`. From `taps` to `end` are pairs of
   offsets, into x and into the weights. */
APART void depthwise_fours(const int32_t *taps, const int32_t *end, const int8_t *x,
                           const int8_t *weights, const int32_t *terms, const int8_t *shifts,
                           int32_t input_zero, int32_t offset, int8_t *y, const int8_t *last)
{
#if SLIMNET_DSP
    const uint32_t offsets = (uint16_t)-input_zero * 0x10001u;
#endif
    for (; y != last; x += 4, weights += 4, terms += 8, shifts += 4, y += 4) {
        int32_t s0 = terms[0], s1 = terms[2], s2 = terms[4], s3 = terms[6];
        for (const int32_t *tap = taps; tap != end;) {
#if SLIMNET_DSP
            int32_t pixels, factors, pair, even;
            __asm__("ldrd %0, %1, [%2], #8"
                    : "=&r"(pixels), "=&r"(factors), "+&r"(tap)
                    :
                    : "memory");
            pixels = word_at(x + pixels), factors = word_at(weights + factors);
            __asm__("sxtab16 %[pair], %[offsets], %[pixels]\n\t"
                    "sxtab16 %[pixels], %[offsets], %[pixels], ror #8"
                    : [pixels] "+&r"(pixels), [pair] "=&r"(pair)
                    : [offsets] "r"(offsets));
            __asm__("sxtb16 %[even], %[factors]\n\t"
                    "sxtb16 %[factors], %[factors], ror #8\n\t"
                    "smlabb %[s0], %[pair], %[even], %[s0]\n\t"
                    "smlabb %[s1], %[pixels], %[factors], %[s1]\n\t"
                    "smlatt %[s2], %[pair], %[even], %[s2]\n\t"
                    "smlatt %[s3], %[pixels], %[factors], %[s3]"
                    : [s0] "+&r"(s0), [s1] "+&r"(s1), [s2] "+&r"(s2), [s3] "+&r"(s3),
                      [factors] "+&r"(factors), [even] "=&r"(even)
                    : [pair] "r"(pair), [pixels] "r"(pixels));
#else
            const int8_t *a = x + tap[0], *b = weights + tap[1];
            tap += 2;
            s0 = plus(s0, (a[0] - input_zero) * b[0]), s1 = plus(s1, (a[1] - input_zero) * b[1]);
            s2 = plus(s2, (a[2] - input_zero) * b[2]), s3 = plus(s3, (a[3] - input_zero) * b[3]);
#endif
        }
        y[0] = (int8_t)requantize(s0, terms[1], shifts[0], offset);
        y[1] = (int8_t)requantize(s1, terms[3], shifts[1], offset);
        y[2] = (int8_t)requantize(s2, terms[5], shifts[2], offset);
        y[3] = (int8_t)requantize(s3, terms[7], shifts[3], offset);
    }
}

/* A convolution of each channel on its own. The weights are [rows][columns][outputs], and `taps`
   has room for two offsets for each tap. */
APART void depthwise_int8(const struct window *w, const struct levels *q, const int8_t *weights,
                          const int32_t *terms, const int8_t *shifts, const int8_t *x, int8_t *y,
                          int32_t *taps)
{
    const int32_t n = count_places(w), outputs = w->out_channels, offset = 2 * q->zero + 1;
    const int32_t copies = outputs / w->channels, in_fours = copies == 1 ? outputs & ~3 : 0;
    int32_t rows = 0, columns = 0, *end = taps;
    for (int32_t turn = 0; turn < n; turn++) {
        const int32_t place = place_at(turn, n, x, y);
        const struct reach r = reach_of(w, place);
        const int8_t *corner = x + r.pixel * w->channels;
        const int8_t *first = weights + (r.first_row * w->column_taps + r.first_column) * outputs;
        int8_t *out = y + place * outputs;
        if (r.rows != rows || r.columns != columns) {
            rows = r.rows, columns = r.columns, end = taps;
            for (int32_t i = 0; i < rows; i++)
                for (int32_t j = 0; j < columns; j++) {
                    int32_t pixel = i * w->row_dilation * w->columns + j * w->column_dilation;
                    *end++ = pixel * w->channels;
                    *end++ = (i * w->column_taps + j) * outputs;
                }
        }
        depthwise_fours(taps, end, corner, first, terms, shifts, q->input_zero, offset, out,
                        out + in_fours);
        if (in_fours && outputs - in_fours > 1) {
            /* It is quicker to do the last four, some of them again, than two or three singly. */
            const int32_t o = outputs - 4;
            depthwise_fours(taps, end, corner + o, first + o, terms + 2 * o, shifts + o,
                            q->input_zero, offset, out + o, out + outputs);
            continue;
        }
        for (int32_t o = in_fours; o < outputs; o++) {
            const int8_t *a = corner + o / copies, *b = first + o;
            int32_t sum = terms[2 * o];
            for (const int32_t *tap = taps; tap != end; tap += 2)
                sum = plus(sum, (a[tap[0]] - q->input_zero) * b[tap[1]]);
            out[o] = (int8_t)requantize(sum, terms[2 * o + 1], shifts[o], offset);
        }
    }
    clamp_bytes(q, y, n * outputs);
}

/* Adds four products with x to four sums. The weights are [n / 4][4 sums][4], then [n % 4][4]. */
APART void dot_four(const int8_t *x, int32_t n, const int8_t *w, int32_t *sums)
{
    int32_t s0 = sums[0], s1 = sums[1], s2 = sums[2], s3 = sums[3];
    const int8_t *end = x + (n & ~3);
#if SLIMNET_DSP
#define FOUR_TAPS(word, sum) \
    "sxtb16 %[pair], " word "\n\t" \
    "sxtb16 " word ", " word ", ror #8\n\t" \
    "smlad " sum ", %[even], %[pair], " sum "\n\t" \
    "smlad " sum ", %[odd], " word ", " sum "\n\t"
    int32_t even, odd, first, second, pair;
    while (x != end) {
        odd = word_at(x), x += 4;
        __asm__("sxtb16 %[even], %[odd]\n\t"
                "sxtb16 %[odd], %[odd], ror #8\n\t"
                "ldrd %[first], %[second], [%[w]], #8\n\t"
                FOUR_TAPS("%[first]", "%[s0]") FOUR_TAPS("%[second]", "%[s1]")
                "ldrd %[first], %[second], [%[w]], #8\n\t"
                FOUR_TAPS("%[first]", "%[s2]") FOUR_TAPS("%[second]", "%[s3]")
                : [s0] "+r"(s0), [s1] "+r"(s1), [s2] "+r"(s2), [s3] "+r"(s3), [w] "+r"(w),
                  [odd] "+r"(odd), [even] "=r"(even), [first] "=r"(first),
                  [second] "=r"(second), [pair] "=r"(pair)
                :
                : "memory");
    }
#else
    for (; x != end; x += 4, w += 16) {
        const int32_t a = x[0], b = x[1], c = x[2], d = x[3];
        s0 = plus(s0, a * w[0] + b * w[1] + c * w[2] + d * w[3]);
        s1 = plus(s1, a * w[4] + b * w[5] + c * w[6] + d * w[7]);
        s2 = plus(s2, a * w[8] + b * w[9] + c * w[10] + d * w[11]);
        s3 = plus(s3, a * w[12] + b * w[13] + c * w[14] + d * w[15]);
    }
#endif
    for (end += n & 3; x != end; x++, w += 4) {
        s0 = plus(s0, *x * w[0]), s1 = plus(s1, *x * w[1]);
        s2 = plus(s2, *x * w[2]), s3 = plus(s3, *x * w[3]);
    }
    sums[0] = s0, sums[1] = s1, sums[2] = s2, sums[3] = s3;
}

/* Adds the product of x, less a zero point, and one row of weights to a sum. */
static int32_t dot(const int8_t *x, int32_t zero, int32_t n, const int8_t *w, int32_t sum)
{
    const int8_t *end = x + n;
#if SLIMNET_DSP
    const uint32_t offsets = (uint16_t)-zero * 0x10001u;
    for (const int8_t *last = x + (n & ~3); x != last; x += 4, w += 4) {
        int32_t a, b;
        __asm__("sxtab16 %1, %5, %3\n\tsxtb16 %2, %4\n\tsmlad %0, %1, %2, %0\n\t"
                "sxtab16 %1, %5, %3, ror #8\n\tsxtb16 %2, %4, ror #8\n\tsmlad %0, %1, %2, %0"
                : "+&r"(sum), "=&r"(a), "=&r"(b)
                : "r"(word_at(x)), "r"(word_at(w)), "r"(offsets));
    }
#endif
    while (x != end)
        sum = plus(sum, (*x++ - zero) * *w++);
    return sum;
}

/* A dense layer on one row. Its biases make up for the input's zero point. The weights are as for
   `dot_four`, and then plain rows. `step` is 0 if all channels share a multiplier and a shift. */
APART void dense_int8(int32_t inputs, int32_t outputs, const struct levels *q,
                      const int8_t *weights, const int32_t *bias, const int32_t *multipliers,
                      const int8_t *shifts, int32_t step, const int8_t *x, int8_t *y)
{
    const int32_t offset = 2 * q->zero + 1;
    for (int32_t o = 0; o < (outputs & ~3); weights += 4 * inputs) {
        int32_t sums[4];
        memcpy(sums, bias + o, sizeof sums);
        dot_four(x, inputs, weights, sums);
        for (int i = 0; i < 4; i++, o++, multipliers += step, shifts += step)
            y[o] = (int8_t)requantize(sums[i], *multipliers, *shifts, offset);
    }
    for (int32_t o = outputs & ~3; o < outputs; o++, multipliers += step, shifts += step) {
        int32_t sum = dot(x, 0, inputs, weights, bias[o]);
        y[o] = (int8_t)requantize(sum, *multipliers, *shifts, offset);
        weights += inputs;
    }
    clamp_bytes(q, y, outputs);
}

/* A transposed convolution. The weights are [outputs][rows][columns][inputs], and `taps` has room
   for two offsets for each tap. */
APART void transpose_convolve_int8(const struct window *w, const struct levels *q,
                                   const int8_t *weights, const int32_t *terms,
                                   const int8_t *shifts, const int8_t *x, int8_t *y, int32_t *taps)
{
    const int32_t n = w->images * w->rows * w->columns, n_taps = w->row_taps * w->column_taps;
    const int32_t inputs = w->out_channels, outputs = w->channels, offset = 2 * q->zero + 1;
    for (int32_t pixel = 0; pixel < n; pixel++) {
        int32_t *end = taps;
        for (int32_t tap = 0; tap < n_taps; tap++) {
            int32_t step = step_onto(w, pixel, tap);
            if (step >= 0)
                *end++ = step * inputs, *end++ = tap * inputs;
        }
        for (int32_t o = 0; o < outputs; o++) {
            const int8_t *filter = weights + o * n_taps * inputs;
            int32_t sum = terms[2 * o];
            for (const int32_t *tap = taps; tap != end; tap += 2)
                sum = dot(x + tap[0], q->input_zero, inputs, filter + tap[1], sum);
            y[pixel * outputs + o] = (int8_t)requantize(sum, terms[2 * o + 1], shifts[o], offset);
        }
    }
    clamp_bytes(q, y, n * outputs);
}

/* The product of a row of x, less a zero point, and a column that `gather_column` has laid out. */
HOT int32_t dot_column(const int8_t *x, int32_t zero, int32_t n, const int16_t *column)
{
    const int8_t *end = x + (n & ~3);
    int32_t sum = 0;
    for (; x != end; x += 4, column += 4) {
#if SLIMNET_DSP
        int32_t pair;
        __asm__("sxtab16 %1, %5, %2\n\tsmlad %0, %1, %3, %0\n\t"
                "sxtab16 %1, %5, %2, ror #8\n\tsmlad %0, %1, %4, %0"
                : "+&r"(sum), "=&r"(pair)
                : "r"(word_at(x)), "r"(word_at(column)), "r"(word_at(column + 2)),
                  "r"((uint16_t)-zero * 0x10001u));
#else
        sum = plus(sum, (x[0] - zero) * column[0] + (x[2] - zero) * column[1]
                            + (x[1] - zero) * column[2] + (x[3] - zero) * column[3]);
#endif
    }
    for (int32_t k = 0; k < (n & 3); k++)
        sum = plus(sum, (x[k] - zero) * column[k]);
    return sum;
}

/* Copies n bytes that are `step` apart, less a zero point. Of each four, the even ones go first. */
static void gather_column(const int8_t *x, int32_t step, int32_t zero, int32_t n, int16_t *column)
{
    for (int32_t k = 0; k < n; k++)
        column[k < (n & ~3) && (k + 1) & 2 ? k ^ 3 : k] = (int16_t)(x[k * step] - zero);
}

/* The sizes of a product of two matrices, where the right one's elements lie, and its scales. */
struct product {
    int32_t rows, depth, columns, down, across, right_zero, multiplier, shift;
};

/* A product of two matrices, of which the left has plain rows. `column` has room for one. */
APART void multiply_matrices_int8(const struct product *p, const struct levels *q,
                                  const int8_t *left, const int8_t *right, int8_t *y,
                                  int16_t *column)
{
    for (int32_t j = 0; j < p->columns; j++) {
        gather_column(right + j * p->across, p->down, p->right_zero, p->depth, column);
        for (int32_t i = 0; i < p->rows; i++) {
            int32_t sum = dot_column(left + i * p->depth, q->input_zero, p->depth, column);
            sum = rescale(sum, p->multiplier, p->shift);
            y[i * p->columns + j] = to_byte(sum, q->zero, q->low, q->high);
        }
    }
}
