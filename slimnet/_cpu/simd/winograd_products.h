/* The register tile again, for operands in Winograd's planes. These sums are short, so they cannot
 * afford the general tile's tables of offsets. */

enum { POSITION_SIZE = SN_TILES * LANES, PLANE_SIZE = SN_PLANE_VECTORS * LANES };

/* Rows are tiles, and the sum runs over the channels. */
INLINE void product_rows(const sn_stack *s, ptrdiff_t at, const real *filter, const int ROWS, const int VECTORS) {
    vec sums[MOST_ROWS][TILE_VECTORS];
    const real *plane = (const real *)s->source + at;
    EACH_SUM sums[m][v] = splat(0);
    for (ptrdiff_t left = s->channels; left > 0; left -= LANES, plane += PLANE_SIZE) {
        for (const real *a = plane; a < plane + MIN(left, LANES); a++, filter += VECTORS * LANES) {
            EACH_SUM sums[m][v] += a[m * LANES] * load(filter + v * LANES);
        }
    }
    real *result = (real *)s->result + at;
    /* In the order of their addresses, since neighbouring stores go into the cache together. */
    UNROLLED(int v = 0; v < VECTORS; v++) UNROLLED(int m = 0; m < ROWS; m++) store(result + m * LANES + v * PLANE_SIZE, sums[m][v]);
}

/* Rows are channels of one plane, and the sum runs over the tiles. */
INLINE void sum_rows(const sn_stack *s, const real *a, const real *b, real *filter, const int ROWS, const int VECTORS) {
    vec sums[MOST_ROWS][TILE_VECTORS];
    EACH_SUM sums[m][v] = splat(0);
    for (const real *end = a + s->n_tiles * LANES; a < end; a += LANES, b += LANES) {
        EACH_SUM sums[m][v] += a[m] * load(b + v * PLANE_SIZE);
    }
    if (s->adds) EACH_SUM sums[m][v] += load(filter + (m * VECTORS + v) * LANES);
    EACH_SUM store(filter + (m * VECTORS + v) * LANES, sums[m][v]);
}

INLINE void products_of_width(const sn_stack s, const int VECTORS) {
    for (int position = 0; position < s.n_positions; position++) {
        const real *filter = (const real *)s.filter + position * s.filter_stride;
        for (ptrdiff_t first = 0, n; first < s.n_tiles; first += n) {
            const ptrdiff_t at = position * POSITION_SIZE + first * LANES;
            n = next_rows(s.n_tiles - first, TILE_ROWS(VECTORS));
            if (VECTORS > 1) fetch_ahead(s.ahead, n);
            WITH_ROWS(n, TILE_ROWS(VECTORS), product_rows(&s, at, filter, ROWS, VECTORS))
        }
        if (VECTORS == 1) fetch_ahead(s.ahead, s.n_tiles);
    }
}

INLINE void sums_of_width(const sn_stack s, const int VECTORS) {
    for (int position = 0; position < s.n_positions; position++) {
        const real *b = (const real *)s.result + position * POSITION_SIZE;
        for (ptrdiff_t first = 0, n; first < s.channels; first += n) {
            const real *a = (const real *)s.source + position * POSITION_SIZE;
            real *filter = (real *)s.filter + position * s.filter_stride + first * VECTORS * LANES;
            a += first / LANES * PLANE_SIZE + first % LANES;
            n = next_rows(MIN(s.channels - first, LANES - first % LANES), TILE_ROWS(VECTORS));
            fetch_ahead(s.ahead, n);
            WITH_ROWS(n, TILE_ROWS(VECTORS), sum_rows(&s, a, b, filter, ROWS, VECTORS))
        }
    }
}

#define BY_WIDTH(name, function)                                                  \
    static void name(const sn_stack *s) {                                         \
        if (s->n_vectors == 1) function(*s, 1);                                   \
        else if (s->n_vectors == 2) function(*s, 2);                              \
        else if (s->n_vectors == 3 || TILE_VECTORS == 3) function(*s, 3);         \
        else function(*s, TILE_VECTORS);                                          \
    }
BY_WIDTH(winograd_product, products_of_width)
BY_WIDTH(winograd_sum, sums_of_width)
