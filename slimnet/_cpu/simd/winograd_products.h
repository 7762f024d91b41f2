/* The register tile again, for operands in Winograd's planes. These sums are short, so they cannot
 * afford the general tile's tables of offsets. */

enum { POSITION_SIZE = SN_TILES * LANES, PLANE_SIZE = SN_PLANE_VECTORS * LANES };

static const int N_POSITIONS[] = {[SN_3_BY_3] = 36, [SN_5_BY_5] = 36, [SN_1_BY_5] = 6, [SN_STRIDED_3_BY_3] = 25};

INLINE const real *filter_at(const sn_stack *s, int position) {
    if (s->kind == SN_STRIDED_3_BY_3) position = 4 * SHARED[position / 5] + SHARED[position % 5];
    return (const real *)s->filter + position * s->filter_stride;
}

/* Rows are tiles, and the sum runs over the channels. */
INLINE void product_rows(const sn_stack *s, ptrdiff_t at, const real *filter, const int ROWS, const int VECTORS) {
    vec sums[MOST_ROWS][TILE_VECTORS];
    const real *plane = (const real *)s->source + at;
    EACH_SUM sums[m][v] = splat(0);
    ptrdiff_t left = s->channels;
#define ADD_TERM(k) { EACH_SUM sums[m][v] += plane[k + m * LANES] * load(filter + (k * VECTORS + v) * LANES); }
    /* Where it counts, a whole plane goes without a branch. */
    if (IS_TUNED && (ROWS == TILE_ROWS(VECTORS) || ROWS == 4)) {
        for (; left >= LANES; left -= LANES, plane += PLANE_SIZE, filter += LANES * VECTORS * LANES) UP_TO(k, LANES) ADD_TERM(k)
    }
    for (; left > 0; left -= LANES, plane += PLANE_SIZE, filter += LANES * VECTORS * LANES) {
        _Pragma("GCC unroll 1") for (ptrdiff_t k = 0; k < MIN(left, LANES); k++) ADD_TERM(k)
    }
#undef ADD_TERM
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
    for (int position = 0; position < N_POSITIONS[s.kind]; position++) {
        const real *filter = filter_at(&s, position);
        for (ptrdiff_t first = 0, n; first < s.n_tiles; first += n) {
            const ptrdiff_t at = position * POSITION_SIZE + first * LANES;
            n = next_rows(s.n_tiles - first, TILE_ROWS(VECTORS));
            if (VECTORS > 1) fetch_ahead(s.ahead, n);
            WITH_ROWS(n, TILE_ROWS(VECTORS), product_rows(&s, at, filter, ROWS, VECTORS))
        }
        if (VECTORS == 1) fetch_ahead(s.ahead, s.n_tiles);
    }
}

/* A filter of one vector by a few CHANNELS stays in the registers while all the tiles pass. */
INLINE void narrow_products(const sn_stack s, const int CHANNELS) {
    enum { AT_ONCE = 6 };
    for (int position = 0; position < N_POSITIONS[s.kind]; position++) {
        const real *a = (const real *)s.source + position * POSITION_SIZE, *end = a + s.n_tiles * LANES;
        real *result = (real *)s.result + position * POSITION_SIZE;
        vec weights[8], sums[AT_ONCE];
        UP_TO(k, CHANNELS) weights[k] = load(filter_at(&s, position) + k * LANES);
#define PASS_TILES(count)                                                                            \
    for (; a + count * LANES <= end; a += count * LANES, result += count * LANES) {                  \
        UP_TO(k, CHANNELS) UP_TO(m, count) {                                                         \
            sums[m] = k ? sums[m] + a[m * LANES + k] * weights[k] : a[m * LANES] * weights[0];       \
            IN_REGISTER(sums[m]);                                                                    \
        }                                                                                            \
        UP_TO(m, count) store(result + m * LANES, sums[m]);                                          \
    }
        PASS_TILES(AT_ONCE) PASS_TILES(1)
#undef PASS_TILES
        fetch_ahead(s.ahead, s.n_tiles);
    }
}

INLINE void sums_of_width(const sn_stack s, const int VECTORS) {
    for (int position = 0; position < N_POSITIONS[s.kind]; position++) {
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
BY_WIDTH(wide_products, products_of_width)
BY_WIDTH(winograd_sum, sums_of_width)

static void winograd_product(const sn_stack *s) {
    if (!IS_TUNED || s->n_vectors > 1 || s->channels > MIN(8, LANES)) wide_products(s);
    else WITH_ROWS(s->channels, LANES, narrow_products(*s, ROWS))
}
