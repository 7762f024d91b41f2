/* The int8 layers that have no weights. */

/* From a float to the nearest byte. Ties go away from zero, and NaN counts as 0. */
static inline int8_t quantize(float a, float scale, int32_t zero)
{
    float steps = a / scale;
    steps = steps > 256 ? 256 : steps < -256 ? -256 : steps == steps ? steps : 0;
    return to_byte(halved((int32_t)(2 * steps), 1), zero, -128, 127);
}

/* y[i] = the greater of y[i] and x[i]. */
static inline void raise_to_i8(int8_t *y, const int8_t *x, int32_t n)
{
    const int8_t *end = x + n;
#if SLIMNET_DSP
    for (const int8_t *last = x + (n & ~3); x != last; x += 4, y += 4) {
        int32_t word;
        __asm__("ssub8 %0, %1, %2\n\tsel %0, %1, %2"
                : "=&r"(word)
                : "r"(word_at(x)), "r"(word_at(y))
                : "cc");
        __builtin_memcpy(y, &word, 4);
    }
#endif
    for (; x != end; x++, y++)
        *y = *x > *y ? *x : *y;
}

/* The mean of each window's bytes. Padding is left out, and ties go away from zero. */
APART void average_pool_int8(const struct window *w, const int8_t *x, int8_t *y)
{
    const int32_t n = count_places(w), channels = w->channels, down = w->columns * channels;
    for (int32_t turn = 0; turn < n; turn++) {
        const int32_t place = place_at(turn, n, x, y);
        const struct reach r = reach_of(w, place);
        const int32_t count = r.rows * r.columns;
        for (int32_t c = 0; c < channels; c++) {
            const int8_t *corner = x + r.pixel * channels + c;
            int32_t sum = 0;
            for (int32_t i = 0; i < r.rows; i++)
                for (int32_t j = 0; j < r.columns; j++)
                    sum += corner[i * down + j * channels];
            y[place * channels + c] = (int8_t)((sum + (sum < 0 ? -count : count) / 2) / count);
        }
    }
}

/* The softmax of each of n rows, in 256ths from -128. What lies further than `radius` below a
   row's greatest counts for nothing. */
APART void softmax_int8(int32_t n, int32_t width, int32_t multiplier, int32_t shift, int32_t radius,
                        const int8_t *x, int8_t *y)
{
    for (; n > 0; n--, x += width, y += width) {
        int32_t top = -128, total = 0, bits = 0, share;
        for (int32_t i = 0; i < width; i++)
            top = x[i] > top ? x[i] : top;
        /* From 2^28 on, every share rounds to 0. */
        for (int32_t i = 0; i < width && total < 0x10000000; i++)
            if (top - x[i] <= radius)
                total += halved(exp_of_negative(rescale(x[i] - top, multiplier, shift)), 12);
        while (total >> bits)
            bits++;
        share = half_reciprocal(total << (31 - bits));
        for (int32_t i = 0; i < width; i++) {
            int32_t below = x[i] - top, steps = 0;
            if (-below <= radius && bits < 29)
                steps = halved(times(share, exp_of_negative(rescale(below, multiplier, shift))),
                               bits + 3);
            y[i] = to_byte(steps, -128, -128, 127);
        }
    }
}

/* Reads between two rows and two columns. Each has two offsets, and the second's share of 1024. */
static int8_t blend_int8(const int8_t *x, const int32_t *rows, const int32_t *columns)
{
    const int8_t *top = x + rows[0], *bottom = x + rows[1];
    const int32_t down = rows[2], across = columns[2];
    const int32_t upper = top[columns[0]] * (1024 - across) + top[columns[1]] * across;
    const int32_t lower = bottom[columns[0]] * (1024 - across) + bottom[columns[1]] * across;
    /* Rounded steps can take a share far beyond the last pixel, and the products past 32 bits. */
    return (int8_t)halved((int32_t)((int64_t)upper * (1024 - down) + (int64_t)lower * down), 20);
}
