/* The optimizers' rules, in one pass over a variable, its slots and its gradient. */

/* A slot whose gradient has stopped decays into the denormal numbers, and rounding then holds it
 * there for good. Many processors take a hundred times as long over those. */
INLINE vec flushed(vec x) { return choose(magnitude(x) < FOR_REAL(0x1p-126f, 0x1p-1022), splat(0), x); }

INLINE void update_by(const sn_update u, const int rule) {
    const real scale = (real)u.scale, rate = (real)u.rate;
    const real c0 = (real)u.constants[0], c1 = (real)u.constants[1], c2 = (real)u.constants[2];
#define VALUE(index) load_some((real *)u.values[index] + i, n)
#define SET(index, x) store_some((real *)u.values[index] + i, index && rule != SN_ADAGRAD ? flushed(x) : (x), n)
    EACH_VECTOR(u.size, i, n, {
        vec grad = scale * load_some((const real *)u.grad + i, n), step;
        if (rule == SN_DESCENT) {
            step = rate * grad;
        } else if (rule == SN_MOMENTUM || rule == SN_NESTEROV) { /* c0 is the momentum. */
            vec velocity = c0 * VALUE(1) + grad;
            SET(1, velocity);
            step = rate * (rule == SN_NESTEROV ? grad + c0 * velocity : velocity);
        } else if (rule == SN_ADAM) { /* The constants are beta1, beta2 and epsilon. */
            vec mean = VALUE(1), square = VALUE(2);
            mean += (1 - c0) * (grad - mean), square += (1 - c1) * (grad * grad - square);
            SET(1, mean), SET(2, square);
            step = rate * mean / (root(square) + c2);
        } else if (rule == SN_ADAGRAD) {
            vec squares = VALUE(1) + grad * grad;
            SET(1, squares);
            step = rate * grad / root(squares);
        } else { /* RMSProp's constants are the decay, the momentum and epsilon. */
            const int centered = rule == SN_CENTERED_RMSPROP;
            vec square = VALUE(1 + centered);
            square += (1 - c0) * (grad * grad - square);
            SET(1 + centered, square);
            if (centered) {
                vec mean = VALUE(1);
                mean += (1 - c0) * (grad - mean);
                SET(1, mean);
                square -= mean * mean;
            }
            step = c1 * VALUE(2 + centered) + rate * grad / root(square + c2);
            SET(2 + centered, step);
        }
        SET(0, VALUE(0) - step);
    });
#undef VALUE
#undef SET
}

static void update(const sn_update *u) {
#define RULE(name) case name: update_by(*u, name); break;
    switch (u->rule) {
        RULE(SN_DESCENT) RULE(SN_MOMENTUM) RULE(SN_NESTEROV) RULE(SN_ADAM) RULE(SN_ADAGRAD)
        RULE(SN_RMSPROP) RULE(SN_CENTERED_RMSPROP)
    }
#undef RULE
}
