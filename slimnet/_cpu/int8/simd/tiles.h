/* Sums of products, with their rescaling. */

enum { TILE_VECTORS = REGISTERS == 32 ? 4 : 2, MOST_ROWS = 8 };

static void pack_factors(char *out, const int32_t *bias, const int32_t *multipliers,
                         const int32_t *shifts, ptrdiff_t n_vectors) {
    factor *factors = memset(out, 0, n_vectors * sizeof(factor));
    for (ptrdiff_t i = 0; i < n_vectors * LANES; i++) {
        factors[i / LANES].bias[i % LANES] = bias[i];
        set_factor(&factors[i / LANES], i % LANES, multipliers[i], shifts[i]);
    }
}

static void pack_pairs(int16_t *weights, ptrdiff_t n_pairs) {
    for (char *pair = (char *)weights; n_pairs--; pair += 2 * VECTOR_BYTES) {
        ints words[2];
        zip(load(pair), load(pair + VECTOR_BYTES), words);
        memcpy(pair, words, sizeof words);
    }
}

INLINE void stage_row(char *restrict to, const int8_t *restrict from, ptrdiff_t n, const int itemsize,
                      int offset) {
    if (itemsize == 2 && n >= 2 * LANES) {
        for (ptrdiff_t i = 0; i < n; i += 2 * LANES) {
            bytes x;
            i = MIN(i, n - 2 * LANES);
            memcpy(&x, from + i, sizeof x);
            const shorts wide = as_shorts(x);
            memcpy(to + 2 * i, &wide, sizeof wide);
        }
    } else if (itemsize == 2) {
        for (ptrdiff_t i = 0; i < n; i++) ((int16_t *)to)[i] = from[i];
    } else {
        for (ptrdiff_t i = 0; i < n; i++) to[i] = (char)(from[i] + offset);
    }
}

INLINE void fill_margin(char *to, ptrdiff_t n, const int itemsize, int fill) {
    if (itemsize == 1) memset(to, fill, n);
    else for (ptrdiff_t i = 0; i < n; i++) ((int16_t *)to)[i] = (int16_t)fill;
}

INLINE void stage_as(const sn_staging s, const int itemsize) {
    char *to = s.staged;
    for (ptrdiff_t row = 0; row < s.n_rows; row++) {
        if (s.before) fill_margin(to, s.before, itemsize, s.fill + s.offset);
        to += s.before * itemsize;
        stage_row(to, s.source + row * s.width, s.width, itemsize, s.offset);
        to += s.width * itemsize;
        if (s.after) fill_margin(to, s.after, itemsize, s.fill + s.offset);
        to += s.after * itemsize;
    }
}

static void stage(const sn_staging *s) {
    if (s->itemsize == 1) stage_as(*s, 1);
    else stage_as(*s, 2);
}

INLINE void finish_row(char *c, const ints *sums, const factor *f, const limits *l, ptrdiff_t width,
                       const int n_vectors, const int is_simple) {
    UNROLLED(int v = 0; v < n_vectors; v += 2) {
        const ints first = rescale(sums[v], f + v, is_simple);
        const ints second = v + 1 < n_vectors ? rescale(sums[v + 1], f + v + 1, is_simple) : first;
        store_some(c + v * LANES, finish(first, second, l), width - v * LANES);
    }
}

INLINE void finish_rows(const sn_tile8 *t, const ints *sums, ptrdiff_t first, ptrdiff_t n_rows,
                        const int n_vectors) {
    const limits l = limits_of(t->clamp);
    const ptrdiff_t *restrict rows = t->c_rows + first, width = t->width;
    char *c = t->c;
    factor f[TILE_VECTORS];
    UNROLLED(int v = 0; v < n_vectors; v++) f[v] = ((const factor *)t->factors)[v];
    if (t->is_wide) {
        for (ptrdiff_t m = 0; m < n_rows; m++) UNROLLED(int v = 0; v < n_vectors; v++) {
            const ints x = rescale(sums[m * n_vectors + v], f + v, 0);
            memcpy(c + rows[m] + v * VECTOR_BYTES, &x, sizeof x);
        }
    } else if (t->clamp.is_simple) {
        for (ptrdiff_t m = 0; m < n_rows; m++)
            finish_row(c + rows[m], sums + m * n_vectors, f, &l, width, n_vectors, 1);
    } else {
        for (ptrdiff_t m = 0; m < n_rows; m++)
            finish_row(c + rows[m], sums + m * n_vectors, f, &l, width, n_vectors, 0);
    }
}

INLINE void tile(const sn_tile8 *t, ptrdiff_t first, ints *restrict out, const int n_rows,
                 const int n_vectors) {
    const ptrdiff_t *column = t->a_columns, *end = column + t->depth;
    const char *a[MOST_ROWS], *b = t->b;
    ints sums[MOST_ROWS][TILE_VECTORS];
    UNROLLED(int m = 0; m < n_rows; m++) {
        a[m] = t->a + t->a_rows[first + m];
        UNROLLED(int v = 0; v < n_vectors; v++) sums[m][v] = ((const factor *)t->factors)[v].bias;
    }
    _Pragma("GCC unroll 2") do {
        ints weights[TILE_VECTORS];
        UNROLLED(int v = 0; v < n_vectors; v++) weights[v] = load(b + v * VECTOR_BYTES);
        UNROLLED(int m = 0; m < n_rows; m++) {
            const ints x = splat_word(a[m] + *column);
            UNROLLED(int v = 0; v < n_vectors; v++) sums[m][v] = dot(sums[m][v], x, weights[v]);
        }
        b += n_vectors * VECTOR_BYTES;
    } while (++column < end);
    UNROLLED(int m = 0; m < n_rows; m++)
        UNROLLED(int v = 0; v < n_vectors; v++) out[m * n_vectors + v] = sums[m][v];
}

/* The sums of so many rows wait in the first-level cache, and are then finished together. */
enum { WAITING_ROWS = 48 };

#define DEFINE_PANEL(n_vectors)                                                                    \
    static __attribute__((noinline)) void sums_##n_vectors(const sn_tile8 *t, ints *sums,          \
                                                           ptrdiff_t m, ptrdiff_t end) {           \
        enum { ROWS = n_vectors == 1 ? MOST_ROWS : 6 };                                            \
        for (; m + ROWS <= end; m += ROWS, sums += ROWS * n_vectors) tile(t, m, sums, ROWS, n_vectors); \
        if (m + 4 <= end) tile(t, m, sums, 4, n_vectors), m += 4, sums += 4 * n_vectors;           \
        if (m + 2 <= end) tile(t, m, sums, 2, n_vectors), m += 2, sums += 2 * n_vectors;           \
        if (m < end) tile(t, m, sums, 1, n_vectors);                                               \
    }                                                                                              \
    static void panel_##n_vectors(const sn_tile8 *t) {                                             \
        ints sums[WAITING_ROWS * n_vectors];                                                       \
        for (ptrdiff_t m = 0; m < t->n_rows; m += WAITING_ROWS) {                                  \
            const ptrdiff_t end = MIN(m + WAITING_ROWS, t->n_rows);                                \
            sums_##n_vectors(t, sums, m, end);                                                     \
            finish_rows(t, sums, m, end - m, n_vectors);                                           \
        }                                                                                          \
    }

DEFINE_PANEL(1)
DEFINE_PANEL(2)
#if REGISTERS == 32
DEFINE_PANEL(3)
DEFINE_PANEL(4)
#endif

static void product(const sn_tile8 *t) {
    switch ((t->width + LANES - 1) / LANES) {
    case 1: panel_1(t); break;
    case 2: panel_2(t); break;
#if REGISTERS == 32
    case 3: panel_3(t); break;
    case 4: panel_4(t); break;
#endif
    }
}

/* Returns 128 times the sum of some words' int16. */
INLINE naturals offset_of(const char *a, ptrdiff_t n_words) {
    const ints factors = (ints)(128 + (shorts){0});
    ints parts = {0}, last = {0};
    ptrdiff_t k = 0;
    for (; k + LANES <= n_words; k += LANES) parts = dot2(parts, load(a + 4 * k), factors);
    for (; k < n_words; k++) last = dot2(last, splat_word(a + 4 * k), factors);
    uint32_t total = last[0];
    EACH_LANE(lane) total += parts[lane];
    return total + (naturals){0};
}

/* A lone row uses each weight once, so its time goes into reading them. */
static void row_product(const sn_tile8 *t) {
    const factor *f = (const factor *)t->factors;
    const limits l = limits_of(t->clamp);
    for (ptrdiff_t m = 0; m < t->n_rows; m++) {
        const char *a = t->a + t->a_rows[m], *b = t->b;
        ints sums[SN_ROW_VECTORS];
        UNROLLED(int v = 0; v < SN_ROW_VECTORS; v++) sums[v] = splat(0);
        for (ptrdiff_t k = 0; k < t->depth; k++, b += SN_ROW_VECTORS * LANES * GROUP) {
            const ints x = splat_word(a + 4 * k);
            UNROLLED(int v = 0; v < SN_ROW_VECTORS; v++) {
                const ints w = load(b + v * GROUP / 4 * VECTOR_BYTES);
                sums[v] = dot(sums[v], x, GROUP == 2 && v % 2 ? (ints)((shorts)w >> 8) : w);
            }
        }
        const naturals total = GROUP == 2 ? offset_of(a, t->depth) : (naturals){0};
        UNROLLED(int v = 0; v < SN_ROW_VECTORS; v += 2) {
            /* Take out what the upper bytes, and the 128 in the lower ones, have added. */
            const naturals extra = GROUP == 2 ? 256 * (naturals)sums[v + 1] + total : (naturals){0};
            sums[v] = (ints)((naturals)sums[v] - extra + (naturals)f[v].bias);
            sums[v + 1] = (ints)((naturals)sums[v + 1] + (naturals)f[v + 1].bias);
            const ptrdiff_t left = t->width - v * LANES;
            if (left > 0) finish_row(t->c + t->c_rows[m] + v * LANES, sums + v, f + v, &l, left, 2, 0);
        }
    }
}

/* Up to 2 * LANES channels. It reads that many, whatever the width. */
INLINE void depthwise_sums(const sn_tile8 *t, ints *restrict out, ptrdiff_t first, ptrdiff_t end,
                           const ptrdiff_t n_pairs) {
    const factor *f = (const factor *)t->factors;
    const ptrdiff_t *restrict columns = t->a_columns;
    const ints *restrict weights = (const ints *)t->b;
    for (ptrdiff_t m = first; m < end; m++) {
        const char *a = t->a + t->a_rows[m];
        ints sums[2] = {{0}, {0}}, pairs[2];
        _Pragma("GCC unroll 5") for (ptrdiff_t k = 0; k < n_pairs; k++) {
            zip(load(a + columns[2 * k]), load(a + columns[2 * k + 1]), pairs);
            UNROLLED(int v = 0; v < 2; v++) sums[v] = dot2(sums[v], pairs[v], weights[2 * k + v]);
        }
        in_order(sums);
        UNROLLED(int v = 0; v < 2; v++) *out++ = (ints)((naturals)sums[v] + (naturals)f[v].bias);
    }
}

static void depthwise(const sn_tile8 *t) {
    ints sums[WAITING_ROWS * 2];
    for (ptrdiff_t m = 0; m < t->n_rows; m += WAITING_ROWS) {
        const ptrdiff_t end = MIN(m + WAITING_ROWS, t->n_rows);
        if (t->depth == 10) depthwise_sums(t, sums, m, end, 5);
        else depthwise_sums(t, sums, m, end, t->depth / 2);
        finish_rows(t, sums, m, end - m, 2);
    }
}
