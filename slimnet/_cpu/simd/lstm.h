/* An LSTM's gates at one step, and their gradients. */

/* Cheaper than sigmoid, since a gate need not follow the tail down to the subnormal numbers. */
INLINE vec gate(vec x) {
    return choose(x < -MODERATE, splat(0), 1 / moderate_exponential(at_most(at_least(-x, splat(-MODERATE)), splat(MODERATE)), 1));
}

INLINE vec within(vec x, vec bound) { return at_most(at_least(x, -bound), bound); }

static void lstm_gates(const sn_lstm *s) {
    const ptrdiff_t units = s->units;
    const real *w_i = (const real *)s->peepholes[0], *w_f = (const real *)s->peepholes[1];
    const real *w_o = (const real *)s->peepholes[2];
    const vec forget_bias = splat((real)s->forget_bias), bound = splat((real)s->cell_clip);
    for (ptrdiff_t row = 0; row < s->n_rows; row++) {
        real *i = (real *)s->gates + row * 4 * units, *j = i + units, *f = j + units, *o = f + units;
        real *c = (real *)s->c + row * units, *output = (real *)s->output + row * units;
        const real *earlier_c = (const real *)s->earlier_c + row * units;
        if (s->lengths && s->time >= s->lengths[row]) {
            memset(i, 0, 4 * units * sizeof(real));
            memset(output, 0, units * sizeof(real));
            memcpy(c, earlier_c, units * sizeof(real));
            continue;
        }
        /* In two passes, so that the functions which are in flight together do not wait on each other. */
        EACH_VECTOR(units, u, n, {
            vec before = load_some(earlier_c + u, n), candidate = hyperbolic_tangent(load_some(j + u, n));
            vec input = load_some(i + u, n), forget = load_some(f + u, n) + forget_bias;
            if (w_i) {
                input += load_some(w_i + u, n) * before;
                forget += load_some(w_f + u, n) * before;
            }
            input = gate(input);
            forget = gate(forget);
            store_some(i + u, input, n);
            store_some(j + u, candidate, n);
            store_some(f + u, forget, n);
            store_some(c + u, within(forget * before + input * candidate, bound), n);
        });
        EACH_VECTOR(units, u, n, {
            vec after = load_some(c + u, n), shown = load_some(o + u, n);
            shown = gate(w_o ? shown + load_some(w_o + u, n) * after : shown);
            store_some(o + u, shown, n);
            store_some(output + u, shown * hyperbolic_tangent(after), n);
        });
    }
}

INLINE void add_to(real *total, vec x, ptrdiff_t n) { store_some(total, load_some(total, n) + x, n); }

static void lstm_gates_gradient(const sn_lstm *s) {
    const ptrdiff_t units = s->units;
    const real *w_i = (const real *)s->peepholes[0], *w_f = (const real *)s->peepholes[1];
    const real *w_o = (const real *)s->peepholes[2];
    const vec bound = splat((real)s->cell_clip);
    for (ptrdiff_t row = 0; row < s->n_rows; row++) {
        const real *gates = (const real *)s->gates + row * 4 * units;
        const real *earlier_c = (const real *)s->earlier_c + row * units;
        const real *by_output = (const real *)s->output + row * units;
        real *by_gates = (real *)s->by_gates + row * 4 * units, *by_c = (real *)s->c + row * units;
        real *sums = (real *)s->by_vectors + row * (w_i ? 7 : 4) * units;
        if (s->lengths && s->time >= s->lengths[row]) {
            memset(by_gates, 0, 4 * units * sizeof(real));
            continue;
        }
        EACH_VECTOR(units, u, n, {
            vec i = load_some(gates + u, n), j = load_some(gates + units + u, n);
            vec f = load_some(gates + 2 * units + u, n), o = load_some(gates + 3 * units + u, n);
            vec before = load_some(earlier_c + u, n), unclipped = f * before + i * j;
            vec after = within(unclipped, bound), squashed = hyperbolic_tangent(after);
            vec shown = load_some(by_output + u, n) * o, by[4];
            vec total = load_some(by_c + u, n) + shown * (1 - squashed * squashed);
            by[3] = shown * squashed * (1 - o);
            if (w_o) total += by[3] * load_some(w_o + u, n);
            total = choose(magnitude(unclipped) > bound, splat(0), total);
            by[0] = total * i * j * (1 - i);
            by[1] = total * i * (1 - j * j);
            total *= f;
            by[2] = total * before * (1 - f);
            if (w_i) {
                total += by[0] * load_some(w_i + u, n) + by[2] * load_some(w_f + u, n);
                add_to(sums + 4 * units + u, by[0] * before, n);
                add_to(sums + 5 * units + u, by[2] * before, n);
                add_to(sums + 6 * units + u, by[3] * after, n);
            }
            UNROLLED(int k = 0; k < 4; k++) add_to(sums + k * units + u, by[k], n);
            UNROLLED(int k = 0; k < 4; k++) store_some(by_gates + k * units + u, by[k], n);
            store_some(by_c + u, total, n);
        });
    }
}
