/* Attention's softmax. A query is a column, so that nothing is ever summed across a vector. */

/* So many terms are summed by themselves, which keeps a long sum from drifting. */
enum { KEYS_PER_SUM = 64 };

/* Turns N scores, `stride` apart, into exp((score - most) * scale), and returns the sum of those. One
 * so small that products with it could be subnormal, and slow, is 0. */
INLINE vec attention_powers(real *scores, ptrdiff_t stride, vec most, real scale, const int N) {
    const vec least = splat(FOR_REAL(-60, -600));
    vec x[GROUP];
    bits is_small[GROUP];
    IN_TURN(x, (load(scores + k * stride) - most) * scale)
    UNROLLED(int k = 0; k < N; k++) is_small[k] = x[k] < least, x[k] = at_least(x[k], least);
    moderate_exponentials(x, 1, 0, N);
    UNROLLED(int k = 0; k < N; k++) store(scores + k * stride, x[k] = choose(is_small[k], splat(0), x[k]));
    return N == 1 ? x[0] : x[0] + x[1] + (x[2] + x[3]);
}

INLINE vec mask_at(const sn_attention *s, ptrdiff_t key, ptrdiff_t query) {
    const real *row = (const real *)s->mask + key * s->mask_stride;
    return s->mask_repeats ? splat(*row) : load(row + query);
}

static void attention_weights(const sn_attention *arguments) {
    const sn_attention s = *arguments;
    const vec never = splat(-INFINITY), fill = splat((real)s.fill);
    /* With no mask, the scale can wait until the greatest score has been taken off. */
    const int is_plain = !s.mask && !s.is_causal && s.scale > 0;
    const real late_scale = is_plain ? (real)s.scale : 1;
    for (ptrdiff_t query = 0; query < s.n_queries; query += LANES) {
        real *column = (real *)s.scores + query;
        vec most = never, total = {0};
        if (is_plain) for (ptrdiff_t key = 0; key < s.n_keys; key++) most = at_least(load(column + key * s.stride), most);
        else for (ptrdiff_t key = 0; key < s.n_keys; key++) {
            vec score = load(column + key * s.stride) * (real)s.scale;
            if (s.mask) {
                vec term = mask_at(&s, key, query);
                score = choose(term == never, fill, score + term);
            }
            const ptrdiff_t n_earlier = key - s.first_query - query;
            if (s.is_causal && n_earlier > 0) score = choose(first_lanes(n_earlier), never, score);
            store(column + key * s.stride, score);
            most = at_least(score, most);
        }
        if (s.empty_is_zero) most = choose(most == never, splat(0), most);
        for (ptrdiff_t first = 0; first < s.n_keys; first += KEYS_PER_SUM) {
            vec recent = {0};
            const ptrdiff_t end = MIN(first + KEYS_PER_SUM, s.n_keys);
            ptrdiff_t key = first;
            for (; key + GROUP <= end; key += GROUP) recent += attention_powers(column + key * s.stride, s.stride, most, late_scale, GROUP);
            for (; key < end; key++) recent += attention_powers(column + key * s.stride, s.stride, most, late_scale, 1);
            total += recent;
        }
        const vec share = choose(total == 0, splat(0), 1 / total);
        for (ptrdiff_t key = 0; key < s.n_keys; key++) store(column + key * s.stride, load(column + key * s.stride) * share);
    }
}

static void attention_gradient(const sn_attention *arguments) {
    const sn_attention s = *arguments;
    const int is_filled = s.mask && s.fill > -INFINITY;
    for (ptrdiff_t query = 0; query < s.n_queries; query += LANES) {
        const real *weights = (const real *)s.scores + query;
        real *grad = (real *)s.grad + query;
        vec mean = {0};
        for (ptrdiff_t first = 0; first < s.n_keys; first += KEYS_PER_SUM) {
            vec recent = {0};
            for (ptrdiff_t key = first; key < MIN(first + KEYS_PER_SUM, s.n_keys); key++) {
                recent += load(weights + key * s.stride) * load(grad + key * s.stride);
            }
            mean += recent;
        }
        for (ptrdiff_t key = 0; key < s.n_keys; key++) {
            vec by_score = (load(grad + key * s.stride) - mean) * load(weights + key * s.stride) * (real)s.scale;
            if (is_filled) by_score = choose(mask_at(&s, key, query) == splat(-INFINITY), splat(0), by_score);
            store(grad + key * s.stride, by_score);
        }
    }
}
