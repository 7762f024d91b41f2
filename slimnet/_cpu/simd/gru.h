/* What a GRU does between its products at one step, and the gradients of that. */

/* Runs `body` for each example, with its two gates at `z` and `r`, and with `at` where its units
 * start in the other arrays. */
#define EACH_EXAMPLE(...)                                                     \
    const sn_gru s = *arguments;                                              \
    for (ptrdiff_t row = 0, at = 0; row < s.n_rows; row++, at += s.units) {   \
        real *z = (real *)s.gates + 2 * at, *r = z + s.units;                 \
        const int is_skipped = s.lengths && s.time >= s.lengths[row];         \
        __VA_ARGS__;                                                          \
    }
#define UNITS(array) ((real *)s.array + at)
#define CLEAR(start) memset(start, 0, s.units * sizeof(real))

static void gru_gates(const sn_gru *arguments) {
    EACH_EXAMPLE({
        if (is_skipped) {
            CLEAR(z), CLEAR(r), CLEAR(UNITS(recalled));
            continue;
        }
        open_gates(z, 2 * s.units, 0, NULL, NULL);
        if (!s.resets_last) EACH_VECTOR(s.units, u, n, {
            store_some(UNITS(recalled) + u, load_some(r + u, n) * load_some(UNITS(earlier) + u, n), n);
        });
    })
}

static void gru_state(const sn_gru *arguments) {
    EACH_EXAMPLE({
        if (is_skipped) {
            CLEAR(UNITS(candidate)), CLEAR(UNITS(y));
            memcpy(UNITS(h), UNITS(earlier), s.units * sizeof(real));
            continue;
        }
        EACH_GROUP(s.units, {
            vec x[N];
            IN_TURN(x, LOADED(UNITS(sums)))
            if (s.resets_last) IN_TURN(x, x[k] + LOADED(r) * LOADED(UNITS(recalled)))
            hyperbolic_tangents(x, N);
            UP_TO(k, N) {
                const vec kept = LOADED(z), h = kept * LOADED(UNITS(earlier)) + (1 - kept) * x[k];
                STORE(UNITS(candidate), x[k]), STORE(UNITS(y), h), STORE(UNITS(h), h);
            }
        });
    })
}

static void gru_state_gradient(const sn_gru *arguments) {
    EACH_EXAMPLE({
        real *by_z = (real *)s.by_gates + 2 * at, *by_r = by_z + s.units;
        if (is_skipped) {
            CLEAR(by_z), CLEAR(by_r), CLEAR(UNITS(sums));
            if (s.resets_last) CLEAR(UNITS(by_recalled));
            continue;
        }
        EACH_VECTOR(s.units, u, n, {
            vec kept = load_some(z + u, n), candidate = load_some(UNITS(candidate) + u, n);
            vec total = load_some(UNITS(h) + u, n) + load_some(UNITS(y) + u, n), by_new = total * (1 - kept);
            vec by_sums = by_new * (1 - candidate * candidate);
            store_some(UNITS(sums) + u, by_sums, n);
            store_some(UNITS(h) + u, total * kept, n);
            store_some(by_z + u, by_new * kept * (load_some(UNITS(earlier) + u, n) - candidate), n);
            if (s.resets_last) {
                vec reset = load_some(r + u, n), by_recalled = by_sums * reset;
                store_some(UNITS(by_recalled) + u, by_recalled, n);
                store_some(by_r + u, by_recalled * (1 - reset) * load_some(UNITS(recalled) + u, n), n);
            }
        });
    })
}

static void gru_reset_gradient(const sn_gru *arguments) {
    EACH_EXAMPLE({
        real *by_r = (real *)s.by_gates + 2 * at + s.units;
        if (is_skipped) continue;
        EACH_VECTOR(s.units, u, n, {
            vec reset = load_some(r + u, n), by_earlier = load_some(UNITS(by_recalled) + u, n) * reset;
            add_to(UNITS(h) + u, by_earlier, n);
            store_some(by_r + u, by_earlier * (1 - reset) * load_some(UNITS(earlier) + u, n), n);
        });
    })
}

#undef CLEAR
#undef UNITS
#undef EACH_EXAMPLE
