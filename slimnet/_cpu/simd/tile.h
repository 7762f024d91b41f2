/* The register tile: a few rows by a few vectors of a product, summed without touching memory. */

enum { TILE_VECTORS = REGISTERS == 32 ? 4 : 3, DEPTHWISE_VECTORS = 2, MOST_ROWS = 9 };

/* Eight sums hide the latency of two FMA units, and more rows would run out of pointers. */
#define TILE_ROWS(vectors) MIN(8, REGISTERS * 3 / 4 / (vectors))
#define EACH_SUM UNROLLED(int m = 0; m < ROWS; m++) UNROLLED(int v = 0; v < VECTORS; v++)

INLINE vec clipped(vec x, const sn_epilogue *e) {
    return at_most(at_least(x, splat((real)e->low)), splat((real)e->high));
}

INLINE void fetch_ahead(sn_ahead *ahead, ptrdiff_t n_rows) {
    if (!ahead || !ahead->n_ranges) return;
    const ptrdiff_t range = ahead->n_ranges - 1;
    const char *line = ahead->next[range];
    const char *end = line + MIN(n_rows * ahead->row_bytes, ahead->end[range] - line);
    if (ahead->writes >> range & 1) for (; line < end; line += 64) __builtin_prefetch(line, 1, 2);
    else for (; line < end; line += 64) __builtin_prefetch(line, 0, 2);
    ahead->next[range] = end;
    ahead->n_ranges -= end == ahead->end[range];
}

/* The last two tiles share their rows, since one of very few rows would wait on its sums. */
INLINE ptrdiff_t next_rows(ptrdiff_t left, const int ROWS) {
    return left >= ROWS + ROWS / 2 ? ROWS : left > ROWS ? (left + 1) / 2 : left;
}

/* Where fewer than ROWS rows are left, the last is done again in place of the missing ones. */
INLINE void tile(const sn_tile *t, ptrdiff_t first, ptrdiff_t n_rows, const int ROWS,
                 const int VECTORS, const int DEPTHWISE) {
    const real *a[MOST_ROWS], *b = (const real *)t->b;
    vec sums[MOST_ROWS][TILE_VECTORS];
    UNROLLED(int m = 0; m < ROWS; m++) a[m] = (const real *)t->a + t->a_rows[first + MIN(m, n_rows - 1)];
    EACH_SUM sums[m][v] = splat(0);

    const ptrdiff_t *column = t->a_columns, *end = column + t->depth, b_stride = t->b_stride;
    for (; column != end; column++, b += b_stride) {
        vec weights[TILE_VECTORS];
        UNROLLED(int v = 0; v < VECTORS; v++) weights[v] = load(b + v * LANES);
        EACH_SUM {
            vec x = DEPTHWISE ? load(a[m] + *column + v * LANES) : splat(a[m][*column]);
            sums[m][v] += x * weights[v];
        }
    }

    const ptrdiff_t last = t->width - (VECTORS - 1) * LANES;
    const sn_epilogue *e = &t->epilogue;
    ptrdiff_t rows[MOST_ROWS];
    UNROLLED(int m = 0; m < ROWS; m++) rows[m] = t->c_rows[first + MIN(m, n_rows - 1)];
#define READ(base, row) \
    (v < VECTORS - 1 ? load((const real *)base + row + v * LANES) : load_part((const real *)base + row + v * LANES, last))
    if (e->bias) EACH_SUM sums[m][v] += READ(e->bias, 0);
    if (e->addend) EACH_SUM sums[m][v] += READ(e->addend, rows[m]);
    if (e->clips) EACH_SUM sums[m][v] = clipped(sums[m][v], e);
    if (e->gate) EACH_SUM sums[m][v] = where_positive(READ(e->gate, rows[m]), sums[m][v]);
#undef READ
    real *c = (real *)t->c;
    EACH_SUM store_some(c + rows[m] + v * LANES, sums[m][v], v < VECTORS - 1 ? LANES : last);
}

INLINE void tile_column(const sn_tile *t, const int VECTORS, const int DEPTHWISE) {
    const int ROWS = TILE_ROWS(VECTORS);
    /* The taps of a 3 by 3 filter's gradient, which in two tiles would each wait on its sums. */
    if (VECTORS == 1 && t->n_rows == 9) {
        fetch_ahead(t->ahead, 9);
        tile(t, 0, 9, 9, 1, DEPTHWISE);
        return;
    }
    for (ptrdiff_t first = 0, n; first < t->n_rows; first += n) {
        n = next_rows(t->n_rows - first, ROWS);
        fetch_ahead(t->ahead, n);
        if (n == ROWS) tile(t, first, ROWS, ROWS, VECTORS, DEPTHWISE);
        else if (n == 1) tile(t, first, 1, 1, VECTORS, DEPTHWISE);
        else if (n == 2) tile(t, first, 2, 2, VECTORS, DEPTHWISE);
        else if (n <= 4) tile(t, first, n, 4, VECTORS, DEPTHWISE);
        else if (n == 5) tile(t, first, 5, MIN(5, ROWS), VECTORS, DEPTHWISE);
        else tile(t, first, n, MIN(7, ROWS), VECTORS, DEPTHWISE);
    }
}

#define DEFINE_COLUMN(name, vectors, depthwise) \
    static __attribute__((noinline)) void name(const sn_tile *t) { tile_column(t, vectors, depthwise); }
DEFINE_COLUMN(product_1, 1, 0)
DEFINE_COLUMN(product_2, 2, 0)
DEFINE_COLUMN(product_3, 3, 0)
DEFINE_COLUMN(product_4, TILE_VECTORS, 0)
DEFINE_COLUMN(depthwise_1, 1, 1)
DEFINE_COLUMN(depthwise_2, 2, 1)

static void product(const sn_tile *t) {
    if (t->width <= LANES) product_1(t);
    else if (t->width <= 2 * LANES) product_2(t);
    else if (t->width <= 3 * LANES || TILE_VECTORS == 3) product_3(t);
    else product_4(t);
}

static void depthwise_product(const sn_tile *t) { t->width <= LANES ? depthwise_1(t) : depthwise_2(t); }
