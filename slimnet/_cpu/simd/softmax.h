/* Softmax along the rows of a matrix, and the cross-entropies that start from it. */

INLINE vec or_else(vec x, ptrdiff_t n, real filler) {
    return n == LANES ? x : choose(first_lanes(n), x, splat(filler));
}

/* A sum that moves to double precision every so many vectors. */
typedef struct {
    vec recent;
    double total;
} long_sum;

INLINE void add_term(long_sum *sum, vec term, ptrdiff_t i) {
    sum->recent += term;
    if (i / LANES % 32 == 31) sum->total += lane_sum(sum->recent), sum->recent = splat(0);
}

INLINE real sum_of(long_sum sum) { return (real)(sum.total + lane_sum(sum.recent)); }

static void softmax(const sn_softmax *arguments) {
    const sn_softmax s = *arguments;
    for (ptrdiff_t row = 0; row < s.n_rows; row++) {
        const real *x = (const real *)s.logits + row * s.width;
        real *out = (real *)s.out + row * s.width;
        vec greatest = splat(-INFINITY);
        EACH_VECTOR(s.width, i, n, greatest = at_least(greatest, or_else(load_some(x + i, n), n, -INFINITY)));
        const real most = lane_max(greatest);
        long_sum powers = {{0}, 0};
        /* The last vector stays in its register: a masked store is slow to read back. */
        vec last = {0};
        EACH_VECTOR(s.width, i, n, {
            last = or_else(exponential(or_else(load_some(x + i, n) - most, n, 0)), n, 0);
            add_term(&powers, last, i);
            if (n == LANES) store(out + i, last);
        });
#define POWER (n == LANES ? load(out + i) : last)
        const real total = sum_of(powers);
        if (s.kind == SN_SOFTMAX) {
            EACH_VECTOR(s.width, i, n, store_some(out + i, POWER / total, n));
            continue;
        }
        const real log_total = FOR_REAL(logf, log)(total);
        if (s.kind == SN_LOG_SOFTMAX) {
            EACH_VECTOR(s.width, i, n, store_some(out + i, load_some(x + i, n) - most - log_total, n));
        } else if (s.kind == SN_DENSE_LOSS) {
            const real *labels = (const real *)s.labels + row * s.width;
            long_sum mass = {{0}, 0}, loss = {{0}, 0};
            EACH_VECTOR(s.width, i, n, {
                vec label = load_some(labels + i, n), surprise = log_total - (load_some(x + i, n) - most);
                add_term(&mass, label, i);
                add_term(&loss, choose((label == 0) & (surprise == (real)INFINITY), splat(0), or_else(label * surprise, n, 0)), i);
            });
            const real weight = sum_of(mass);
            ((real *)s.loss)[row] = sum_of(loss);
            EACH_VECTOR(s.width, i, n, store_some(out + i, POWER / total * weight - load_some(labels + i, n), n));
        } else {
            int64_t label = s.kind == SN_INT32_LOSS ? ((const int32_t *)s.labels)[row] : ((const int64_t *)s.labels)[row];
            ((real *)s.loss)[row] = log_total - (x[label] - most);
            EACH_VECTOR(s.width, i, n, {
                bits hot = first_lanes(label - i + 1) & ~first_lanes(label - i);
                store_some(out + i, POWER / total - choose(hot, splat(1), splat(0)), n);
            });
        }
#undef POWER
    }
}
