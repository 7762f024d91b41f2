/* The register tile: a few rows by a few vectors of a product, summed without touching memory. */

enum { TILE_VECTORS = REGISTERS == 32 ? 4 : 3, DEPTHWISE_VECTORS = 2, MOST_ROWS = 9 };

/* Eight sums hide the latency of two FMA units, and more rows would run out of pointers. */
#define TILE_ROWS(vectors) MIN(8, REGISTERS * 3 / 4 / (vectors))
#define EACH_SUM UNROLLED(int m = 0; m < ROWS; m++) UNROLLED(int v = 0; v < VECTORS; v++)

/* An epilogue in the form that the loops use. */
typedef struct {
    const real *bias, *addend, *gate;
    /* A plain one has a bias, and at most a lower bound. */
    int has_low, has_high, is_plain;
    real low, high;
} epilogue;

INLINE epilogue unpacked(const sn_epilogue *e) {
    const int has_high = e->clips && e->high < INFINITY, is_plain = e->bias && !e->addend && !e->gate && !has_high;
    return (epilogue){(const real *)e->bias, (const real *)e->addend, (const real *)e->gate, e->clips, has_high, is_plain,
                      e->clips ? (real)e->low : -INFINITY, (real)e->high};
}

/* Applies the stages after the bias to each `sum`. `read` is an expression of the array `operand`. */
#define FINISH(e, EACH, sum, read)                                                     \
    do {                                                                               \
        const real *operand;                                                           \
        if ((operand = (e).addend)) EACH sum += read;                                  \
        if ((e).has_low) EACH sum = at_least(sum, splat((e).low));                     \
        if ((e).has_high) EACH sum = at_most(sum, splat((e).high));                    \
        if ((operand = (e).gate)) EACH sum = where_positive(read, sum);                \
    } while (0)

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

/* The last tiles share their rows, since one of fewer than eight sums would wait on them. */
INLINE ptrdiff_t next_rows(ptrdiff_t left, const int ROWS) {
    if (ROWS <= 6 && left == 2 * ROWS + 1) return (left + 2) / 3;
    return left > ROWS + ROWS / 2 ? ROWS : left > ROWS ? (left + 1) / 2 : left;
}

/* Runs `call` with the constant ROWS for the number `n`, which is at most `most`. */
#define IF_ROWS(count, n, most, call) \
    if (count <= most && n == count) { const int ROWS = count; call; } else
#define WITH_ROWS(...)                                                                            \
    IF_ROWS(8, __VA_ARGS__) IF_ROWS(7, __VA_ARGS__) IF_ROWS(6, __VA_ARGS__) IF_ROWS(5, __VA_ARGS__) \
    IF_ROWS(4, __VA_ARGS__) IF_ROWS(3, __VA_ARGS__) IF_ROWS(2, __VA_ARGS__) IF_ROWS(1, __VA_ARGS__) {}

/* Where fewer than ROWS rows are left, the last is done again in place of the missing ones. The
 * last vector has `last` lanes. */
INLINE void tile(const sn_tile *t, const epilogue *e, ptrdiff_t first, ptrdiff_t n_rows, ptrdiff_t last,
                 const int ROWS, const int VECTORS, const int DEPTHWISE) {
    const int IS_WHOLE = __builtin_constant_p(last) && last == LANES && n_rows == ROWS;
    const real *a[MOST_ROWS], *b = (const real *)t->b;
    vec sums[MOST_ROWS][SN_ROW_VECTORS];
    UNROLLED(int m = 0; m < ROWS; m++) a[m] = (const real *)t->a + t->a_rows[first + MIN(m, n_rows - 1)];
    EACH_SUM sums[m][v] = splat(0);

    const ptrdiff_t *column = t->a_columns, *end = column + t->depth, b_stride = t->b_stride;
#define ADD_TERMS                                                                                        \
    for (; column != end; column++, b += b_stride) {                                                     \
        vec weights[SN_ROW_VECTORS];                                                                     \
        UNROLLED(int v = 0; v < VECTORS; v++) weights[v] = load(b + v * LANES);                          \
        EACH_SUM sums[m][v] += (DEPTHWISE ? load(a[m] + *column + v * LANES) : splat(a[m][*column])) * weights[v]; \
    }
    if (IS_TUNED && ROWS * VECTORS >= 8) { _Pragma("GCC unroll 2") ADD_TERMS } else ADD_TERMS
#undef ADD_TERMS

#define READ(start) (v < VECTORS - 1 ? load(start + v * LANES) : load_some(start + v * LANES, last))
    real *c = (real *)t->c;
    if (IS_WHOLE && e->is_plain) {
        /* Each sum goes all the way before the next, so that the stores start early. */
        const vec low = splat(e->low);
        vec bias[SN_ROW_VECTORS];
        UNROLLED(int v = 0; v < VECTORS; v++) bias[v] = READ(e->bias);
#define STORE_ROWS(result) UP_TO(m, ROWS) {                          \
            real *row = c + t->c_rows[first + m];                    \
            UP_TO(v, VECTORS) store(row + v * LANES, result);        \
        }
        /* A maximum takes a multiplier's turn, which a short sum misses. */
        if (e->has_low) STORE_ROWS(at_least(sums[m][v] + bias[v], low))
        else STORE_ROWS(sums[m][v] + bias[v])
#undef STORE_ROWS
        return;
    }
    ptrdiff_t rows[MOST_ROWS];
    UNROLLED(int m = 0; m < ROWS; m++) rows[m] = t->c_rows[first + MIN(m, n_rows - 1)];
    if (e->bias) EACH_SUM sums[m][v] += READ(e->bias);
    FINISH(*e, EACH_SUM, sums[m][v], READ(operand + rows[m]));
#undef READ
    EACH_SUM if (v < VECTORS - 1) store(c + rows[m] + v * LANES, sums[m][v]);
    c += (VECTORS - 1) * LANES;
    STORING(last, UNROLLED(int m = 0; m < ROWS; m++) STORE_LANES(c + rows[m], sums[m][VECTORS - 1]))
}

/* Does the tiles that are sure to be full, and returns their number of rows. */
INLINE ptrdiff_t full_tiles(const sn_tile t, ptrdiff_t last, const int VECTORS, const int DEPTHWISE) {
    const int ROWS = TILE_ROWS(VECTORS);
    epilogue e = unpacked(&t.epilogue);
    IN_MEMORY(e);
    ptrdiff_t first = 0;
    for (; next_rows(t.n_rows - first, ROWS) == ROWS; first += ROWS) {
        fetch_ahead(t.ahead, ROWS);
        tile(&t, &e, first, ROWS, last, ROWS, VECTORS, DEPTHWISE);
    }
    return first;
}

INLINE void last_tiles(const sn_tile *t, ptrdiff_t first, ptrdiff_t last, const int VECTORS, const int DEPTHWISE) {
    const int ROWS = TILE_ROWS(VECTORS);
    const epilogue e = unpacked(&t->epilogue);
    for (ptrdiff_t n; first < t->n_rows; first += n) {
        /* Nine are the taps of a 3 by 3 filter's gradient, which in two tiles would each wait on its sums. */
        n = VECTORS == 1 && t->n_rows - first == 9 ? 9 : next_rows(t->n_rows - first, ROWS);
        fetch_ahead(t->ahead, n);
        if (VECTORS == 1 && n == 9) tile(t, &e, first, 9, last, 9, VECTORS, DEPTHWISE);
        else if (n == 1) tile(t, &e, first, 1, last, 1, VECTORS, DEPTHWISE);
        else if (n == 2) tile(t, &e, first, 2, last, 2, VECTORS, DEPTHWISE);
        else if (n <= 4 || ROWS == 4) tile(t, &e, first, n, last, MIN(4, ROWS - 1), VECTORS, DEPTHWISE);
        else if (n == 5 || ROWS == 6) tile(t, &e, first, 5, last, 5, VECTORS, DEPTHWISE);
        else tile(t, &e, first, n, last, 7, VECTORS, DEPTHWISE);
    }
}

#define DEFINE_COLUMN(name, VECTORS, DEPTHWISE)                                                              \
    NOINLINE ptrdiff_t name##_whole(const sn_tile *t) { return full_tiles(*t, LANES, VECTORS, DEPTHWISE); } \
    NOINLINE void name(const sn_tile *t) {                                                                   \
        const ptrdiff_t last = t->width - (VECTORS - 1) * LANES;                                             \
        const ptrdiff_t done = t->n_rows < TILE_ROWS(VECTORS) ? 0                                            \
            : IS_TUNED && !DEPTHWISE && last == LANES ? name##_whole(t) : full_tiles(*t, last, VECTORS, DEPTHWISE); \
        last_tiles(t, done, last, VECTORS, DEPTHWISE);                                                       \
    }
DEFINE_COLUMN(product_1, 1, 0)
DEFINE_COLUMN(product_2, 2, 0)
DEFINE_COLUMN(product_3, 3, 0)
DEFINE_COLUMN(product_4, TILE_VECTORS, 0)
DEFINE_COLUMN(depthwise_1, 1, 1)
DEFINE_COLUMN(depthwise_2, 2, 1)

NOINLINE void wide_row(const sn_tile *t) {
    const epilogue e = unpacked(&t->epilogue);
    const ptrdiff_t n_vectors = (t->width + LANES - 1) / LANES, last = t->width - (n_vectors - 1) * LANES;
#define IF_VECTORS(count) if (count > TILE_VECTORS && n_vectors == count) tile(t, &e, 0, 1, last, 1, count, 0);
    IF_VECTORS(4) IF_VECTORS(5) IF_VECTORS(6) IF_VECTORS(7) IF_VECTORS(8)
#undef IF_VECTORS
}

static void product(const sn_tile *t) {
    if (t->width <= LANES) product_1(t);
    else if (t->width <= 2 * LANES) product_2(t);
    else if (t->width <= 3 * LANES) product_3(t);
    else if (t->width <= TILE_VECTORS * LANES) product_4(t);
    else wide_row(t);
}

static void depthwise_product(const sn_tile *t) { t->width <= LANES ? depthwise_1(t) : depthwise_2(t); }
