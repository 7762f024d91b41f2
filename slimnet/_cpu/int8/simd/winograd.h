/* Winograd's F(2×2, 3×3), in which 16 products do the work of 36. In integers it is exact: the
 * weights are transformed at twice their size each way, and the sums are then four times theirs. */

INLINE void transform_patch(char *out, ptrdiff_t stride, const char *a, const ptrdiff_t *places) {
    shorts rows[4][4];
    UNROLLED(int j = 0; j < 4; j++) {
        shorts d[4];
        UNROLLED(int i = 0; i < 4; i++) d[i] = (shorts)load(a + places[4 * i + j]);
        rows[0][j] = d[0] - d[2], rows[1][j] = d[1] + d[2];
        rows[2][j] = d[2] - d[1], rows[3][j] = d[1] - d[3];
    }
    UNROLLED(int i = 0; i < 4; i++) {
        const shorts *d = rows[i], v[4] = {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]};
        UNROLLED(int j = 0; j < 4; j++) *(shorts *)(out + (4 * i + j) * stride) = v[j];
    }
}

INLINE void transform_sums(ints *out, const naturals *m, ptrdiff_t stride, ints bias) {
    naturals rows[2][4];
    UNROLLED(int j = 0; j < 4; j++) {
        const naturals b = m[(4 + j) * stride], c = m[(8 + j) * stride];
        rows[0][j] = m[j * stride] + b + c, rows[1][j] = b - c - m[(12 + j) * stride];
    }
    UNROLLED(int i = 0; i < 2; i++) {
        const naturals *d = rows[i], y[2] = {d[0] + d[1] + d[2], d[1] - d[2] - d[3]};
        UNROLLED(int j = 0; j < 2; j++)
            out[4 * i + 2 * j] = (ints)((naturals)((ints)y[j] >> 2) + (naturals)bias);
    }
}

static void winograd(const sn_tile8 *t) {
    /* The odd vector keeps the 16 planes from sharing their places in the cache. */
    enum { SUMS_STRIDE = 2 * SN_PATCHES + 1 };
    static const factor no_bias[2];
    const ptrdiff_t n_words = (t->depth + 1) / 2, row = (n_words + LANES - 1) / LANES * VECTOR_BYTES;
    const ptrdiff_t plane = SN_PATCHES * row + VECTOR_BYTES;
    ptrdiff_t rows[SN_PATCHES], columns[SN_MOST_PATCH_CHANNELS / 2];
    for (ptrdiff_t m = 0; m < t->n_rows; m++) {
        rows[m] = m * row;
        for (ptrdiff_t at = 0; at < row; at += VECTOR_BYTES)
            transform_patch(t->workspace + m * row + at, plane, t->a + t->a_rows[m] + at, t->a_columns);
    }
    for (ptrdiff_t k = 0; k < n_words; k++) columns[k] = 4 * k;
    sn_tile8 inner = {.b = t->b, .factors = (const char *)no_bias, .a_rows = rows,
                      .a_columns = columns, .depth = n_words};
    for (sn_tile8 outer = *t; outer.width > 0; outer.width -= 2 * LANES, outer.c += 2 * LANES) {
        ints sums[16 * SUMS_STRIDE], pixels[8 * SN_PATCHES];
        for (int k = 0; k < 16; k++, inner.b += 2 * n_words * VECTOR_BYTES) {
            inner.a = t->workspace + k * plane;
            sums_2(&inner, sums + k * SUMS_STRIDE, 0, t->n_rows);
        }
        const factor *f = (const factor *)outer.factors;
        for (ptrdiff_t m = 0; m < t->n_rows; m++) UNROLLED(int v = 0; v < 2; v++)
            transform_sums(pixels + 8 * m + v, (naturals *)sums + 2 * m + v, SUMS_STRIDE, f[v].bias);
        finish_rows(&outer, pixels, 0, 4 * t->n_rows, 2);
        outer.factors += 2 * sizeof(factor);
    }
}
