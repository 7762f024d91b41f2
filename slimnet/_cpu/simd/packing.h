/* Copies that put an operand into the form that a tile reads. */

static void pack(char *target, ptrdiff_t padded, const char *data, const ptrdiff_t *rows,
                 ptrdiff_t n_rows, ptrdiff_t step, ptrdiff_t width) {
    real *out = (real *)target;
    const real *source = (const real *)data;
    if (step == 1) {
        for (ptrdiff_t k = 0; k < n_rows; k++, out += padded) {
            const real *row = source + rows[k];
            EACH_VECTOR(width, i, n, store(out + i, load_some(row + i, n)));
        }
        return;
    }
    /* A few columns at a time, so that the lines which they cross stay in the cache. */
    for (ptrdiff_t k = 0; k < n_rows; k++) store(out + (k + 1) * padded - LANES, splat(0));
    /* Rows that lie side by side, as a transpose's do, are read four at once. */
    ptrdiff_t i = 0, n_adjacent = 0;
    while (n_adjacent < n_rows && rows[n_adjacent] == rows[n_adjacent & ~3] + (n_adjacent & 3)) n_adjacent++;
    n_adjacent &= ~3;
    for (; i + 4 <= width; i += 4) {
        for (ptrdiff_t k = 0; k < n_rows; k++) {
#if defined(X86) && REAL_BYTES == 4
            if (k < n_adjacent) {
                __m128 four[4];
                UNROLLED(int j = 0; j < 4; j++) four[j] = _mm_loadu_ps(source + rows[k] + (i + j) * step);
                _MM_TRANSPOSE4_PS(four[0], four[1], four[2], four[3]);
                UNROLLED(int j = 0; j < 4; j++) _mm_storeu_ps(out + (k + j) * padded + i, four[j]);
                k += 3;
                continue;
            }
#endif
            const real *from = source + rows[k] + i * step;
            real four[4] = {from[0], from[step], from[2 * step], from[3 * step]};
            memcpy(out + k * padded + i, four, sizeof four);
        }
    }
    for (; i < width; i++) {
        for (ptrdiff_t k = 0; k < n_rows; k++) out[k * padded + i] = source[rows[k] + i * step];
    }
}

static int pad_rows(char *target, ptrdiff_t out_width, ptrdiff_t before, const char *data,
                    ptrdiff_t source_stride, ptrdiff_t width, ptrdiff_t n_rows) {
    real *out = (real *)target;
    const real *source = (const real *)data;
    /* The target is scratch with a vector to spare, so whole vectors are stored, in order. */
    bits excess = {0};
    /* Or the compiler would call memset for the few zeros of each row. */
    vec zero = {0};
    IN_REGISTER(zero);
    for (ptrdiff_t row = 0; row < n_rows; row++, out += out_width, source += source_stride) {
        for (ptrdiff_t i = 0; i < before; i += LANES) store(out + i, zero);
        real *copy = out + before;
        /* Magnitudes are ordered as their bits are, with NaN above all. */
#define COPY(i, n)                                                 \
    {                                                              \
        const vec x = load_some(source + i, n);                    \
        excess |= (bits)splat(0x1p100f) - (bits)magnitude(x);      \
        store(copy + i, x);                                        \
    }
        /* Stores gain more from alignment than loads. */
        ptrdiff_t i = width < LANES ? 0 : -(uintptr_t)copy % VECTOR_BYTES / REAL_BYTES;
        if (i) COPY(0, LANES)
        _Pragma("GCC unroll 2") for (; i + LANES <= width; i += LANES) COPY(i, LANES)
        if (i < width) { COPY(i, width - i) i += LANES; }
#undef COPY
        /* The last vector had zeros in its spare lanes. */
        for (i += before; i < out_width; i += LANES) store(out + i, zero);
    }
    return !any_lane(excess < 0);
}

static void pad_pixels(char *target, ptrdiff_t out_width, ptrdiff_t before, const char *data,
                       ptrdiff_t source_stride, ptrdiff_t width, ptrdiff_t n_rows, ptrdiff_t channels) {
    const ptrdiff_t padded = (channels + LANES - 1) / LANES * LANES;
    for (ptrdiff_t row = 0; row < n_rows; row++) {
        for (ptrdiff_t i = 0; i < channels; i += LANES) {
            const real *source = (const real *)data + row * source_stride * channels + i;
            real *out = (real *)target + row * out_width * padded + i;
            const ptrdiff_t n = MIN(LANES, channels - i);
            ptrdiff_t x = 0;
            for (; x < before; x++, out += padded) store(out, splat(0));
            for (; x < before + width; x++, out += padded, source += channels) store(out, load_part(source, n));
            for (; x < out_width; x++, out += padded) store(out, splat(0));
        }
    }
}
