/* Sums down the columns of a matrix, and the per-column affine map of batch normalization. */

/* So few terms are added in the tensor's own precision that nothing drifts. */
enum { SUMMED_ROWS = 32, AFFINE_ROWS = 8 };
enum { PLAIN_SUM, CENTRED_SUMS, PRODUCT_SUMS };

INLINE void sum_block(const sn_sums *s, ptrdiff_t start, ptrdiff_t n_rows, ptrdiff_t i, ptrdiff_t n,
                      const int kind) {
    const vec centre = kind == PLAIN_SUM ? splat(0) : load((const real *)s->centre + i);
    vec first[4] = {{0}}, second[4] = {{0}};
    ptrdiff_t at = start * s->stride + i, row = 0;
#define ADD_ROW(chain)                                                                 \
    {                                                                                  \
        vec x = load_some((const real *)s->x + at, n), other = x;                      \
        if (kind == CENTRED_SUMS) x = other = x - centre;                              \
        if (kind == PRODUCT_SUMS) other = load_some((const real *)s->z + at, n) - centre; \
        first[chain] += x;                                                             \
        second[chain] += x * other;                                                    \
        at += s->stride;                                                               \
    }
    for (; row + 4 <= n_rows; row += 4) UNROLLED(int chain = 0; chain < 4; chain++) ADD_ROW(chain)
    for (; row < n_rows; row++) ADD_ROW(0)
#undef ADD_ROW
    vec totals[2] = {first[0] + first[1] + (first[2] + first[3]),
                     second[0] + second[1] + (second[2] + second[3])};
    if (kind == CENTRED_SUMS && n < LANES) {
        UNROLLED(int k = 0; k < 2; k++) totals[k] = choose(first_lanes(n), totals[k], splat(0));
    }
    add_widened(s->first + i, totals[0]);
    if (kind != PLAIN_SUM) add_widened(s->second + i, totals[1]);
}

INLINE void sums_of_kind(const sn_sums s, const int kind) {
    for (ptrdiff_t start = 0; start < s.n_rows; start += SUMMED_ROWS) {
        ptrdiff_t n_rows = MIN(SUMMED_ROWS, s.n_rows - start);
        EACH_VECTOR(s.width, i, n, sum_block(&s, start, n_rows, i, n, kind));
    }
}

static void sums(const sn_sums *s) {
    if (s->z) sums_of_kind(*s, PRODUCT_SUMS);
    else if (s->centre) sums_of_kind(*s, CENTRED_SUMS);
    else sums_of_kind(*s, PLAIN_SUM);
}

INLINE void affine_rows(const sn_affine a, const int adds) {
    const vec low = splat((real)a.low), high = splat((real)a.high);
    for (ptrdiff_t start = 0; start < a.n_rows; start += AFFINE_ROWS) {
        ptrdiff_t end = MIN(start + AFFINE_ROWS, a.n_rows) * a.width;
        EACH_VECTOR(a.width, i, n, {
            vec centre = load((const real *)a.centre + i), factor = load((const real *)a.factor + i);
            vec shift = load((const real *)a.shift + i);
            vec weight = adds && a.weight ? load((const real *)a.weight + i) : splat(1);
            for (ptrdiff_t at = start * a.width + i; at < end; at += a.width) {
                vec y = (load_some((const real *)a.x + at, n) - centre) * factor + shift;
                if (adds) y += load_some((const real *)a.addend + at, n) * weight;
                store_some((real *)a.out + at, at_most(at_least(y, low), high), n);
            }
        });
    }
}

static void affine(const sn_affine *a) { a->addend ? affine_rows(*a, 1) : affine_rows(*a, 0); }

/* In double precision, where the square of any float32 neither overflows nor vanishes. */
static double sum_of_squares(const char *data, ptrdiff_t size) {
    const real *x = (const real *)data;
    doubles totals[4] = {{0}};
    ptrdiff_t done = 0;
    for (; done + 4 / PIECES * LANES <= size; done += 4 / PIECES * LANES) {
        UNROLLED(int chain = 0; chain < 4; chain++) {
            doubles value = widened(load(x + done + chain / PIECES * LANES), chain % PIECES);
            totals[chain] += value * value;
        }
    }
    double total = 0;
    totals[0] += totals[1] + totals[2] + totals[3];
    for (int lane = 0; lane < LANES / PIECES; lane++) total += totals[0][lane];
    for (; done < size; done++) total += (double)x[done] * x[done];
    return total;
}

static int all_finite(const char *x, ptrdiff_t size) {
    bits good = first_lanes(LANES);
    EACH_VECTOR(size, i, n, good &= magnitude(load_some((const real *)x + i, n)) < (real)INFINITY);
    return lane_sum(choose(good, splat(0), splat(1))) == 0;
}
