/* An LSTM's gates at one step, and their gradients. */

/* Cheaper than sigmoid, since a gate need not follow the tail down to the subnormal numbers. */
INLINE void to_gates(vec x[], const int N) {
    bits is_shut[GROUP];
    UP_TO(k, N) is_shut[k] = x[k] < -MODERATE, x[k] = at_most(at_least(x[k], splat(-MODERATE)), splat(MODERATE));
    moderate_exponentials(x, -1, 1, N);
    UP_TO(k, N) x[k] = choose(is_shut[k], splat(0), 1 / x[k]);
}

INLINE vec within(vec x, vec bound) { return at_most(at_least(x, -bound), bound); }

/* Activates a row of gates, to which `shift` and any peephole's view of the cell are added. */
NOINLINE void open_gates(real *gates, ptrdiff_t size, real shift, const real *peephole, const real *cell) {
    EACH_GROUP(size, {
        vec x[N];
        IN_TURN(x, LOADED(gates) + shift)
        if (peephole) IN_TURN(x, x[k] + LOADED(peephole) * LOADED(cell))
        to_gates(x, N);
        UP_TO(k, N) STORE(gates, x[k]);
    });
}

static void lstm_gates(const sn_lstm *s) {
    const ptrdiff_t units = s->units;
    const real *w_i = (const real *)s->peepholes[0], *w_f = (const real *)s->peepholes[1];
    const real *w_o = (const real *)s->peepholes[2];
    const vec bound = splat((real)s->cell_clip);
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
        open_gates(i, units, 0, w_i, earlier_c);
        open_gates(f, units, (real)s->forget_bias, w_f, earlier_c);
        EACH_GROUP(units, {
            vec x[N];
            IN_TURN(x, LOADED(j))
            hyperbolic_tangents(x, N);
            UP_TO(k, N) STORE(j, x[k]), STORE(c, within(LOADED(f) * LOADED(earlier_c) + LOADED(i) * x[k], bound));
        });
        open_gates(o, units, 0, w_o, c);
        EACH_GROUP(units, {
            vec x[N];
            IN_TURN(x, LOADED(c))
            hyperbolic_tangents(x, N);
            UP_TO(k, N) STORE(output, LOADED(o) * x[k]);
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
